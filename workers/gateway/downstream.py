"""The agent's end of one request: how long it will wait, and the pieces of a stream that are on their way to it."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import trio

_USAGE_ONLY = re.compile(rb'"choices":\s*\[\s*\].*"usage":\s*\{|"usage":\s*\{.*"choices":\s*\[\s*\]')
_EVENT_END = re.compile(rb"(?<=\n\n)|(?<=\r\n\r\n)")


class Downstream:
    """A request is given up while it waits, if its client goes. Once sent it is read to its end, for its usage."""

    def __init__(self, on_piece: Callable[[bytes], None] | None = None, patience: float = math.inf) -> None:
        self._on_piece = on_piece
        self._deadline = trio.current_time() + patience
        self._is_sending = False
        self.waiting = trio.CancelScope(deadline=self._deadline)
        self.has_begun = False  # part of the reply has been passed on, so the request cannot be tried again

    def relay(self, piece: bytes) -> None:
        if self._on_piece and piece:
            self.has_begun = True
            self._on_piece(piece)

    def hang_up(self) -> None:
        self._on_piece, self._deadline = None, -math.inf
        if not self._is_sending:
            self.waiting.cancel()

    @contextmanager
    def sending(self) -> Iterator[None]:
        self._is_sending, self.waiting.deadline = True, math.inf
        try:
            yield
        finally:
            self._is_sending, self.waiting.deadline = False, self._deadline


class UsageFilter:
    """Takes the usage event out of a Chat stream whose client did not ask for it, and may fail on its empty choices."""

    def __init__(self) -> None:
        self._partial = b""

    def pass_on(self, piece: bytes, is_last: bool = False) -> bytes:
        events = _EVENT_END.split(self._partial + piece)
        self._partial = b"" if is_last else events.pop()
        return b"".join(event for event in events if not _USAGE_ONLY.search(event))
