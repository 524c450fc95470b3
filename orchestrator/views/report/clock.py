"""The charts' time axis: running time, with the gaps between a stop and a resume taken out."""

from __future__ import annotations

from bisect import bisect_right
from datetime import datetime
from itertools import accumulate
from typing import NamedTuple

from orchestrator.text import wording
from orchestrator.views.report.record import TaskRecord

MOST_TICKS = 6
_MINUTES = (1, 2, 5, 10, 15, 30, 60, 120, 180, 360, 720, 1440)
_STEPS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, *(60 * n for n in _MINUTES))


class Mark(NamedTuple):
    x: float  # percent of the axis
    label: str
    kind: str = ""


class Clock:
    """Places a moment on the time axis, as a percentage of its length."""

    def __init__(self, record: TaskRecord) -> None:
        self._record = record
        starts = [event.at for event in record.events if event.kind == "task_started"]
        # A resume that only stores a dead owner's ending has no start, and its task_ended may come days later.
        moments = [event.at for event in record.events if event.kind != "task_ended"]
        moments += [moment for charge in record.charges for moment in (charge.started_at, charge.ended_at) if moment]
        if record.live:
            moments.append(record.read_at)
        self._starts = sorted(starts) or [min(moments, default=record.task.created_at)]
        self._ends = list(self._starts)
        for moment in moments:
            stretch = self._stretch(moment)
            self._ends[stretch] = max(self._ends[stretch], moment)
        lengths = ((end - start).total_seconds() for start, end in zip(self._starts, self._ends, strict=True))
        self._offsets = [0.0, *accumulate(lengths)]
        # Pruning erases the events that tell running time from the gaps.
        self._deadline = None if record.task.pruned_at else record.task.cap_seconds
        if self._deadline and self._deadline > 1.5 * self._offsets[-1]:
            self._deadline = None  # too far off to draw without squashing the rest
        self.length = max(self._offsets[-1], self._deadline or 0, _STEPS[0])
        self.end = self._percent(self._offsets[-1])

    def x(self, moment: datetime) -> float:
        stretch = self._stretch(moment)
        start, end = self._starts[stretch], self._ends[stretch]
        return self._percent(self._offsets[stretch] + (min(max(moment, start), end) - start).total_seconds())

    def span(self, start: datetime, end: datetime | None) -> tuple[float, float]:
        """Where something starts and ends. With no end, it lasts until its process was last heard of."""
        return self.x(start), self.x(end or self._ends[self._stretch(start)])

    @property
    def gaps(self) -> list[tuple[datetime, float]]:
        """When the task was resumed, and after how many seconds."""
        pairs = zip(self._ends, self._starts[1:], strict=False)
        return [(start, (start - end).total_seconds()) for end, start in pairs]

    @property
    def ticks(self) -> list[Mark]:
        days = _STEPS[-1] * (1 + self.length // (_STEPS[-1] * MOST_TICKS))
        step = next((step for step in _STEPS if self.length / step < MOST_TICKS), days)
        times = [step * n for n in range(int(self.length / step) + 1)]
        size, unit = (1, "s") if step < 60 else (60, "min") if step < 3600 else (3600, "h")
        return [Mark(self._percent(time), f"{time / size:g} {unit}") for time in times]

    @property
    def marks(self) -> list[Mark]:
        began = (e for e in self._record.events if e.kind == "phase" and e.data.get("phase") == "write_back")
        marks = [Mark(self.x(event.at), "wrap-up", "wrap-up") for event in began]
        marks += [Mark(self.x(at), f"resumed after {wording.duration(gap)}", "resumed") for at, gap in self.gaps]
        marks += [Mark(self._percent(self._deadline), "deadline", "deadline")] if self._deadline else []
        return sorted(marks)

    def _stretch(self, moment: datetime) -> int:
        return max(bisect_right(self._starts, moment) - 1, 0)

    def _percent(self, seconds: float) -> float:
        return round(100 * seconds / self.length, 2)
