"""A cheaper model's result for a row, which is not yet the row's own."""

from __future__ import annotations

import json
from typing import NamedTuple


class RowDraft(NamedTuple):
    model: str
    text: str | None  # None if that model gave no valid result
    confidence: float = 0.0  # from 0 to 1. It only ranks the rows
    stated: bool = False  # whether the model was asked for its confidence, for want of logprobs
    replaced: bool = False  # whether the task's own model has given the row's result

    def to_json(self) -> str:
        return json.dumps(self._asdict(), separators=(",", ":"))

    @classmethod
    def from_json(cls, stored: str | None) -> RowDraft | None:
        return cls(**json.loads(stored)) if stored else None
