"""Where each pool stands. This only reads: a dead process's lease counts as free before anyone has closed it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import ColumnElement, Table, select

from budgets.amounts import NOTHING, Amount, Budget
from orchestrator.pools.definitions import Pool, all_pools, family, left_of, period_start, refills_at
from orchestrator.pools.leases import abandoned, amount_of, open_leases
from orchestrator.store.database import Database
from orchestrator.store.schema import tasks
from orchestrator.store.spend import closed_spend, day_of, in_flight, spend_by


@dataclass(frozen=True)
class Balance:
    """Where a pool stands in its current period, the pools inside it included. Pools do not count turns."""

    pool: Pool
    spent: Amount
    held: Amount  # drawn by living processes, and not yet spent
    free: Amount  # the least of this pool's and those above it; UNLIMITED where none has a cap
    refills_at: datetime | None

    @property
    def percents_used(self) -> dict[str, float]:
        """For each of `tokens` and `usd` that is capped, how much of the cap is spent."""
        pairs = {"tokens": (self.spent.tokens, self.pool.tokens), "usd": (self.spent.nanousd, self.pool.nanousd)}
        return {name: 100 * spent / cap for name, (spent, cap) in pairs.items() if cap}


def balances(db: Database, now: datetime) -> dict[str, Balance]:
    """Every pool by name, each followed by those inside it."""
    with db.read() as connection:
        known = all_pools(connection)
        leases = open_leases(connection, known)
        rows = spend_by(
            connection,
            lambda table: table.c.lease_id.in_([lease.id for lease in leases]),
            lambda table: table.c.lease_id,
            day_of,
            in_flight,
        )
        inside = {name: family(name, known) for name in known}
        closed = {name: closed_spend(connection, inside[name], period_start(known[name], now)) for name in known}

    dead = {lease.id for lease in abandoned(db, leases)}
    spent_by_day: list[tuple[str, str, Amount]] = []
    held_by_pool: dict[str, Amount] = defaultdict(Amount)
    for lease in leases:
        unspent, flying = amount_of(lease), NOTHING
        for (lease_id, day, is_in_flight), amount in rows.items():
            if lease_id == lease.id and is_in_flight and lease.id not in dead:
                flying += amount
            elif lease_id == lease.id:
                unspent -= amount
                spent_by_day.append((lease.pool, day, amount))
        if lease.id not in dead:
            held_by_pool[lease.pool] += unspent.at_least(flying)

    found: dict[str, Balance] = {}
    waiting = [(pool, Budget().ceiling()) for pool in reversed(known.values()) if pool.parent not in known]
    while waiting:
        pool, free_above = waiting.pop()
        names, first_day = inside[pool.name], (period_start(pool, now) or datetime.min).date().isoformat()
        spent = sum((n for name, day, n in spent_by_day if name in names and day >= first_day), closed[pool.name])
        held = sum((held_by_pool[name] for name in names), NOTHING)
        free = left_of(pool.ceiling, spent + held).at_most(free_above)
        found[pool.name] = Balance(pool, spent, held, free, refills_at(pool, now))
        waiting += [(child, free) for child in reversed(known.values()) if child.parent == pool.name]
    return found


def chain_balances(db: Database, chain: Sequence[Pool], now: datetime) -> list[Balance]:
    summary = balances(db, now)
    return [summary[pool.name] for pool in chain]


def spend_by_task(db: Database, pool: Pool, now: datetime) -> list[tuple[str, str, str, Amount]]:
    """(id, status, pool, spend) of the tasks that drew on a pool, or one inside it, in this period. Newest first."""
    start = period_start(pool, now) or datetime.min
    with db.read() as connection:
        ours = tasks.c.pool.in_(family(pool.name, all_pools(connection)))

        def in_period(table: Table) -> ColumnElement[bool]:
            return table.c.task_id.in_(select(tasks.c.id).where(ours)) & (table.c.started_at >= start)

        spent = spend_by(connection, in_period, lambda table: table.c.task_id)
        listed = select(tasks.c.id, tasks.c.status, tasks.c.pool).where(ours).order_by(tasks.c.created_at.desc())
        return [(id, status, name, spent[id,]) for id, status, name in connection.execute(listed) if (id,) in spent]
