"""Tells a database fault that will pass from one that will not, and words both."""

from __future__ import annotations

import sqlite3
import sys
import time
from collections.abc import Callable, Iterator
from typing import ParamSpec, TypeVar

from sqlalchemy.exc import DBAPIError

from workers.runtime.records import StorageError

PATIENCE_SECONDS = 120.0

P = ParamSpec("P")
T = TypeVar("T")


class Fenced(StorageError):
    """Another process has taken this work over, so this one may neither write nor spend."""


def driver_error(error: BaseException) -> BaseException | None:
    """The driver's own exception, or None if the database had no part in `error`."""
    if isinstance(error, DBAPIError):
        return error.orig
    psycopg = sys.modules.get("psycopg")
    return error if isinstance(error, sqlite3.Error) or (psycopg and isinstance(error, psycopg.Error)) else None


def will_pass(error: BaseException) -> bool:
    """Whether to try again: a lock that someone holds, a deadlock, or a server that went away."""
    cause = driver_error(error)
    if cause is None:
        return False
    if isinstance(cause, sqlite3.Error):
        return _sqlite_code(cause) in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL)
    state = getattr(cause, "sqlstate", None)
    if state is None:
        return isinstance(cause, sys.modules["psycopg"].OperationalError)
    # Connection lost; rolled back; shut down or cancelled; lock timeout; no free connection; idle for too long.
    return bool(state.startswith(("08", "40", "57", "55P03", "53300", "25P03")))


def explain(error: BaseException) -> str:
    """The reason in one line, without the statement or its values."""
    cause = driver_error(error) or error
    reason = (str(cause).strip() or type(cause).__name__).splitlines()[0].rstrip(".")
    if _sqlite_code(cause) == sqlite3.SQLITE_FULL or getattr(cause, "sqlstate", None) == "53100":
        return f"the disk is full ({reason})"
    if _sqlite_code(cause) == sqlite3.SQLITE_IOERR:
        return f"{reason}; the disk may be full"
    return reason


def _sqlite_code(error: BaseException) -> int:
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF


def pauses(clock: Callable[[], float]) -> Iterator[float]:
    """How long to wait before each further try, until patience runs out."""
    give_up, pause = clock() + PATIENCE_SECONDS, 0.02
    while clock() < give_up:
        yield pause
        pause = min(pause * 2, 1.0)


def retry_db(function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Call something that is safe to repeat, blocking through faults that pass. Others become StorageError."""
    waits = pauses(time.monotonic)
    while True:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            if driver_error(error) is None:
                raise
            if not will_pass(error) or (pause := next(waits, None)) is None:
                raise StorageError(f"The database failed: {explain(error)}.") from error
            time.sleep(pause)
