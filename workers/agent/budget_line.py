"""What a worker is told of its budget."""

from __future__ import annotations

from collections.abc import Callable

from budgets.amounts import Amount, Budget, format_usd
from budgets.ledger import Meter
from budgets.policy.admission import is_nearly_spent
from workers.metering.queue import HoldQueue

LOW_OUTPUT_CAP = 1500


class BudgetLine:
    """Words a worker's likely share: at the start, each time that it has halved, and once just before the end."""

    def __init__(self, meter: Meter, queue: HoldQueue, nearly_spent: str) -> None:
        self._meter, self._queue, self._nearly_spent = meter, queue, nearly_spent
        self._told: Amount | None = None
        self._spent = meter.spent
        self._warned = False

    def next(self, output_cap: Callable[[], int], seconds: float | None = None) -> str | None:
        """The line to add before this turn, if one is due."""
        meter, told = self._meter, self._told
        last_turn, self._spent = meter.spent - self._spent, meter.spent
        if not (meter.capped or seconds):
            return None
        share = meter.left.at_most(meter.ledger.share_of(self._queue.members))
        if min(share) <= 0:
            return None
        warns = not self._warned and is_nearly_spent(share - meter.prepaid, last_turn)
        if told and not warns and all(2 * now > before for now, before in zip(share, told, strict=True)):
            return None
        self._told, self._warned = share, self._warned or warns
        line = f"[Budget] about {', '.join(_in_words(Budget.of(share, seconds)))} left."
        if (cap := output_cap()) < LOW_OUTPUT_CAP:
            line += f" Keep each reply under {cap} tokens."
        return f"{line} {self._nearly_spent}" if warns else line


def _in_words(budget: Budget) -> list[str]:
    parts = [f"{n} {unit}" for n, unit in ((budget.tokens, "tokens"), (budget.turns, "turns")) if n]
    if budget.nanousd:
        parts.append(format_usd(budget.nanousd))
    if budget.seconds:
        parts.append(f"{budget.seconds:.0f} seconds")
    return parts
