"""Prepares a task. `run`, `resume`, `check` and a fleet's workers all come through here."""

from __future__ import annotations

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from budgets.errors import ConfigError
from budgets.sizing import BudgetSizing
from orchestrator.compile.compiled_task import CompiledTask, compile_task
from orchestrator.compile.sizing import least_cap, size_budget
from orchestrator.options import Notify, Options
from orchestrator.pools.definitions import pool_chain
from orchestrator.store.database import Database
from orchestrator.store.earlier_costs import earlier_costs
from orchestrator.store.faults import retry_db
from orchestrator.task.limits import Budgets, resolve_budgets
from orchestrator.task.load import Task, load_task

TaskSource = str | Path | Mapping[str, Any]


class PreparedTask(NamedTuple):
    compiled: CompiledTask
    sizing: BudgetSizing


def read_task(source: TaskSource, options: Options) -> tuple[Task, Budgets]:
    """Read a new task and its caps, which blocks. `spec.read_spec` does the same for a stored task."""
    task = load_task(source)
    return task, resolve_budgets(task, options.caps)


@asynccontextmanager
async def prepare_task(
    task: Task, budgets: Budgets, options: Options, db: Database | None, notify: Notify
) -> AsyncIterator[PreparedTask]:
    """Compile the task and size its budget. Its tools stay open for the block. Only `check` may have no `db`."""
    private = (*(db.files if db else ()), Path(".env").resolve())
    async with compile_task(task, budgets, options, private, notify) as compiled:
        yield PreparedTask(compiled, await options.threads.run(_size, compiled, db))


def _size(compiled: CompiledTask, db: Database | None) -> BudgetSizing:
    name = compiled.task.file.budget.pool
    try:
        chain = retry_db(pool_chain, db, name) if db and name else []
    except ConfigError as error:
        raise ConfigError(f"{compiled.task.where('budget', 'pool')}: {error}") from None
    sizing, file = size_budget(compiled, least_cap([pool.ceiling for pool in chain])), compiled.task.file
    if db is None or file.budget.estimate.model_fields_set:
        return sizing
    return replace(sizing, earlier_costs=retry_db(earlier_costs, db, compiled.digest, file.goal))
