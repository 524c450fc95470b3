"""Sets the rows beside a provider's export, by day and model. It changes no row."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from enum import StrEnum
from typing import Any

from sqlalchemy import Text, case, cast, func, select

from budgets.amounts import NANO
from budgets.errors import ConfigError
from orchestrator.store.database import Database
from orchestrator.store.schema import llm_usage
from orchestrator.views.audit.export import UsageExport
from orchestrator.views.audit.scope import AuditScope

ALL_MODELS, NO_MODEL = "(all)", "(none)"
_DATED = re.compile(r"-(20\d\d-?\d\d-?\d\d|[01]\d[0-3]\d|latest)$")


class Agreement(StrEnum):
    """Where an export lies, against what the rows allow. The values are public."""

    AGREES = "agrees"
    ABOVE = "above"
    BELOW = "below"
    UNPRICED = "unpriced"  # above, but some of the rows have no price


@dataclass
class ModelDay:
    """One model on one day. Amounts are in the export's unit: tokens or nano-dollars."""

    day: date
    model: str
    export: int = 0
    rounding: int = 0
    confirmed: int = 0  # like `unconfirmed`, of the requests that started on this day
    unconfirmed: int = 0
    unconfirmed_nanousd: int = 0
    # A request that runs past midnight, as a batch does, may be billed on either day.
    may_leave: int = 0
    may_arrive: int = 0
    unpriced: bool = False
    agreement: Agreement = Agreement.AGREES
    never_billed: int = 0  # of `unconfirmed`

    @property
    def least(self) -> int:
        return self.confirmed - self.may_leave

    @property
    def most(self) -> int:
        return self.confirmed + self.unconfirmed + self.may_arrive

    @property
    def never_billed_nanousd(self) -> int:
        """In proportion, where the export has only tokens."""
        return self.unconfirmed_nanousd * self.never_billed // (self.unconfirmed or 1)


@dataclass(frozen=True)
class Reconciliation:
    """An export and the rows, side by side."""

    export: UsageExport
    first_day: date
    last_day: date
    lines: Sequence[ModelDay]
    other_days: int  # requests that were left out
    other_providers: int

    @property
    def agrees(self) -> bool:
        return all(line.agreement is Agreement.AGREES for line in self.lines)

    def total(self, name: str) -> int:
        return sum(getattr(line, name) for line in self.lines)

    def figures(self, lines: Sequence[ModelDay]) -> dict[str, float]:
        names = "export", "confirmed", "unconfirmed", "least", "most", "never_billed"
        sums = {name: sum(getattr(line, name) for line in lines) for name in names}
        dollars = {"never_billed_usd": sum(line.never_billed_nanousd for line in lines) / NANO}
        return {name: amount / NANO if self.export.in_dollars else amount for name, amount in sums.items()} | dollars


def model_key(name: str) -> str:
    """The same for a model's alias, its dated name and its name on a dashboard, such as Claude Sonnet 4.5."""
    key = _DATED.sub("", re.sub(r"[\s._@-]+", "-", name.strip().casefold())).removesuffix("-0")
    return "-".join(sorted(key.split("-"), key=str.isdecimal)) if key.startswith("claude") else key


def reconcile(db: Database, export: UsageExport, scope: AuditScope) -> Reconciliation:
    first, last = _days(export, scope)
    named = {model_key(charge.model) for charge in export.charges if charge.model}
    groups = _groups(db, scope)
    ours = [group for group in groups if group.provider.partition("-")[0] == export.provider]
    ours = ours or [group for group in groups if model_key(group.model) in named]  # reached through a proxy
    keys, lines, other_days = _keys(ours, named), dict[tuple[date, str], ModelDay](), 0

    def line_of(day: date, key: str, name: str) -> ModelDay:
        key, name = (key, name or NO_MODEL) if named else ("", ALL_MODELS)
        return lines.setdefault((day, key), ModelDay(day, name))

    for group in ours:
        started, ended = date.fromisoformat(group.started), date.fromisoformat(group.ended or group.started)
        amount, key = int((group.nanousd if export.in_dollars else group.tokens) or 0), keys[group.model]
        if started < ended and first <= ended <= last:
            line_of(ended, key, group.model).may_arrive += amount
        if not first <= started <= last:
            other_days += group.requests
            continue
        line = line_of(started, key, group.model)
        line.unpriced |= export.in_dollars and bool(group.unpriced)
        line.rounding += group.requests * export.in_dollars  # each row's cost is rounded to a nano-dollar
        if group.status in ("ok", "error"):
            line.confirmed += amount
            line.may_leave += amount * (started < ended)
        else:
            line.unconfirmed += amount
            line.unconfirmed_nanousd += int(group.nanousd or 0)
    for charge in export.charges:
        if first <= charge.day <= last:
            line = line_of(charge.day, model_key(charge.model), charge.model)
            line.export, line.rounding = line.export + charge.amount, line.rounding + charge.rounding
    runs: dict[str, list[list[ModelDay]]] = defaultdict(list)
    for (_, key), line in sorted(lines.items()):
        if not (runs[key] and line.may_arrive):
            runs[key].append([])
        runs[key][-1].append(line)
    for run in (run for of_model in runs.values() for run in of_model):
        _judge(run)
    shown = [line for _, line in sorted(lines.items()) if line.export or line.most or line.unpriced]
    others = sum(group.requests for group in groups) - sum(group.requests for group in ours)
    return Reconciliation(export, first, last, shown, other_days, others)


def _judge(run: Sequence[ModelDay]) -> None:
    """Judges days that requests ran across, each alone and then together, since a request is billed on only one."""
    for line in run:
        line.agreement = _agreement([line], line.least, line.most)
    confirmed, unconfirmed = sum(line.confirmed for line in run), sum(line.unconfirmed for line in run)
    least, most = confirmed - run[-1].may_leave, confirmed + unconfirmed + run[0].may_arrive
    if all(line.agreement is Agreement.AGREES for line in run):
        run[-1].agreement = _agreement(run, least, most)
    if all(line.agreement is Agreement.AGREES for line in run):
        unbilled = max(least + unconfirmed - sum(line.export for line in run), 0)
        for line in run:
            line.never_billed = min(line.unconfirmed, unbilled)
            unbilled -= line.never_billed


def _agreement(lines: Sequence[ModelDay], least: int, most: int) -> Agreement:
    billed, rounding = sum(line.export for line in lines), sum(line.rounding for line in lines)
    if billed - rounding > most:
        return Agreement.UNPRICED if any(line.unpriced for line in lines) else Agreement.ABOVE
    return Agreement.BELOW if billed + rounding < least else Agreement.AGREES


def _days(export: UsageExport, scope: AuditScope) -> tuple[date, date]:
    if any(moment and moment.time() != time() for moment in (scope.since, scope.until)):
        raise ConfigError("--against compares whole days, so give --since and --until as days or months: 2026-03-31.")
    first = max(export.first_day, (scope.since or datetime.min).date())
    last = min(export.last_day, (scope.until or datetime.max).date() - timedelta(days=1))
    if last < first:
        raise ConfigError(f"The export covers {export.first_day} to {export.last_day}, outside --since and --until.")
    return first, last


def _keys(groups: Sequence[Any], named: Collection[str]) -> dict[str, str]:
    """An alias goes by the model that served it, where the export has only that. A lost call names none."""
    keys = {group.model: model_key(group.model) for group in groups}
    for group in groups:
        if keys[group.model] not in named and (served := model_key(group.served_model or "")) in named:
            keys[group.model] = served
    return keys


def _groups(db: Database, scope: AuditScope) -> Sequence[Any]:
    row = llm_usage.c
    days = [cast(func.date(row[f"{name}_at"]), Text).label(name) for name in ("started", "ended")]
    kinds, tokens = [row.provider, row.model, row.served_model, row.status, *days], row.input_tokens + row.output_tokens
    unpriced = func.sum(case((row.cost_nanousd.is_(None) & (tokens > 0), 1), else_=0)).label("unpriced")
    sums = func.count().label("requests"), func.sum(tokens).label("tokens"), func.sum(row.cost_nanousd).label("nanousd")
    with db.read() as connection:
        return connection.execute(select(*kinds, *sums, unpriced).where(scope.covers(llm_usage)).group_by(*kinds)).all()
