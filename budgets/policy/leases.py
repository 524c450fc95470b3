"""How far ahead of its need a task draws on a budget that other processes share."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from budgets.amounts import NOTHING, Amount
from budgets.ledger import Ledger
from budgets.policy import tuning


def lease_slack(
    ledger: Ledger, shared: Amount, others: int, largest_hold: Amount, shortfalls: Sequence[Amount], stuck: bool
) -> Amount:
    """Enough for the next few calls, but with what is held no more than a fair part of `shared`.

    That leaves as much for each of the `others`, and for a newcomer. A task that is `stuck` asks for one whole hold.
    """
    ahead = sum(shortfalls, largest_hold + ledger.held // 2)
    fair = (shared - ledger.reserve) // (others + 2) - ledger.held
    ample = (largest_hold * tuning.AMPLE_HOLDS).at_most(fair // tuning.AMPLE_SHARE)
    slack = ahead.at_least(ample).at_most(fair).at_least(NOTHING)
    return reduce(Amount.at_least, shortfalls, slack) if stuck else slack
