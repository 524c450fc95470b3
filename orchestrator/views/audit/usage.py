"""Where the money went. Every figure is a sum of rows."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from sqlalchemy import ColumnElement, Connection, FromClause, Row, Select, Text, case, cast, func, literal, select, true

from budgets.amounts import NANO, NOTHING, Amount
from budgets.errors import ConfigError
from budgets.shares import split_cost
from orchestrator.store.database import Database
from orchestrator.store.schema import intents, labels, llm_usage, tasks, tool_calls
from orchestrator.store.values import clean_text
from orchestrator.views.audit.scope import AuditScope

GROUPINGS = ("task", "intent", "model", "role", "phase", "pool", "day", "month")
LABEL = "label:"
# The keys of what has no model, role or phase.
TOOLS, REUSED = "(tools)", "(reused)"
BUCKETS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "reasoning_tokens")
OUTCOMES = {"ok": "confirmed", "error": "failed", "unknown": "unknown", "pending": "pending"}
WASTE = ("lost_calls", "failed_intents", "write_backs")  # a row counts under the first that fits it
_DATE_LENGTHS = {"day": len("2026-03-31"), "month": len("2026-03")}

Key = tuple[str | None, ...]  # a value for each grouping. None is the planner, no pool, or no such label


@dataclass
class Figures:
    """The sums of a group of requests and priced tool calls."""

    outcomes: dict[str, Amount] = field(default_factory=lambda: dict.fromkeys(OUTCOMES.values(), NOTHING))
    buckets: dict[str, int] = field(default_factory=lambda: dict.fromkeys(BUCKETS, 0))  # of confirmed requests
    tool_nanousd: int = 0
    cache_saved_nanousd: int = 0
    unpriced_turns: int = 0  # requests that used tokens at no known price, so that dollars leave them out
    waste: dict[str, Amount] = field(default_factory=lambda: dict.fromkeys(WASTE, NOTHING))
    reused_intents: int = 0
    reuse_saved: Amount = NOTHING  # what their results had cost

    @property
    def spent(self) -> Amount:
        """What budgets count: every outcome, and the tools."""
        return sum(self.outcomes.values(), Amount(nanousd=self.tool_nanousd))

    @property
    def priced(self) -> bool:
        """Whether the cost is known. It is not if all the usage was of models with no price."""
        return bool(self.spent.nanousd) or not self.unpriced_turns

    @property
    def wasted(self) -> Amount:
        return sum(self.waste.values(), NOTHING)

    def as_record(self) -> dict[str, Any]:
        spent = self.spent
        record = {"turns": spent.turns, "tokens": spent.tokens, "usd": spent.usd if self.priced else None}
        record |= self.buckets | {"cache_saved_usd": self.cache_saved_nanousd / NANO}
        for name, amount in self.outcomes.items():
            record |= {f"{name}_turns": amount.turns, f"{name}_tokens": amount.tokens, f"{name}_usd": amount.usd}
        return record | {"tool_usd": self.tool_nanousd / NANO, "unpriced_turns": self.unpriced_turns}

    def waste_and_savings(self) -> dict[str, Any]:
        record: dict[str, Any] = {}
        for name, amount in ({"waste": self.wasted} | {f"waste_{n}": part for n, part in self.waste.items()}).items():
            record |= {f"{name}_tokens": amount.tokens, f"{name}_usd": amount.usd}
        saved = {"reuse_saved_tokens": self.reuse_saved.tokens, "reuse_saved_usd": self.reuse_saved.usd}
        return record | {"reused_intents": self.reused_intents} | saved


@dataclass(frozen=True)
class Audit:
    """The figures of each group, and their total."""

    by: Sequence[str]
    groups: dict[Key, Figures]  # within each grouping, dates are in order and the others dearest first
    total: Figures
    descriptions: dict[Key, str] | None  # how the intent or the goal begins, if the groups are of intents or tasks


def parse_groupings(flags: Sequence[str]) -> list[str]:
    """Each flag names a grouping, or several with commas between."""
    names = [clean_text(name).strip() for flag in flags for name in flag.split(",")]
    for name in names:
        if name not in GROUPINGS and not (name.startswith(LABEL) and name != LABEL):
            raise ConfigError(f"--by must be one of {', '.join(GROUPINGS)} or {LABEL}NAME, not {name!r}.")
    return list(dict.fromkeys(names))


def audit(db: Database, by: Sequence[str], scope: AuditScope) -> Audit:
    with db.read() as connection:
        return read_audit(connection, by, scope)


def read_audit(connection: Connection, by: Sequence[str], scope: AuditScope) -> Audit:
    groups: dict[Key, Figures] = defaultdict(Figures)
    total = Figures()
    failed = cache(lambda: set(connection.scalars(_failed_intents(scope))))
    for row in _requests(connection, by, scope):
        for key, part in _shares(row, by, failed):
            _add_requests(groups[key], part)
            _add_requests(total, part)
    for read, add in (_priced_tools, _add_tools), (_reused_results, _add_reused):
        for row in read(connection, by, scope):
            add(groups[tuple(row[: len(by)])], row)
            add(total, row)
    descriptions = _descriptions(connection, by, list(groups), scope)
    return Audit(by, {key: groups[key] for key in _in_order(groups, by)}, total, descriptions)


def _summed(
    connection: Connection,
    rows: FromClause,
    by: Sequence[str],
    scope: AuditScope,
    *,
    kinds: Sequence[ColumnElement[Any]] = (),
    sums: Mapping[str, ColumnElement[Any]],
    where: ColumnElement[bool],
    absent: str,
) -> Iterator[Row[Any]]:
    """Sum the rows for each key and kind. The key comes first in a result, and is `absent` where the rows lack it."""
    source, keys = rows, list[ColumnElement[Any]]()
    for name in by:
        if name.startswith(LABEL):
            label = labels.alias()
            is_its_label = (label.c.task_id == rows.c.task_id) & (label.c.name == name.removeprefix(LABEL))
            source = source.outerjoin(label, is_its_label)
            keys.append(label.c.value)
        elif name in _DATE_LENGTHS:
            keys.append(func.substr(cast(func.date(rows.c.started_at), Text), 1, _DATE_LENGTHS[name]))
        else:
            keys.append(rows.c.get(f"{name}_id" if name in ("task", "intent") else name, literal(absent)))
    grouped = [key.label(f"key_{number}") for number, key in enumerate(keys)] + list(kinds)
    values = [value.label(name) for name, value in sums.items()]
    each = select(*grouped, *values).select_from(source).where(scope.covers(rows), where).subquery()
    columns = list(each.c)[: len(grouped)]
    totals = [func.coalesce(func.sum(each.c[name]), 0).label(name) for name in sums]
    return iter(connection.execute(select(*columns, func.count().label("number"), *totals).group_by(*columns)))


def _failed_intents(scope: AuditScope) -> Select[Any]:
    of_task = true() if scope.task_id is None else intents.c.task_id == scope.task_id
    return select(intents.c.id).where(of_task, intents.c.status == "failed")


def _requests(connection: Connection, by: Sequence[str], scope: AuditScope) -> Iterator[Row[Any]]:
    row = llm_usage.c
    causes = row.status == "unknown", row.intent_id.in_(_failed_intents(scope)), row.phase == "write_back"
    waste = case(*zip(causes, WASTE, strict=True)).label("waste")
    unpriced = case((row.cost_nanousd.is_(None) & (row.input_tokens + row.output_tokens > 0), 1), else_=0)
    sums = {name: row[name] for name in ("cost_nanousd", "cache_saved_nanousd", *BUCKETS)} | {"unpriced": unpriced}
    # A request that rows shared stays a group of its own, to be divided among them.
    of_shared = (case((row.shared_by.is_not(None), row[name])).label(f"shared_{name}") for name in ("id", "task_id"))
    kinds = [row.status, waste, row.shared_by, *of_shared]
    return _summed(connection, llm_usage, by, scope, kinds=kinds, sums=sums, where=true(), absent="")


def _shares(
    row: Row[Any], by: Sequence[str], failed: Callable[[], set[str]]
) -> Iterator[tuple[Key, Mapping[Any, Any]]]:
    """Divides a shared request where its rows differ: in their group, or in whether they failed."""
    key, whole = tuple(row[: len(by)]), row._mapping
    if not row.shared_by:
        yield key, whole
        return
    numbers, weights = zip(*json.loads(row.shared_by), strict=True)
    ids = [f"{row.shared_task_id}-{number}" for number in numbers]
    if "intent" not in by and failed().isdisjoint(ids):
        yield key, whole
        return
    # Tokens are divided as one sum, as they are wherever a row's cost is shown.
    sums = {name: int(whole[name]) for name in ("number", "unpriced", "cost_nanousd", "cache_saved_nanousd", *BUCKETS)}
    sums["input_tokens"] += sums["output_tokens"]
    parts = {name: [part.tokens for part in split_cost(Amount(total), weights)] for name, total in sums.items()}
    for index, id in enumerate(ids):
        part: dict[str, Any] = {name: values[index] for name, values in parts.items()}
        part["input_tokens"] -= part["output_tokens"]
        waste = "lost_calls" if row.status == "unknown" else "failed_intents" if id in failed() else None
        own_key = tuple(id if name == "intent" else value for name, value in zip(by, key, strict=True))
        yield own_key, part | {"status": row.status, "waste": waste}


def _add_requests(figures: Figures, row: Mapping[Any, Any]) -> None:
    amount = Amount(int(row["input_tokens"] + row["output_tokens"]), row["number"], int(row["cost_nanousd"]))
    figures.outcomes[OUTCOMES.get(row["status"], "unknown")] += amount
    figures.unpriced_turns += int(row["unpriced"])
    if row["waste"]:
        figures.waste[row["waste"]] += amount
    if row["status"] == "ok":
        figures.cache_saved_nanousd += int(row["cache_saved_nanousd"])
        for name in BUCKETS:
            figures.buckets[name] += int(row[name])


def _priced_tools(connection: Connection, by: Sequence[str], scope: AuditScope) -> Iterator[Row[Any]]:
    cost = tool_calls.c.cost_nanousd
    causes = tool_calls.c.status == "unknown", tool_calls.c.intent_id.in_(_failed_intents(scope))
    waste = case(*zip(causes, WASTE, strict=False)).label("waste")
    return _summed(connection, tool_calls, by, scope, kinds=[waste], sums={"cost": cost}, where=cost != 0, absent=TOOLS)


def _add_tools(figures: Figures, row: Row[Any]) -> None:
    figures.tool_nanousd += int(row.cost)
    if row.waste:
        figures.waste[row.waste] += Amount(nanousd=int(row.cost))


def _reused_results(connection: Connection, by: Sequence[str], scope: AuditScope) -> Iterator[Row[Any]]:
    """A saving dates from the start of the task that made it."""
    about = intents.c.task_id, intents.c.id.label("intent_id"), intents.c.role, tasks.c.pool
    saving = tasks.c.created_at.label("started_at"), intents.c.saved_tokens, intents.c.saved_nanousd
    rows = select(*about, *saving).join_from(intents, tasks, tasks.c.id == intents.c.task_id).subquery()
    sums = {"tokens": rows.c.saved_tokens, "nanousd": rows.c.saved_nanousd}
    return _summed(connection, rows, by, scope, sums=sums, where=rows.c.saved_tokens.is_not(None), absent=REUSED)


def _add_reused(figures: Figures, row: Row[Any]) -> None:
    figures.reused_intents += row.number
    figures.reuse_saved += Amount(int(row.tokens), 0, int(row.nanousd))


def _in_order(groups: dict[Key, Figures], by: Sequence[str]) -> list[Key]:
    subtotals: dict[Key, Amount] = defaultdict(Amount)
    for key, figures in groups.items():
        for depth in range(len(by)):
            subtotals[key[: depth + 1]] += figures.spent

    def rank(key: Key, depth: int) -> tuple[int, int, str]:
        spent = NOTHING if by[depth] in _DATE_LENGTHS else subtotals[key[: depth + 1]]
        return -spent.nanousd, -spent.tokens, key[depth] or ""

    return sorted(groups, key=lambda key: [rank(key, depth) for depth in range(len(by))])


def _descriptions(
    connection: Connection, by: Sequence[str], keys: list[Key], scope: AuditScope
) -> dict[Key, str] | None:
    if "intent" in by:
        place, id, text, task_id = by.index("intent"), intents.c.id, intents.c.description, intents.c.task_id
    elif "task" in by:
        place, id, text, task_id = by.index("task"), tasks.c.id, tasks.c.goal, tasks.c.id
    else:
        return None
    query = select(id, func.substr(text, 1, 200)).where(true() if scope.task_id is None else task_id == scope.task_id)
    texts = {row[0]: row[1] for row in connection.execute(query)}
    return {key: texts[key[place]] for key in keys if key[place] in texts}
