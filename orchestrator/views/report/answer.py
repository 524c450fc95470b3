"""A task's answer as the page shows it: a model's words as Markdown, and what code wrote as plain text."""

from __future__ import annotations

from typing import NamedTuple

from orchestrator.views.report.record import TaskRecord
from planner.ending import Phase

# An answer that was cut off is stored with this sentence and the board after it.
_BOARD_FOLLOWS = "This is the whole board:\n\n"
# Past these sizes an answer is folded; and past the second, only its start is laid out at first, or printed.
LONG_CHARS, LONG_LINES = 3000, 40
VAST_CHARS, VAST_LINES = 30_000, 300


class AnswerParts(NamedTuple):
    """An answer by who wrote it. Code's part quotes rows and results, whose every character is meant."""

    by_model: str
    by_code: str

    @classmethod
    def of(cls, record: TaskRecord) -> AnswerParts:
        text = record.task.answer or ""
        if record.task.phase != Phase.ANSWERED:
            return cls("", text)
        by_model, sentence, board = text.partition(_BOARD_FOLLOWS)
        return cls(by_model + sentence, board)

    @property
    def lines(self) -> int:
        return "".join(self).count("\n") + 1

    @property
    def is_long(self) -> bool:
        return sum(map(len, self)) > LONG_CHARS or self.lines > LONG_LINES

    @property
    def is_vast(self) -> bool:
        return sum(map(len, self)) > VAST_CHARS or self.lines > VAST_LINES

    @property
    def start(self) -> AnswerParts:
        head = "\n".join("".join(self)[:LONG_CHARS].split("\n")[:LONG_LINES])
        return AnswerParts(head[: len(self.by_model)], head[len(self.by_model) :])
