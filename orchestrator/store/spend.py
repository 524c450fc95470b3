"""What rows add up to, in the dimensions that budgets count."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, Connection, Table, Text, cast, func, insert, select, update

from budgets.amounts import NOTHING, Amount
from orchestrator.store.schema import llm_usage, pool_spend, tool_calls

# Both tables that cost money have task_id, intent_id, pool, lease_id, status and started_at.
OfTable = Callable[[Table], ColumnElement[Any]]


def day_of(table: Table) -> ColumnElement[str]:
    return cast(func.date(table.c.started_at), Text)


def in_flight(table: Table) -> ColumnElement[bool]:
    return table.c.status == ("pending" if table is llm_usage else "running")


def spend_by(connection: Connection, where: OfTable, *keys: OfTable) -> dict[tuple[Any, ...], Amount]:
    """Requests and priced tool calls, summed for each value of the keys."""
    totals: dict[tuple[Any, ...], Amount] = defaultdict(Amount)
    usage = llm_usage.c
    by = [key(llm_usage) for key in keys]
    sums = func.sum(usage.input_tokens + usage.output_tokens), func.count(), func.sum(usage.cost_nanousd)
    for row in connection.execute(select(*sums, *by).where(where(llm_usage)).group_by(*by)):
        totals[tuple(row[3:])] += Amount(*(int(value or 0) for value in row[:3]))
    by = [key(tool_calls) for key in keys]
    priced = select(func.sum(tool_calls.c.cost_nanousd), *by).where(where(tool_calls), tool_calls.c.cost_nanousd != 0)
    for row in connection.execute(priced.group_by(*by)):
        totals[tuple(row[1:])] += Amount(nanousd=int(row[0] or 0))
    return dict(totals)


def spend(connection: Connection, where: OfTable) -> Amount:
    return spend_by(connection, where).get((), NOTHING)


def closed_spend(connection: Connection, names: Collection[str], since: datetime | None) -> Amount:
    """What the closed leases of these pools spent."""
    query = select(func.sum(pool_spend.c.tokens), func.sum(pool_spend.c.nanousd)).where(pool_spend.c.pool.in_(names))
    if since:
        query = query.where(pool_spend.c.day >= since.date().isoformat())
    tokens, nanousd = connection.execute(query).one()
    return Amount(int(tokens or 0), 0, int(nanousd or 0))


def add_closed_spend(connection: Connection, pool: str, day: str, amount: Amount) -> None:
    """Add to a pool's spend for one day. The caller holds the pool's row lock."""
    row = pool_spend.c
    more = {"tokens": row.tokens + amount.tokens, "nanousd": row.nanousd + amount.nanousd}
    if not connection.execute(update(pool_spend).where(row.pool == pool, row.day == day).values(more)).rowcount:
        connection.execute(insert(pool_spend).values(pool=pool, day=day, tokens=amount.tokens, nanousd=amount.nanousd))


def mark_unknown(connection: Connection, where: OfTable) -> None:
    """Mark the calls in flight as lost, so that they stay charged at their holds. A batch's lines can still be read."""
    for table in (llm_usage, tool_calls):
        lost = in_flight(table) & table.c.batch_id.is_(None) if table is llm_usage else in_flight(table)
        connection.execute(update(table).where(where(table), lost).values(status="unknown"))
