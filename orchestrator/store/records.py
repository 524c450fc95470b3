"""Which table keeps each record that the lower packages write."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict
from datetime import datetime
from typing import Any

from budgets.amounts import NOTHING, Amount, Budget
from planner import records as planning
from planner.board import Goal, Intent
from planner.drafts import RowDraft
from workers.runtime import records as work
from workers.runtime.changes import Changes
from workers.runtime.records import Note, NoteKind, Record, Row
from workers.runtime.stopping import IntentStop

INSERTED: dict[type[Record], str] = {
    work.CallStarted: "llm_usage",
    work.BatchOpened: "batches",
    work.ToolCalled: "tool_calls",
    work.MessageAdded: "messages",
    work.PictureAdded: "pictures",
    work.PromptCompiled: "prompt_receipts",
}
UPDATED: dict[type[Record], str] = {
    work.CallSettled: "llm_usage",
    work.BatchChanged: "batches",
    work.ToolEnded: "tool_calls",
    work.MessageChanged: "messages",
    planning.IntentStatusSet: "intents",
    planning.IntentStarted: "intents",
    planning.IntentEnded: "intents",
    planning.IntentKeyed: "intents",
    planning.IntentChangedFiles: "intents",
    planning.ResultShared: "intents",
    planning.IntentDrafted: "intents",
    planning.GoalJudged: "goals",
    planning.PhaseEntered: "tasks",
    planning.TaskAnswered: "tasks",
    planning.StopReasonSet: "tasks",
}
_STOPS = {stop.value: stop for stop in IntentStop}
# For each kind of note: its table, and the columns that hold its title and its text.
NOTE_COLUMNS: dict[NoteKind, tuple[str, str | None, str]] = {
    "fact": ("facts", None, "text"),
    "finding": ("findings", "title", "evidence"),
    "artifact": ("artifacts", "name", "content"),
}


def new_row(record: Record, now: datetime) -> tuple[str, Row]:
    """The table and the row of a record whose fields are not its columns."""
    if isinstance(record, Intent):
        return "intents", _intent_row(record)
    if isinstance(record, Goal):
        row = {"number": record.number, "text": record.text, "check_command": record.check, "status": record.status}
        return "goals", row
    assert isinstance(record, Note), record
    table, title, text = NOTE_COLUMNS[record.kind]
    row = {"id": record.id, "intent_id": record.intent_id, "at": now, text: record.text}
    if title:
        row[title] = record.title
    if record.kind != "artifact":
        row["source"] = record.source
    return table, row


def read_note(kind: NoteKind, row: Mapping[Any, Any]) -> Note:
    _, title, text = NOTE_COLUMNS[kind]
    return Note(row["id"], kind, row["intent_id"], row[title] if title else "", row[text], row.get("source"))


def read_goal(row: Any) -> Goal:
    return Goal(row.number, row.text, row.check_command, row.status, row.evidence)


def read_intent(row: Mapping[Any, Any], spent: Amount = NOTHING) -> Intent:
    plain = ("name", "priority", "continues", "seed", "row_of", "part_of", "status", "conversation", "seconds_used")
    return Intent(
        row["number"],
        row["id"],
        row["description"],
        row["role"],
        depends_on=tuple(json.loads(row["depends_on"] or "[]")),
        budget=Budget(**json.loads(row["budget"])) if row["budget"] else None,
        item_json=row["item"],
        files=tuple(json.loads(row["files"] or "[]")),
        result=row["result"] or "",
        stop_reason=_STOPS.get(row["stop_reason"], row["stop_reason"]),  # one that is not ours is still shown
        spent=spent,
        check=row["check_command"],
        changes=Changes.from_json(row["changes"]) if row["changes"] else None,
        reused_from=row["reused_from"],
        draft=RowDraft.from_json(row["draft"]),
        model=row["model"],
        reuse_key=None if row["status"] == "done" else row["reuse_key"],
        **{name: row[name] for name in plain},
    )


def _intent_row(intent: Intent) -> Row:
    plain = (
        "id",
        "number",
        "name",
        "description",
        "status",
        "role",
        "priority",
        "continues",
        "seed",
        "row_of",
        "part_of",
    )
    return {name: getattr(intent, name) for name in plain} | {
        "stop_reason": intent.stop_reason,
        "result": intent.result or None,
        "reused_from": intent.reused_from,
        "reuse_key": intent.reuse_key,
        "saved_tokens": intent.saved.tokens if intent.saved else None,
        "saved_nanousd": (intent.saved.nanousd or None) if intent.saved else None,
        "depends_on": json.dumps(intent.depends_on) if intent.depends_on else None,
        "files": json.dumps(intent.files) if intent.files else None,
        "item": intent.item_json,
        "check_command": intent.check,
        "draft": intent.draft and intent.draft.to_json(),
        "model": intent.model,
        "budget": json.dumps(asdict(intent.budget)) if intent.budget else None,
    }
