"""Tells a task in which no work could be done, since its status and its answer may well look ordinary."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from orchestrator.text.terminal import one_line
from orchestrator.text.wording import counted, intent_reason, task_reason
from planner.board import Intent
from planner.ending import StopReason

NO_WORK = "No work could be done"


def no_work_warning(intents: Sequence[Intent], reason: StopReason) -> str | None:
    """The warning to give if work was wanted and no worker brought anything back."""
    own = [intent for intent in intents if not intent.reused_from]
    if any(intent.status == "done" or intent.notes or intent.learned for intent in own):
        return None
    if not own and (intents or reason is StopReason.FINISHED):  # the answer needed no worker
        return None
    if failed := [intent for intent in own if intent.status == "failed"]:
        [(commonest, _)] = Counter(intent.stop_reason for intent in failed).most_common(1)
        example = next(intent for intent in failed if intent.stop_reason == commonest)
        why = one_line(example.result, 300) or intent_reason(commonest)
        return f"{NO_WORK}: {len(failed):,} of {counted(len(own), 'intent')} failed. {example.label}: {why}"
    if reason in (StopReason.FINISHED, StopReason.ALL_DONE, StopReason.STALLED):
        return f"{NO_WORK}: no worker brought anything back."
    return f"{NO_WORK}: {task_reason(reason)}."
