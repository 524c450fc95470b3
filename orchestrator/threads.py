"""Keeps blocking work, such as a wait for a database lock, off the event loop."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import trio


class Closable(Protocol):
    def close(self) -> None: ...


T = TypeVar("T")
C = TypeVar("C", bound=Closable)


@dataclass(frozen=True)
class Threads:
    """Runs blocking functions in threads. Under virtual time, where a thread looks idle, they run `inline`."""

    inline: bool = False
    # Never trio's own, which tools may use up. With none, each call has a thread to itself.
    limiter: trio.CapacityLimiter | None = None

    async def run(self, function: Callable[..., T], *args: Any) -> T:
        """A function that has begun runs to its end, and its result is returned in spite of a cancellation."""
        if self.inline:
            await trio.lowlevel.checkpoint()
            return function(*args)
        return await trio.to_thread.run_sync(function, *args, limiter=self.limiter or trio.CapacityLimiter(1))

    @asynccontextmanager
    async def opened(self, open_it: Callable[..., C], *args: Any) -> AsyncIterator[C]:
        """Open a resource, and close it however the block ends."""
        resource = await self.run(open_it, *args)
        try:
            yield resource
        finally:
            with trio.CancelScope(shield=True):
                await self.run(resource.close)
