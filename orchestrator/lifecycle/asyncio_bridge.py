"""Lets a program on asyncio await a task, which runs on trio in a thread of its own."""

from __future__ import annotations

import asyncio
import contextvars
import threading
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace

import trio

from orchestrator.lifecycle.interrupt import Interrupter
from orchestrator.lifecycle.run import Observer
from orchestrator.options import Options
from orchestrator.result import Result
from workers.models.messages import Json
from workers.runtime.caller_loop import asyncio_loop

Listener = Callable[[Json], object]


async def run_from_asyncio(
    job: Callable[[Options, Sequence[Observer]], Awaitable[Result]], options: Options, grace: float
) -> Result:
    """A cancellation waits up to `grace` seconds for the calls in flight, and a second one cuts them off."""
    loop, interrupter = asyncio.get_running_loop(), Interrupter()
    if options.on_event:
        options = replace(options, on_event=_called_on(loop, options.on_event))

    async def run() -> Result | None:
        asyncio_loop.set(loop)
        with interrupter.scope:
            return await job(options, [interrupter.observer])
        return None

    thread = _TrioThread(run)
    ended, cancellation = asyncio.wrap_future(thread.outcome), None
    while not ended.done():
        try:
            await asyncio.wait([ended])
        except asyncio.CancelledError as error:
            thread.call_soon(interrupter.interrupt, 0 if cancellation else grace)
            cancellation = error
    if cancellation:
        raise cancellation from ended.exception()
    result = ended.result()
    assert result is not None
    return result


class _TrioThread:
    """A thread that runs one function under trio, with the context variables of the code that started it."""

    def __init__(self, function: Callable[[], Awaitable[Result | None]]) -> None:
        self.outcome: Future[Result | None] = Future()
        self._token: Future[trio.lowlevel.TrioToken] = Future()
        threading.Thread(target=contextvars.copy_context().run, args=(self._run, function), name="orchestrate").start()

    def call_soon(self, function: Callable[[float], None], argument: float) -> None:
        def call(token: Future[trio.lowlevel.TrioToken]) -> None:
            with suppress(trio.RunFinishedError):
                token.result().run_sync_soon(function, argument, idempotent=True)

        self._token.add_done_callback(call)

    def _run(self, function: Callable[[], Awaitable[Result | None]]) -> None:
        async def main() -> Result | None:
            self._token.set_result(trio.lowlevel.current_trio_token())
            return await function()

        try:
            self.outcome.set_result(trio.run(main))
        except BaseException as error:
            self.outcome.set_exception(error)


def _called_on(loop: asyncio.AbstractEventLoop, listener: Listener) -> Listener:
    """Wrap a listener so that it is called on `loop`. If it fails there, the wrapper raises that at the next event."""
    failures: list[Exception] = []

    def deliver(event: Json) -> None:
        try:
            if not failures:
                listener(event)
        except Exception as error:
            failures.append(error)

    def relay(event: Json) -> None:
        if failures:
            raise failures[0]
        loop.call_soon_threadsafe(deliver, event)

    return relay
