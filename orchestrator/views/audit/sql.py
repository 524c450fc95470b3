"""Runs a user's query. The database itself keeps it read-only: the text is never inspected."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from budgets.errors import ConfigError
from orchestrator.store.database import Database
from orchestrator.store.faults import driver_error, explain
from orchestrator.store.values import clean_text

QueryResult = tuple[list[str], Iterable[Sequence[Any]]]

_READING = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE)
_SCHEMA_PRAGMAS = ("table_info", "table_xinfo", "table_list", "index_list", "index_info")
# A read-only transaction still lets a superuser's functions write files and end sessions.
_SHED_SUPERUSER = """
    SELECT set_config('role', rolname, true) FROM pg_roles
    WHERE rolname = 'pg_read_all_data' AND current_setting('is_superuser') = 'on'"""


@contextmanager
def read_only_query(db: Database, query: str) -> Iterator[QueryResult]:
    """The column names, and the rows as they arrive."""
    query = clean_text(query)
    if not query.strip("; \t\r\n"):
        raise ConfigError('The query is empty. Try: orchestrate sql "SELECT * FROM task_spend"')
    try:
        with _on_sqlite(db.path, query) if db.path else _on_postgres(db, query) as result:
            yield result
    except Exception as error:
        if driver_error(error) is None:
            raise
        raise ConfigError(f"The query failed: {explain(error)}. `sql` runs one SELECT and is read-only.") from None


def _authorize(action: int, subject: str | None, *_: str | None) -> int:
    allowed = (
        action in _READING
        or (action == sqlite3.SQLITE_PRAGMA and (subject or "").lower() in _SCHEMA_PRAGMAS)
        # SQLite asks this of itself when it sets up a table-valued function such as json_each.
        or (action == sqlite3.SQLITE_UPDATE and subject == "sqlite_master")
    )
    return sqlite3.SQLITE_OK if allowed else sqlite3.SQLITE_DENY


@contextmanager
def _on_sqlite(path: Path, query: str) -> Iterator[QueryResult]:
    with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True, timeout=30, isolation_level=None)) as connection:
        connection.text_factory = lambda raw: raw.decode(errors="replace")
        connection.execute("PRAGMA query_only = ON")
        connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
        connection.set_authorizer(_authorize)
        connection.set_progress_handler(lambda: 0, 100_000)  # Python sees Ctrl-C only while it runs
        cursor = connection.execute(query)
        yield [column[0] for column in cursor.description or ()], cursor


@contextmanager
def _on_postgres(db: Database, query: str) -> Iterator[QueryResult]:
    with closing(db.connect_driver()) as connection:  # never committed
        connection.autocommit = False
        connection.read_only = True
        connection.execute(_SHED_SUPERUSER)  # also the first query, after which the mode cannot change
        # The server lets a cursor be declared for nothing but a single SELECT or VALUES.
        with connection.cursor("query") as cursor:
            cursor.itersize = 2000
            cursor.execute(query)
            yield [column.name for column in cursor.description or ()], cursor
