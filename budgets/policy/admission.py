"""Whether one more worker may start, whether a running one should go on, and whether a planner round is due."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from budgets.amounts import DIMENSIONS, NOTHING, UNLIMITED_FROM, Amount, Budget
from budgets.estimates import Estimates
from budgets.ledger import Ledger, Meter
from budgets.policy import tuning
from budgets.rules import where_capped


class Obstacle(StrEnum):
    """Why a worker may not start. The values are public."""

    WRAP_UP = "wrap_up"
    TOO_LITTLE = "too_little"  # even with no other worker
    RUNNING_WORKERS = "running_workers"  # they are likely to need what there is
    POOL_SHARE = "pool_share"  # other tasks draw on the pool, and this one's share would not finish a worker
    GOT_NOWHERE = "got_nowhere"  # work like it was tried with as much money


@dataclass(frozen=True, slots=True)
class Admission:
    """The answer to whether a worker may start. It is true if so, and otherwise says why not."""

    obstacle: Obstacle | None = None
    needed: Amount = NOTHING
    available: Amount = NOTHING

    @classmethod
    def of(cls, needed: Amount, available: Amount, obstacle: Obstacle) -> Admission:
        return cls(None if available.covers(needed) else obstacle, needed, available)

    def __bool__(self) -> bool:
        return self.obstacle is None

    @property
    def lacking(self) -> Amount:
        return (self.needed - self.available).at_least(NOTHING)

    @property
    def dimension(self) -> int:
        """The index, in an Amount, of the capped dimension that has the least for what is needed."""
        capped = (index for index, part in enumerate(self.available) if part < UNLIMITED_FROM)
        return min(capped, key=lambda index: self.available[index] / max(self.needed[index], 1), default=0)

    def as_data(self) -> dict[str, object]:
        """The refusal, in its tightest dimension, as events and `check` give it."""
        name = DIMENSIONS[self.dimension]
        figures = {"needed": getattr(self.needed, name), "available": max(getattr(self.available, name), 0)}
        return {"reason": str(self.obstacle), "dimension": name, **figures}


class Setback(NamedTuple):
    """A run that got nowhere."""

    had: Amount  # what was `within_reach` for it
    alone: bool  # so it cannot have been for want of what other workers held


def admit(
    ledger: Ledger,
    running: Collection[Meter],
    role: str,
    budget: Budget,
    headroom: Amount = NOTHING,
    setbacks: Sequence[Setback] = (),
) -> Admission:
    """`headroom` is the hold of one large call, which someone must have room for. `setbacks` are of work like this."""
    if ledger.wrapping_up:
        return Admission(Obstacle.WRAP_UP)
    estimates, ceiling = ledger.estimates, budget.ceiling()
    if any((running or alone) and had.covers(within_reach(ledger)) for had, alone in setbacks):
        return refusal(Obstacle.GOT_NOWHERE, ledger, headroom)
    if not ledger.capped:
        return Admission()
    if min(ledger.spendable) <= 0:
        return refusal(Obstacle.TOO_LITTLE, ledger, headroom)
    # Other tasks' workers have needs too, so a task counts on only its share of a pool.
    share = ledger.share_of(1)
    if not running:
        # Tasks that all start what none can finish would use up a pool on first calls, one at a time.
        if ledger.sharers > 1 and estimates.observed(role):
            needed = estimates.forecast(role).at_most(ceiling).at_most(ledger.left - ledger.reserve)
            return Admission.of(needed, share, Obstacle.POOL_SHARE)
        return Admission()  # a forecast speaks only for intents like those that finished, so its first hold decides
    # With money to spare, there is no need to look at each of a thousand workers.
    if share.covers(estimates.largest_forecast * (len(running) + 1) + headroom + ledger.held):
        return Admission()
    forecasts = {role: estimates.forecast(role)}
    for meter in running:  # a worker that has passed its forecast shows that to be too low
        forecasts[meter.role] = (forecasts.get(meter.role) or estimates.forecast(meter.role)).at_least(meter.spent)
    needed = forecasts[role].at_most(ceiling) + headroom
    for meter in running:
        needed += (forecasts[meter.role].at_most(meter.cap) - meter.spent).at_least(meter.held + meter.held_elsewhere)
    return Admission.of(needed, share, Obstacle.RUNNING_WORKERS)


def first_workers(ledger: Ledger, wanted: Iterable[tuple[str, Budget]]) -> tuple[int, Admission]:
    """How many of these intents, each a role and a budget, a run would start at once, and why not the next."""
    running: list[Meter] = []
    for role, budget in wanted:
        if not (admission := admit(ledger, running, role, budget)):
            return len(running), admission
        running.append(Meter(ledger, budget, role))
    return len(running), Admission()


def refusal(obstacle: Obstacle, ledger: Ledger, headroom: Amount) -> Admission:
    """Sets what one worker needs beside all that is spendable."""
    return Admission(obstacle, ledger.estimate().at_least(headroom), ledger.spendable)


def within_reach(ledger: Ledger, besides: Amount = NOTHING) -> Amount:
    """What one more worker could get of the caps: running workers keep their prepayments until they end."""
    return where_capped(ledger.spendable - ledger.prepaid + besides, ledger.limit)


def can_finish(ledger: Ledger, running: Collection[Meter], meter: Meter) -> bool:
    """Whether the money is likely to see this worker to its end, after all those that are further on."""
    likely = ledger.estimates.largest_forecast.at_least(meter.spent)
    if (ledger.spendable - ledger.held).covers(likely * (tuning.UNKNOWN_REST * len(running))):
        return True
    ranked = sorted(running, key=lambda other: -other.spent.tokens)
    ahead = ranked[: ranked.index(meter)] if meter in running else []
    needed = sum((_still_to_spend(ledger.estimates, other) for other in (*ahead, meter)), ledger.prepaid)
    return not ahead or ledger.spendable.covers(needed)


def is_nearly_spent(share: Amount, last_turn: Amount) -> bool:
    return not share.covers(last_turn * tuning.LAST_TURNS)


def planning_is_within_share(ledger: Ledger, on_planning: Amount, next_round: Amount) -> bool:
    """Counting that round and the final one. Tokens always count, and the other dimensions where capped."""
    planning = on_planning + next_round * 2
    counted = where_capped(planning, ledger.limit).at_least(Amount(planning.tokens))
    return (ledger.spent * tuning.PLANNING_PERCENT // 100).covers(counted)


def intents_bought(costs: Sequence[Amount], mean: Amount, left: Amount, first_hold: Amount) -> int | None:
    """How many intents a run would pay for: one is passed over unless it fits, and so does its first hold.

    What all of them leave is counted at their mean. None if no cap limits them.
    """
    count = 0
    for cost in costs:
        if left.covers(cost.at_least(first_hold)):
            count, left = count + 1, left - cost
    if count < len(costs):
        return count
    left -= (first_hold - mean).at_least(NOTHING)
    more = [max(rest, 0) // each for rest, each in zip(left, mean, strict=True) if each and rest < UNLIMITED_FROM]
    return count + min(more) if more else None


def _still_to_spend(estimates: Estimates, meter: Meter) -> Amount:
    mean, spent = estimates.recent_mean.get(meter.role), meter.spent
    rest = spent * tuning.UNKNOWN_REST if mean is None else (mean - spent).at_least(spent // tuning.LEAST_REST)
    return rest.at_most(meter.left)
