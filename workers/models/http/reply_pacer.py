"""Hands a crowd of replies to their callers a few at a time.

Trio runs every ready task one step before any takes a second. So when a thousand replies arrive together, no next
request would leave until all of them had been acted on, and the process would then idle while all were in flight.
"""

from __future__ import annotations

import trio

_AT_A_TIME = 8


class ReplyPacer:
    def __init__(self) -> None:
        self._places = trio.Semaphore(_AT_A_TIME)

    async def wait_turn(self) -> None:
        """Let earlier replies be handled first. This cannot be cancelled, as the caller's reply was paid for."""
        try:
            self._places.acquire_nowait()
        except trio.WouldBlock:
            with trio.CancelScope(shield=True):
                await self._places.acquire()
        else:
            await trio.lowlevel.cancel_shielded_checkpoint()
        self._places.release()
