"""One picture of a running task. Text from outside only ever becomes a rich Text, in which markup means nothing."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate, islice
from typing import NamedTuple

from rich.text import Text

from budgets.amounts import NOTHING, UNLIMITED_FROM, Amount, format_usd
from budgets.rules import time_reserve
from orchestrator.lifecycle.run import TaskRun
from orchestrator.views.terminal import one_line
from orchestrator.views.wording import PHASES, counted, label_of

TALLEST = 40
WIDEST = 140
NEWEST_NOTES = 4
# The parts of a bar, from left to right: name, mark and style.
PARTS = (("spent", "█", "cyan"), ("held", "▒", "yellow"), ("free", "·", "dim"), ("reserve", "░", "magenta"))
_STATUS_STYLES = {"done": "green", "running": "cyan", "queued": "", "partial": "yellow"}
_STATUS_STYLES |= {"failed": "red", "blocked": "red", "dropped": "dim"}
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"


class Gauge(NamedTuple):
    name: str
    spent: int
    held: int | None  # None for time, which is never held
    reserve: int
    cap: int | None
    show: Callable[[int], str]

    @property
    def parts(self) -> tuple[int, int, int, int]:
        held = self.held or 0
        return self.spent, held, max((self.cap or 0) - self.spent - held - self.reserve, 0), self.reserve

    @property
    def figures(self) -> list[str]:
        under_cap = (None, None, None) if self.cap is None else (*self.parts[2:], self.cap)
        return ["" if value is None else self.show(value) for value in (self.spent, self.held, *under_cap)]


def draw_frame(
    task_run: TaskRun, last_tools: Mapping[str, str], trouble: str | None, tick: int, columns: int, rows: int
) -> list[Text]:
    """At most `rows` lines of at most `columns` cells. `trouble` is why the latest call failed."""
    width, height = min(columns, WIDEST), min(rows, TALLEST)
    priced = any(plan.model.price and plan.model.price.ceiling(1, 1) for plan in task_run.compiled.plans.values())
    priced = priced or task_run.ledger.spent.nanousd > 0
    lines = [Text(), _heading(task_run, tick), *_budget(_gauges(task_run, priced), width), Text(), _tally(task_run)]
    if trouble:
        lines.append(Text(trouble, "yellow"))
    notes = _notes(task_run, min(NEWEST_NOTES, (height - len(lines)) // 2 - 2), width)
    lines += _workers(task_run, last_tools, priced, height - len(lines) - len(notes), width) + notes
    for line in lines:
        line.rstrip()
        line.truncate(width, overflow="ellipsis")
    return lines[:height]


def _heading(task_run: TaskRun, tick: int) -> Text:
    phase, planner = task_run.scheduler.phase, task_run.planner
    planning = phase == "working" and planner and planner.meter.held != NOTHING
    doing = "planning" if planning and not task_run.dispatcher.running else PHASES[phase]
    style = "bold green" if phase == "working" else "bold yellow"
    pool = task_run.compiled.task.file.budget.pool
    about = f"  {task_run.task_id}" + (f"  pool {one_line(pool, 40)}" if pool else "")
    return Text.assemble((f"{_SPINNER[tick % len(_SPINNER)]} {doing}", style), (about, "dim"))


def _gauges(task_run: TaskRun, priced: bool) -> list[Gauge]:
    """Under a pool, a cap is the most that the pool could still let this task reach."""
    ledger, number = task_run.ledger, "{:,}".format
    gauges = [
        Gauge(name, spent, held, reserve, None if limit >= UNLIMITED_FROM else limit, show)
        for name, show, spent, held, reserve, limit in zip(
            ("tokens", "turns", "dollars"),
            (number, number, format_usd),
            *(ledger.spent, ledger.held, ledger.reserve, ledger.limit),
            strict=True,
        )
    ]
    if not priced and gauges[2].cap is None:
        gauges.pop()
    used, deadline = int(ledger.seconds), ledger.task.seconds
    kept = min(time_reserve(deadline, task_run.context.latency.typical), max(deadline - used, 0)) if deadline else 0
    return [*gauges, Gauge("time", used, None, round(kept), round(deadline) if deadline else None, _clock)]


def _clock(seconds: int) -> str:
    minutes, seconds = divmod(seconds, 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}" if minutes >= 60 else f"{minutes}:{seconds:02}"


def _budget(gauges: Sequence[Gauge], width: int) -> list[Text]:
    titles = [Text.assemble((mark, style), (f" {name}", "dim")) for name, mark, style in PARTS] + [Text("cap", "dim")]
    figures = [gauge.figures for gauge in gauges]
    widths = [max(len(title), *(len(row[n]) for row in figures)) + 2 for n, title in enumerate(titles)]
    bar = max(width - 8 - sum(widths), 0)
    heading = Text(" " * (8 + bar))
    for title, room in zip(titles, widths, strict=True):
        heading.append(" " * (room - len(title))).append_text(title)
    lines = [heading]
    for gauge, row in zip(gauges, figures, strict=True):
        spent, *others = (figure.rjust(room) for figure, room in zip(row, widths, strict=True))
        lines.append(Text.assemble(f"{gauge.name:<8}", _bar(gauge, bar), (spent, "bold"), *others))
    return lines


def _bar(gauge: Gauge, width: int) -> Text:
    total = sum(gauge.parts)
    if gauge.cap is None or not total:
        return Text(("no cap" if gauge.cap is None else "").ljust(width)[:width], "dim")
    edges = [0, *(round(width * part / total) for part in accumulate(gauge.parts))]
    return Text.assemble(*((mark * (edges[n + 1] - edges[n]), style) for n, (_, mark, style) in enumerate(PARTS)))


def _tally(task_run: TaskRun) -> Text:
    counts = task_run.board.counts
    parts = [Text(f"{counts[name]:,} {name}", style) for name, style in _STATUS_STYLES.items() if counts[name]]
    if waiting := task_run.context.queue.waiting:
        parts.append(Text(f"{waiting:,} waiting for funds", "yellow"))
    return Text("intents ") + Text(" · ").join(parts or [Text("none yet", "dim")])


def _workers(task_run: TaskRun, last_tools: Mapping[str, str], priced: bool, room: int, width: int) -> list[Text]:
    """The planner, then those that have run longest, as far as there is room."""
    running, planner = task_run.dispatcher.running, task_run.planner

    def row(label: str, spent: Amount, tool: str, doing: str) -> list[str]:
        cost = format_usd(spent.nanousd) if priced else ""
        return [label, f"{spent.turns:,}", f"{spent.tokens:,}", cost, one_line(tool, 16), one_line(doing, width)]

    rows = [["", "turns", "tokens", "cost" * priced, "last tool", "intent"]]
    if planner and (planner.meter.spent.turns or planner.meter.held.turns):
        rows.append(row("planner", planner.meter.spent, last_tools.get("", ""), "planning" * planner.meter.held.turns))
    free = room - len(rows)
    shown = len(running) if len(running) <= free else max(free - 1, 0)
    for run in islice(running.values(), shown):
        intent = run.intent
        rows.append(row(intent.label, run.meter.spent, last_tools.get(intent.id, ""), intent.description))
    if len(rows) == 1:
        return []
    widths = [max(least, *(len(cells[n]) for cells in rows)) for n, least in enumerate((7, 5, 7, 9 * priced, 12))]
    lines = []
    for label, *figures, tool, doing in rows:
        numbers = "  ".join(figure.rjust(n) for figure, n in zip(figures, widths[1:4], strict=True) if n)
        tool_cell = Text(tool, "blue" if label else "")
        tool_cell.truncate(widths[4], overflow="ellipsis", pad=True)
        start = (label.ljust(widths[0]), "cyan")
        lines.append(Text.assemble(start, f" {numbers}  ", tool_cell, f"  {doing}", style="" if label else "dim"))
    if hidden := len(running) - shown:
        lines.append(Text(f"        and {hidden:,} more", "dim"))
    return lines


def _notes(task_run: TaskRun, count: int, width: int) -> list[Text]:
    notes = task_run.board.notes
    if count < 1 or not notes:
        return []
    lines = [Text(), Text.assemble("board   ", (f"{counted(len(notes), 'note')}, the newest last", "dim"))]
    for note in notes[-count:]:
        text = one_line(note.title if note.kind == "artifact" else f"{note.title} {note.text[: width * 8]}", width)
        kind = "" if note.kind == "fact" else f"{note.kind}: "
        lines.append(Text.assemble((f"{label_of(note.intent_id):<7} ", "cyan"), (kind, "bold magenta"), text))
    return lines
