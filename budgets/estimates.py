"""What one worker is expected to spend."""

from __future__ import annotations

from collections.abc import Mapping
from functools import reduce

from budgets.amounts import NOTHING, Amount


class Estimates:
    """The mean of each role's finished runs, and a first guess until one has finished."""

    def __init__(self, first: Amount, first_by_role: Mapping[str, Amount]) -> None:
        self.first, self._first_by_role = first, first_by_role
        self._runs: dict[str, tuple[int, Amount]] = {}

    def of(self, role: str) -> Amount:
        return self.observed(role) or self._first_by_role.get(role, self.first)

    def observed(self, role: str) -> Amount | None:
        count, total = self._runs.get(role, (0, NOTHING))
        return Amount(*(value // count for value in total)) if count else None

    @property
    def largest(self) -> Amount:
        return reduce(Amount.at_least, map(self.of, [*self._runs, *self._first_by_role]), self.first)

    def count_run(self, role: str, spent: Amount, cut_short: bool = False) -> None:
        """A run that the task's limits cut short shows only part of its cost, so it may not lower the mean."""
        if cut_short and (mean := self.observed(role)) and spent.tokens < mean.tokens:
            return
        count, total = self._runs.get(role, (0, NOTHING))
        self._runs[role] = count + 1, total + spent
