"""The base rules, as pure functions."""

from __future__ import annotations

from budgets.amounts import DIMENSIONS, UNLIMITED_FROM, Amount, Budget

RESERVE_PERCENT = 5
RESERVE_FLOOR = Amount(tokens=20_000, turns=2)
FIRST_ESTIMATE = Amount(tokens=50_000, turns=10)
CAUTION = 4  # real intents often cost several times the first estimate, and many cut short finish less than a few
ANSWER_PERCENT = 10  # the most of a cap that is kept for an answer longer than the shortest


def effective_budget(own: Budget, parent_remaining: Budget) -> Budget:
    """In each dimension, the smaller of a level's own cap and what the level above has left."""
    pairs = ((getattr(own, name), getattr(parent_remaining, name)) for name in DIMENSIONS)
    return Budget(*(min((cap for cap in pair if cap is not None), default=None) for pair in pairs))


def wrapup_margin(task: Budget, floor: Amount = RESERVE_FLOOR) -> Amount:
    """What a task keeps back for its wrap-up. An unlimited dimension keeps nothing."""
    return Amount(
        *(
            0 if cap >= UNLIMITED_FROM else max(cap * RESERVE_PERCENT // 100, least)
            for cap, least in zip(task.ceiling(), floor, strict=True)
        )
    )


def where_capped(amount: Amount, ceiling: Amount) -> Amount:
    """`amount` in the dimensions that `ceiling` caps, and nothing in the others."""
    return Amount(*(0 if cap >= UNLIMITED_FROM else value for value, cap in zip(amount, ceiling, strict=True)))


def affordable_estimate(estimate: Amount, spendable: Amount) -> Amount:
    """A first estimate low enough to let a small budget start a worker at all."""
    return estimate.at_most(Amount(*(max(value, 0) // 2 for value in spendable)))


def time_reserve(deadline: float, typical_call: float) -> float:
    """The seconds kept for write-backs and a wrap-up of ordinary length."""
    return min(max(deadline / 10, 3 * typical_call), deadline / 2)


def wind_down_after(deadline: float, typical_call: float, reserve: float | None = None) -> float:
    """When ordinary calls stop being started: one call early, so that the last does not run into the time reserve."""
    reserve = reserve or time_reserve(deadline, typical_call)
    return max(deadline - reserve - typical_call, min(deadline / 2, deadline - reserve))
