"""Spend against the caps: a gauge for each dimension, and a chart over time for each that is capped."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from budgets.amounts import NANO, format_usd
from orchestrator.text import wording
from orchestrator.views.report.charges import Charge, unconfirmed
from orchestrator.views.report.clock import Clock
from orchestrator.views.report.record import TaskRecord

_TITLES = {"nanousd": "Cost", "tokens": "Tokens", "turns": "Turns", "seconds": "Time"}
_HEADROOM = 1.06  # above the cap, so that its line is not the chart's edge


def written(dimension: str, value: float) -> str:
    if dimension == "seconds":
        return wording.duration(value)
    return format_usd(int(value)) if dimension == "nanousd" else f"{value:,}"


@dataclass(frozen=True)
class Gauge:
    dimension: str
    title: str
    spent: float
    unconfirmed: float
    cap: float | None
    reserve: float

    @property
    def used(self) -> str:
        """The share of the cap that is spent. It is rounded down, so 100% means that nothing was left."""
        percent = 100 * self.spent / self.cap if self.cap else 100
        return "under 1%" if 0 < percent < 1 else f"{math.floor(percent)}%"

    def share(self, value: float) -> float:
        return round(100 * value / (max(self.cap or 0, self.spent) or 1), 2)


@dataclass(frozen=True)
class Chart:
    """One dimension's spend over time, as SVG paths in a box of 100 by 100."""

    gauge: Gauge
    spent: str
    confirmed: str
    cap: str
    reserve_from: float
    levels: list[tuple[float, str]]  # the height and label of each grid line
    top: float

    def y(self, value: float) -> float:
        return _y(value, self.top)


def gauges(record: TaskRecord) -> list[Gauge]:
    task, spent, held = record.task, record.total.spent, unconfirmed(record.total)

    def gauge(name: str) -> Gauge:
        cap, reserve = getattr(task, f"cap_{name}"), getattr(task, f"reserve_{name}", 0)
        kept = 0 if cap is None else min(reserve, cap)
        return Gauge(name, _TITLES[name], getattr(spent, name, task.seconds_used), getattr(held, name, 0), cap, kept)

    return [gauge(name) for name in _TITLES]


def charts(record: TaskRecord, clock: Clock) -> list[Chart]:
    if not record.charges:
        return []
    cost, tokens, turns, _ = gauges(record)
    capped = [gauge for gauge in (cost, tokens, turns) if gauge.cap is not None]
    return [_chart(record, clock, gauge) for gauge in capped or [cost if cost.spent else tokens]]


def _chart(record: TaskRecord, clock: Clock, gauge: Gauge) -> Chart:
    name, top = gauge.dimension, (max(gauge.cap or 0, gauge.spent) or 1) * _HEADROOM

    def line(counts: Callable[[Charge], bool]) -> str:
        rises = ((clock.x(c.ended_at or c.started_at), getattr(c.amount, name)) for c in record.charges if counts(c))
        return _staircase(0, rises, top, clock.end)

    raises = [(clock.x(row.at), getattr(row, name)) for row in record.top_ups if getattr(row, name)]
    return Chart(
        gauge,
        spent=line(lambda _: True),
        confirmed=line(lambda charge: not charge.at_its_hold),
        cap="" if gauge.cap is None else _staircase(gauge.cap - sum(n for _, n in raises), raises, top, 100),
        reserve_from=max((x for x, _ in raises), default=0),  # only the latest reserve is stored
        levels=_levels(name, top),
        top=top,
    )


def _staircase(level: float, rises: Iterable[tuple[float, int]], top: float, end: float) -> str:
    """The path of a running total. It has at most a thousand steps, however many rows there are."""
    path, levels = f"M0 {_y(level, top)}", {}
    for x, rise in sorted(rises):
        level += rise
        levels[min(round(x, 1), end)] = level
    return path + "".join(f"H{x}V{_y(level, top)}" for x, level in levels.items()) + f"H{end}"


def _y(value: float, top: float) -> float:
    return round(100 - 100 * value / top, 2)


def _levels(dimension: str, top: float) -> list[tuple[float, str]]:
    magnitude = 10 ** max(math.floor(math.log10(top / 5)), 0)
    step = next(magnitude * factor for factor in (1, 2, 5, 10) if top / (magnitude * factor) <= 5.5)
    return [(_y(value, top), _short(dimension, value)) for value in range(0, int(top) + 1, step)]


def _short(dimension: str, value: int) -> str:
    if dimension == "nanousd" and value < 100 * NANO:
        return format_usd(value) if value else "$0"
    sign, number = ("$", value // NANO) if dimension == "nanousd" else ("", value)
    size, suffix = next((u for u in ((10**9, "B"), (10**6, "M"), (10**3, "k")) if number >= u[0]), (1, ""))
    return f"{sign}{number / size:g}{suffix}"
