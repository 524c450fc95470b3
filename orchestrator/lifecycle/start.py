"""Starts a new task."""

from __future__ import annotations

import json
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass

from orchestrator.compile.sizing import require_workable
from orchestrator.events import Events
from orchestrator.lifecycle.owner import Owner, open_run
from orchestrator.lifecycle.prepare import TaskSource, prepare_task, read_task
from orchestrator.lifecycle.run import Observer, TaskRun, run_to_result
from orchestrator.lifecycle.spec import attach_schemas, cap_columns, write_spec
from orchestrator.options import Options
from orchestrator.result import Result
from orchestrator.store.database import Database, database_url, open_database
from orchestrator.store.journal import SqlJournal
from orchestrator.store.locks import lock_for_owner
from orchestrator.store.restore import Stored
from orchestrator.store.tasks import create_task
from orchestrator.task.limits import Budgets
from orchestrator.task.load import Task
from orchestrator.task.seeds import Seed, expand_intents
from planner.board import Goal, Intent
from planner.ending import Phase
from workers.records import Journal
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


async def start_task(source: TaskSource, options: Options, observers: Sequence[Observer] = ()) -> Result:
    threads, task_id = options.threads, new_task_id()
    task, budgets = await threads.run(read_task, source, options)
    new = NewTask(task_id, task, budgets, await threads.run(first_state, task, task_id))
    async with threads.opened(open_database, database_url(options.database, task.env)) as db:
        return await run_new_task(db, new, options, observers)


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
        await options.threads.run(remove_keys, stored.intents, compiled.toolbox.scope)

        async def first_writes(journal: SqlJournal) -> None:
            row = {
                "id": owner.task_id,
                "goal": task.file.goal,
                "status": "running",
                "phase": Phase.WORKING.value,
                "owner": owner.token,
                "spec": write_spec(compiled, options),
                "plan_digest": compiled.digest,
                "pool": task.file.budget.pool,
                "parent_id": new.parent_id,
                "created_at": options.now(),
            }
            await options.threads.run(create_task, owner.db, row | cap_columns(budgets.task), task.file.labels)
            store_first_state(stored, journal)

        async with open_run(
            owner, prepared, sizing.ledger(budgets.task, budgets.intent), stored, first_writes
        ) as task_run:
            yield task_run


def first_state(task: Task, task_id: str) -> Stored:
    goals = [Goal(number, goal.text, goal.check) for number, goal in enumerate(task.file.goals, 1)]
    intents = _intents(expand_intents(task).seeds, task_id)
    attach_schemas(intents, task.file)
    return Stored(goals, intents)


def remove_keys(intents: Sequence[Intent], scope: ToolScope) -> None:
    """Redact API keys in the items, whose text comes from the workspace just as a tool's output does."""
    for intent in intents if scope.secrets else ():
        intent.description = scope.redact(intent.description)
        if (item := json.dumps(intent.item)) != (redacted := scope.redact(item)):
            intent.item = json.loads(redacted)


def store_first_state(stored: Stored, journal: Journal) -> None:
    for record in (*stored.goals, *stored.intents, *stored.notes):
        journal.write(record)


def _intents(seeds: Sequence[Seed], task_id: str) -> list[Intent]:
    return [
        Intent(
            number,
            f"{task_id}-{number}",
            s.description,
            s.role,
            s.name,
            s.priority,
            s.depends_on,
            item=s.item,
            seed=s.seed,
            files=s.files,
        )
        for number, s in enumerate(seeds, 1)
    ]
