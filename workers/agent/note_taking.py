"""Whether a role's workers take notes as they go."""

from __future__ import annotations

from collections import deque

TURNS_TO_JUDGE_BY = 12


class NoteTaking:
    """The record of a role's latest turns that were shown a result, and whether each left everything noted."""

    def __init__(self) -> None:
        self._turns: deque[bool] = deque(maxlen=TURNS_TO_JUDGE_BY)

    def observe(self, all_noted: bool) -> None:
        self._turns.append(all_noted)

    @property
    def reliable(self) -> bool:
        return bool(self._turns) and all(self._turns)
