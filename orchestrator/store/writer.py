"""Commits a batch, behind its fences. This is the hot path, so it speaks to the drivers directly.

All rows of one shape travel as one JSON array in one statement. Sent row by row, each would hand the interpreter's
lock to the event loop and wait to get it back.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from orchestrator.store.batch import KEYS, Batch, RowShape
from orchestrator.store.database import POSTGRES_WRITE_LIMITS, Database
from orchestrator.store.faults import Fenced
from orchestrator.store.schema import metadata

# A usage row leaves `pending` once. Only `unknown` can still give way to the real outcome.
_SETTLES_ONCE = "(llm_usage.status = 'pending' OR (llm_usage.status = 'unknown' AND {new} <> 'pending'))"
# Whatever the statistics of a fast-growing table say, each row is to be found by its key.
_BY_KEY = "SET LOCAL enable_seqscan = off; SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off"


@dataclass(frozen=True)
class Fence:
    """A row that must still hold a value for a batch to commit. It stays locked until the commit."""

    table: str
    id: str
    column: str
    value: str | int | bool
    breach: str

    @classmethod
    def owner(cls, task_id: str, token: str) -> Fence:
        return cls("tasks", task_id, "owner", token, f"Another process has taken over task {task_id}.")

    @classmethod
    def attempt(cls, intent_id: str, attempt: int) -> Fence:
        return cls("intents", intent_id, "attempt", attempt, f"Intent {intent_id} has been handed to another worker.")

    @classmethod
    def lease(cls, lease_id: str) -> Fence:
        return cls("leases", lease_id, "open", True, "This process's slice of the shared budget has been taken back.")


class Writer:
    """Commits batches for one thread at a time, on a connection that it opens when needed and drops at any fault."""

    def __init__(self, db: Database, fences: Sequence[Fence]) -> None:
        self._db = db
        self._fences = fences
        self._connection: Any = None

    def commit(self, batch: Batch) -> None:
        groups = list(batch.groups())
        try:
            if self._connection is None:
                self._connection = self._db.connect_driver()
            if self._db.path:
                self._commit_to_sqlite(groups)
            else:
                self._commit_to_postgres(groups)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.close()

    def _commit_to_sqlite(self, groups: list[tuple[RowShape, str]]) -> None:
        execute = self._connection.execute
        execute("BEGIN IMMEDIATE")
        try:
            for fence in self._fences:
                query = f"SELECT {fence.column} FROM {fence.table} WHERE id = ?"
                _check(fence, execute(query, (fence.id,)).fetchone())
            for shape, rows in groups:
                execute(_statement(shape, sqlite=True).format(rows="?"), (rows,))
            execute("COMMIT")
        except BaseException:
            self._connection.rollback()
            raise

    def _commit_to_postgres(self, groups: list[tuple[RowShape, str]]) -> None:
        """Commit in two whole scripts. The server times out a client paused between them, but not in a pipeline."""
        from psycopg.sql import Literal

        def quoted(value: str) -> str:
            return Literal(value).as_string(self._connection)

        checks = [f"SELECT {f.column} FROM {f.table} WHERE id = {quoted(f.id)} FOR UPDATE" for f in self._fences]
        opening = ["BEGIN ISOLATION LEVEL READ COMMITTED", POSTGRES_WRITE_LIMITS, _BY_KEY, *checks]
        writes = [_statement(shape, sqlite=False).format(rows=quoted(rows)) for shape, rows in groups]
        cursor = self._connection.execute("; ".join(opening))
        for fence in self._fences:
            while cursor.nextset() and cursor.description is None:
                pass
            _check(fence, cursor.fetchone())
        cursor.execute("; ".join([*writes, "COMMIT"]))


def _check(fence: Fence, found: tuple[Any] | None) -> None:
    if found is None or found[0] != fence.value:
        raise Fenced(fence.breach)


@cache
def _statement(shape: RowShape, *, sqlite: bool) -> str:
    """Return the SQL for one shape, with a gap, `{rows}`, for the JSON array."""
    verb, table, columns = shape
    if unknown := set(columns).difference(metadata.tables[table].columns.keys()):
        raise ValueError(f"{table} has no column {', '.join(sorted(unknown))}")
    if sqlite:
        source = "json_each({rows}) AS given"
        given = {name: f"json_extract(given.value, '$.{name}')" for name in columns}
    else:
        source = f"json_populate_recordset(NULL::{table}, {{rows}}) AS given"
        given = {name: f'given."{name}"' for name in columns}
    if verb == "insert":
        names = ", ".join(f'"{name}"' for name in columns)
        # Without a WHERE, SQLite reads ON as the start of a join.
        selected = f"SELECT {', '.join(given.values())} FROM {source} WHERE true"
        return f"INSERT INTO {table} ({names}) {selected} ON CONFLICT DO NOTHING"
    changes = ", ".join(f'"{name}" = {given[name]}' for name in columns if name not in KEYS[table])
    conditions = [f'{table}."{name}" = {given[name]}' for name in KEYS[table]]
    if table == "llm_usage" and "status" in given:
        conditions.append(_SETTLES_ONCE.format(new=given["status"]))
    return f"UPDATE {table} SET {changes} FROM {source} WHERE {' AND '.join(conditions)}"
