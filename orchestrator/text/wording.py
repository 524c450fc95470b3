"""The words and number forms that all views share. Each stop reason is worded here and nowhere else."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from budgets.amounts import Amount, format_usd, to_nanousd
from orchestrator.text.terminal import one_line

if TYPE_CHECKING:  # `--help` loads this module, and must not load trio
    from workers.runtime.changes import Changes

PHASES = {
    "working": "working",
    "write_back": "workers are writing back",
    "wrap_up": "wrapping up",
    "closing": "writing the answer",
    "answered": "answered",
}
WASTE = {"lost_calls": "lost calls", "failed_intents": "failed intents", "write_backs": "write-backs"}
_TASK_REASONS = {
    "finished": "the planner gave its answer",
    "all_done": "there was nothing more to start",
    "stalled": "several rounds in a row brought nothing new",
    "token_budget": "the token budget could not pay for more work",
    "turn_budget": "the turn budget could not pay for more work",
    "usd_budget": "the dollar budget could not pay for more work",
    "pool": "the pool could not pay for more work",
    "deadline": "the deadline left no time for more work",
    "stopped": "it was asked to stop",
    "interrupted": "it was stopped before its end, and can be resumed",
    "provider_error": "the model's provider could not be used",
    "storage_error": "the database could not be written",
    "repeated_failure": "its first items all failed in the same way",
    "error": "an error stopped it",
}
_INTENT_REASONS = {
    "task_budget": "the task's budget ran out",
    "intent_budget": "its own budget ran out",
    "deadline": "the task's time ran out",
    "stopped": "the task was asked to stop",
    "intent_deadline": "its own time ran out",
    "max_turns": "it used all its turns",
    "no_result": "the model gave no usable reply",
    "repetition": "it kept repeating itself",
    "context_window": "the model's context window was full",
    "output_cap": "its reply was cut at the output cap",
    "output_schema": "its result did not fit the schema",
    "check": "its check failed",
    "conflict": "its changes conflict with others",
    "refusal": "the model refused",
    "provider": "the model's provider failed",
    "prompt": "its prompt could not be compiled",
    "unread_pages": "its model was not shown some scanned pages or images",
    "dependency": "an intent that it needs did not finish",
    "finished": "the planner finished without it",
    "unproved": "the cheaper model gave this, and the task ended before the agreement was proved",
    "earlier_task": "the task that this one follows up left it unfinished",
    "error": "an error stopped it",
}
_CHANGES = {"landed": "Landed", "kept": "Did not land", "continued": "Landed with the intent that continued it"}
_OBSTACLES = {
    "wrap_up": "the task is being wrapped up",
    "too_little": "one more is likely to need {needed}, and {available} can still be spent",
    "running_workers": "with one more they are likely to need {needed}, and {available} can still be spent",
    "pool_share": "one more is likely to need {needed}, and this task's share of the pool is {available}",
    "got_nowhere": "the next intent was tried, and {available} did not pay for it",
}


def why_held_back(refusal: Mapping[str, Any]) -> str:
    """Why no more workers start, as a clause. `refusal` is an Admission's data."""
    unit = refusal["dimension"]
    figures = {
        name: format_usd(to_nanousd(refusal[name])) if unit == "usd" else counted(refusal[name], unit[:-1])
        for name in ("needed", "available")
    }
    return _OBSTACLES[refusal["reason"]].format(**figures)


def task_reason(reason: str | None, status: str | None = None) -> str:
    """Why a task stopped, as a clause."""
    if (status, reason) == ("failed", "all_done"):
        return "its work ended with no usable result"
    return _TASK_REASONS.get(reason or "", reason or "")


def intent_reason(reason: str | None) -> str:
    """Why an intent stopped short, as a clause."""
    return _INTENT_REASONS.get(reason or "", reason or "")


def intent_error(status: str, reason: str | None, result: str) -> str | None:
    """Why an intent has no whole result, or None if it is done. A failed intent's result is its error."""
    if status == "done":
        return None
    if status == "failed" and result:
        return result
    return intent_reason(reason) or f"the task stopped before it {'ended' if status == 'running' else 'started'}"


def changes_line(changes: Changes, most: int = 5) -> str:
    """What became of an intent's changes, and in which files."""
    more = f" and {len(changes.files) - most:,} more" if len(changes.files) > most else ""
    return f"{_CHANGES[changes.status]}: {', '.join(changes.files[:most])}{more}"


def label_of(intent_id: str | None) -> str:
    return f"i{intent_id.rpartition('-')[2]}" if intent_id else "planner"


def gist(item: object, description: str, width: int, files: Sequence[str] = ()) -> str:
    """An intent in one line. Rows and the parts of a `split` all start alike, so cells or files come first."""
    cells = [str(cell) for cell in item.values() if cell not in ("", None)] if isinstance(item, dict) else []
    named = f"{files[0]} and {len(files) - 1:,} more" if len(files) > 2 else ", ".join(files)
    return one_line(" · ".join(cells) or (f"{named}: {description}" if files else description), width)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def counted_of(used: int, cap: int | None, noun: str) -> str:
    return counted(used, noun) if cap is None else f"{used:,} of {counted(cap, noun)}"


def reuse_saving(results: int, saved: Amount) -> str:
    """A sentence on what `--reuse` saved, or nothing if it took no result."""
    dollars = f" and {format_usd(saved.nanousd)}" if saved.nanousd else ""
    return f"Reusing {counted(results, 'result')} saved {counted(saved.tokens, 'token')}{dollars}." if results else ""


def clock_time(seconds: int) -> str:
    minutes, seconds = divmod(seconds, 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}" if minutes >= 60 else f"{minutes}:{seconds:02}"


def duration(seconds: float) -> str:
    if round(seconds, 1) < 60:
        return f"{round(seconds, 2 if seconds < 1 else 1):g} s"
    large, small, size = (
        ("min", "s", 1) if seconds < 3600 else ("h", "min", 60) if seconds < 172_800 else ("d", "h", 3600)
    )
    whole, rest = divmod(round(seconds / size), 24 if large == "d" else 60)
    return f"{whole} {large}" + (f" {rest} {small}" if rest else "")
