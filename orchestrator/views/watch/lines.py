"""A line of plain text for each event that changes a task's state."""

from __future__ import annotations

from collections.abc import Callable

from budgets.amounts import format_usd
from orchestrator.text.terminal import one_line
from orchestrator.text.wording import PHASES, counted, gist, label_of, task_reason, why_held_back
from workers.models.messages import Json

LONGEST_WARNING = 2000


def line_of(event: Json) -> str | None:
    word = _WORDINGS.get(event["kind"])
    return word(event) if word else None


def _task_started(event: Json) -> str:
    return f"task {event['task_id']} {'resumed' if event['resumed'] else 'started'}: {one_line(event['goal'], 54)}"


def _intent_started(event: Json) -> str:
    return f"{label_of(event['intent_id'])} started: {gist(None, event['description'], 64, event.get('files', ()))}"


def _intent_ended(event: Json) -> str:
    status, reason, cost = str(event["status"]), event["reason"], event["cost_nanousd"]
    ending = {"running": "stopped", "queued": "put back"}.get(status, status) + (f" ({reason})" if reason else "")
    spent = f"{event['tokens']:,} tokens, {counted(event['turns'], 'turn')}{f', {format_usd(cost)}' if cost else ''}"
    why = f": {one_line(event['result'], 200)}" if status == "failed" and event["result"] else ""
    return f"{label_of(event['intent_id'])} {ending}, {spent}{why}"


def _call(event: Json) -> str | None:
    if event["status"] == "ok":
        return None
    outcome = "failed" if event["status"] == "error" else "was lost, and is charged at its hold"
    # A probe, and a request that its endpoint refused, belong to no intent.
    caller = label_of(event["intent_id"]) if event["intent_id"] else one_line(event["role"], 60)
    return f"{caller} call {outcome}: {one_line(event['error'] or '', 200)}"


def _tool(event: Json) -> str | None:
    refused = event["status"] == "refused"
    return f"{label_of(event['intent_id'])} was refused {one_line(event['name'], 60)}" if refused else None


_WORDINGS: dict[str, Callable[[Json], str | None]] = {
    "task_started": _task_started,
    "intent_started": _intent_started,
    "intent_ended": _intent_ended,
    "held_back": lambda event: f"{event['running']} of {event['concurrency']} workers: {why_held_back(event)}",
    "batch": lambda event: (
        f"batch {event['remote_id'] or event['batch_id']} {event['status']}, " + counted(event["lines"], "request")
    ),
    "call": _call,
    "tool": _tool,
    "finding": lambda event: f"{label_of(event['intent_id'])} found: {one_line(event['text'])}",
    "round": lambda event: "planner round" if event["round"] == "normal" else f"planner round ({event['round']})",
    "phase": lambda event: f"{PHASES[event['phase']]}: {task_reason(event['reason'])}",
    "waiting": lambda event: one_line(event["message"], 400),
    "fallback": lambda event: f"{one_line(event['role'])}: {one_line(event['message'], 400)}",
    "warning": lambda event: f"warning: {one_line(event['message'], LONGEST_WARNING)}",
}
