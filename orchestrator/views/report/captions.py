"""The phrases about a stored task that `show` and the page share."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Any

from budgets.amounts import format_usd
from orchestrator.text.terminal import one_line
from orchestrator.text.wording import counted, duration, intent_reason, label_of, reuse_saving, task_reason
from orchestrator.views.audit.usage import Figures
from orchestrator.views.report.charges import Charge, tally, unconfirmed
from orchestrator.views.report.record import StoredReceipt, TaskRecord
from orchestrator.views.report.transcripts import StoredTurn, Transcript
from planner.board import Intent
from planner.board_text import files_of
from planner.fallback_answer import undone

NOTABLE_DOUBT = 0.05  # the share of the spend from which the headline says that it is unconfirmed
NO_INTENT_NOTE = (
    "These are workers' requests that the endpoint or the account refused, and probes of whether it was back. "
    "No intent is to blame, so they count against the task alone. A refusal takes a turn and costs nothing."
)
_FORMS: dict[str, Callable[[Any], str]] = {
    "nanousd": format_usd,
    "tokens": lambda number: counted(number, "token"),
    "turns": lambda number: counted(number, "turn"),
    "seconds": duration,
}
# By the task's stop reason: the dimension of its own cap, and what ran out.
_RAN_OUT = {
    "usd_budget": ("nanousd", "money"),
    "token_budget": ("tokens", "tokens"),
    "turn_budget": ("turns", "turns"),
    "deadline": ("seconds", "time"),
    "pool": ("", "room in its pool"),
}
_REQUEST_NOTES = {
    "error": "failed",
    "unknown": "outcome lost, charged at its hold",
    "pending": "no reply yet, charged at its hold",
}
_STOP_NOTES = {"cut": "cut off at its output cap", "refused": "the model refused", "failed": "not usable"}


def cost(figures: Figures) -> str:
    return format_usd(figures.spent.nanousd) if figures.priced else "unpriced"


def verdict(record: TaskRecord) -> str:
    """The status, which must not hide failures behind "completed"."""
    status = record.status.replace("_", " ")
    failed = sum(intent.status == "failed" for intent in undone(record.intents))
    return f"{status}, with {counted(failed, 'failure')}" if failed and record.status != "failed" else status


def shortfalls(record: TaskRecord) -> str:
    """A sentence on the work that is not done, or nothing if all of it is."""
    left = Counter[str](intent.status for intent in undone(record.intents))
    if not record.live:
        left["stopped"] = left.pop("running", 0)
    counts = ", ".join(f"{count:,} {status}" for status, count in left.most_common() if count)
    done = sum(intent.status == "done" for intent in record.intents)
    return f"{done:,} of {counted(len(record.intents), 'intent')} done; {counts}." if counts else ""


def skips(record: TaskRecord) -> str:
    reasons = "; ".join(f"{count:,} {one_line(reason, 80)}" for reason, count in list(record.skipped.items())[:3])
    more = "; and others" if len(record.skipped) > 3 else ""
    return f"Skipped {counted(sum(record.skipped.values()), 'item')} ({reasons}{more})." if record.skipped else ""


def doubt(record: TaskRecord) -> str:
    """A sentence on the unconfirmed part of the spend, or nothing if that is slight."""
    spent, held = record.total.spent, unconfirmed(record.total)
    name, whole = ("nanousd", "that") if spent.nanousd else ("tokens", "its tokens")
    part = getattr(held, name)
    if not part or (share := part / getattr(spent, name)) < NOTABLE_DOUBT:
        return ""
    return f"Of {whole}, {_FORMS[name](part)} ({share:.0%}) is unconfirmed, and the provider may bill less."


def top_ups(record: TaskRecord) -> str:
    """Where the task last ran out and how far its budget was raised, or nothing if neither happened."""
    raises = []
    for name, show in _FORMS.items():
        if added := sum(getattr(row, name) or 0 for row in record.top_ups):
            cap = getattr(record.task, f"cap_{name}")
            raises.append(f"from {show(cap - added)} to {show(cap)}")
    sentences = []
    if stops := list(filter(None, _times_run_out(record))):
        before = f", and {counted(len(stops) - 1, 'time')} before that" if stops[1:] else ""
        sentences.append(f"It ran out {stops[-1]}{before}.")
    if raises:
        sentences.append(f"Its budget was topped up {' and '.join(raises)}.")
    return " ".join(sentences)


def each_top_up(record: TaskRecord) -> list[str]:
    lines = []
    for row, stop in zip(record.top_ups, _times_run_out(record), strict=True):
        added = " and ".join(show(getattr(row, name)) for name, show in _FORMS.items() if getattr(row, name))
        if added or stop:
            what = f"the budget was raised by {added}" if added else "it went on"
            lines.append(f"{f'It ran out {stop}. ' if stop else ''}On {row.at:%Y-%m-%d at %H:%M} UTC, {what}.")
    return lines


def _times_run_out(record: TaskRecord) -> Iterator[str]:
    """For each top-up, what had run out and at what spend, or nothing if the task had stopped for another reason."""
    since = datetime.min
    for index, row in enumerate(record.top_ups):
        # A task that is killed as it wraps up has a phase with the reason, and no ending.
        stops = [e.data for e in record.events if e.kind in ("phase", "task_ended") and since < e.at <= row.at]
        reasons = [reason for data in stops if (reason := data.get("stop_reason") or data.get("reason")) in _RAN_OUT]
        since = row.at
        if not reasons:
            yield ""
            continue
        spent = tally(charge for charge in record.charges if charge.started_at < row.at).spent
        name, what = _RAN_OUT[reasons[-1]]
        at = [format_usd(spent.nanousd)] if spent.nanousd else [counted(spent.tokens, "token")]
        if name and (cap := getattr(record.task, f"cap_{name}")) is not None:
            cap -= sum(getattr(later, name) or 0 for later in record.top_ups[index:])
            used = getattr(spent, name, stops[-1].get("spent", {}).get("seconds"))
            if used is not None:
                figure = f"{used:,}" if name in ("tokens", "turns") else _FORMS[name](used)
                against = f"{figure} of {_FORMS[name](cap)}"
                at = [against, *at] if name != "nanousd" and spent.nanousd else [against]
        yield f"of {what} at {', having spent '.join(at)}"


def how_it_exited(record: TaskRecord, intent: Intent) -> str:
    """A sentence on how an outside agent's program ended, or nothing if none has."""
    if not (ended := record.exits.get(intent.id)):
        return ""
    code = ended["exit_code"]
    how = "was stopped before it exited" if code is None else f"exited with status {code}"
    return f"The command {f'was killed by signal {-code}' if code and code < 0 else how}."


def command_exit(record: TaskRecord) -> str:
    """The same for a task that is one command."""
    return how_it_exited(record, record.intents[0]) if len(record.intents) == 1 and not record.live else ""


def why_it_stopped(record: TaskRecord) -> str:
    if record.status == "owner_died":
        return "Its process died before the end. It can be resumed."
    if record.status == "running":
        return f"These figures are from {record.read_at:%H:%M:%S} UTC, and will change."
    reason = task_reason(record.task.stop_reason, record.task.status)
    return f"{reason[:1].upper()}{reason[1:]}."


def provider_trouble(record: TaskRecord) -> list[tuple[str, str]]:
    """A label and a sentence for each outage that was waited out, and each change to or from a fallback."""
    entries, down_since = [], dict[str, datetime]()
    for kind, _, at, data in record.events:
        if kind == "fallback":
            entries.append(("Fallback", f"At {at:%H:%M:%S} UTC, for the role {data['role']}, {data['message']}"))
        elif kind == "waiting" and data["state"] == "down":
            down_since.setdefault(data["model"], at)
        elif kind in ("waiting", "task_ended"):
            for model in [model for model in down_since if model == data.get("model", model)]:
                since = down_since.pop(model)
                lasted = duration((at - since).total_seconds())
                entries.append(("Outage", f"From {since:%H:%M:%S} UTC, the task waited {lasted} for {model}."))
    return entries


def pruning_note(record: TaskRecord) -> str:
    if record.task.pruned_at is None:
        return ""
    return f"This task was pruned on {record.task.pruned_at:%Y-%m-%d}: its text was erased, and its bill is whole."


def reuse_note(record: TaskRecord) -> str:
    return reuse_saving(record.total.reused_intents, record.total.reuse_saved)


def why_undone(record: TaskRecord, intent: Intent) -> str:
    live = record.live
    if intent.status == "queued" and intent.id in record.charges_by_intent:
        return "it was cut short, and waits to go on"
    if intent.status == "queued":
        return "it is waiting to start" if live else "it was never started"
    if intent.status == "running":
        return "it is under way" if live else "it was under way when the task stopped"
    return intent_reason(intent.stop_reason)


def intent_name(intent: Intent) -> str:
    """The intent's file, or else its name. The intents of one for_each often differ only in their file."""
    return intent.item if isinstance(intent.item, str) else intent.name or ""


def gist(record: TaskRecord, intent: Intent, width: int) -> str:
    return one_line(record.own_text(intent), width) + files_of(intent)


def prompt_name(receipt: StoredReceipt) -> str:
    if receipt.conversation is None:
        return f"system prompt of {receipt.role}"
    return f"opening of {label_of(receipt.intent_id)}" if receipt.intent_id else "briefing of a planner's round"


def transcript_title(record: TaskRecord, intent: Intent | None, transcript: Transcript, number: int) -> str:
    if intent and intent.role in record.agent_roles:
        return f"{number}. {one_line(transcript.opening, 100) or 'A conversation with no prompt of its own'}"
    return f"{'Run' if intent else 'Round'} {number}" + (" (wrap-up)" if transcript.phase == "wrap_up" else "")


def spend(figures: Figures) -> str:
    return f"{counted(figures.spent.turns, 'turn')}, {counted(figures.spent.tokens, 'token')}, {cost(figures)}"


def speaker(turn: StoredTurn) -> str:
    if turn.role == "tool":
        return f"result of {(turn.tool or 'a tool')[:80]}"
    return {"assistant": "model", "system": "system prompt"}.get(turn.role, "prompt")


def turn_notes(turn: StoredTurn) -> list[str]:
    """Notes on a message that its text does not show: that it failed, was cut off, or was hidden from the model."""
    notes = [turn.tool_status if turn.tool_status != "ok" else None, _STOP_NOTES.get(turn.stop or "")]
    if turn.view == "clipped":
        notes.append(f"clipped: the model was shown {turn.shown:,} of {turn.body.length:,} characters")
    elif turn.view == "masked":
        notes.append("masked: later requests showed the model a stub in its place")
    elif turn.view == "held_back":
        notes.append("held back: the model was not shown it")
    return [note for note in notes if note]


def request_line(request: Charge) -> str:
    parts = [f"{request.input_tokens:,} in", f"{request.output_tokens:,} out"]
    if request.cost_nanousd is not None:
        parts.append(format_usd(request.cost_nanousd))
    if request.batch_id:
        parts.append("in a batch")
    if request.phase == "write_back":
        parts.append("write-back")
    if note := _REQUEST_NOTES.get(request.status):
        parts.append(f"{note}: {request.error[:300]}" if request.error else note)
    return ", ".join(parts)
