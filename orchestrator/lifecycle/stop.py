"""Asks a task that another process runs to wrap up."""

from __future__ import annotations

import time

from orchestrator.store.database import Database, utc_now
from orchestrator.store.faults import retry_db
from orchestrator.store.locks import is_locked
from orchestrator.store.tasks import TaskRow, find_task, set_stop_request
from planner.ending import TaskStatus

POLL_SECONDS = 0.2


def request_stop(db: Database, task: TaskRow) -> bool:
    """Leave the request in the task's row, where its owner looks each second. False if it has no living owner."""
    if task.status == TaskStatus.RUNNING:  # even with no lock, since its owner may only have lost a connection
        set_stop_request(db, task.id, utc_now())
        return retry_db(is_locked, db, task.id)
    if being_resumed := retry_db(is_locked, db, task.id):
        set_stop_request(db, task.id, utc_now())
    return being_resumed


def wait_until_ended(db: Database, task_id: str) -> TaskRow:
    while retry_db(is_locked, db, task_id):
        time.sleep(POLL_SECONDS)
    return retry_db(find_task, db, task_id)
