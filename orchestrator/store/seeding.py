"""Stores the state that a task starts from."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime
from itertools import chain, groupby, islice
from operator import itemgetter

from sqlalchemy import insert, select

from orchestrator.store import schema
from orchestrator.store.batch import ROWS_A_STATEMENT
from orchestrator.store.database import Database
from orchestrator.store.records import new_row
from orchestrator.store.restore import Stored
from orchestrator.store.tasks import before_any_spend
from orchestrator.store.values import clean_row
from workers.runtime.records import Row


def store_first_state(db: Database, task_id: str, state: Stored, now: datetime) -> None:
    """Store all of it or nothing, which blocks. The journal would hold a second copy of every intent to do that."""

    @before_any_spend
    def store() -> None:
        with db.write() as connection:
            stored = (
                select(t.c.task_id).where(t.c.task_id == task_id).limit(1) for t in (schema.goals, schema.intents)
            )
            if any(connection.scalar(query) for query in stored):  # by an attempt whose outcome was lost
                return
            for table, group in groupby(_rows(state, now), itemgetter(0)):
                rows = (clean_row(row) | {"task_id": task_id} for _, row in group)
                while some := list(islice(rows, ROWS_A_STATEMENT)):
                    connection.execute(insert(schema.metadata.tables[table]), some)

    if state.goals or state.intents:
        store()
    for intent in state.intents:
        if not (intent.files or (intent.item_json or "").startswith('"')):
            intent.reuse_key = None  # with no file that could change, only later tasks need it


def _rows(state: Stored, now: datetime) -> Iterator[tuple[str, Row]]:
    for record in chain(state.goals, state.intents, state.notes):
        yield new_row(record, now)
    for skipped in state.items.skipped:
        yield "skipped_items", skipped._asdict()
