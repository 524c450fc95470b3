"""The time that a run has spent waiting for its model's endpoint, which does not count against its intent."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import trio


class WaitClock:
    """Runs while any of one run's requests waits."""

    def __init__(self) -> None:
        self.in_outage = 0  # the requests that wait with no model available
        self._waiting = 0
        self._since = self._before = 0.0

    @property
    def seconds(self) -> float:
        return self._before + (trio.current_time() - self._since if self._waiting else 0)

    @contextmanager
    def running(self, outage: bool = False) -> Iterator[None]:
        self._count(1, outage)
        try:
            yield
        finally:
            self._count(-1, outage)

    def _count(self, change: int, outage: bool) -> None:
        self._before, self._since = self.seconds, trio.current_time()
        self._waiting += change
        self.in_outage += change if outage else 0
