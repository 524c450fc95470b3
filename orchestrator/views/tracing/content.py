"""Prompts, replies and tool results as span attributes, read from the stored messages."""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from sqlalchemy import func, select

from orchestrator.compile.compiled_task import LAST_ROUND, PLANNER
from orchestrator.lifecycle.snapshot import Snapshot
from orchestrator.store.database import Database
from orchestrator.store.schema import messages
from orchestrator.views.tracing.spans import FINISH_REASONS
from workers.models.messages import Json

LONGEST_TEXT = 16_000  # characters: a tool's result may have millions, and each later call repeats it
MessageRow = Any  # a row of `messages`


def read_content(db: Database, task: Snapshot, events: Sequence[Json]) -> list[Json]:
    """The attributes for each of these `call` and `tool` events."""
    row = messages.c
    query = select(row.role, func.substr(row.text, 1, LONGEST_TEXT).label("text"), row.calls, row.extra)
    query = query.where(row.task_id == task.task_id).order_by(row.position)
    with db.read() as connection:
        stored = {
            conversation: connection.execute(query.where(row.conversation == conversation)).all()
            for conversation in {event["conversation"] for event in events}
        }
    return [_content(task, event, stored[event["conversation"]]) for event in events]


def _content(task: Snapshot, event: Json, rows: Sequence[MessageRow]) -> Json:
    position = event["position"]
    if position is None or position > len(rows):
        return {}
    if event["kind"] == "tool":
        calls = (call for earlier in reversed(rows[:position]) for call in json.loads(earlier.calls or "[]"))
        arguments = next((text for id, _, text in calls if id == event["call_id"]), "")
        result = rows[position].text if position < len(rows) else ""
        return {"gen_ai.tool.call.arguments": arguments[:LONGEST_TEXT], "gen_ai.tool.call.result": result}
    plan = LAST_ROUND if event["role"] == PLANNER and event["phase"] == "wrap_up" else event["role"]
    content = {
        "gen_ai.system_instructions": [_text(task.system_prompts[plan])],
        "gen_ai.input.messages": [_message(earlier) for earlier in rows[:position]],
    }
    # A cut reply that was asked for again is not stored: what stands in its place is the second one.
    if position < len(rows) and _marks(rows[position]).get("output") == event["output_tokens"]:
        ending = {"finish_reason": FINISH_REASONS[event["stop"]]}
        content["gen_ai.output.messages"] = [_message(rows[position]) | ending]
    return {name: json.dumps(value) for name, value in content.items()}


def _marks(row: MessageRow) -> Json:
    return dict(json.loads(row.extra or "{}"))


def _text(text: str) -> Json:
    return {"type": "text", "content": text[:LONGEST_TEXT]}


def _message(row: MessageRow) -> Json:
    if row.role == "tool":
        parts = [{"type": "tool_call_response", "id": _marks(row).get("call_id"), "response": row.text}]
    else:
        parts = [_text(row.text)] if row.text else []
        parts += [_call(*call) for call in json.loads(row.calls or "[]")]
    return {"role": row.role, "parts": parts}


def _call(id: str, name: str, text: str) -> Json:
    arguments = text[:LONGEST_TEXT]
    with suppress(ValueError, RecursionError):
        arguments = json.loads(arguments)
    return {"type": "tool_call", "id": id, "name": name, "arguments": arguments}
