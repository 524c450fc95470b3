"""The least that a task needs, before it has run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from budgets.amounts import NOTHING, Amount, Budget
from budgets.ledger import Ledger
from budgets.policy.admission import Admission, Obstacle
from budgets.rules import where_capped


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

    def admit(self, left: Amount, estimate: Amount = NOTHING) -> Admission:
        """Whether what is left of a cap or a pool pays for one worker and the wrap-up."""
        needed = (self.reserve.at_least(self.wrap_up) + self.work).at_least(self.minimum).at_least(estimate)
        return Admission.of(where_capped(needed, left), left, Obstacle.TOO_LITTLE)


def affordable_estimate(estimate: Amount, spendable: Amount) -> Amount:
    """A first estimate low enough to let a small budget start a worker at all."""
    return estimate.at_most(spendable.at_least(NOTHING) // 2)
