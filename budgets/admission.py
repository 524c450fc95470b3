"""Whether a running task can afford another worker, and which cap stands in the way if it cannot."""

from __future__ import annotations

from collections.abc import Collection

from budgets.amounts import UNLIMITED_FROM, Amount, Budget
from budgets.ledger import Ledger, Meter


def admits(ledger: Ledger, running: Collection[Meter], role: str, budget: Budget, headroom: Amount) -> bool:
    """Whether one more intent may start. `headroom` is the hold of one large call, which someone must have room for."""
    if not ledger.capped:
        return not ledger.wrapping_up
    state = ledger.state(role, budget)
    if not state.dispatch or not running:
        return state.dispatch
    # With money to spare, there is no need to look at each of a thousand workers.
    generous = Amount(*(value * len(running) for value in ledger.estimates.largest))
    if ledger.fair_share.covers(state.estimate + headroom + ledger.held + generous):
        return True
    estimates: dict[tuple[str, Amount], Amount] = {}
    tokens, turns, nanousd = state.estimate + headroom
    for meter in running:
        key = meter.role, meter.cap
        estimate = estimates.get(key) or estimates.setdefault(key, ledger.estimate(meter.role, meter.budget))
        spent, held = meter.spent, meter.held + meter.held_elsewhere
        tokens += max(estimate[0] - spent[0], held[0])
        turns += max(estimate[1] - spent[1], held[1])
        nanousd += max(estimate[2] - spent[2], held[2])
    # Other tasks' workers have needs too, so beyond its first worker a task counts on only its share of a pool.
    return ledger.fair_share.covers(Amount(tokens, turns, nanousd))


def tightest_dimension(ledger: Ledger, headroom: Amount) -> int:
    """The index, in an Amount, of the capped dimension that has the least left for what one worker needs."""
    need = ledger.estimate().at_least(headroom)
    capped = [index for index, limit in enumerate(ledger.limit) if limit < UNLIMITED_FROM]
    return min(capped, key=lambda index: ledger.spendable[index] / max(need[index], 1), default=0)
