"""A request that stops waiting for money takes none."""

import trio
from trio.testing import wait_all_tasks_blocked

from budgets import Budget, Ledger
from budgets.amounts import NOTHING, Amount
from workers.metering.queue import HoldQueue


async def test_money_that_comes_back_just_after_a_waiter_is_cancelled_is_not_held_for_it():
    ledger, needed = Ledger(Budget(tokens=30_000)), Amount(8_000, 1)
    queue, busy, blocked = HoldQueue(ledger), ledger.start_intent(), ledger.start_intent()
    queue.join(busy)
    queue.join(blocked)
    hold = busy.place(needed)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(queue.acquire, blocked, needed, lambda: blocked.place(needed))
        await wait_all_tasks_blocked()
        nursery.cancel_scope.cancel()
        busy.settle(hold)
    assert ledger.held == NOTHING and not queue.waiting
