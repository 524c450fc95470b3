"""A line of plain text for each event that changes a task's state."""

from __future__ import annotations

from collections.abc import Callable

from budgets.amounts import format_usd
from orchestrator.views.terminal import one_line
from workers.messages import Json

PHASES = {
    "working": "working",
    "write_back": "workers are writing back",
    "wrap_up": "wrapping up",
    "closing": "writing the answer",
    "answered": "answered",
}
STOP_REASONS = {
    "finished": "the planner gave its answer",
    "all_done": "no work was left",
    "stalled": "several rounds in a row brought nothing new",
    "token_budget": "the token budget could not pay for more work",
    "turn_budget": "the turn budget could not pay for more work",
    "usd_budget": "the dollar budget could not pay for more work",
    "pool": "the pool could not pay for more work",
    "deadline": "the deadline left no time for more work",
    "interrupted": "a signal stopped it",
    "provider_error": "the model's provider could not be used",
    "storage_error": "the database could not be written",
}
LONGEST_WARNING = 2000


def line_of(event: Json) -> str | None:
    word = _WORDINGS.get(event["kind"])
    return word(event) if word else None


def label_of(intent_id: str | None) -> str:
    return f"i{intent_id.rpartition('-')[2]}" if intent_id else "planner"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _task_started(event: Json) -> str:
    return f"task {event['task_id']} {'resumed' if event['resumed'] else 'started'}: {one_line(event['goal'], 54)}"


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
    return f"{label_of(event['intent_id'])} call {outcome}: {one_line(event['error'] or '', 200)}"


def _tool(event: Json) -> str | None:
    refused = event["status"] == "refused"
    return f"{label_of(event['intent_id'])} was refused {one_line(event['name'], 60)}" if refused else None


_WORDINGS: dict[str, Callable[[Json], str | None]] = {
    "task_started": _task_started,
    "intent_started": lambda event: f"{label_of(event['intent_id'])} started: {one_line(event['description'], 64)}",
    "intent_ended": _intent_ended,
    "call": _call,
    "tool": _tool,
    "finding": lambda event: f"{label_of(event['intent_id'])} found: {one_line(event['text'])}",
    "round": lambda event: "planner round" if event["round"] == "normal" else f"planner round ({event['round']})",
    "phase": lambda event: f"{PHASES[event['phase']]}: {STOP_REASONS.get(event['reason'], event['reason'])}",
    "warning": lambda event: f"warning: {one_line(event['message'], LONGEST_WARNING)}",
}
