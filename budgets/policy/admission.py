"""Which workers a running task can afford, and which cap stands in the way of another."""

from __future__ import annotations

from collections.abc import Collection

from budgets.amounts import NOTHING, UNLIMITED_FROM, Amount, Budget
from budgets.estimates import UNKNOWN_REST
from budgets.ledger import Ledger, Meter


def admits(ledger: Ledger, running: Collection[Meter], role: str, budget: Budget, headroom: Amount) -> bool:
    """Whether one more intent may start. `headroom` is the hold of one large call, which someone must have room for."""
    if ledger.wrapping_up or not ledger.capped:
        return not ledger.wrapping_up
    if min(ledger.spendable) <= 0:
        return False
    estimates, share = ledger.estimates, ledger.fair_share
    if not running:
        # Tasks that all start what none can finish would use up a pool on first calls, one at a time.
        if ledger.sharers > 1 and estimates.observed(role):
            forecast = estimates.forecast(role).at_most(budget.ceiling())
            return share.covers(forecast.at_most(ledger.cap - ledger.spent - ledger.reserve))
        return True  # a forecast speaks only for intents like those that finished, so this one's first hold decides
    # With money to spare, there is no need to look at each of a thousand workers.
    if share.covers(estimates.largest_forecast.times(len(running) + 1) + headroom + ledger.held):
        return True
    forecasts = {role: estimates.forecast(role)}
    for meter in running:  # a worker that has passed its forecast shows that to be too low
        forecasts[meter.role] = (forecasts.get(meter.role) or estimates.forecast(meter.role)).at_least(meter.spent)
    needed = forecasts[role].at_most(budget.ceiling()) + headroom
    for meter in running:
        still_to_spend = forecasts[meter.role].at_most(meter.cap) - meter.spent
        needed += still_to_spend.at_least(meter.held + meter.held_elsewhere)
    # Other tasks' workers have needs too, so beyond its first worker a task counts on only its share of a pool.
    return share.covers(needed)


def can_finish(ledger: Ledger, running: Collection[Meter], meter: Meter) -> bool:
    """Whether the money is likely to see this worker to its end, after all those that are further on."""
    likely = ledger.estimates.largest_forecast.at_least(meter.spent)
    if (ledger.spendable - ledger.held).covers(likely.times(UNKNOWN_REST * len(running))):
        return True
    ranked = sorted(running, key=lambda other: -other.spent.tokens)
    ahead = ranked[: ranked.index(meter)] if meter in running else []
    needed = sum((other.prepaid for other in running), NOTHING)
    for other in (*ahead, meter):
        needed += ledger.estimates.still_to_spend(other.role, other.spent).at_most(other.own_room)
    return not ahead or ledger.spendable.covers(needed)


def tightest_dimension(ledger: Ledger, headroom: Amount) -> int:
    """The index, in an Amount, of the capped dimension that has the least left for what one worker needs."""
    need = ledger.estimate().at_least(headroom)
    capped = [index for index, limit in enumerate(ledger.limit) if limit < UNLIMITED_FROM]
    return min(capped, key=lambda index: ledger.spendable[index] / max(need[index], 1), default=0)
