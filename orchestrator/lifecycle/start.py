"""Starts a new task."""

from __future__ import annotations

import json
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial

from budgets.errors import ConfigError
from orchestrator.bulk.output import prepare_output, write_output
from orchestrator.bulk.reuse import reuse_results
from orchestrator.compile.checks_can_start import require_startable_checks
from orchestrator.compile.compiled_task import CompiledTask
from orchestrator.compile.prepare import TaskSource, prepare_task, read_task
from orchestrator.compile.sizing import require_workable
from orchestrator.compile.spec import attach_schemas, cap_columns, spec_of
from orchestrator.events import Events
from orchestrator.lifecycle.owner import Owner, open_run
from orchestrator.lifecycle.run import Observer, TaskRun, run_to_result
from orchestrator.options import Options
from orchestrator.outputs import files_read
from orchestrator.result import Result
from orchestrator.store.database import Database, database_url, open_database
from orchestrator.store.journal import SqlJournal
from orchestrator.store.locks import lock_for_owner
from orchestrator.store.restore import Stored
from orchestrator.store.seeding import store_first_state
from orchestrator.store.tasks import create_task
from orchestrator.task.limits import Budgets
from orchestrator.task.load import Task
from orchestrator.task.seeds import expand_intents
from planner.board import Goal
from planner.ending import Phase, TaskStatus
from planner.workspace_files import measure_files
from workers.documents.decoding import Warn
from workers.tools.scope import ToolScope


@dataclass(frozen=True)
class NewTask:
    """A task that has no row yet."""

    id: str
    task: Task
    budgets: Budgets
    state: Stored
    parent_id: str | None = None  # of the task that it follows up


def new_task_id() -> str:
    return f"t{os.urandom(5).hex()}"


async def start_task(source: TaskSource | Task, options: Options, observers: Sequence[Observer] = ()) -> Result:
    threads, task_id = options.threads, new_task_id()
    task, budgets = await threads.run(read_task, source, options)
    new = NewTask(task_id, task, budgets, await threads.run(first_state, task, task_id))
    return await start_new_task(new, options, observers)


async def start_new_task(new: NewTask, options: Options, observers: Sequence[Observer]) -> Result:
    threads, task = options.threads, new.task
    async with threads.opened(open_database, database_url(options.database, task.env)) as db:
        stored = json.loads(task.to_json())
        output = await threads.run(prepare_output, options, db, stored, partial(files_read, stored, new.state))
        result = await run_new_task(db, new, options, observers)
        return await threads.run(write_output, db, result, output) if output else result


async def run_new_task(db: Database, new: NewTask, options: Options, observers: Sequence[Observer]) -> Result:
    async with options.threads.opened(lock_for_owner, db, new.id) as lock:
        owner = Owner(db, new.id, lock, options, Events(new.id, options.on_event, options.now))
        return await run_to_result(_open_new(owner, new), observers, resumed=False)


@asynccontextmanager
async def _open_new(owner: Owner, new: NewTask) -> AsyncIterator[TaskRun]:
    options, task, budgets, stored = owner.options, new.task, new.budgets, new.state
    async with prepare_task(task, budgets, options, owner.db, owner.events.warn) as prepared:
        compiled, sizing = prepared
        require_workable(compiled, sizing)
        await require_startable_checks(compiled, owner.events.warn, options.temporal is not None)
        await complete_first_state(stored, compiled, options, owner.db, owner.events.warn)

        async def first_writes(journal: SqlJournal) -> None:
            row = {
                "id": owner.task_id,
                "goal": task.file.goal,
                "status": TaskStatus.RUNNING.value,
                "phase": Phase.WORKING.value,
                "owner": owner.token,
                "spec": json.dumps(await options.threads.run(spec_of, compiled, options, stored.items)),
                "plan_digest": compiled.digest,
                "pool": task.file.budget.pool,
                "parent_id": new.parent_id,
                "created_at": options.now(),
            }
            await options.threads.run(create_task, owner.db, row | cap_columns(budgets.task), task.file.labels)
            await options.threads.run(store_first_state, owner.db, owner.task_id, stored, options.now())

        async with open_run(
            owner, prepared, sizing.ledger(budgets.task, budgets.intent), stored, first_writes
        ) as task_run:
            yield task_run


def first_state(task: Task, task_id: str) -> Stored:
    goals = [Goal(number, goal.text, goal.check) for number, goal in enumerate(task.file.goals, 1)]
    intents, report = expand_intents(task, task_id)
    attach_schemas(intents, task.file)
    measure_files(intents, task.workspace)
    return Stored(goals, intents, items=report)


async def complete_first_state(
    state: Stored, compiled: CompiledTask, options: Options, db: Database | None, warn: Warn
) -> None:
    """Do the part of seeding that needs the compiled task: take keys out of the items, and reuse what is paid for."""
    for message in state.items.warnings:
        warn(compiled.toolbox.scope.redact(message))
    await options.threads.run(_remove_keys, state, compiled.toolbox.scope)
    if state.intents and all(intent.seed is not None for intent in state.intents):
        await reuse_results(state, compiled, spec_of(compiled, options, state.items), db, options.threads, warn)
    elif options.reuse:
        raise ConfigError("--reuse takes results for the `intents` of the task file, and this one has none.")


def _remove_keys(state: Stored, scope: ToolScope) -> None:
    """Redact API keys in the items, whose text comes from the workspace just as a tool's output does."""
    for intent in state.intents if scope.secrets else ():
        intent.description = scope.redact(intent.description)
        intent.item_json = intent.item_json and scope.redact(intent.item_json)
    skipped = state.items.skipped
    for index, each in enumerate(skipped):
        skipped[index] = each._replace(item=each.item and scope.redact(each.item))
