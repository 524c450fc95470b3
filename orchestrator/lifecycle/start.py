"""Starts a new task."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from orchestrator.compile.compiled_task import compile_task
from orchestrator.compile.sizing import require_workable
from orchestrator.events import Events
from orchestrator.lifecycle.prepare import Owner, open_run, sizing_for
from orchestrator.lifecycle.run import attach_schemas
from orchestrator.lifecycle.spec import cap_columns, write_spec
from orchestrator.options import Options
from orchestrator.result import Result
from orchestrator.store.database import database_url, open_database
from orchestrator.store.journal import SqlJournal
from orchestrator.store.locks import try_lock
from orchestrator.store.restore import Stored
from orchestrator.store.tasks import create_task
from orchestrator.task.limits import resolve_budgets
from orchestrator.task.load import Task, load_task
from orchestrator.task.seeds import Seed, expand_intents
from planner.board import Goal, Intent
from workers.records import Journal
from workers.tools.scope import ToolScope

TaskSource = str | Path | Mapping[str, Any]


async def start_task(source: TaskSource, options: Options) -> Result:
    task = load_task(source)
    budgets = resolve_budgets(task, options.caps)
    task_id, token = f"t{os.urandom(5).hex()}", os.urandom(8).hex()
    stored = first_state(task, task_id)
    events = Events(task_id, options.on_event, options.now)
    with open_database(database_url(options.database, task.env)) as db:
        async with compile_task(task, budgets, options, db.files, events.warn) as compiled:
            sizing = sizing_for(compiled, db)
            require_workable(compiled, sizing)
            remove_keys(stored.intents, compiled.toolbox.scope)

            def admitted(journal: SqlJournal) -> None:
                row = {"id": task_id, "goal": task.file.goal, "status": "running", "phase": "working", "owner": token}
                row |= {"spec": write_spec(compiled, options), "plan_digest": compiled.digest}
                create_task(
                    db, row | cap_columns(budgets.task) | {"pool": task.file.budget.pool, "created_at": options.now()}
                )
                store_first_state(stored, journal)

            lock = try_lock(db, task_id)
            assert lock is not None  # the id is new
            owner = Owner(db, task_id, token, lock, options, events)
            with lock:
                async with open_run(
                    owner, compiled, sizing, sizing.ledger(budgets.task, budgets.intent), stored, admitted
                ) as task_run:
                    return await task_run.run(options, resumed=False)


def first_state(task: Task, task_id: str) -> Stored:
    goals = [Goal(number, goal.text, goal.check) for number, goal in enumerate(task.file.goals, 1)]
    intents = _intents(expand_intents(task), task_id)
    attach_schemas(intents, task.file)
    return Stored(goals, intents)


def remove_keys(intents: Sequence[Intent], scope: ToolScope) -> None:
    """An item's text comes from the workspace, so it is treated as a tool's output is."""
    for intent in intents if scope.secrets else ():
        intent.description = scope.redact(intent.description)
        if (item := json.dumps(intent.item)) != (redacted := scope.redact(item)):
            intent.item = json.loads(redacted)


def store_first_state(stored: Stored, journal: Journal) -> None:
    for record in (*stored.goals, *stored.intents):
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
        )
        for number, s in enumerate(seeds, 1)
    ]
