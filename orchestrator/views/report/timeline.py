"""Who ran when. Each run takes the first free lane, so there are as many lanes as workers ran at once."""

from __future__ import annotations

import heapq
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from orchestrator.text.wording import label_of
from orchestrator.views.report.clock import Clock
from orchestrator.views.report.record import Event, TaskRecord

TALLEST_LANE, TALLEST_CHART = 22, 440  # pixels
NARROWEST_BAR = 0.1  # percent


@dataclass(frozen=True)
class Bar:
    label: str
    status: str
    start: float  # percent of the axis
    end: float
    write_back: float | None = None  # where that began
    lane: int = 0

    @property
    def width(self) -> float:
        return round(max(self.end - self.start, NARROWEST_BAR), 2)


@dataclass(frozen=True)
class Timeline:
    planner: list[Bar]
    workers: list[Bar]
    lanes: int

    @property
    def lane_height(self) -> float:
        return round(min(TALLEST_LANE, TALLEST_CHART / max(self.lanes, 1)), 3)


def timeline(record: TaskRecord, clock: Clock, intent_ids: Collection[str | None]) -> Timeline:
    requests = (charge for charge in record.charges_by_intent.get(None, ()) if not charge.is_tool)
    planner = [Bar("planner", "planner", *clock.span(c.started_at, c.ended_at)) for c in requests]
    runs = [_bar(record, clock, start, end) for start, end in _runs(record.events) if start.intent_id in intent_ids]
    busy: list[tuple[float, int]] = []
    free: list[int] = []
    workers = []
    for bar in sorted(runs, key=lambda bar: (bar.start, bar.end)):
        while busy and busy[0][0] <= bar.start:
            heapq.heappush(free, heapq.heappop(busy)[1])
        lane = heapq.heappop(free) if free else len(busy)
        heapq.heappush(busy, (bar.end, lane))
        workers.append(replace(bar, lane=lane))
    return Timeline(planner, workers, len(busy) + len(free))


def _runs(events: list[Event]) -> Iterator[tuple[Event, Event | None]]:
    """Each start with its end, which a run that is under way or was killed lacks."""
    started: dict[str | None, Event] = {}
    for event in events:
        if event.kind == "intent_started":
            if earlier := started.get(event.intent_id):
                yield earlier, None
            started[event.intent_id] = event
        elif event.kind == "intent_ended":
            start = started.pop(event.intent_id, None)
            if start and event.data.get("status") != "queued":  # else its first call could not be paid for
                yield start, event
    yield from ((start, None) for start in started.values())


def _bar(record: TaskRecord, clock: Clock, start: Event, end: Event | None) -> Bar:
    left, right = clock.span(start.at, end.at if end else None)
    charges = record.charges_by_intent.get(start.intent_id, ())
    write_backs = (clock.x(c.started_at) for c in charges if c.phase == "write_back" and c.started_at >= start.at)
    status = end.data.get("status", "running") if end else "running"
    return Bar(label_of(start.intent_id), status, left, right, next((x for x in write_backs if x < right), None))
