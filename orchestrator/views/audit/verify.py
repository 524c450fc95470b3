"""Rebuilds the totals from the rows alone, and checks them against every hold and cap."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import groupby
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Table, select, text, true

from budgets.amounts import NOTHING, Amount, Budget, format_usd
from orchestrator.pools.definitions import Pool, all_pools, ceiling_of, family, read_chain
from orchestrator.store.database import Database
from orchestrator.store.locks import locked_among
from orchestrator.store.schema import intents, leases, llm_usage, pool_spend, tasks
from orchestrator.store.shares import share_corrections
from orchestrator.store.spend import day_of, in_flight, spend_by
from orchestrator.views.audit.scope import EVERYTHING, AuditScope

_OVERRUN = text("(input_tokens + output_tokens > held_tokens OR cost_nanousd > held_nanousd)")
_PERIOD_LENGTH = {"day": len("2026-03-31"), "month": len("2026-03"), None: 0}

Spend = dict[tuple[Any, ...], Amount]


class Problem(NamedTuple):
    """A hold or a cap that was broken."""

    kind: str  # hold_overrun, intent_overrun, task_overrun, open_hold, pool_overrun, pool_mismatch
    subject: str  # a task's id or a pool's name
    detail: str


def verify(db: Database, scope: AuditScope = EVERYTHING) -> list[Problem]:
    """Find every broken hold or cap. The scope picks what is checked, but a cap is compared with all it covers."""
    with db.read() as connection:
        keys = (lambda table: table.c.task_id), (lambda table: table.c.intent_id)
        spent = spend_by(connection, lambda table: scope.covers_task(table.c.task_id, table.c.pool), *keys)
        for task_id, intent_id, share in share_corrections(
            connection, scope.covers_task(llm_usage.c.task_id, llm_usage.c.pool)
        ):
            spent[task_id, intent_id] = spent.get((task_id, intent_id), NOTHING) + share
        problems = [
            *_hold_overruns(connection, scope),
            *_intent_overruns(connection, spent, scope),
            *_task_overruns(connection, spent, scope),
            *_pool_problems(connection, scope),
        ]
    return [*problems, *_open_holds(db, scope)]


def _excess(spent: Amount, limit: Amount) -> str:
    """Words each dimension in which the limit was passed. Empty if there is none."""
    parts = [
        f"{spent[i]:,} {name} of {limit[i]:,}" for i, name in enumerate(("tokens", "turns")) if spent[i] > limit[i]
    ]
    if spent.nanousd > limit.nanousd:
        parts.append(f"{format_usd(spent.nanousd)} of {format_usd(limit.nanousd)}")
    return " and ".join(parts)


def _hold_overruns(connection: Connection, scope: AuditScope) -> Iterator[Problem]:
    query = select(llm_usage).where(scope.covers(llm_usage), _OVERRUN).order_by(*llm_usage.primary_key)
    for row in connection.execute(query):
        billed = Amount(row.input_tokens + row.output_tokens, 1, row.cost_nanousd or 0)
        excess = _excess(billed, ceiling_of(row.held_tokens, None, row.held_nanousd))
        yield Problem("hold_overrun", row.task_id, f"request {row.id} to {row.model} was billed {excess} held")


def _intent_overruns(connection: Connection, spent: Spend, scope: AuditScope) -> Iterator[Problem]:
    charged = intents.c.id.in_(select(llm_usage.c.intent_id).where(scope.covers(llm_usage)))
    # A request that rows shared names only the first of them, so all of its task's are checked.
    packed = select(llm_usage.c.task_id).where(scope.covers(llm_usage), llm_usage.c.shared_by.is_not(None))
    query = select(intents.c.task_id, intents.c.id, intents.c.role, intents.c.budget).where(
        charged | intents.c.task_id.in_(packed)
    )
    rows = connection.execute(query.order_by(intents.c.task_id, intents.c.number)).all()
    for owner, of_task in groupby(rows, key=lambda row: row.task_id):
        spec = json.loads(connection.execute(select(tasks.c.spec).where(tasks.c.id == owner)).scalar_one())
        by_role = {role: Budget(**caps).ceiling() for role, caps in spec["role_budgets"].items()}
        for row in of_task:
            cap = by_role[row.role]
            if row.budget:
                cap = cap.at_most(Budget(**json.loads(row.budget)).ceiling())
            if excess := _excess(spent.get((owner, row.id), NOTHING), cap):
                yield Problem("intent_overrun", owner, f"intent {row.id} spent {excess} allowed")


def _task_overruns(connection: Connection, spent: Spend, scope: AuditScope) -> Iterator[Problem]:
    totals: dict[str, Amount] = defaultdict(Amount)
    for (owner, _), amount in spent.items():
        totals[owner] += amount
    caps = select(tasks.c.id, tasks.c.cap_tokens, tasks.c.cap_turns, tasks.c.cap_nanousd).order_by(tasks.c.id)
    if scope.since or scope.until:
        caps = caps.where(tasks.c.id.in_(select(llm_usage.c.task_id).where(scope.covers(llm_usage))))
    for id, *cap in connection.execute(caps):
        if excess := _excess(totals[id], ceiling_of(*cap)):
            yield Problem("task_overrun", id, f"the task spent {excess} allowed")


def _open_holds(db: Database, scope: AuditScope) -> Iterator[Problem]:
    def is_open(table: Table) -> ColumnElement[bool]:
        """A batch is meant to outlive its process."""
        return scope.covers(table) & in_flight(table) & (table.c.batch_id.is_(None) if table is llm_usage else true())

    def read() -> Spend:
        with db.read() as connection:
            return spend_by(connection, is_open, lambda table: table.c.task_id)

    holding = {id for (id,) in read()}
    ownerless = holding - locked_among(db, holding)
    # Read again, as a task may have settled its calls and ended since the first look.
    for (id,), held in sorted(read().items()) if ownerless else ():
        if id in ownerless:
            detail = f"its process died with {held.tokens:,} tokens and {format_usd(held.nanousd)} on hold"
            yield Problem("open_hold", id, f"{detail}; `orchestrate resume {id}` settles them as unknown")


def _pool_problems(connection: Connection, scope: AuditScope) -> Iterator[Problem]:
    known = all_pools(connection)
    checked = [pool for pool in known.values() if scope.pools is None or pool.name in scope.pools]
    if scope.task_id is not None:
        name = connection.scalar(select(tasks.c.pool).where(tasks.c.id == scope.task_id))
        checked = read_chain(connection, name) if name in known else []
    if not checked:
        return
    closed = select(leases.c.id).where(~leases.c.open)
    rows = spend_by(connection, lambda table: table.c.pool.is_not(None), lambda table: table.c.pool, day_of)
    folded = spend_by(connection, lambda table: table.c.lease_id.in_(closed), lambda table: table.c.pool, day_of)
    first_day = (scope.since or datetime.min).date().isoformat()
    last_day = ((scope.until or datetime.max) - timedelta.resolution).date().isoformat()
    for pool in checked:
        yield from _pool_overruns(pool, family(pool.name, known), rows, first_day, last_day)
    stored = {(row.pool, row.day): Amount(row.tokens, 0, row.nanousd) for row in connection.execute(select(pool_spend))}
    names = {pool.name for pool in checked}
    for name, day in sorted(key for key in {*stored, *folded} if key[0] in names and first_day <= key[1] <= last_day):
        kept, rebuilt = stored.get((name, day), NOTHING), folded.get((name, day), NOTHING).with_turns(0)
        if kept != rebuilt:
            both = [f"{amount.tokens:,} tokens and {format_usd(amount.nanousd)}" for amount in (kept, rebuilt)]
            yield Problem("pool_mismatch", name, f"its balance counts {both[0]} on {day}, and its rows {both[1]}")


def _pool_overruns(pool: Pool, inside: set[str], rows: Spend, first_day: str, last_day: str) -> Iterator[Problem]:
    length = _PERIOD_LENGTH[pool.per]
    periods: dict[str, Amount] = defaultdict(Amount)
    for (name, day), amount in rows.items():
        if name in inside and first_day[:length] <= day[:length] <= last_day[:length]:
            periods[day[:length]] += amount
    for period, spent in sorted(periods.items()):
        if excess := _excess(spent, pool.ceiling):
            yield Problem("pool_overrun", pool.name, f"the pool spent {excess} now allowed in {period or 'total'}")
