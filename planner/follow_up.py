"""What the workers of a follow-up question are told of the tasks before it."""

from __future__ import annotations

from collections.abc import Sequence

from planner.board import Intent
from planner.board_text import shorten

ANSWER_NAME = "earlier task"  # of the intent that stands for an earlier task on the board
MOST_EARLIER = 3
LATEST_BYTES, OLDER_BYTES = 4000, 600


def earlier_tasks(intents: Sequence[Intent]) -> dict[Intent, str]:
    """The goal and the answer of each of the last tasks in the chain, oldest first. The latest is told at length."""
    earlier = [
        intent for intent in intents if intent.name == ANSWER_NAME and intent.reused_from and intent.seed is None
    ]
    sizes = {intent: LATEST_BYTES if intent is earlier[-1] else OLDER_BYTES for intent in earlier[-MOST_EARLIER:]}
    return {
        intent: f"{shorten(intent.description, size)}\n{shorten(intent.result, size)}".strip()
        for intent, size in sizes.items()
    }
