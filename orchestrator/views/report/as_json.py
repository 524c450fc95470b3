"""What `orchestrate show --json` prints."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from orchestrator.store.records import NOTE_COLUMNS
from orchestrator.store.tasks import stored_caps
from orchestrator.views.audit.usage import Figures
from orchestrator.views.report.charges import Charge
from orchestrator.views.report.record import StoredReceipt, TaskRecord
from orchestrator.views.report.transcripts import StoredTurn, Transcript
from planner.board import Intent
from workers.models.messages import Json
from workers.runtime.records import Note


def board_json(record: TaskRecord) -> Json:
    task = record.task
    return {
        "task_id": task.id,
        **_fields(task, "goal", "status", "stop_reason", "answer", "pool", "parent_id", "pruned_at"),
        "labels": record.labels,
        "follow_ups": [follow_up._asdict() for follow_up in record.follow_ups],
        "live": record.live,
        "error": record.ending.get("error"),
        "spent": _spent(record.total) | {"seconds": task.seconds_used},
        "budget": asdict(stored_caps(task)),
        "goals": [{"goal": goal.text, **_fields(goal, "number", "status", "evidence")} for goal in record.goals],
        "intents": [_intent(record, intent) for intent in record.intents],
        **{table: [_note(note) for note in record.notes_of(kind)] for kind, (table, _, _) in NOTE_COLUMNS.items()},
        "prompts": [_receipt(r) for r in record.receipts if r.conversation is None or r.cuts],
    }


def transcripts_json(record: TaskRecord, intent: Intent | None, transcripts: list[Transcript]) -> Json:
    return {
        "task_id": record.task.id,
        "pruned_at": record.task.pruned_at,
        "intent": _intent(record, intent) if intent else None,
        "spent": _spent(record.figures_of(intent)),
        "system_prompts": [_receipt(receipt) | {"text": receipt.text} for receipt in record.system_prompts(intent)],
        "conversations": [
            {
                "id": transcript.id,
                "prompt": _receipt(transcript.receipt) if transcript.receipt else None,
                "messages": [_message(turn) for turn in transcript.turns],
                "unanswered_requests": [_request(request) for request in transcript.unanswered],
            }
            for transcript in transcripts
        ],
    }


def _fields(source: Any, *names: str) -> Json:
    return {name: getattr(source, name) for name in names}


def _spent(figures: Figures) -> Json:
    spent = figures.spent
    return {"tokens": spent.tokens, "turns": spent.turns, "usd": spent.usd if figures.priced else None}


def _intent(record: TaskRecord, intent: Intent) -> Json:
    about = _fields(intent, "id", "number", "name", "description", "item", "role", "status", "stop_reason")
    links = _fields(intent, "depends_on", "continues", "files", "reused_from")
    links |= {"check": intent.check, "changes": intent.changes and asdict(intent.changes)}
    return about | links | {"result": intent.result or None, "spent": _spent(record.figures_of(intent))}


def _note(note: Note) -> Json:
    _, title, text = NOTE_COLUMNS[note.kind]
    source = {} if note.kind == "artifact" else {"source": note.source}
    return {"intent_id": note.intent_id} | ({title: note.title} if title else {}) | {text: note.text} | source


def _receipt(receipt: StoredReceipt) -> Json:
    return {name: value for name, value in receipt._asdict().items() if name != "text"}


def _message(turn: StoredTurn) -> Json:
    return _fields(turn, "position", "role", "at", "view", "shown", "tool", "tool_status", "stop") | {
        "text": turn.body.text,
        "pictures": [{"label": label, "digest": digest} for label, digest in turn.pictures],
        "calls": [{"name": name, "arguments": arguments.text} for name, arguments in turn.calls],
        "requests": [_request(request) for request in turn.requests],
    }


def _request(request: Charge) -> Json:
    usage = _fields(request, "status", "phase", "input_tokens", "output_tokens", "cost_nanousd", "error")
    return {"model": request.name} | usage
