"""Waiting for others' holds."""

from functools import partial

import trio
from trio.testing import wait_all_tasks_blocked

from budgets import Budget, Ledger
from budgets.account import Hold
from budgets.amounts import Amount
from workers.metering.queue import HoldQueue


class Table:
    """A ledger with 10,000 tokens to spend, and those who are after them."""

    def __init__(self, nursery):
        self.ledger, self.nursery = Ledger(Budget(tokens=30_000)), nursery
        self.queue = HoldQueue(self.ledger)
        self.verdicts, self.prepayments = {}, {}

    def seat(self, held=0, spent=0):
        meter = self.ledger.start_intent()
        meter.charge(Amount(spent))
        self.prepayments[meter] = Hold(is_prepayment=True)
        meter.prepay(self.prepayments[meter], Amount(held))
        self.queue.join()
        return meter

    async def ask(self, meter, tokens):
        async def wait():
            prepayment, amount = self.prepayments[meter], Amount(tokens)
            place = partial(meter.draw_on, prepayment, amount, Amount())
            self.verdicts[meter] = bool(await self.queue.acquire(meter, amount, place, prepayment))

        self.nursery.start_soon(wait)
        await wait_all_tasks_blocked()


async def test_a_worker_that_only_holds_block_waits_for_them(nursery):
    table = Table(nursery)
    busy, blocked = table.seat(), table.seat()
    hold = busy.place(Amount(8_000, 1))
    await table.ask(blocked, 5_000)
    assert table.verdicts == {}
    busy.settle(hold, Amount(1_000, 1))
    await wait_all_tasks_blocked()
    assert table.verdicts == {blocked: True} and blocked.held.tokens == 5_000


async def test_settled_spend_refuses_without_a_wait(nursery):
    table = Table(nursery)
    table.seat(spent=6_000)
    await table.ask(late := table.seat(), 5_000)
    assert table.verdicts == {late: False}


async def test_once_all_are_waiting_the_one_with_least_to_lose_gives_way(nursery):
    table = Table(nursery)
    far, new = table.seat(held=4_000, spent=1_000), table.seat(held=4_000, spent=100)
    await table.ask(new, 7_000)
    await table.ask(far, 7_000)
    assert table.verdicts == {new: False}
    new.finish()
    table.queue.leave()
    await wait_all_tasks_blocked()
    assert table.verdicts == {new: False, far: True}


async def test_a_cancelled_waiter_leaves_the_queue(nursery):
    table = Table(nursery)
    table.seat(held=8_000)
    with trio.CancelScope() as scope:
        scope.cancel()
        await table.queue.acquire(table.seat(), Amount(5_000), lambda: None)
    assert scope.cancelled_caught and table.queue.waiting == 0


async def test_a_meter_with_a_request_in_flight_is_not_sent_away(nursery):
    table = Table(nursery)
    meter = table.seat()
    hold = meter.place(Amount(8_000, 1))
    await table.ask(meter, 5_000)
    assert table.verdicts == {}
    meter.settle(hold, Amount(1_000, 1))
    await wait_all_tasks_blocked()
    assert table.verdicts == {meter: True}
