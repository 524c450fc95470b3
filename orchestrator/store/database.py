"""Opens the database, and gives transactions that mean the same on SQLite and Postgres."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

from sqlalchemy import URL, Connection, Engine, create_engine, event
from sqlalchemy.exc import DBAPIError

from budgets.errors import ConfigError
from orchestrator.store.faults import explain
from orchestrator.store.upgrade import bring_up_to_date
from orchestrator.store.urls import DEFAULT_FILE, VARIABLE, database_url, default_file_above, label_of, parse_url
from workers.runtime.extras import needs_extra
from workers.runtime.records import StorageError

__all__ = ["Database", "database_url", "open_database", "utc_now"]

LOCK_WAIT_SECONDS = 30
# A client that is paused in a transaction is cut off, which frees its row locks.
POSTGRES_WRITE_LIMITS = (
    f"SET LOCAL idle_in_transaction_session_timeout = '4s'; SET LOCAL lock_timeout = '{LOCK_WAIT_SECONDS}s'"
)
_OLDEST_SQLITE = (3, 33)  # UPDATE ... FROM
# So that a server that vanishes is an error and not a hang. The URL can override each.
_POSTGRES_OPTIONS = {
    "application_name": "orchestrate",
    "connect_timeout": "10",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "3",
    "tcp_user_timeout": "30000",
}


def utc_now() -> datetime:
    """The time as rows store it."""
    return datetime.now(UTC).replace(tzinfo=None)


class Database:
    """An open SQLite or Postgres database."""

    def __init__(self, url: URL) -> None:
        self.label = label_of(url)
        self.path = Path(url.database or "") if url.drivername == "sqlite" else None
        self.engine = _sqlite_engine(url) if self.path else _postgres_engine(url)

    @property
    def lock_folder(self) -> Path:
        assert self.path is not None
        return self.path.with_name(f".{self.path.name}-locks")  # hidden, so that `cp NAME*` copies only files

    @property
    def files(self) -> tuple[Path, ...]:
        """Every local path that belongs to the database, whether or not it exists at the moment."""
        if self.path is None:
            return ()
        return (*(Path(f"{self.path}{end}") for end in ("", "-wal", "-shm", "-journal")), self.lock_folder)

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """A transaction whose queries all see the same moment."""
        with self.engine.connect() as connection:
            snapshot = "BEGIN" if self.path else "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY"
            connection.exec_driver_sql(snapshot)
            yield connection

    @contextmanager
    def write(self) -> Iterator[Connection]:
        """A transaction that commits at the end. SQLite has no row locks, so there it excludes all other writers."""
        with self.engine.begin() as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE" if self.path else POSTGRES_WRITE_LIMITS)
            yield connection

    def connect_driver(self) -> Any:
        """A connection of the driver's own, in autocommit mode, which the caller closes."""
        pooled: Any = self.engine.raw_connection()
        connection = pooled.driver_connection
        pooled.detach()
        pooled.dbapi_connection = None  # or the pool's wrapper would close it when collected
        if self.path:
            connection.isolation_level = None
        else:
            connection.autocommit = True
        return connection

    def close(self) -> None:
        self.engine.dispose()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def open_database(url: str | None, *, create: bool = True) -> Database:
    """Connect and upgrade. None is the default file under the current folder."""
    db = Database(parse_url(url))
    try:
        if db.path:
            _prepare_file(db.path, create=create, is_default=url is None)
        bring_up_to_date(db, create=create)
    except BaseException as error:
        db.close()
        if isinstance(error, DBAPIError | OSError | StorageError):
            raise ConfigError(f"Cannot open the database {db.label}: {explain(error)}.") from None
        raise
    return db


def _prepare_file(path: Path, *, create: bool, is_default: bool) -> None:
    if path.is_dir():
        raise ConfigError(f"The database {path} is a folder. Name a file, such as {path / DEFAULT_FILE.name}.")
    if path.exists():
        return
    if not create and is_default and (above := default_file_above()):
        raise ConfigError(
            f"There is no database at {path}, and only commands that read look in the folders above. "
            f"Run this in {above.parents[1]}, or add --database {above}."
        )
    if not create:
        raise ConfigError(
            f"There is no database at {path}. Run a task here first, or name one with --database or {VARIABLE}."
        )
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    with suppress(FileExistsError):
        path.touch(0o600, exist_ok=False)  # SQLite gives the -wal and -shm files the same mode
    if is_default:
        (DEFAULT_FILE.parent / ".gitignore").write_text("*\n")


def _sqlite_engine(url: URL) -> Engine:
    if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
        raise ConfigError(f"This Python has SQLite {sqlite3.sqlite_version}. Use one with 3.33 or later, or Postgres.")
    engine = create_engine(url, connect_args={"timeout": LOCK_WAIT_SECONDS}, max_overflow=-1, hide_parameters=True)
    event.listen(engine, "connect", lambda connection, _: connection.execute("PRAGMA synchronous = FULL"))
    return engine


def _postgres_engine(url: URL) -> Engine:
    options = {name: value for name, value in _POSTGRES_OPTIONS.items() if name not in url.query}
    try:
        return create_engine(
            url,
            # A prepared plan that was made while a table was small would go on scanning it.
            connect_args={**options, "client_encoding": "utf8", "prepare_threshold": None},
            isolation_level="READ COMMITTED",
            pool_pre_ping=True,
            pool_size=2,
            max_overflow=-1,
            hide_parameters=True,
        )
    except ImportError:
        raise ConfigError(needs_extra("Postgres", "postgres")) from None
