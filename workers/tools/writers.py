"""Counts a task's tool calls that can change files."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Writers:
    """The calls of one process that can change the workspace, so that each can tell whether another overlapped it."""

    def __init__(self) -> None:
        self._started = self._running = 0

    @contextmanager
    def running(self) -> Iterator[Callable[[], bool]]:
        """Count a call. Yields a function that says whether it has been the only one so far."""
        self._started += 1
        self._running += 1
        number, began_alone = self._started, self._running == 1
        try:
            yield lambda: began_alone and self._started == number
        finally:
            self._running -= 1
