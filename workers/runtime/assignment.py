"""What a worker is given, and what it gives back."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from workers.runtime.changes import Review
from workers.runtime.stopping import IntentStop


@dataclass(frozen=True, slots=True)
class Assignment:
    """One intent, as a worker is given it."""

    intent_id: str
    conversation: str
    role: str
    description: str
    background: Sequence[tuple[str, str]] = ()  # (id, text): earlier notes, and the results that it depends on
    output_schema: dict[str, Any] | None = None
    seconds: float | None = None  # what is left of its own time
    history: Sequence[Mapping[str, Any]] = ()  # the conversation's stored messages, when it is resumed
    lost_calls: Collection[str] = ()  # tool calls that were running when the last process died
    files: Sequence[str] = ()  # paths in the workspace, whose text opens the conversation
    noted_files: Sequence[str] = ()  # those of them that an earlier run of this work took notes from
    side_history: Sequence[Mapping[str, Any]] = ()  # like `history`, of an outside agent's other conversations
    check: str | None = None  # a shell command that must pass before the intent is done
    review: Review | None = None  # set by the process that runs the worker


@dataclass(frozen=True, slots=True)
class Outcome:
    """How a worker's run ended."""

    # unstarted: the task could not pay for its first call. halted: it can go on from its stored messages.
    status: Literal["done", "partial", "failed", "unstarted", "halted"]
    reason: IntentStop | None = None
    text: str = ""

    @classmethod
    def from_json(cls, stored: str) -> Outcome:
        fields = json.loads(stored)
        return cls(fields["status"], fields["reason"] and IntentStop(fields["reason"]), fields["text"])
