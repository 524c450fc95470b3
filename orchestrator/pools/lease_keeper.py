"""Keeps a task's lease on a budget that other processes share a little ahead of its need."""

from __future__ import annotations

import random

import trio

from budgets.amounts import NOTHING, Amount
from budgets.ledger import Ledger, Meter
from budgets.policy.leases import lease_slack
from budgets.rules import where_capped
from orchestrator.pools.leases import Grant, Lease
from orchestrator.store.journal import SqlJournal
from workers.metering.queue import HoldQueue

REFRESH_SECONDS = 0.5
RETRY_SECONDS = 0.05
# Draws take turns at one lock, so among many leases each asks less often.
REFRESH_SECONDS_A_LEASE, RETRY_SECONDS_A_LEASE = 0.05, 0.02
PATIENCE_SECONDS = 660.0  # longer than a request may take, so a holder that is still silent has been paused


class LeaseKeeper:
    """Draws on a lease as the ledger needs money, gives back what it does not, and tells the ledger its share."""

    def __init__(
        self, lease: Lease, ledger: Ledger, queue: HoldQueue, journal: SqlJournal, one_draw: trio.Lock | None = None
    ) -> None:
        """Keepers that are given the same `one_draw` need only one connection between them."""
        self._lease, self._ledger, self._queue, self._journal = lease, ledger, queue, journal
        self.outside = ledger.spent  # the part of the task's spend that is not under this lease
        self.remote = 0  # members of the queue that run in other processes, and so neither hold nor wait here
        self._grant = Grant(NOTHING, ledger.cap, 0, 0)
        self._short = trio.Event()
        self._one_draw = one_draw or trio.Lock()
        queue.draw_on(self.draw_soon)

    @property
    def room(self) -> Amount:
        """What the shared budget had left for this task at the last draw, not counting others' holds."""
        return self._grant.eventual - (self._ledger.spent - self.outside)

    @property
    def _stuck(self) -> bool:
        return self._queue.all_waiting(self._queue.members - self.remote)

    @property
    def _idle(self) -> bool:
        return self._queue.members <= self.remote

    def draw_soon(self) -> None:
        self._short.set()

    def spent_elsewhere(self, meter: Meter, amount: Amount) -> None:
        """Another process has spent this for the task, under a lease of its own."""
        self.outside += amount
        meter.charge(amount)
        self._apply(self._grant.amount)

    async def admit(self, minimum: Amount) -> bool:
        """Draw the reserve, waiting while only others' holds are in the way. False if `minimum` is out of reach."""
        ledger = self._ledger
        with trio.move_on_after(PATIENCE_SECONDS):
            while True:
                await self.refresh()
                if not self.room.covers(minimum):
                    return False
                if self._grant.amount.covers(ledger.wanted_reserve):
                    return True
                await trio.sleep(RETRY_SECONDS * random.uniform(1, 3))
        return False

    async def lead(self) -> None:
        """From now on, share the task's own caps with a fleet's workers. They must be in its row."""
        self._lease.shares_task = self._lease.leads = True
        await self.refresh()

    async def keep_up(self) -> None:
        """Runs until cancelled."""
        queue, changed_at = self._queue, trio.current_time()
        while True:
            with trio.move_on_after(max(REFRESH_SECONDS, REFRESH_SECONDS_A_LEASE * self._grant.others)):
                await self._short.wait()
            self._short, was_stuck, before = trio.Event(), self._stuck, self._grant
            await self.refresh(self._slack())
            if not self._stuck or self._grant.eventual != before.eventual:
                changed_at = trio.current_time()
            if was_stuck and self._stuck:
                # Giving way frees nothing where nothing is held, and others who wait will give way themselves.
                can_wait = self._grant.others_busy or (self._grant.others and self._ledger.held == NOTHING)
                if can_wait and trio.current_time() - changed_at < PATIENCE_SECONDS:
                    await self.refresh()  # part of what is needed is of no use here, and may be enough elsewhere
                else:
                    queue.evict()
                    self.draw_soon()  # to tell the others, or they would all give way
            if queue.waiting and self._grant.amount == before.amount:
                await trio.sleep(max(RETRY_SECONDS, RETRY_SECONDS_A_LEASE * self._grant.others) * random.uniform(1, 2))

    async def park(self) -> None:
        """Give back all but what is held, and leave that for a successor."""
        async with self._one_draw:
            kept = self._ledger.spent - self.outside + self._ledger.held
            await self._journal.run(self._lease.draw, kept, kept, kept, False, self._journal.now())

    def _slack(self) -> Amount:
        if self._idle:
            return NOTHING
        holds = self._queue.largest_hold, self._queue.shortfalls()
        return lease_slack(self._ledger, self.room, self._grant.others, *holds, self._stuck)

    async def refresh(self, slack: Amount = NOTHING) -> None:
        """Learn what others have given back, and draw this much beyond what is spent, held and reserved."""
        async with self._one_draw:
            ledger = self._ledger
            spent = ledger.spent - self.outside
            want = spent + ledger.held + ledger.wanted_reserve + slack
            # Holds go on being placed while the draw is under way, so what is given back is let go of first.
            keep = self._grant.amount.at_most(want).at_least(spent + ledger.held)
            if self._grant.amount != NOTHING:
                self._apply(keep)
            firm, busy = spent + ledger.wanted_reserve, not (self._stuck or self._idle)
            self._grant = await self._journal.run(self._lease.draw, keep, want, firm, busy, self._journal.now())
            self._apply(self._grant.amount)

    def _apply(self, granted: Amount) -> None:
        self._grant = self._grant._replace(amount=granted)
        eventual = self._grant.eventual
        # In a dimension that no shared level caps, nothing has to be drawn.
        unshared = eventual - where_capped(eventual, eventual)
        # A coordinator hears of its workers' spend a moment late, so its limit takes the draw's own count of it.
        limit = self._grant.task_limit or self.outside + eventual
        self._ledger.take_grant(self.outside + granted.at_least(unshared), limit, self._lease.sharers)
