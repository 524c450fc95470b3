"""Awaits the sources of a prompt's contributions, which the synchronous compiler cannot do."""

from __future__ import annotations

import inspect
from collections.abc import Iterable

import trio

from budgets.prompt.contribution import Contribution, Resolved, Source
from workers.runtime.caller_loop import on_caller_loop


async def resolve_sources(parts: Iterable[Contribution], scope: object, timeout: float = 10) -> Resolved:
    """What each source gave or raised, for `compile_prompt(resolved=...)`. Async ones run at the same time."""
    resolved: dict[str, str | Exception] = {}

    async def resolve(id: str, source: Source) -> None:
        resolved[id] = TimeoutError(f"no answer within {timeout:g} s")
        with trio.move_on_after(timeout):
            try:
                # Only a call tells whether a source is async: a lambda may return a coroutine.
                value = source(scope)
                resolved[id] = await on_caller_loop(value) if inspect.isawaitable(value) else value
            except Exception as error:
                resolved[id] = error

    async with trio.open_nursery() as nursery:
        for part in parts:
            if part.source is not None:
                nursery.start_soon(resolve, part.id, part.source)
    return resolved
