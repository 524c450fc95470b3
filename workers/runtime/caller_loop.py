"""Runs the user's async functions on the event loop that the user started the task from."""

from __future__ import annotations

from collections.abc import Awaitable
from contextlib import suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING, TypeVar

import trio

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

T = TypeVar("T")

# Set while a task that was started under asyncio runs on trio, in a thread of its own.
asyncio_loop: ContextVar[AbstractEventLoop | None] = ContextVar("asyncio_loop", default=None)


async def on_caller_loop(pending: Awaitable[T]) -> T:
    """Await what a tool, an approver or a capability returned. A cancellation is passed on, and not waited for."""
    if (loop := asyncio_loop.get()) is None:
        return await pending
    import asyncio

    async def run() -> T:
        try:
            return await pending
        except SystemExit as error:  # asyncio would let it end the caller's loop
            raise RuntimeError(f"it called exit({error.code!r})") from None

    token, ended = trio.lowlevel.current_trio_token(), trio.Event()

    def wake(_: object) -> None:
        with suppress(trio.RunFinishedError):
            token.run_sync_soon(ended.set)

    future = asyncio.run_coroutine_threadsafe(run(), loop)
    future.add_done_callback(wake)
    try:
        await ended.wait()
    finally:
        with suppress(RuntimeError):  # the loop is closed
            future.cancel()
    if future.cancelled():
        raise RuntimeError("it was cancelled by the program that runs the task")
    return future.result()
