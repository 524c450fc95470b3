"""One picture of a running task. Text from outside only ever becomes a rich Text, in which markup means nothing."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

from rich.text import Text

from budgets.amounts import UNLIMITED_FROM, Amount, format_usd
from orchestrator.lifecycle.snapshot import Snapshot
from orchestrator.text.terminal import one_line
from orchestrator.text.wording import PHASES, clock_time, counted, gist, label_of, why_held_back
from orchestrator.views.watch.trouble import Trouble

TALLEST = 40
WIDEST = 140
# The parts of a bar, from left to right: name, mark and style.
PARTS = (("spent", "█", "cyan"), ("held", "▒", "yellow"), ("free", "·", "dim"), ("reserve", "░", "magenta"))
_STATUS_STYLES = {"done": "green", "running": "cyan", "queued": "", "partial": "yellow"}
_STATUS_STYLES |= {"failed": "red", "blocked": "red", "dropped": "dim"}
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"


class LiveGauge(NamedTuple):
    """One dimension of the budget."""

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
    task: Snapshot, last_tools: Mapping[str, str], trouble: Trouble, now: float, tick: int, columns: int, rows: int
) -> list[Text]:
    """At most `rows` lines of at most `columns` cells."""
    width, height = min(columns, WIDEST), min(rows, TALLEST)
    lines = [
        Text(),
        _heading(task, trouble.waiting_for(now), tick),
        *_budget(_gauges(task), width),
        Text(),
        _tally(task),
    ]
    if not task.held_back and task.running:
        lines.append(Text(f"        no more start: {why_held_back(task.held_back.as_data())}", "yellow"))
    lines += [Text(line, "yellow") for line in trouble.lines(now)]
    notes = _notes(task, (height - len(lines)) // 2 - 2, width)
    lines += _workers(task, last_tools, height - len(lines) - len(notes), width) + notes
    for line in lines:
        line.rstrip()
        line.truncate(width, overflow="ellipsis")
    return lines[:height]


def _heading(task: Snapshot, waiting_for: str | None, tick: int) -> Text:
    phase, pool = task.phase, task.pool
    doing = "planning" if phase == "working" and task.planning and not task.running else PHASES[phase]
    if waiting_for:
        doing = f"waiting for {waiting_for}"
    style = "bold green" if phase == "working" and not waiting_for else "bold yellow"
    about = f"  {task.task_id}" + (f"  pool {one_line(pool, 40)}" if pool else "")
    return Text.assemble((f"{_SPINNER[tick % len(_SPINNER)]} {doing}", style), (about, "dim"))


def _gauges(task: Snapshot) -> list[LiveGauge]:
    number = "{:,}".format
    gauges = [
        LiveGauge(name, spent, held, reserve, None if limit >= UNLIMITED_FROM else limit, show)
        for name, show, spent, held, reserve, limit in zip(
            ("tokens", "turns", "dollars"),
            (number, number, format_usd),
            *(task.spent, task.held, task.reserve, task.limit),
            strict=True,
        )
    ]
    if not task.priced and gauges[2].cap is None:
        gauges.pop()
    used, deadline = int(task.seconds), task.deadline
    kept = min(task.reserve_seconds, max(deadline - used, 0)) if deadline else 0
    return [*gauges, LiveGauge("time", used, None, round(kept), round(deadline) if deadline else None, clock_time)]


def _budget(gauges: Sequence[LiveGauge], width: int) -> list[Text]:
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


def _bar(gauge: LiveGauge, width: int) -> Text:
    total = sum(gauge.parts)
    if gauge.cap is None or not total:
        return Text(("no cap" if gauge.cap is None else "").ljust(width)[:width], "dim")
    edges = [0, *(round(width * part / total) for part in accumulate(gauge.parts))]
    return Text.assemble(*((mark * (edges[n + 1] - edges[n]), style) for n, (_, mark, style) in enumerate(PARTS)))


def _tally(task: Snapshot) -> Text:
    counts = task.intent_counts
    parts = [Text(f"{counts[name]:,} {name}", style) for name, style in _STATUS_STYLES.items() if counts.get(name)]
    if waiting := task.waiting_for_funds:
        parts.append(Text(f"{waiting:,} waiting for funds", "yellow"))
    return Text("intents ") + Text(" · ").join(parts or [Text("none yet", "dim")])


def _workers(task: Snapshot, last_tools: Mapping[str, str], room: int, width: int) -> list[Text]:
    """The planner, then those that have run longest, as far as there is room."""
    priced = task.priced

    def row(label: str, spent: Amount, tool: str, doing: str) -> list[str]:
        cost = format_usd(spent.nanousd) if priced else ""
        return [label, f"{spent.turns:,}", f"{spent.tokens:,}", cost, one_line(tool, 16), one_line(doing, width)]

    rows = [["", "turns", "tokens", "cost" if priced else "", "last tool", "intent"]]
    if task.planner_spent.turns or task.planning:
        rows.append(row("planner", task.planner_spent, last_tools.get("", ""), "planning" if task.planning else ""))
    free = room - len(rows)
    shown = task.workers if task.running <= free else task.workers[: max(free - 1, 0)]
    for intent_id, item, description, spent, files in shown:
        rows.append(
            row(label_of(intent_id), spent, last_tools.get(intent_id, ""), gist(item, description, width, files))
        )
    if len(rows) == 1:
        return []
    widths = [
        max(least, *(len(cells[n]) for cells in rows)) for n, least in enumerate((7, 5, 7, 9 if priced else 0, 12))
    ]
    lines = []
    for label, *figures, tool, doing in rows:
        numbers = "  ".join(figure.rjust(n) for figure, n in zip(figures, widths[1:4], strict=True) if n)
        tool_cell = Text(tool, "blue" if label else "")
        tool_cell.truncate(widths[4], overflow="ellipsis", pad=True)
        start = (label.ljust(widths[0]), "cyan")
        lines.append(Text.assemble(start, f" {numbers}  ", tool_cell, f"  {doing}", style="" if label else "dim"))
    if hidden := task.running - len(shown):
        lines.append(Text(f"        and {hidden:,} more", "dim"))
    return lines


def _notes(task: Snapshot, count: int, width: int) -> list[Text]:
    notes = task.newest_notes
    if count < 1 or not notes:
        return []
    lines = [Text(), Text.assemble("board   ", (f"{counted(task.note_count, 'note')}, the newest last", "dim"))]
    for note in notes[-count:]:
        text = one_line(note.title if note.kind == "artifact" else f"{note.title} {note.text[: width * 8]}", width)
        kind = "" if note.kind == "fact" else f"{note.kind}: "
        lines.append(Text.assemble((f"{label_of(note.intent_id):<7} ", "cyan"), (kind, "bold magenta"), text))
    return lines
