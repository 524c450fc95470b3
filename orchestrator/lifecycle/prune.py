"""Erases the text of old tasks, and keeps their bill."""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from sqlalchemy import ColumnElement, Connection, Table, Text, delete, func, select, update

from orchestrator.pools.take_over import release_ended, take_over
from orchestrator.store.database import Database
from orchestrator.store.faults import retry_db
from orchestrator.store.locks import locked_among, try_lock
from orchestrator.store.schema import metadata, tasks, tool_calls
from orchestrator.store.tasks import TaskRow
from orchestrator.trees.tracker import snapshot_folder

PRUNED = "(pruned)"  # stands in for erased text where a column cannot be null
ENDED = ("completed", "wrapped_up", "failed")
# What is kept is listed, so that a new table or column is erased unless someone decides otherwise. A task's rows in
# other tables are deleted, and in these every other text column is blanked.
KEPT_TEXT = {
    "tasks": {"id", "status", "stop_reason", "phase", "plan_digest", "pool", "parent_id"},
    "labels": {"task_id", "name", "value"},
    "top_ups": {"task_id", "id"},
    "intents": {"id", "task_id", "status", "stop_reason", "role", "depends_on", "budget", "reused_from", "model"},
    "tool_calls": {"task_id", "id", "intent_id", "name", "status", "pool", "lease_id"},
    "llm_usage": {
        *("task_id", "id", "intent_id", "conversation", "role", "phase", "status", "pool", "lease_id"),
        *("provider", "model", "served_model", "request_id", "raw_usage", "shared_by", "batch_id"),
    },
    "leases": {"id", "task_id", "intent_id", "pool"},
}
_COUNTED = ("intents", "messages", "pictures", "facts", "findings", "artifacts", "events")


@dataclass(frozen=True)
class PrunePlan:
    """What a prune would erase."""

    before: datetime
    unfinished: bool  # whether it takes in tasks that were interrupted or killed
    task_ids: Sequence[str]
    rows: dict[str, int]  # by table
    left_unfinished: int  # old tasks that it leaves alone, since they can be resumed


def plan_prune(db: Database, before: datetime, *, unfinished: bool) -> PrunePlan:
    with db.read() as connection:
        old = connection.execute(select(tasks.c.id, tasks.c.status).where(_is_due(before, unfinished=True))).all()
    live = locked_among(db, [task.id for task in old])
    old = [task for task in old if task.id not in live]
    chosen = [task.id for task in old if unfinished or task.status in ENDED]
    ids = select(tasks.c.id).where(_is_due(before, unfinished), tasks.c.id.not_in(live))
    with db.read() as connection:
        counts = {name: select(func.count()).where(metadata.tables[name].c.task_id.in_(ids)) for name in _COUNTED}
        rows = {name: connection.execute(count).scalar_one() for name, count in counts.items()}
    return PrunePlan(before, unfinished, chosen, rows, len(old) - len(chosen))


def _is_due(before: datetime, unfinished: bool) -> ColumnElement[bool]:
    # A task that was killed has no end, so its last request stands for one.
    usage = metadata.tables["llm_usage"].c
    last_request = select(func.max(usage.started_at)).where(usage.task_id == tasks.c.id).scalar_subquery()
    is_old = tasks.c.pruned_at.is_(None) & (func.coalesce(tasks.c.ended_at, last_request, tasks.c.created_at) < before)
    return is_old if unfinished else is_old & tasks.c.status.in_(ENDED)


def prune(db: Database, plan: PrunePlan, now: datetime) -> int:
    """Erase each task in a transaction of its own, and return how many. One that has gone on meanwhile is left."""
    return sum(_prune_task(db, task_id, plan, now) for task_id in plan.task_ids)


def _prune_task(db: Database, task_id: str, plan: PrunePlan, now: datetime) -> bool:
    if (lock := try_lock(db, task_id)) is None:
        return False
    with lock:
        with db.read() as connection:
            still_due = select(tasks).where(tasks.c.id == task_id, _is_due(plan.before, plan.unfinished))
            task = connection.execute(still_due).first()
        if task is None:
            return False
        if task.status == "running":  # no resume will come to charge the calls that it left in flight
            take_over(db, task_id, os.urandom(8).hex())
        release_ended(db, task_id, task.pool)
        if stored := json.loads(task.spec).get("task"):  # first, since only the spec says where they are
            shutil.rmtree(snapshot_folder(Path(stored["folder"]), task_id), ignore_errors=True)
        retry_db(_erase, db, task, now)
    return True


def _erase(db: Database, task: TaskRow, now: datetime) -> None:
    with db.write() as connection:
        for table in metadata.tables.values():
            _erase_in(connection, table, task.id)
        # A model can ask for a tool by any name, and only the names of those that ran or cost money are ours.
        never_ran = (tool_calls.c.task_id == task.id) & (tool_calls.c.status != "ok") & (tool_calls.c.cost_nanousd == 0)
        connection.execute(update(tool_calls).where(never_ran).values(name=PRUNED))
        caps = {"role_budgets": json.loads(task.spec)["role_budgets"]}  # which `audit --verify` checks
        ending = {"status": "interrupted", "stop_reason": "interrupted"} if task.status == "running" else {}
        connection.execute(
            update(tasks).where(tasks.c.id == task.id).values(spec=json.dumps(caps), pruned_at=now, **ending)
        )


def _erase_in(connection: Connection, table: Table, task_id: str) -> None:
    owner = table.c.id if table is tasks else table.c.get("task_id")
    if owner is None:
        return
    if table.name not in KEPT_TEXT:
        connection.execute(delete(table).where(owner == task_id))
        return
    erased = [
        column for column in table.c if isinstance(column.type, Text) and column.name not in KEPT_TEXT[table.name]
    ]
    if blanks := {column.name: None if column.nullable else PRUNED for column in erased}:
        connection.execute(update(table).where(owner == task_id).values(blanks))


def scrub_files(db: Database) -> bool:
    """Rewrite a SQLite database and empty its log, where deleted text lingers. False if a reader is in the way."""
    with closing(db.connect_driver()) as connection:
        connection.execute("VACUUM")
        busy, _, _ = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
    return not busy
