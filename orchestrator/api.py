"""Running tasks from Python."""

from __future__ import annotations

import inspect
import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any, TypedDict, Unpack

import trio
from pydantic import BaseModel

from budgets.amounts import DIMENSIONS, Budget
from budgets.errors import ConfigError
from orchestrator.compile.prepare import TaskSource
from orchestrator.lifecycle.ask import ask_task
from orchestrator.lifecycle.interrupt import grace_seconds
from orchestrator.lifecycle.resume import resume_task
from orchestrator.lifecycle.start import start_task
from orchestrator.options import Options
from orchestrator.result import Result, with_lists
from orchestrator.task.variables import read_env
from orchestrator.views.tracing.traced import Job, traced
from workers.agent.capabilities import Capability
from workers.models.messages import Json
from workers.runtime.caller_loop import asyncio_loop


class Extras(TypedDict, total=False):
    database: str | None
    tools: Sequence[Callable[..., Any]]
    capabilities: Sequence[Capability]
    output_schema: type[BaseModel] | Json | None
    approve: Callable[[str, Json], bool | Awaitable[bool]] | None
    on_event: Callable[[Json], object] | None


class NewTaskExtras(Extras, total=False):
    labels: Mapping[str, str]
    pool: str | None


class RunExtras(NewTaskExtras, total=False):
    inputs: Mapping[str, object]
    limit: int | None
    sample: int | None
    reuse: str | None
    keep_finished: bool
    output: str | Path | None


class ResumeExtras(Extras, total=False):
    output: str | Path | None


async def run_async(task: TaskSource, *, budget: Budget | None = None, **extras: Unpack[RunExtras]) -> Result:
    """Run a task file, or a mapping of its keys, under trio or asyncio. The caps that `budget` sets beat all others.

    Raises ConfigError before any spend. Every other ending is a Result.
    """
    return await _run(partial(start_task, task), _options(extras, RunExtras, _as_flags(budget)))


def run(task: TaskSource, *, budget: Budget | None = None, **extras: Unpack[RunExtras]) -> Result:
    """`run_async` for code that has no event loop."""
    return trio.run(partial(run_async, task, budget=budget, **extras))


async def resume_async(
    task_id: str, *, add: Budget | None = None, retry_failed: bool = False, **extras: Unpack[ResumeExtras]
) -> Result:
    """Go on with a stored task. `add` tops up its caps, and `retry_failed` opens its failed intents again."""
    go_on = partial(resume_task, task_id, _checked("add", add), env=read_env(Path()), retry_failed=retry_failed)
    return await _run(go_on, _options(extras, ResumeExtras, {}))


def resume(
    task_id: str, *, add: Budget | None = None, retry_failed: bool = False, **extras: Unpack[ResumeExtras]
) -> Result:
    """`resume_async` for code that has no event loop."""
    return trio.run(partial(resume_async, task_id, add=add, retry_failed=retry_failed, **extras))


async def ask_async(
    task_id: str, question: str, *, budget: Budget | None = None, **extras: Unpack[NewTaskExtras]
) -> Result:
    """Run a new task that starts from a stored one's board and answer. Caps that `budget` leaves out are that one's."""
    asking = partial(ask_task, task_id, question, env=read_env(Path()))
    return await _run(asking, _options(extras, NewTaskExtras, _as_flags(budget)))


def ask(task_id: str, question: str, *, budget: Budget | None = None, **extras: Unpack[NewTaskExtras]) -> Result:
    """`ask_async` for code that has no event loop."""
    return trio.run(partial(ask_async, task_id, question, budget=budget, **extras))


async def _run(job: Job, options: Options) -> Result:
    if trio.lowlevel.in_trio_task():
        asyncio_loop.set(None)  # a tool of a task under asyncio may have called `run`
        return with_lists(await traced(job, options))
    from orchestrator.lifecycle.asyncio_bridge import run_from_asyncio

    return with_lists(await run_from_asyncio(partial(traced, job), options, grace_seconds(None, os.environ)))


def _as_flags(budget: Budget | None) -> dict[str, str]:
    budget = _checked("budget", budget)
    caps = {f"task.{name}": cap for name in DIMENSIONS if (cap := getattr(budget, name)) is not None}
    if 0 in caps.values():
        raise ConfigError("budget: a cap of 0 is already spent. Leave it as None to set no cap.")
    return {key: format(Decimal(str(cap)), "f") for key, cap in caps.items()}


def _checked(name: str, budget: object) -> Budget:
    """Whoever passed something wanted a cap, so what cannot be read as one is never ignored."""
    if budget is None:
        return Budget()
    if not isinstance(budget, Budget):
        raise ConfigError(
            f"{name} must be a Budget, not {type(budget).__name__}: `from budgets import Budget`, "
            f"then {name}=Budget(tokens=200_000, usd=2)."
        )
    return budget


def _options(extras: Mapping[str, Any], allowed: type, caps: dict[str, str]) -> Options:
    if unknown := extras.keys() - allowed.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    if not isinstance(extras.get("labels", {}), Mapping):
        raise ConfigError('labels must be a mapping, such as {"customer": "acme"}.')
    if not isinstance(extras.get("database"), str | None):
        raise ConfigError('database must be a URL, such as "sqlite:///runs.db".')
    if inspect.iscoroutinefunction(extras.get("on_event")):
        raise ConfigError("on_event is never awaited, so it cannot be async. Give a plain function.")
    return Options(caps=caps, **extras)
