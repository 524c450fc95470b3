"""Where a request waits for others' holds to come back. Holds delay; settled spend decides."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import trio

from budgets.amounts import NOTHING, Amount
from budgets.ledger import Meter


@dataclass(eq=False, slots=True)
class _Waiter:
    meter: Meter
    least: Amount
    take: Callable[[], None]
    has_prepaid: bool
    granted: bool = False
    woken: trio.Event = field(default_factory=trio.Event)


class HoldQueue:
    def __init__(self) -> None:
        self.members = 0  # conversations under way, the waiting ones included
        self.largest_hold = NOTHING
        self.on_change: Callable[[], None] = lambda: None
        # Set where funds can also come from other processes. Whoever sets it decides when to call `evict`.
        self.on_short: Callable[[], None] | None = None
        self._waiters: dict[_Waiter, None] = {}

    @property
    def waiting(self) -> int:
        return len(self._waiters)

    @property
    def stuck(self) -> bool:
        """Everyone waits, so no hold is going to come back."""
        return 0 < self.members <= len(self._waiters)

    def shortfalls(self) -> list[Amount]:
        return [(waiter.least - waiter.meter.held).at_least(NOTHING) for waiter in self._waiters]

    def join(self) -> None:
        self.members += 1

    def leave(self) -> None:
        self.members -= 1
        self.serve()

    async def acquire(self, meter: Meter, least: Amount, take: Callable[[], None], has_prepaid: bool = False) -> bool:
        """Call `take` once the meter has room for `least`. False if it never will, or must give way to the others."""
        if not self.largest_hold.covers(least):
            self.largest_hold = self.largest_hold.at_least(least.at_most(meter.eventual_room))
        if meter.room.covers(least):
            take()
            return True
        if not meter.eventual_room.covers(least):
            return False
        waiter = _Waiter(meter, least, take, has_prepaid)
        self._waiters[waiter] = None
        try:
            self.serve()
            await waiter.woken.wait()
        finally:
            self._waiters.pop(waiter, None)
        return waiter.granted

    def serve(self) -> None:
        """Call this whenever funds may have come back."""
        for waiter in list(self._waiters):
            if waiter.meter.room.covers(waiter.least):
                waiter.take()
                self._wake(waiter, granted=True)
            elif not waiter.meter.eventual_room.covers(waiter.least):
                self._wake(waiter, granted=False)
            elif not self.stuck:
                break  # first come, first served, for as long as something is running
        if self.on_short and self._waiters:
            self.on_short()
        elif self.stuck:
            self.evict()
        self.on_change()

    def evict(self) -> None:
        """Send away the waiter with the least to lose. It writes back, which frees its hold."""
        self._wake(min(self._waiters, key=lambda w: (not w.has_prepaid, w.meter.spent.tokens)), granted=False)

    def _wake(self, waiter: _Waiter, granted: bool) -> None:
        del self._waiters[waiter]
        waiter.granted = granted
        waiter.woken.set()
