"""Prepares a task. `run`, `resume`, `check` and a fleet's workers all come through here."""

from __future__ import annotations

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from budgets.errors import ConfigError
from budgets.policy.sizing import BudgetSizing
from orchestrator.compile.compiled_task import CompiledTask, compile_task
from orchestrator.compile.sizing import least_cap, size_budget
from orchestrator.options import Options
from orchestrator.pools.definitions import pool_chain
from orchestrator.store.database import Database
from orchestrator.store.earlier_costs import earlier_costs
from orchestrator.store.faults import retry_db
from orchestrator.task.limits import Budgets, resolve_budgets
from orchestrator.task.load import Task, load_task
from orchestrator.task.schema import TaskFile
from workers.documents.decoding import Warn

TaskSource = str | Path | Mapping[str, Any]


class PreparedTask(NamedTuple):
    compiled: CompiledTask
    sizing: BudgetSizing


def read_task(source: TaskSource | Task, options: Options) -> tuple[Task, Budgets]:
    """Read a new task and its caps, which blocks. `spec.read_spec` does the same for a stored task."""
    task = with_options(source if isinstance(source, Task) else load_task(source, options.inputs), options)
    task = replace(
        task, limit=options.limit, sample=options.sample, reuse=options.reuse, keep_finished=options.keep_finished
    )
    return task, resolve_budgets(task, options.caps)


def with_options(task: Task, options: Options) -> Task:
    """Put the caller's labels and pool in the task, as if its file had them, so that they are stored with it."""
    file = task.file
    if options.labels:
        file = file.model_copy(update={"labels": _valid_labels({**file.labels, **options.labels})})
    if options.pool is not None:
        if not isinstance(options.pool, str) or not options.pool.strip():
            raise ConfigError("--pool needs a pool's name. `orchestrate pool list` shows them.")
        file = file.model_copy(update={"budget": file.budget.model_copy(update={"pool": options.pool})})
    return replace(task, file=file)


def _valid_labels(labels: Mapping[str, str]) -> dict[str, str]:
    try:
        return TaskFile.model_validate({"goal": "unread", "labels": labels}).labels
    except ValidationError as invalid:
        error = invalid.errors()[0]
        place = f"The label {str(error['loc'][1])[:40]!r}" if len(error["loc"]) > 1 else "Labels"
        raise ConfigError(
            f"{place}: a task has up to 100 labels, and each name and value is a text of 1 to 200 characters."
        ) from None


@asynccontextmanager
async def prepare_task(
    task: Task, budgets: Budgets, options: Options, db: Database | None, notify: Warn
) -> AsyncIterator[PreparedTask]:
    """Compile the task and size its budget. Its tools stay open for the block. Only `check` may have no `db`."""
    private = (*(db.files if db else ()), Path(".env").resolve())
    async with compile_task(task, budgets, options, private, notify) as compiled:
        yield PreparedTask(compiled, await options.threads.run(_size, compiled, db, options))


def _size(compiled: CompiledTask, db: Database | None, options: Options) -> BudgetSizing:
    name = compiled.task.file.budget.pool
    try:
        chain = retry_db(pool_chain, db, name) if db and name else []
    except ConfigError as error:
        place = "--pool" if options.pool else compiled.task.where("budget", "pool")
        raise ConfigError(f"{place}: {error}") from None
    sizing, file = size_budget(compiled, least_cap([pool.ceiling for pool in chain])), compiled.task.file
    if db is None or file.budget.estimate.model_fields_set:
        return sizing
    return replace(sizing, earlier_costs=retry_db(earlier_costs, db, compiled.digest, file.goal))
