"""Rows for tests of storage and audits, with only what a test cares about spelled out."""

import itertools
from datetime import datetime

from sqlalchemy import insert

from orchestrator.store.schema import metadata
from orchestrator.store.tasks import create_task

NOON = datetime(2026, 3, 31, 12)
SPEC = '{"role_budgets": {"worker": {}}}'
_numbers = itertools.count()


def add_task(db, id="t1", **values):
    row = {"goal": "Count.", "status": "running", "phase": "working", "spec": SPEC, "plan_digest": "d", "owner": "me"}
    create_task(db, row | {"id": id, "created_at": NOON} | values)


def usage(tokens=100, **values):
    row = {"id": f"u{next(_numbers)}", "conversation": "c", "role": "worker", "phase": "normal", "provider": "p"}
    row |= {"model": "m", "status": "ok", "input_tokens": tokens, "held_tokens": tokens, "started_at": NOON}
    return row | values


def tool_call(**values):
    return {"id": f"c{next(_numbers)}", "name": "search", "status": "ok", "started_at": NOON} | values


def intent(number=1, task_id="t1", **values):
    row = {"id": f"{task_id}-{number}", "number": number, "description": "Read.", "status": "running", "role": "worker"}
    return row | values


def add(db, table, *rows, task_id="t1", **shared):
    with db.write() as connection:
        for row in rows:
            connection.execute(insert(metadata.tables[table]), {"task_id": task_id} | shared | row)


def query(db, sql):
    with db.read() as connection:
        return [tuple(row) for row in connection.exec_driver_sql(sql)]
