"""A ledger may hold only what its lease has at that moment, on a pool of 1,000 tokens with one rival."""

from contextlib import ExitStack

import pytest
import trio

from budgets.account import Hold
from budgets.amounts import NOTHING, Amount, Budget
from budgets.ledger import Ledger
from orchestrator.pools.definitions import set_pool
from orchestrator.pools.lease_keeper import PATIENCE_SECONDS, LeaseKeeper
from orchestrator.pools.leases import open_lease
from orchestrator.store.database import open_database
from orchestrator.store.locks import try_lock
from tests.support.rows import NOON, add_task, query
from workers.metering.queue import HoldQueue
from workers.runtime.nurseries import background

RESERVE = 100


class SlowJournal:
    """A draw commits after a hundredth of a second, and its answer takes as long to come back."""

    def now(self):
        return NOON

    async def run(self, function, *arguments):
        await trio.sleep(0.01)
        answer = function(*arguments)
        await trio.sleep(0.01)
        return answer


class Task:
    def __init__(self, db):
        self.db, self.ledger = db, Ledger(Budget(), reserve=Amount(RESERVE))
        self.queue, self.meter = HoldQueue(self.ledger), self.ledger.start_intent()
        ours, self._rival = (open_lease(db, id=id, task_id=id, pool="team", now=NOON) for id in ("ours", "rival"))
        self.keeper = LeaseKeeper(ours, self.ledger, self.queue, SlowJournal())

    def rival_draws(self, tokens, firm=0, busy=True):
        return self._rival.draw(NOTHING, Amount(tokens), Amount(firm), busy, NOON).amount.tokens

    def lease(self, column="tokens"):
        return query(self.db, f"SELECT {column} FROM leases WHERE id = 'ours'")[0][0]

    async def wait_for_hold(self, tokens):
        self.queue.join(self.meter)
        async with background() as beside:
            beside.start_soon(self.keeper.keep_up)
            with trio.fail_after(2 * PATIENCE_SECONDS):
                return await self.queue.acquire(self.meter, Amount(tokens), lambda: self.meter.place(Amount(tokens)))


@pytest.fixture
def task(sqlite_url):
    with open_database(sqlite_url) as db, ExitStack() as locks:
        set_pool(db, "team", tokens=1000)
        for id in ("ours", "rival"):
            locks.enter_context(try_lock(db, id))
            add_task(db, id, pool="team")
        yield Task(db)


@pytest.mark.parametrize("moment", [0.005, 0.015, 0.025], ids=["before the commit", "after it", "after the answer"])
async def test_money_on_its_way_back_to_the_pool_cannot_be_held(task, moment, autojump_clock):
    await task.keeper.refresh(Amount(900))
    assert task.meter.room.tokens == 900
    async with trio.open_nursery() as nursery:
        nursery.start_soon(task.keeper.refresh, Amount(200))
        await trio.sleep(moment)
        task.meter.place(Amount(task.meter.room.tokens))
    assert (task.ledger.held.tokens, task.rival_draws(1000)) == (200, 1000 - 200 - RESERVE)


async def test_news_from_another_process_does_not_revive_money_on_its_way_back(task, autojump_clock):
    await task.keeper.refresh(Amount(900))
    async with trio.open_nursery() as nursery:
        nursery.start_soon(task.keeper.refresh, Amount(200))
        await trio.sleep(0.015)
        for _ in range(2):
            task.keeper.spent_elsewhere(task.meter, Amount(30))
        assert task.meter.room.tokens == 200


async def test_money_that_has_only_been_asked_for_cannot_be_held(task, autojump_clock):
    await task.keeper.refresh(Amount(50))
    task.rival_draws(800)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(task.keeper.refresh, Amount(900))
        await trio.sleep(0.005)
        assert task.meter.room.tokens == 50
    assert (task.meter.room.tokens, task.lease()) == (100, 200)


async def test_what_is_spent_and_held_is_never_given_back(task, autojump_clock):
    await task.keeper.refresh(Amount(500))
    task.meter.settle(task.meter.place(Amount(200)), Amount(150))
    task.meter.place(Amount(300))
    await task.keeper.refresh()
    assert (task.lease(), task.lease("firm_tokens")) == (150 + 300 + RESERVE, 150 + RESERVE)
    assert task.keeper.room.tokens == 850
    await task.keeper.park()
    assert (task.lease(), task.lease("firm_tokens"), task.lease("busy")) == (450, 450, False)


async def test_a_bill_above_the_lease_is_kept_in_full_though_the_pool_is_empty(task, autojump_clock):
    await task.keeper.refresh(Amount(200))
    task.rival_draws(1000)
    first, _ = task.meter.place(Amount(100)), task.meter.place(Amount(100))
    task.meter.settle(first, Amount(400))
    await task.keeper.refresh()
    assert task.lease() == 500


async def test_what_another_process_spent_for_the_task_is_not_drawn_again(task, autojump_clock):
    await task.keeper.refresh(Amount(200))
    task.keeper.spent_elsewhere(task.meter, Amount(300))
    assert (task.ledger.spent.tokens, task.meter.room.tokens, task.keeper.room.tokens) == (300, 200, 1000)
    assert task.ledger.limit.tokens == 1300
    await task.keeper.refresh(Amount(200))
    assert task.lease() == 200 + RESERVE
    await task.keeper.park()
    assert task.lease() == 0


async def test_a_dimension_that_the_pool_does_not_cap_needs_no_draw(task, autojump_clock):
    await task.keeper.refresh(Amount(10))
    assert task.meter.place(Amount(10, 1000, 10**12))


async def test_a_task_is_admitted_once_it_has_its_reserve_and_refused_if_it_never_could(task, autojump_clock):
    task.rival_draws(1000, firm=600)
    assert not await task.keeper.admit(Amount(401))
    with trio.move_on_after(1) as waiting:
        await task.keeper.admit(Amount(400))
    assert waiting.cancelled_caught
    task.rival_draws(600, firm=600)
    assert await task.keeper.admit(Amount(400)) and task.lease() == RESERVE


async def test_a_request_waits_for_a_busy_rival_without_hoarding(task, autojump_clock):
    task.rival_draws(700)
    await task.keeper.refresh()

    async def finish():
        await trio.sleep(1)
        seen = set()
        for _ in range(20):
            await trio.sleep(0.013)
            seen.add(task.lease())
        assert RESERVE in seen and not task.lease("busy")
        task.rival_draws(0)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(finish)
        assert await task.wait_for_hold(800)
    assert task.lease() >= 800 + RESERVE


async def test_a_request_gives_up_when_its_task_has_money_that_an_idle_rival_may_wait_for(task, autojump_clock):
    task.rival_draws(700, busy=False)
    await task.keeper.refresh(Amount(100))
    task.meter.prepay(Hold(is_prepayment=True), Amount(100))
    assert await task.wait_for_hold(800) is None and trio.current_time() < 1


async def test_nobody_waits_for_ever_on_a_rival_that_has_been_paused(task, monkeypatch, autojump_clock):
    monkeypatch.setattr("orchestrator.pools.lease_keeper.PATIENCE_SECONDS", 1)
    task.rival_draws(1000)
    assert not await task.keeper.admit(Amount(200))
    assert await task.wait_for_hold(800) is None and 2 <= trio.current_time() < 3


@pytest.mark.parametrize(("working", "most"), [(False, RESERVE), (True, RESERVE + 900 // 3)])
async def test_a_task_draws_ahead_only_while_it_works_and_leaves_others_their_share(
    task, working, most, autojump_clock
):
    await task.keeper.refresh()
    task.queue.largest_hold = Amount(800)
    if working:
        task.queue.join(task.meter)
    with trio.move_on_after(1):
        await task.keeper.keep_up()
    assert (task.lease(), task.lease("busy")) == (most, working)
