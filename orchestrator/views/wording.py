"""The words and number forms that `show` and the page share."""

from __future__ import annotations

from budgets.amounts import format_usd
from orchestrator.views.audit.usage import Figures
from orchestrator.views.report.charges import Charge
from orchestrator.views.report.record import Receipt, Record, label_of
from orchestrator.views.report.transcripts import Transcript, Turn
from planner.board import Intent

_TASK_REASONS = {
    "finished": "The planner gave its answer.",
    "all_done": "No work was left to run.",
    "stalled": "Planning had stopped bringing anything new.",
    "token_budget": "The token budget could not pay for more work.",
    "turn_budget": "The turn budget could not pay for more work.",
    "usd_budget": "The dollar budget could not pay for more work.",
    "pool": "The shared pool could not pay for more work.",
    "deadline": "Its time ran out.",
    "interrupted": "It was stopped before its end, and can be resumed.",
    "provider_error": "The model's provider failed.",
    "storage_error": "The database could not be written.",
    "error": "An error stopped it.",
}
_INTENT_REASONS = {
    "task_budget": "the task's budget ran out",
    "intent_budget": "its own budget ran out",
    "deadline": "the task's time ran out",
    "intent_deadline": "its own time ran out",
    "max_turns": "it used all its turns",
    "repetition": "it kept repeating itself",
    "context_window": "the model's context window was full",
    "output_cap": "its reply was cut at the output cap",
    "output_schema": "its result did not fit the schema",
    "refusal": "the model refused",
    "provider": "the model's provider failed",
    "prompt": "its prompt could not be compiled",
    "dependency": "an intent that it needs did not finish",
    "finished": "the planner finished without it",
    "error": "an error stopped it",
}
_REQUEST_NOTES = {
    "error": "failed",
    "unknown": "outcome lost, charged at its hold",
    "pending": "no reply yet, charged at its hold",
}
_STOP_NOTES = {"cut": "cut off at its output cap", "refused": "the model refused"}


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float) -> str:
    if round(seconds, 1) < 60:
        return f"{round(seconds, 2 if seconds < 1 else 1):g} s"
    large, small, size = (
        ("min", "s", 1) if seconds < 3600 else ("h", "min", 60) if seconds < 172_800 else ("d", "h", 3600)
    )
    whole, rest = divmod(round(seconds / size), 24 if large == "d" else 60)
    return f"{whole} {large}" + (f" {rest} {small}" if rest else "")


def cost(figures: Figures) -> str:
    return format_usd(figures.spent.nanousd) if figures.priced else "unpriced"


def why_it_stopped(record: Record) -> str:
    if record.status == "owner_died":
        return "Its process died before the end. It can be resumed."
    if record.status == "running":
        return f"These figures are from {record.read_at:%H:%M:%S} UTC, and will change."
    reason = record.task.stop_reason or ""
    return _TASK_REASONS.get(reason, reason)


def why_undone(record: Record, intent: Intent) -> str:
    live = record.live
    if intent.status == "queued" and intent.id in record.charges_by_intent:
        return "it was cut short, and waits to go on"
    if intent.status == "queued":
        return "it is waiting to start" if live else "it was never started"
    if intent.status == "running":
        return "it is under way" if live else "it was under way when the task stopped"
    return _INTENT_REASONS.get(intent.stop_reason or "", intent.stop_reason or "")


def intent_name(intent: Intent) -> str:
    """The intents of one for_each often begin alike, so that only the file tells them apart."""
    return intent.item if isinstance(intent.item, str) else intent.name or ""


def prompt_name(receipt: Receipt) -> str:
    if receipt.conversation is None:
        return f"system prompt of {receipt.role}"
    return f"opening of {label_of(receipt.intent_id)}" if receipt.intent_id else "briefing of a planner's round"


def transcript_title(transcript: Transcript, number: int, of_planner: bool) -> str:
    return f"{'Round' if of_planner else 'Run'} {number}" + " (wrap-up)" * (transcript.phase == "wrap_up")


def speaker(turn: Turn) -> str:
    if turn.role == "tool":
        return f"result of {(turn.tool or 'a tool')[:80]}"
    return "model" if turn.role == "assistant" else "prompt"


def turn_notes(turn: Turn) -> list[str]:
    """What a reader of the stored text would not guess."""
    notes = [turn.tool_status if turn.tool_status != "ok" else None, _STOP_NOTES.get(turn.stop or "")]
    if turn.view == "clipped":
        length = len(turn.body.text) + turn.body.left_out
        notes.append(f"clipped: the model was shown {turn.shown:,} of {length:,} characters")
    elif turn.view == "masked":
        notes.append("masked: later requests showed the model a stub in its place")
    elif turn.view == "held_back":
        notes.append("held back: the model was not shown it")
    return [note for note in notes if note]


def request_line(request: Charge) -> str:
    parts = [f"{request.input_tokens:,} in", f"{request.output_tokens:,} out"]
    if request.cost_nanousd is not None:
        parts.append(format_usd(request.cost_nanousd))
    if request.phase == "write_back":
        parts.append("write-back")
    if note := _REQUEST_NOTES.get(request.status):
        parts.append(f"{note}: {request.error[:300]}" if request.error else note)
    return ", ".join(parts)
