"""Leases: each is one process's share of budgets that others draw on too.

Locks are taken in one order: pools from the inside out, the task, intents, leases.
"""

from __future__ import annotations

import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from sqlalchemy import BigInteger, ColumnElement, Connection, Row, case, cast, func, insert, select, text, update

from budgets.amounts import NOTHING, PARTS, Amount, Budget
from orchestrator.pools.definitions import Pool, all_pools, ceiling_of, family, left_of, period_start, read_chain
from orchestrator.store.database import Database
from orchestrator.store.faults import PATIENCE_SECONDS, Fenced
from orchestrator.store.locks import locked_among
from orchestrator.store.processes import has_ended, process_name
from orchestrator.store.schema import intents, leases, tasks
from orchestrator.store.spend import (
    add_closed_spend,
    closed_spend,
    day_of,
    in_flight,
    mark_unknown,
    spend,
    spend_by,
)
from orchestrator.store.writer import Fence

RECLAIM_EVERY_SECONDS = 5.0
RECONNECT_GRACE = timedelta(seconds=PATIENCE_SECONDS + 15)  # by then an owner that was cut off has given up
_NO_CAP = Budget().ceiling()
_AMOUNTS = [prefix + name for prefix in ("", "firm_") for name in PARTS]
_SUMS = [
    *(cast(func.sum(leases.c[name]), BigInteger).label(name) for name in _AMOUNTS),
    func.count().label("number"),
    func.count().filter(leases.c.busy).label("busy"),
]

LeaseRow = Row[*tuple[Any, ...]]


class Grant(NamedTuple):
    """The answer to a draw."""

    amount: Amount  # the lease's total, spent part included
    eventual: Amount  # the most that it could reach if the others gave back all that is not firm
    others: int  # open leases that share a capped level with it
    others_busy: int  # those of them that may give some back
    task_limit: Amount | None = None  # for a lease that leads: what its pools could let the whole task reach


class _Level(NamedTuple):
    """One cap, as one lease sees it."""

    ceiling: Amount
    gone: Amount  # spent under no open lease
    others: Sequence[LeaseRow]  # as `_others` sums them
    earlier: dict[str, Amount]  # by open lease, ours too, what it spent before this period


def amount_of(lease: LeaseRow) -> Amount:
    return Amount(lease.tokens, lease.turns, lease.nanousd)


def _firm_of(lease: LeaseRow) -> Amount:
    return Amount(lease.firm_tokens, lease.firm_turns, lease.firm_nanousd)


def _number_of(groups: Sequence[LeaseRow]) -> int:
    return sum(group.number for group in groups)


def _columns(amount: Amount, firm: Amount) -> dict[str, int]:
    return dict(zip(_AMOUNTS, (*amount, *firm), strict=True))


@dataclass
class Lease:
    """One process's share of a budget that others draw on. Its methods block, and each is safe to repeat."""

    db: Database
    id: str
    task_id: str
    pool: str | None
    shares_task: bool
    leads: bool = False  # it is a fleet's coordinator's
    sharers: int = 1  # at the last draw: the tasks with an open lease on its capped levels, its own included
    _reclaimed_at: float = float("-inf")

    def draw(self, keep: Amount, want: Amount, firm: Amount, busy: bool, now: datetime) -> Grant:
        """Make the lease as near to `want` as every level allows, and no less than `keep`. All are totals."""
        due = time.monotonic() - self._reclaimed_at > RECLAIM_EVERY_SECONDS
        if due:
            self._reclaim()
        grant = self._draw(keep, want, firm, busy, now)
        if not due and grant.others and not grant.amount.covers(want) and self._reclaim():
            return self._draw(keep, want, firm, busy, now)
        return grant

    def close(self) -> None:
        """Give back what was not spent. The journal must have been flushed: it can write no more."""
        with self.db.write() as connection:
            self._lock_levels(connection)
            close_lease(connection, self.id)

    def _lock_levels(self, connection: Connection) -> tuple[list[Pool], Amount]:
        """The chain of pools, and the task's cap if that is shared."""
        chain = read_chain(connection, self.pool, lock=True)
        if not self.shares_task:
            return chain, _NO_CAP
        return chain, lock_task(connection, self.task_id)

    def _draw(self, keep: Amount, want: Amount, firm: Amount, busy: bool, now: datetime) -> Grant:
        with self.db.write() as connection:
            chain, task_cap = self._lock_levels(connection)
            levels = list(self._pool_levels(connection, chain, now))
            task_limit = self._room(levels, firm_only=True) if self.leads else None
            if task_cap != _NO_CAP or (self.leads and levels):
                levels.append(task := self._task_level(connection, task_cap))
                task_limit = task_limit and sum(map(_firm_of, task.others), task_limit + task.gone)
            amount = keep.at_least(want.at_most(self._room(levels, firm_only=False)))
            ours = update(leases).where(leases.c.id == self.id, leases.c.open)
            drawn = ours.values(busy=busy, drawn_at=_database_time(self.db), **_columns(amount, firm.at_most(amount)))
            if not connection.execute(drawn).rowcount:
                raise Fenced(Fence.lease(self.id).breach)
        # Each level takes in the leases of those inside it, so the widest has them all.
        others = max((level.others for level in levels), key=_number_of, default=())
        self.sharers = len({self.task_id, *(other.task_id for other in others)})
        busy_ones = sum(other.busy for other in others)
        return Grant(amount, self._room(levels, firm_only=True), _number_of(others), busy_ones, task_limit)

    def _room(self, levels: list[_Level], *, firm_only: bool) -> Amount:
        room = _NO_CAP
        for level in levels:
            used = level.gone - level.earlier.get(self.id, NOTHING)
            for other in level.others:
                taken = _firm_of(other) if firm_only else amount_of(other)
                used += (taken - level.earlier.get(other.own_id, NOTHING)).at_least(NOTHING)
            room = room.at_most(left_of(level.ceiling, used))
        return room

    def _pool_levels(self, connection: Connection, chain: list[Pool], now: datetime) -> Iterator[_Level]:
        known = all_pools(connection) if chain else {}
        for pool in chain:
            if pool.capped:
                names, start = family(pool.name, known), period_start(pool, now)
                sharing = leases.c.pool.in_(names)
                earlier = _spent_before(connection, sharing, start)
                others = self._others(connection, sharing, apart=earlier)
                yield _Level(pool.ceiling, closed_spend(connection, names, start), others, earlier)

    def _task_level(self, connection: Connection, cap: Amount) -> _Level:
        of_task = leases.c.task_id == self.task_id
        unleased = spend(connection, lambda table: (table.c.task_id == self.task_id) & table.c.lease_id.is_(None))
        return _Level(cap, closed_total(connection, of_task) + unleased, self._others(connection, of_task), {})

    def _others(
        self, connection: Connection, sharing: ColumnElement[bool], apart: Collection[str] = ()
    ) -> Sequence[LeaseRow]:
        """The other open leases, summed by task, since a fleet has thousands. Only those `apart` keep their ids."""
        id = case((leases.c.id.in_(list(apart)), leases.c.id)).label("own_id")
        query = select(id, leases.c.task_id, *_SUMS).where(sharing, leases.c.open, leases.c.id != self.id)
        return connection.execute(query.group_by(text("own_id"), leases.c.task_id)).all()

    def _reclaim(self) -> bool:
        """Close the leases of other tasks whose owner has died. True if there were any."""
        self._reclaimed_at = time.monotonic()
        if self.pool is None:
            return False
        with self.db.read() as connection:
            names = family(read_chain(connection, self.pool)[-1].name, all_pools(connection))
            of_others = leases.c.open & leases.c.pool.in_(names) & (leases.c.task_id != self.task_id)
            others = connection.execute(select(leases).where(of_others)).all()
        dead = abandoned(self.db, others)
        for lease in dead:
            with self.db.write() as connection:
                read_chain(connection, lease.pool, lock=True)
                lock_task(connection, lease.task_id)
                # Its worker may be alive though its task is not. Once the lease is closed, the attempt is another's.
                still_open = select(leases.c.intent_id).where(leases.c.id == lease.id, leases.c.open)
                connection.execute(
                    update(intents).where(intents.c.id.in_(still_open)).values(attempt=intents.c.attempt + 1)
                )
                close_lease(connection, lease.id)
        return bool(dead)


def open_lease(
    db: Database,
    *,
    id: str,
    task_id: str,
    pool: str | None,
    intent_id: str | None = None,
    shares_task: bool = False,
    now: datetime,
) -> Lease:
    """Open an empty lease. The task's lock must be held already, or the next process to draw will close it."""
    with db.write() as connection:
        read_chain(connection, pool)
        if connection.scalar(select(leases.c.id).where(leases.c.id == id)) is None:
            whose = {"id": id, "task_id": task_id, "intent_id": intent_id, "pool": pool, "holder": process_name()}
            times = {"opened_at": now, "drawn_at": _database_time(db)}
            connection.execute(insert(leases).values(**whose, **times, open=True, busy=True))
    return Lease(db, id, task_id, pool, shares_task)


def lock_task(connection: Connection, task_id: str) -> Amount:
    """Lock the task's row, and give its caps."""
    caps = select(tasks.c.cap_tokens, tasks.c.cap_turns, tasks.c.cap_nanousd).where(tasks.c.id == task_id)
    row = connection.execute(caps.with_for_update()).first()
    return ceiling_of(*row) if row else _NO_CAP


def close_lease(connection: Connection, lease_id: str) -> Amount:
    """Cut an open lease to its rows, charge them to its pool, and give what it had left.

    The caller has locked the levels above it.
    """
    query = select(leases).where(leases.c.id == lease_id, leases.c.open).with_for_update()
    lease = connection.execute(query).first()
    if lease is None:
        return NOTHING
    mark_unknown(connection, lambda table: table.c.lease_id == lease_id)
    days = spend_by(connection, lambda table: table.c.lease_id == lease_id, day_of)
    total = sum(days.values(), NOTHING)
    connection.execute(
        update(leases).where(leases.c.id == lease_id).values(open=False, busy=False, **_columns(total, total))
    )
    if lease.pool is not None:
        for (day,), amount in days.items():
            add_closed_spend(connection, lease.pool, day, amount)
    return (amount_of(lease) - total).at_least(NOTHING)


def add_to_lease(connection: Connection, lease_id: str, amount: Amount) -> None:
    """For rows that come under a lease, or leave it. The caller has locked the levels above it."""
    more = {name: leases.c[name] + part for name, part in _columns(amount, amount).items()}
    connection.execute(update(leases).where(leases.c.id == lease_id).values(more))


def hand_over(connection: Connection, id: str, intent_id: str, task_id: str, pool: str | None, now: datetime) -> None:
    """Close an intent's leases and open one with what they had left, which pays for its write-back.

    That is firm until it is first drawn on, since nobody can tell when a worker will come for it.
    """
    left = sum((close_lease(connection, lease_id) for lease_id in leases_of(connection, [intent_id])), NOTHING)
    whose = {"id": id, "task_id": task_id, "intent_id": intent_id, "pool": pool}
    connection.execute(insert(leases).values(**whose, **_columns(left, left), open=True, busy=False, opened_at=now))


def closed_total(connection: Connection, which: ColumnElement[bool]) -> Amount:
    """What these leases spent, if closed. A closed lease equals its rows, and there are far fewer leases than rows."""
    sums = select(*(func.sum(leases.c[name]) for name in PARTS)).where(which, ~leases.c.open)
    return Amount(*(int(value or 0) for value in connection.execute(sums).one()))


def leases_of(connection: Connection, intent_ids: Collection[str]) -> Sequence[str]:
    """Return the ids of these intents' open leases."""
    return connection.scalars(select(leases.c.id).where(leases.c.intent_id.in_(intent_ids), leases.c.open)).all()


def open_leases(connection: Connection, pools: Collection[str]) -> Sequence[LeaseRow]:
    return connection.execute(select(leases).where(leases.c.open, leases.c.pool.in_(pools))).all()


def _spent_before(connection: Connection, sharing: ColumnElement[bool], start: datetime | None) -> dict[str, Amount]:
    """What each lease spent in earlier periods. A call in flight is left out: what it frees can be spent in this."""
    if start is None:
        return {}
    older = connection.scalars(select(leases.c.id).where(sharing, leases.c.open, leases.c.opened_at < start)).all()
    if not older:
        return {}
    totals = spend_by(
        connection,
        lambda table: table.c.lease_id.in_(older) & (table.c.started_at < start) & ~in_flight(table),
        lambda table: table.c.lease_id,
    )
    return {lease_id: amount for (lease_id,), amount in totals.items()}


def abandoned(db: Database, among: Sequence[LeaseRow]) -> list[LeaseRow]:
    """Pick the leases whose task has no living owner. Locks are probed last, so a new owner's are never picked."""
    owned = locked_among(db, {lease.task_id for lease in among})
    ownerless = [lease for lease in among if lease.task_id not in owned]
    if db.path or not ownerless:
        return ownerless
    # On Postgres a lock is also lost with its connection, by an owner that will be back for it.
    with db.engine.connect() as connection:
        recently = connection.execute(select(_database_time(db))).scalar_one() - RECONNECT_GRACE
    reconnecting = {
        lease.task_id
        for lease in ownerless
        if lease.intent_id is None and lease.holder and lease.drawn_at > recently and not has_ended(lease.holder)
    }
    return [lease for lease in ownerless if lease.task_id not in reconnecting]


def _database_time(db: Database) -> ColumnElement[datetime]:
    """The time in UTC by the one clock that all machines share."""
    return func.current_timestamp() if db.path else func.timezone("UTC", func.now())
