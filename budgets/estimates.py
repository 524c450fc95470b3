"""What one worker is expected to spend. These are forecasts: no cap rests on them."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Mapping
from functools import reduce

from budgets.amounts import NOTHING, Amount

RECENT_RUNS = 8
UNKNOWN_REST = 3  # times what is spent, since each turn costs more than the last


class Estimates:
    """What each role's runs have cost, and a first guess until one has finished."""

    def __init__(self, first: Amount, first_by_role: Mapping[str, Amount], caution: int = 1) -> None:
        """`caution` is how many times the first guess a worker is allowed for, while there is nothing else."""
        self.first, self._first_by_role, self._caution = first, first_by_role, caution
        self._runs: dict[str, tuple[int, Amount]] = {}
        self._recent: dict[str, deque[Amount]] = defaultdict(lambda: deque(maxlen=RECENT_RUNS))
        self._recent_mean: dict[str, Amount] = {}

    def of(self, role: str) -> Amount:
        """The estimate of the base rules: the mean of all finished runs."""
        return self.observed(role) or self._first_by_role.get(role, self.first)

    def observed(self, role: str) -> Amount | None:
        count, total = self._runs.get(role, (0, NOTHING))
        return _mean(total, count) if count else None

    def forecast(self, role: str) -> Amount:
        """What admission allows for. The latest runs are most like the next, so one early giant is soon forgotten."""
        return self._recent_mean.get(role) or self.of(role).times(self._caution)

    def still_to_spend(self, role: str, spent: Amount) -> Amount:
        """What a running worker is likely to need yet. With no run to go by, it is taken to have just begun."""
        mean = self._recent_mean.get(role)
        return spent.times(UNKNOWN_REST) if mean is None else (mean - spent).at_least(_mean(spent, 4))

    @property
    def largest_forecast(self) -> Amount:
        roles = {*self._recent_mean, *self._first_by_role}
        return reduce(Amount.at_least, map(self.forecast, roles), self.first.times(self._caution))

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
        self._recent_mean[role] = _mean(sum(recent, NOTHING), len(recent))


def _mean(total: Amount, count: int) -> Amount:
    return Amount(total[0] // count, total[1] // count, total[2] // count)
