"""What each role's workers have cost."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Mapping
from functools import reduce

from budgets.amounts import NOTHING, Amount

RECENT_RUNS = 8


class Estimates:
    """The record of each role's runs, and a first guess until one has finished. No cap rests on these."""

    def __init__(self, first: Amount, first_by_role: Mapping[str, Amount], caution: int = 1) -> None:
        """`caution` is how many times the first guess a worker is allowed for, while there is nothing else."""
        self.first, self._first_by_role, self._caution = first, first_by_role, caution
        self._runs: dict[str, tuple[int, Amount]] = {}
        self._recent: dict[str, deque[Amount]] = defaultdict(lambda: deque(maxlen=RECENT_RUNS))
        self.recent_mean: dict[str, Amount] = {}
        self.largest_forecast = self._largest_forecast()

    def of(self, role: str) -> Amount:
        """The estimate of the base rules: the mean of all finished runs."""
        return self.observed(role) or self._first_by_role.get(role, self.first)

    def observed(self, role: str) -> Amount | None:
        count, total = self._runs.get(role, (0, NOTHING))
        return total // count if count else None

    def forecast(self, role: str) -> Amount:
        """What admission allows for. The latest runs are most like the next, so one early giant is soon forgotten."""
        return self.recent_mean.get(role) or self.of(role) * self._caution

    def count_run(self, role: str, spent: Amount, cut_short: bool = False) -> None:
        """A run that the task's limits cut short shows only part of its cost, so it may not lower the mean."""
        if cut_short and (mean := self.observed(role)) and spent.tokens < mean.tokens:
            return
        count, total = self._runs.get(role, (0, NOTHING))
        self._runs[role] = count + 1, total + spent
        self.count_for_forecast(role, spent)

    def count_for_forecast(self, role: str, spent: Amount) -> None:
        """Count a run toward the forecast alone, as is right for one of another task."""
        recent = self._recent[role]
        recent.append(spent)
        self.recent_mean[role] = sum(recent, NOTHING) // len(recent)
        self.largest_forecast = self._largest_forecast()

    def _largest_forecast(self) -> Amount:
        roles = {*self.recent_mean, *self._first_by_role}
        return reduce(Amount.at_least, map(self.forecast, roles), self.first * self._caution)
