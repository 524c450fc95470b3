"""The base rules, as pure functions."""

from __future__ import annotations

from budgets.amounts import DIMENSIONS, UNLIMITED_FROM, Amount, Budget

RESERVE_PERCENT = 5
RESERVE_FLOOR = Amount(tokens=20_000, turns=2)
FIRST_ESTIMATE = Amount(tokens=50_000, turns=10)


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
