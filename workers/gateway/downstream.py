"""The agent's end of one request: how long it will wait, and the pieces of a stream that are on their way to it."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import trio

_USAGE_ONLY = re.compile(rb'"choices":\s*\[\s*\].*"usage":\s*\{|"usage":\s*\{.*"choices":\s*\[\s*\]')
_EVENT_END = re.compile(rb"(?<=\n\n)|(?<=\r\n\r\n)")


class Remainder(NamedTuple):
    """What is left to send to the agent once its request has settled."""

    body: bytes
    request_id: str | None


class Downstream:
    """A request is given up while it waits, if its client goes. Once sent it is read to its end, for its usage."""

    def __init__(self, on_piece: Callable[[bytes], None] | None = None, patience: float = math.inf) -> None:
        self._on_piece = on_piece
        self._deadline = trio.current_time() + patience
        self._is_sending = False
        self.waiting = trio.CancelScope(deadline=self._deadline)
        self.relayed: list[bytes] = []  # once there is any, the request cannot be tried again
        self.has_gone = False

    def relay(self, piece: bytes) -> None:
        if piece:
            self.relayed.append(piece)
            if self._on_piece:
                self._on_piece(piece)

    def hang_up(self) -> None:
        self._on_piece, self._deadline, self.has_gone = None, -math.inf, True
        if not self._is_sending:
            self.waiting.cancel()

    @contextmanager
    def sending(self) -> Iterator[None]:
        self._is_sending, self.waiting.deadline = True, math.inf
        try:
            yield
        finally:
            self._is_sending, self.waiting.deadline = False, self._deadline


def without_usage(events: bytes) -> bytes:
    """A Chat stream's events for a client that did not ask for the usage, and may fail on its empty choices."""
    if b'"usage"' not in events:
        return events
    return b"".join(event for event in _EVENT_END.split(events) if not _USAGE_ONLY.search(event))
