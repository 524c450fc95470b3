"""Notices a worker that is going round in circles."""

from __future__ import annotations

import json
from collections import deque
from typing import Literal

from workers.agent.notes import NOTE_TOOLS
from workers.conversation.entries import Conversation

TURNS_AFTER_WARNING = 2
_sorted_json = json.JSONEncoder(sort_keys=True).encode


class Repetition:
    """Watches for the same calls with the same results, as A-A-A or A-B-A-B. Patient polling is not that."""

    def __init__(self) -> None:
        self._turns: deque[int] = deque(maxlen=4)
        self._repeats = 0

    def observe(self, conversation: Conversation, waited: bool) -> Literal["warn", "stop"] | None:
        """`waited` says that this turn's calls let time pass, so that asking again may well give something new."""
        assert conversation.last_reply is not None
        if waited:
            self._turns.clear()
        results = {entry.message.call_id: entry.message.text for entry in conversation.since_reply()}
        calls = conversation.last_reply.message.calls
        # Fresh notes beside the same old call do not make it progress.
        work = [call for call in calls if call.name not in NOTE_TOOLS] or calls
        turns = self._turns
        turns.append(hash(frozenset((call.name, _canonical(call.arguments), results.get(call.id)) for call in work)))
        same = len(turns) >= 3 and turns[-1] == turns[-2] == turns[-3]
        alternating = len(turns) == 4 and turns[0] == turns[2] and turns[1] == turns[3]
        self._repeats = self._repeats + 1 if same or alternating else 0
        if self._repeats > TURNS_AFTER_WARNING:
            return "stop"
        return "warn" if self._repeats == 1 else None


def _canonical(arguments: str) -> str:
    try:
        return _sorted_json(json.loads(arguments))
    except (ValueError, RecursionError):
        return arguments
