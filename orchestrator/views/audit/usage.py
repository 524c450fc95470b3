"""Where the money went. Every figure is a sum of rows."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

from sqlalchemy import ColumnElement, Connection, Table, and_, func, select, true

from budgets.amounts import NANO, NOTHING, Amount
from budgets.errors import ConfigError
from orchestrator.store.database import Database
from orchestrator.store.schema import intents, llm_usage, tasks, tool_calls
from orchestrator.store.spend import day_of

GROUPINGS = ("task", "intent", "model", "role", "phase", "pool", "day")
TOOLS = "(tools)"  # the key of priced tool calls, which have no model, role or phase
BUCKETS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "reasoning_tokens")
OUTCOMES = {"ok": "confirmed", "error": "failed", "unknown": "unknown", "pending": "pending"}
_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


@dataclass
class Figures:
    """The sums of a group of requests and priced tool calls."""

    outcomes: dict[str, Amount] = field(default_factory=lambda: dict.fromkeys(OUTCOMES.values(), NOTHING))
    buckets: dict[str, int] = field(default_factory=lambda: dict.fromkeys(BUCKETS, 0))  # of confirmed requests
    tool_nanousd: int = 0
    cache_saved_nanousd: int = 0
    unpriced_turns: int = 0  # requests that used tokens at no known price, so that dollars leave them out

    @property
    def spent(self) -> Amount:
        """What budgets count: every outcome, and the tools."""
        return sum(self.outcomes.values(), Amount(nanousd=self.tool_nanousd))

    @property
    def priced(self) -> bool:
        """Whether the cost is known. It is not if all the usage was of models with no price."""
        return bool(self.spent.nanousd) or not self.unpriced_turns

    def as_record(self) -> dict[str, Any]:
        spent = self.spent
        record = {"turns": spent.turns, "tokens": spent.tokens, "usd": spent.usd if self.priced else None}
        record |= self.buckets | {"cache_saved_usd": self.cache_saved_nanousd / NANO}
        for name, amount in self.outcomes.items():
            record |= {f"{name}_turns": amount.turns, f"{name}_tokens": amount.tokens, f"{name}_usd": amount.usd}
        return record | {"tool_usd": self.tool_nanousd / NANO, "unpriced_turns": self.unpriced_turns}


@dataclass(frozen=True)
class Audit:
    by: str
    groups: dict[str | None, Figures]  # days in order, others dearest first. None is the planner, or no pool
    total: Figures
    descriptions: dict[str | None, str]  # how each task's goal, or each intent's description, begins


def audit(db: Database, by: str, *, task_id: str | None = None, since: datetime | None = None) -> Audit:
    if by not in GROUPINGS:
        raise ConfigError(f"--by must be one of {', '.join(GROUPINGS)}, not {by!r}.")
    groups: dict[str | None, Figures] = defaultdict(Figures)
    total = Figures()
    with db.read() as connection:
        for key, status, *sums in connection.execute(_requests(by, scope(llm_usage, task_id, since))):
            for figures in (groups[key], total):
                _add_requests(figures, status, *(int(value or 0) for value in sums))
        for key, nanousd in _tool_costs(connection, by, scope(tool_calls, task_id, since)):
            for figures in (groups[key], total):
                figures.tool_nanousd += nanousd
        descriptions = _descriptions(connection, by, task_id)
    keys = sorted(groups, key=lambda key: key or "")
    if by != "day":
        keys.sort(key=lambda key: (-groups[key].spent.nanousd, -groups[key].spent.tokens))
    return Audit(by, {key: groups[key] for key in keys}, total, descriptions)


def scope(table: Table, task_id: str | None, since: datetime | None) -> ColumnElement[bool]:
    return and_(
        true() if task_id is None else table.c.task_id == task_id,
        true() if since is None else table.c.started_at >= since,
    )


def _key(table: Table, by: str) -> ColumnElement[Any] | None:
    return day_of(table) if by == "day" else table.c.get(f"{by}_id" if by in ("task", "intent") else by)


def _requests(by: str, where: ColumnElement[bool]) -> Any:
    row, key = llm_usage.c, _key(llm_usage, by)
    unpriced = func.count().filter(row.cost_nanousd.is_(None), row.input_tokens + row.output_tokens > 0)
    sums = [func.sum(row[name]) for name in ("cost_nanousd", "cache_saved_nanousd", *BUCKETS)]
    columns: list[Any] = [key, row.status]
    return select(*columns, func.count(), unpriced, *sums).where(where).group_by(*columns)


def _add_requests(
    figures: Figures, status: str, turns: int, unpriced: int, cost: int, saved: int, *tokens: int
) -> None:
    figures.outcomes[OUTCOMES.get(status, "unknown")] += Amount(tokens[0] + tokens[1], turns, cost)
    figures.unpriced_turns += unpriced
    if status == "ok":
        figures.cache_saved_nanousd += saved
        for name, count in zip(BUCKETS, tokens, strict=True):
            figures.buckets[name] += count


def _tool_costs(connection: Connection, by: str, where: ColumnElement[bool]) -> list[tuple[str | None, int]]:
    key, cost = _key(tool_calls, by), tool_calls.c.cost_nanousd
    query = select(func.sum(cost)).where(where, cost != 0)
    if key is None:
        total = connection.scalar(query)
        return [(TOOLS, int(total))] if total else []
    return [(value, int(total)) for total, value in connection.execute(query.add_columns(key).group_by(key))]


def _descriptions(connection: Connection, by: str, task_id: str | None) -> dict[str | None, str]:
    if by not in ("task", "intent"):
        return {}
    id, text, task = (
        (tasks.c.id, tasks.c.goal, tasks.c.id)
        if by == "task"
        else (intents.c.id, intents.c.description, intents.c.task_id)
    )
    query = select(id, func.substr(text, 1, 200)).where(true() if task_id is None else task == task_id)
    return {row[0]: row[1] for row in connection.execute(query)}


def parse_since(text: str, now: datetime) -> datetime:
    """A date or time, which is UTC unless it names a zone, or a span back from now."""
    text = text.strip()
    try:
        if span := re.fullmatch(r"(\d+(?:\.\d+)?) ?([mhdw])", text):
            return now - timedelta(**{_UNITS[span[2]]: float(span[1])})
        moment = datetime.fromisoformat(f"{text}-01" if re.fullmatch(r"\d{4}-\d\d", text) else text)
        return moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment
    except (ValueError, OverflowError):
        raise ConfigError(
            f"--since cannot read {text!r}. Write 2026-03, 2026-03-31, 2026-03-31T09:00, or a span: 90m, 24h, 7d, 2w."
        ) from None
