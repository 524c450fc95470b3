"""How much of a deadline is kept for the last calls."""

from __future__ import annotations

from budgets.policy import tuning


def time_reserve(deadline: float, typical_call: float) -> float:
    """The seconds kept for write-backs and a wrap-up of ordinary length."""
    return min(max(deadline * tuning.TIME_RESERVE_PERCENT / 100, tuning.LAST_CALLS * typical_call), deadline / 2)


def wind_down_after(deadline: float, typical_call: float, reserve: float | None = None) -> float:
    """When ordinary calls stop being started: one call early, so that the last does not run into the time reserve."""
    reserve = reserve or time_reserve(deadline, typical_call)
    return max(deadline - reserve - typical_call, min(deadline / 2, deadline - reserve))
