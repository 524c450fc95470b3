"""The least that a task needs, before it has run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from budgets.amounts import NOTHING, Amount, Budget
from budgets.ledger import Ledger


@dataclass(frozen=True)
class BudgetSizing:
    """A task's reserve and first estimates, and what it takes to start. `run`, `resume` and `check` all ask here."""

    reserve: Amount  # before the board has grown it
    estimate: Amount  # of one worker, until one has finished
    role_estimates: Mapping[str, Amount]  # the same for the roles that also pay for tools
    wrap_up: Amount  # the hold of the wrap-up call, on an empty board
    work: Amount  # what must be held to start one worker
    minimum: Amount  # the smallest budget that can run one worker and the wrap-up
    caution: int  # how many times `estimate` admission allows for, while that is a mere default
    reserve_seconds: float | None = None
    earlier_costs: Sequence[tuple[str, Amount]] = ()  # of workers in an earlier run of the same job, by role

    def ledger(self, task: Budget, intent: Budget, spent: Amount = NOTHING) -> Ledger:
        ledger = Ledger(
            task,
            intent,
            reserve=self.reserve,
            estimate=self.estimate,
            role_estimates=self.role_estimates,
            caution=self.caution,
            reserve_seconds=self.reserve_seconds,
            spent=spent,
        )
        for role, cost in self.earlier_costs:
            ledger.estimates.count_for_forecast(role, cost)
        return ledger

    def needed(self, estimate: Amount = NOTHING) -> Amount:
        """What must be left of a pool, or of a cap after a top-up, for one worker and the wrap-up."""
        return (self.reserve.at_least(self.wrap_up) + self.work).at_least(self.minimum).at_least(estimate)

    def shortfall(self, ledger: Ledger, estimate: Amount) -> Amount:
        """How much the task's own caps must be raised to pay for one more worker and the wrap-up."""
        return (self.needed(estimate) - (ledger.cap - ledger.spent)).at_least(NOTHING)
