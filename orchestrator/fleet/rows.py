"""A fleet's transactions. Each blocks, is safe to repeat, and takes its locks in the order that leases do."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, delete, insert, select, tuple_, update

from budgets.amounts import Amount
from orchestrator.fleet.messages import Report, Terms, Ticket
from orchestrator.pools.definitions import read_chain
from orchestrator.pools.leases import close_lease, closed_total, hand_over, leases_of
from orchestrator.store.database import Database
from orchestrator.store.faults import Fenced
from orchestrator.store.locks import is_locked, locked_among
from orchestrator.store.restore import History, models_that_answered, read_history
from orchestrator.store.schema import assignments, intents, leases, reports, tasks
from orchestrator.store.tasks import TaskRow
from orchestrator.store.writer import Fence
from workers.runtime.assignment import Outcome


class Order(NamedTuple):
    """The coordinator's stop signal, as `assignments` stores it."""

    brake: str | None
    halted: bool | None
    grace_seconds: float | None


@dataclass(frozen=True)
class Claim:
    """What a worker gets when it takes an offer."""

    attempt: int
    lease_id: str
    terms: Terms
    spent: Amount  # by the intent so far, lost calls included
    history: History
    losses: int
    first_claimed_at: datetime
    order: Order


def find_task(db: Database, task_id: str) -> TaskRow | None:
    with db.read() as connection:
        return connection.execute(select(tasks).where(tasks.c.id == task_id)).first()


def find_answered(db: Database, task_id: str) -> frozenset[str]:
    with db.read() as connection:
        return models_that_answered(connection, task_id)


def claim(db: Database, ticket: Ticket, pool: str | None, worker: str, now: datetime) -> Claim | None:
    """Fence off the last attempt and take over its lease. None if the work has ended or is not on offer."""
    if not is_locked(db, ticket.task_id):
        return None
    with db.write() as connection:
        if _lock_levels(connection, ticket.task_id, pool) != ticket.owner:
            return None
        of_intent = intents.c.id == ticket.intent_id
        attempt = connection.execute(select(intents.c.attempt).where(of_intent).with_for_update()).scalar_one() + 1
        row = connection.execute(select(assignments).where(_of(ticket))).first()
        if row is None or row.terms is None or row.outcome is not None:
            return None
        lease_id, losses, first = f"{ticket.id}/{attempt}", row.losses + bool(row.lease_id), row.claimed_at or now
        connection.execute(update(intents).where(of_intent).values(attempt=attempt))
        hand_over(connection, lease_id, ticket.intent_id, ticket.task_id, pool, now)
        claimed = {"worker": worker, "lease_id": lease_id, "losses": losses, "claimed_at": first}
        connection.execute(update(assignments).where(_of(ticket)).values(claimed))
    with db.read() as connection:
        terms, history = Terms.from_json(row.terms), read_history(connection, ticket.task_id, ticket.conversation)
        spent = terms.spent + _spent_under(connection, ticket)
    return Claim(
        attempt, lease_id, terms, spent, history, losses, first, Order(row.brake, row.halted, row.grace_seconds)
    )


def refuse(db: Database, ticket: Ticket, id: str, reason: str) -> None:
    row = {"task_id": ticket.task_id, "id": id, "conversation": ticket.conversation}
    with db.write() as connection:
        connection.execute(insert(reports).values(**row, data=Report("refusal", {"reason": reason}).to_json()))


def read_orders(db: Database, tickets: Collection[Ticket]) -> tuple[dict[str, Order], set[str]]:
    """Return the orders for these tickets, by open lease, and the ids of the tasks whose coordinator is alive."""
    row = assignments.c
    keys = tuple_(row.task_id, row.conversation).in_([(ticket.task_id, ticket.conversation) for ticket in tickets])
    query = select(row.lease_id, *row[Order._fields]).where(keys, leases.c.id == row.lease_id, leases.c.open)
    with db.read() as connection:
        orders = {lease_id: Order(*order) for lease_id, *order in connection.execute(query)}
    return orders, locked_among(db, {ticket.task_id for ticket in tickets})


def stored_outcomes(db: Database, task_id: str) -> dict[str, Outcome]:
    """Return, by conversation, the outcomes that were stored while the task had no coordinator."""
    row = assignments.c
    running = (intents.c.id == row.intent_id) & (intents.c.conversation == row.conversation)
    query = select(row.conversation, row.outcome).where(row.task_id == task_id, row.outcome.is_not(None), running)
    with db.read() as connection:
        found = connection.execute(query.where(intents.c.status == "running"))
        return {conversation: Outcome.from_json(outcome) for conversation, outcome in found}


def take_back(db: Database, tickets: Sequence[Ticket], pool: str | None) -> dict[Ticket, tuple[Amount, Outcome | None]]:
    """End these offers of one task and fence their workers. Gives what each cost, and its outcome if it has one."""
    task_id, owner, intent_ids = tickets[0].task_id, tickets[0].owner, [ticket.intent_id for ticket in tickets]
    row = assignments.c
    with db.write() as connection:
        if _lock_levels(connection, task_id, pool) != owner:
            raise Fenced(Fence.owner(task_id, owner).breach)
        connection.execute(update(intents).where(intents.c.id.in_(intent_ids)).values(attempt=intents.c.attempt + 1))
        for lease_id in leases_of(connection, intent_ids):
            close_lease(connection, lease_id)
        ours = (row.task_id == task_id) & row.conversation.in_([ticket.conversation for ticket in tickets])
        ending = update(assignments).where(ours).values(terms=None, lease_id=None)
        found = connection.execute(ending.returning(row.conversation, row.outcome))
        outcomes = {conversation: Outcome.from_json(outcome) for conversation, outcome in found if outcome}
        return {t: (_spent_under(connection, t), outcomes.get(t.conversation)) for t in tickets}


def next_reports(db: Database, task_id: str, read: Collection[str]) -> list[tuple[str, str, Report]]:
    """Delete the reports that have been read, and give the rest as (id, conversation, report), oldest first."""
    of_task = reports.c.task_id == task_id
    with db.write() as connection:
        if read:
            connection.execute(delete(reports).where(of_task, reports.c.id.in_(read)))
        found = connection.execute(select(reports).where(of_task).order_by(reports.c.id)).all()
    return [(row.id, row.conversation, Report.from_json(row.data)) for row in found]


def _of(ticket: Ticket) -> ColumnElement[bool]:
    return (assignments.c.task_id == ticket.task_id) & (assignments.c.conversation == ticket.conversation)


def _lock_levels(connection: Connection, task_id: str, pool: str | None) -> str | None:
    """Lock the task's pools and its row, and give its owner."""
    read_chain(connection, pool, lock=True)
    owner: str | None = connection.scalar(select(tasks.c.owner).where(tasks.c.id == task_id).with_for_update())
    return owner


def _spent_under(connection: Connection, ticket: Ticket) -> Amount:
    return closed_total(connection, (leases.c.intent_id == ticket.intent_id) & leases.c.id.startswith(ticket.id))
