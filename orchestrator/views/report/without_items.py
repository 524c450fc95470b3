"""A task without the text of its `for_each` items, for `--no-transcripts`."""

from __future__ import annotations

import json
from dataclasses import replace
from typing import Any

from orchestrator.task.tables.formats import is_table
from orchestrator.views.report.answer import AnswerParts
from orchestrator.views.report.record import Event, TaskRecord
from planner.board import Intent
from planner.ending import StopReason
from planner.fallback_answer import board_answer

LEFT_OUT = "(left out of this report)"


def without_items(record: TaskRecord) -> TaskRecord:
    """An item's text is in its intent's description, and in whatever code built from that."""
    spec = json.loads(record.task.spec)
    intents = [_as_written(intent, spec, record.task.parent_id) for intent in record.intents]
    # This error shows one of the items that failed.
    quotes_item = record.task.stop_reason == StopReason.REPEATED_FAILURE
    events = [_without_error(event) for event in record.events] if quotes_item else record.events
    return replace(record, intents=intents, events=events)


def answer_without_items(record: TaskRecord) -> AnswerParts:
    """`record` is what `without_items` gave."""
    answer = AnswerParts.of(record)
    return answer._replace(by_code=answer.by_code and board_answer(record.intents, record.notes))


def _as_written(intent: Intent, spec: Any, parent_id: str | None) -> Intent:
    if parent_id and intent.reused_from == parent_id:  # the earlier task's answer, with the items that it left undone
        return replace(intent, result=LEFT_OUT)
    if intent.part_of:  # it quotes its summary's description, which may be an item's
        return replace(intent, description=f"Notes for i{intent.part_of}")
    if intent.item is None:
        return intent
    if intent.seed is None or "task" not in spec:  # it continues another, or was copied from an earlier task
        return replace(intent, description=LEFT_OUT, item_json=None)
    entry = spec["task"]["file"]["intents"][intent.seed]
    # A line of JSON can be a string, just as a file's path is.
    is_row = intent.row_of or str(intent.seed) in spec.get("columns", ()) or is_table(entry["for_each"])
    is_path = isinstance(intent.item, str) and not is_row
    return replace(intent, description=entry["description"], item_json=intent.item_json if is_path else None)


def _without_error(event: Event) -> Event:
    return event._replace(data=event.data | {"error": None}) if event.kind == "task_ended" else event
