"""The task's own row: creating it, finding it, and taking it over from a dead owner."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any

from sqlalchemy import Row, Select, delete, func, insert, select, update

from budgets.errors import ConfigError
from orchestrator.pools.definitions import read_chain
from orchestrator.pools.leases import close_lease, hand_over, lock_task
from orchestrator.store.database import Database
from orchestrator.store.faults import retry_db
from orchestrator.store.schema import intents, labels, leases, reports, tasks
from orchestrator.store.spend import mark_unknown
from orchestrator.store.values import clean_row, clean_text
from workers.runtime.records import StorageError

TaskRow = Row[*tuple[Any, ...]]


def create_task(db: Database, row: dict[str, Any], task_labels: Mapping[str, str] | None = None) -> None:
    def create() -> None:
        with db.write() as connection:
            if connection.scalar(select(tasks.c.id).where(tasks.c.id == row["id"])) is None:
                connection.execute(insert(tasks).values(clean_row(row)))
                for name, value in {clean_text(k): clean_text(v) for k, v in (task_labels or {}).items()}.items():
                    connection.execute(insert(labels).values(task_id=row["id"], name=name, value=value))

    before_any_spend(create)


def take_over(db: Database, task_id: str, token: str) -> None:
    """Fence off every earlier process, and charge what they left in flight. The caller holds the task's lock.

    What a fleet's workers had drawn and not spent is kept for their intents.
    """

    def take() -> None:
        with db.write() as connection:
            still_open = (leases.c.task_id == task_id) & leases.c.open
            for pool in connection.scalars(select(leases.c.pool).where(still_open).distinct()).all():
                read_chain(connection, pool, lock=True)
            connection.execute(update(tasks).where(tasks.c.id == task_id).values(owner=token))
            running = (intents.c.task_id == task_id) & (intents.c.status == "running")
            connection.execute(update(intents).where(running).values(attempt=intents.c.attempt + 1))
            for lease in connection.execute(select(leases).where(still_open)).all():
                read_chain(connection, lease.pool, lock=True)  # held already, unless the lease is a moment old
                if lease.intent_id is None:
                    close_lease(connection, lease.id)
                elif lease.id != (kept := f"{lease.intent_id}/{token}"):
                    hand_over(connection, kept, lease.intent_id, task_id, lease.pool, lease.opened_at)
            mark_unknown(connection, lambda table: table.c.task_id == task_id)
            connection.execute(delete(reports).where(reports.c.task_id == task_id))

    before_any_spend(take)


def release_workers(db: Database, task_id: str, pool: str | None) -> None:
    """Give back what `take_over` kept for a fleet's workers, where none is going to come for it."""
    _close_leases(db, task_id, pool, _open_leases_of(task_id).where(leases.c.intent_id.is_not(None)))


def release_ended(db: Database, task_id: str, pool: str | None) -> None:
    """Give back what an ended task still has of its pool, if its owner died before it could."""
    with db.read() as connection:
        left_open = connection.scalar(_open_leases_of(task_id).limit(1))
    if left_open is not None:  # as a rule there is none, and then printing a stored result needs no write
        _close_leases(db, task_id, pool, _open_leases_of(task_id))


def set_stop_request(db: Database, task_id: str, at: datetime | None) -> None:
    """Ask the task's owner to wrap it up, or with None withdraw the request."""

    def request() -> None:
        with db.write() as connection:
            connection.execute(update(tasks).where(tasks.c.id == task_id).values(stop_requested_at=at))

    before_any_spend(request)


def stop_is_requested(db: Database, task_id: str) -> bool:
    with db.read() as connection:
        return connection.scalar(select(tasks.c.stop_requested_at).where(tasks.c.id == task_id)) is not None


def has_failed_intents(db: Database, task_id: str) -> bool:
    failed = select(intents.c.id).where(intents.c.task_id == task_id, intents.c.status == "failed")
    with db.read() as connection:
        return connection.scalar(failed.limit(1)) is not None


def _open_leases_of(task_id: str) -> Select[Any]:
    return select(leases.c.id).where(leases.c.task_id == task_id, leases.c.open)


def _close_leases(db: Database, task_id: str, pool: str | None, ids: Select[Any]) -> None:
    def close() -> None:
        with db.write() as connection:
            read_chain(connection, pool, lock=True)
            lock_task(connection, task_id)
            for lease_id in connection.scalars(ids).all():
                close_lease(connection, lease_id)

    before_any_spend(close)


def before_any_spend(write: Callable[[], None]) -> None:
    try:
        retry_db(write)
    except StorageError as error:
        raise ConfigError(str(error)) from None


def find_task(db: Database, prefix: str | None) -> TaskRow:
    """The task with this id, or the only one whose id starts so. None is the latest."""
    if not isinstance(prefix, str | None):
        raise ConfigError(f"A task is named by its id, such as `result.task_id`, and not by a {type(prefix).__name__}.")
    newest = select(tasks).order_by(tasks.c.created_at.desc(), tasks.c.id.desc())
    with db.read() as connection:
        if prefix is None:
            found = connection.execute(newest.limit(1)).all()
        else:
            prefix = clean_text(prefix.strip())
            found = connection.execute(select(tasks).where(tasks.c.id == prefix)).all()
            if prefix and not found:
                found = connection.execute(
                    newest.where(func.substr(tasks.c.id, 1, len(prefix)) == prefix).limit(4)
                ).all()
    if len(found) > 1:
        raise ConfigError(f"Several task ids start with {prefix!r}, such as {', '.join(row.id for row in found)}.")
    if not found and prefix is None:
        raise ConfigError(f"The database {db.label} has no task yet.")
    if not found:
        raise ConfigError(f"There is no task {prefix!r} in {db.label}. `orchestrate list` shows those that are there.")
    return found[0]
