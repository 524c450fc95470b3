"""Takes a task over from its earlier processes, and gives back what they had drawn from its pool."""

from __future__ import annotations

from typing import Any

from sqlalchemy import ColumnElement, Select, Table, delete, false, select, update

from budgets.amounts import NOTHING
from orchestrator.pools.definitions import read_chain
from orchestrator.pools.leases import Lease, add_to_lease, close_lease, hand_over, lock_task
from orchestrator.store.database import Database
from orchestrator.store.schema import intents, leases, llm_usage, reports, tasks
from orchestrator.store.spend import add_closed_spend, day_of, in_flight, mark_unknown, spend_by
from orchestrator.store.tasks import before_any_spend


@before_any_spend
def take_over(db: Database, task_id: str, token: str) -> None:
    """Fence off every earlier process, and charge what they left in flight. The caller holds the task's lock.

    What a fleet's workers had drawn and not spent is kept for their intents.
    """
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


@before_any_spend
def adopt_batch_lines(lease: Lease) -> None:
    """Move the pending lines of the task's batches under its new lease, in one step, so that a pool never frees them.

    The leases that they leave were closed with them at their holds.
    """

    def pending(table: Table) -> ColumnElement[bool]:
        if table is not llm_usage:
            return false()
        of_batch = (table.c.task_id == lease.task_id) & table.c.batch_id.is_not(None) & in_flight(table)
        return of_batch & (table.c.lease_id != lease.id)

    with lease.db.write() as connection:
        read_chain(connection, lease.pool, lock=True)
        for (earlier, day), amount in spend_by(connection, pending, lambda table: table.c.lease_id, day_of).items():
            add_to_lease(connection, earlier, NOTHING - amount)
            add_to_lease(connection, lease.id, amount)
            if lease.pool is not None:
                add_closed_spend(connection, lease.pool, day, NOTHING - amount)
        connection.execute(update(llm_usage).where(pending(llm_usage)).values(lease_id=lease.id))


def release_workers(db: Database, task_id: str, pool: str | None) -> None:
    """Give back what `take_over` kept for a fleet's workers, where none is going to come for it."""
    _close_leases(db, task_id, pool, _open_leases_of(task_id).where(leases.c.intent_id.is_not(None)))


def release_ended(db: Database, task_id: str, pool: str | None) -> None:
    """Give back what an ended task still has of its pool, if its owner died before it could."""
    with db.read() as connection:
        left_open = connection.scalar(_open_leases_of(task_id).limit(1))
    if left_open is not None:  # as a rule there is none, and then printing a stored result needs no write
        _close_leases(db, task_id, pool, _open_leases_of(task_id))


def _open_leases_of(task_id: str) -> Select[Any]:
    return select(leases.c.id).where(leases.c.task_id == task_id, leases.c.open)


@before_any_spend
def _close_leases(db: Database, task_id: str, pool: str | None, ids: Select[Any]) -> None:
    with db.write() as connection:
        read_chain(connection, pool, lock=True)
        lock_task(connection, task_id)
        for lease_id in connection.scalars(ids).all():
            close_lease(connection, lease_id)
