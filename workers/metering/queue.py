"""Where a request waits for others' holds to come back."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import trio

from budgets.account import Hold
from budgets.amounts import NOTHING, Amount
from budgets.ledger import Ledger, Meter
from budgets.policy.admission import can_finish

T = TypeVar("T")


@dataclass(eq=False, slots=True)
class _Waiter:
    meter: Meter
    prepayment: Hold | None  # that it may draw on
    least: Amount
    place: Callable[[], Any]
    gives_way: bool  # it can do without this hold at little loss
    stands_by: bool = False  # it waits for the workers that are further on, and not for room
    placed: Any = None
    task: trio.lowlevel.Task | None = None  # once it sleeps

    @property
    def prepaid(self) -> Amount:
        return self.prepayment.amount if self.prepayment else NOTHING

    @property
    def fits_now(self) -> bool:
        return self.meter.room_with(self.prepayment).covers(self.least)

    @property
    def can_ever_fit(self) -> bool:
        return self.meter.spendable_with(self.prepayment).covers(self.least)


class HoldQueue:
    """The requests that do not fit now, but would if others' holds came back. The ledger wakes it when some do."""

    def __init__(self, ledger: Ledger) -> None:
        self.members = 0  # the meters that are in use, the waiting ones included
        self.largest_hold = NOTHING
        self._ledger = ledger
        self._workers: dict[Meter, None] = {}
        self._waiters: dict[_Waiter, None] = {}
        self._ask_for_more: Callable[[], None] | None = None
        self._free_money: Callable[[], Awaitable[None]] | None = None
        self._serving = False
        ledger.watch(self._serve)

    @property
    def waiting(self) -> int:
        return len(self._waiters)

    def all_waiting(self, members: int) -> bool:
        """Whether this many members wait with no request in flight, so that none of their holds will come back."""
        if not 0 < members <= len(self._waiters):
            return False
        return members <= len({waiter.meter for waiter in self._waiters if not waiter.meter.in_flight})

    def shortfalls(self) -> list[Amount]:
        return [(waiter.least - waiter.prepaid).at_least(NOTHING) for waiter in self._waiters]

    def draw_on(self, ask_for_more: Callable[[], None]) -> None:
        """Name a source of funds beyond the ledger. It is asked while anyone waits, and decides when to `evict`."""
        self._ask_for_more = ask_for_more

    def before_refusing(self, free_money: Callable[[], Awaitable[None]]) -> None:
        """Name a way to free money that is only set aside. It is tried before a request is told that it cannot fit."""
        self._free_money = free_money

    def join(self, worker: Meter | None = None) -> None:
        self.members += 1
        if worker:
            self._workers[worker] = None

    def leave(self, worker: Meter | None = None) -> None:
        self.members -= 1
        if worker:
            del self._workers[worker]
        self._serve()

    def can_finish(self, meter: Meter) -> bool:
        return can_finish(self._ledger, self._workers, meter)

    async def stand_by(self, meter: Meter, prepayment: Hold, gives_way: bool) -> bool:
        """Wait while the money is needed to finish workers that are further on. Returns False if it must give way."""
        waiter = _Waiter(meter, prepayment, NOTHING, lambda: True, gives_way, stands_by=True)
        return self.can_finish(meter) or bool(await self._wait(waiter))

    async def acquire(
        self,
        meter: Meter,
        least: Amount,
        place: Callable[[], T | None],
        prepayment: Hold | None = None,
        gives_way: bool = False,
    ) -> T | None:
        """Call `place` once the meter has room for `least`. Returns None if it never will, or must give way."""
        waiter = _Waiter(meter, prepayment, least, place, gives_way)
        fits = waiter.fits_now
        if not fits and self._free_money and meter.left.covers(least) and not waiter.can_ever_fit:
            await self._free_money()
            fits = waiter.fits_now
        if not self.largest_hold.covers(least):
            self.largest_hold = self.largest_hold.at_least(least.at_most(meter.spendable_with(prepayment)))
        if fits:
            return place()
        placed: T | None = await self._wait(waiter) if waiter.can_ever_fit else None
        return placed

    async def set_aside(self, meter: Meter, prepayment: Hold, amount: Amount) -> bool:
        """Prepay many requests at once, waiting for room as `acquire` does. It says nothing of how large a call is."""

        def place() -> bool:
            meter.prepay(prepayment, amount)
            return True

        waiter = _Waiter(meter, prepayment, amount, place, gives_way=True)
        if waiter.fits_now:
            return place()
        return waiter.can_ever_fit and bool(await self._wait(waiter))

    async def _wait(self, waiter: _Waiter) -> Any:
        def leave_at_once(_: object) -> trio.lowlevel.Abort:
            """By the time that a cancelled task runs again, a hold could have been placed for it, and lost."""
            del self._waiters[waiter]
            return trio.lowlevel.Abort.SUCCEEDED

        self._waiters[waiter] = None
        try:
            self._serve()
            if waiter in self._waiters:
                waiter.task = trio.lowlevel.current_task()
                await trio.lowlevel.wait_task_rescheduled(leave_at_once)
            else:
                await trio.lowlevel.cancel_shielded_checkpoint()
        finally:
            self._waiters.pop(waiter, None)
        return waiter.placed

    def evict(self) -> None:
        """Send away the waiter that loses least by giving up what it has prepaid."""

        def loss(waiter: _Waiter) -> tuple[bool, bool, int]:
            return waiter.prepaid == NOTHING, not waiter.gives_way, waiter.meter.spent.tokens

        self._wake(min(self._waiters, key=loss))

    def _serve(self) -> None:
        if self._serving or not self._waiters:  # placing a hold can free part of a prepaid one
            return
        self._serving = True
        try:
            self._place_what_fits()
        finally:
            self._serving = False
        if self._ask_for_more and self._waiters:
            self._ask_for_more()
        elif self.all_waiting(self.members):
            self.evict()

    def _place_what_fits(self) -> None:
        stuck, short = self.all_waiting(self.members), False
        # Those that are furthest on go first, since a few finished intents are worth more than many half done.
        for waiter in sorted(self._waiters, key=lambda waiter: -waiter.meter.spent.tokens):
            if waiter.stands_by:
                if short := short or not self.can_finish(waiter.meter):
                    continue
                waiter.placed = True
            elif waiter.fits_now:
                waiter.placed = waiter.place()
            elif waiter.can_ever_fit:
                if stuck:
                    continue
                return  # nobody overtakes it for as long as something is running
            self._wake(waiter)
            stuck = False

    def _wake(self, waiter: _Waiter) -> None:
        del self._waiters[waiter]
        if waiter.task:
            trio.lowlevel.reschedule(waiter.task)
