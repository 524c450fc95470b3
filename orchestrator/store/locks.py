"""Named locks that die with their process: a file lock beside SQLite, an advisory lock on Postgres."""

from __future__ import annotations

import fcntl
import hashlib
import os
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from sqlalchemy import text

from budgets.errors import ConfigError
from orchestrator.store.database import Database
from orchestrator.store.faults import driver_error, retry_db

SESSION_PROBES = 3  # a busy pooler may hand the same session back by chance
_SERVER_PROCESS = text("SELECT pg_backend_pid()")
# The lock's session must outlive any idle limit, yet end soon after its machine vanishes.
_SESSION_SETTINGS = """
    SELECT set_config(name, wanted, false) FROM pg_settings JOIN (VALUES
        ('idle_session_timeout', '0'), ('tcp_keepalives_idle', '20'),
        ('tcp_keepalives_interval', '10'), ('tcp_keepalives_count', '4')
    ) AS wish (name, wanted) USING (name)"""
_ADVISORY_LOCKS = text("""
    SELECT (CAST(classid AS bigint) << 32) | CAST(objid AS bigint) FROM pg_locks
    WHERE locktype = 'advisory' AND objsubid = 1 AND granted
      AND database = (SELECT oid FROM pg_database WHERE datname = current_database())""")

# By descriptor. This also keeps a lock held until it is released, whether or not its taker keeps a reference.
_held: dict[int, Lock] = {}


def _disown_after_fork() -> None:
    """Drop a forked child's copies of the locks, which would keep them alive after the parent dies."""
    for descriptor in _held:
        null = os.open(os.devnull, os.O_RDWR)
        os.dup2(null, descriptor, inheritable=False)
        os.close(null)
    _held.clear()


os.register_at_fork(after_in_child=_disown_after_fork)


class Lock(ABC):
    """A named lock that one process holds at a time."""

    @abstractmethod
    def take(self) -> bool:
        """Take the lock, or take it again if it was lost with its connection. False if someone else has it."""

    @abstractmethod
    def release(self) -> None:
        """Give the lock up. This never fails, and may be repeated."""

    def close(self) -> None:
        self.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()


class _FileLock(Lock):
    """A lock on a file. Its owner holds it exclusively, and a probe holds it shared for an instant."""

    def __init__(self, path: Path, database: Path) -> None:
        self._path, self._database = path, database
        self._descriptor: int | None = None

    def take(self) -> bool:
        while self._descriptor is None:
            mode = self._database.stat().st_mode & 0o666  # for those who may use the database, and no others
            self._path.parent.mkdir(mode | (mode & 0o444) >> 2, exist_ok=True)
            descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT, mode)
            if _flock(descriptor, fcntl.LOCK_EX) and self._is_current(descriptor):
                self._descriptor = descriptor
                _held[descriptor] = self
                break
            os.close(descriptor)
            if _file_is_locked(self._path):
                return False
            time.sleep(0.001)
        return True

    def _is_current(self, descriptor: int) -> bool:
        """False if the last owner removed the file between our opening and locking it."""
        try:
            return os.path.samestat(os.fstat(descriptor), self._path.stat())
        except FileNotFoundError:
            return False

    def release(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            with suppress(OSError):
                if self._is_current(descriptor):
                    self._path.unlink()
            _held.pop(descriptor, None)
            os.close(descriptor)


def _flock(descriptor: int, mode: int) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _file_is_locked(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return not _flock(file.fileno(), fcntl.LOCK_SH)
    except FileNotFoundError:
        return False


class _AdvisoryLock(Lock):
    """A Postgres advisory lock, on a connection of its own."""

    def __init__(self, db: Database, key: int) -> None:
        self._db = db
        self._key = key
        self._connection: Any = None
        self._descriptor = -1
        self._released = False
        self._in_use = threading.Lock()

    def take(self) -> bool:
        with self._in_use:
            if self._released:
                return False
            if self._connection is not None and self._ask("SELECT true"):
                return True
            self._disconnect()
            self._connection = self._db.connect_driver()
            self._descriptor = self._connection.fileno()
            _held[self._descriptor] = self
            taken = False
            try:
                self._connection.execute(_SESSION_SETTINGS)
                taken = self._connection.execute(f"SELECT pg_try_advisory_lock({self._key})").fetchone() == (True,)
            finally:
                if not taken:
                    self._disconnect()
            return bool(taken)

    def release(self) -> None:
        with self._in_use:
            self._released = True
            if self._connection is not None:
                # Closing would free it too, but only a moment after we return.
                self._ask(f"SELECT pg_advisory_unlock({self._key})")
                self._disconnect()

    def _ask(self, query: str) -> bool:
        """Whether the session is still there to run the query."""
        try:
            self._connection.execute(query)
        except Exception as error:
            if driver_error(error) is None:
                raise
            return False
        return True

    def _disconnect(self) -> None:
        if self._connection is not None:
            if _held.get(self._descriptor) is self:  # a broken connection's number may be in use again
                del _held[self._descriptor]
            self._connection.close()
            self._connection = None


def _key(name: str) -> int:
    return int.from_bytes(hashlib.sha256(name.encode(errors="replace")).digest()[:8]) >> 1


def _path(db: Database, name: str) -> Path:
    return db.lock_folder / f"{_key(name):016x}"


def try_lock(db: Database, name: str) -> Lock | None:
    """Take a lock, or return None if a living process, this one included, holds it."""
    lock = _FileLock(_path(db, name), db.path) if db.path else _AdvisoryLock(db, _key(name))
    try:
        return lock if lock.take() else None
    except OSError as error:
        raise ConfigError(f"Cannot keep a lock in {db.lock_folder}: {error.strerror}.") from None


def lock_for_owner(db: Database, task_id: str) -> Lock:
    """Take a task's lock, which is named by its id."""
    if not db.path and not retry_db(_has_own_sessions, db):
        raise ConfigError(
            f"The connections to {db.label} share their sessions, as behind a pooler in transaction mode, so a task's "
            "lock would not be kept. Connect to Postgres directly, or through a pooler in session mode."
        )
    if (lock := try_lock(db, task_id)) is None:
        raise ConfigError(
            f"Task {task_id} is running in another process. Wait for it, or `orchestrate stop {task_id} --wait`."
        )
    return lock


def _has_own_sessions(db: Database) -> bool:
    """Whether a connection keeps its server process to itself between transactions, while another one is busy."""
    with db.engine.connect() as ours, db.engine.connect() as other:
        first = ours.scalar(_SERVER_PROCESS)
        for _ in range(SESSION_PROBES):
            ours.rollback()
            other.rollback()
            if other.scalar(_SERVER_PROCESS) == first or ours.scalar(_SERVER_PROCESS) != first:
                return False
    return True


def locked_among(db: Database, names: Collection[str]) -> set[str]:
    if db.path or not names:
        return {name for name in names if _file_is_locked(_path(db, name))}
    with db.engine.connect() as connection:
        held = set(connection.execute(_ADVISORY_LOCKS).scalars())
    return {name for name in names if _key(name) in held}


def is_locked(db: Database, name: str) -> bool:
    return bool(locked_among(db, [name]))
