"""Turns a request's sizes and the room into an output cap and a prepayment, for whoever makes the request."""

from __future__ import annotations

from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple

from budgets.amounts import NOTHING, Amount, Usage
from budgets.bounds import Bounds, InputSize, largest_fit
from budgets.policy import tuning
from budgets.policy.last_call import LastCall, Worst
from budgets.policy.output import OutputCaps, ReplySizes


class Economy(Enum):
    """What a request gives up, for want of money. None of these lets it pass its own strict hold."""

    NONE = auto()
    TIGHT_OUTPUT = auto()  # its output cap may go under the floor
    OVERLAP = auto()  # that, and its last call is paid from what it is likely to leave of its hold
    LAST_CALL = auto()  # it is the last call itself, so only the fees of its tools stay prepaid
    LAST_RESORT = auto()  # a last call with the least output that is of any use, and no fees


@dataclass(frozen=True, slots=True)
class Demand:
    """All that the policy knows of a request."""

    bounds: Bounds
    input: InputSize
    caps: OutputCaps
    window: int | None = None  # that the input bound and the output cap must fit together
    last_call: LastCall | None = None  # None where a stop would lose nothing
    previous: Usage | None = None  # of the turn before, if what it cached is still there

    @property
    def most_output(self) -> int:
        return self.caps.most if self.window is None else min(self.caps.most, self.window - self.input.bound)

    def clipped_to(self, input_bound: int) -> Demand:
        return replace(self, input=self.input.clipped_to(input_bound))


class Quote(NamedTuple):
    """What a request holds, and what is prepaid beside it."""

    output_cap: int
    hold: Amount
    prepayment: Amount

    @property
    def total(self) -> Amount:
        return self.hold + self.prepayment


def size_call(demand: Demand, economy: Economy, room: Amount, share: Amount) -> Quote | None:
    """The largest output cap that `room` allows. `share` is what this caller can expect beside all the others."""
    least, most = _least_output(demand, economy), demand.most_output
    if most < least:
        return None
    largest = quote(demand, economy, most)
    if most > (lean := max(demand.caps.lean, least)) and not share.covers((largest.total * tuning.AMPLE).with_turns(0)):
        largest = quote(demand, economy, lean)
    if room.covers(largest.total):
        return largest
    cap = largest_fit(least, largest.output_cap, lambda cap: room.covers(quote(demand, economy, cap).total))
    return None if cap is None else quote(demand, economy, cap)


def least_hold(demand: Demand, economy: Economy) -> Amount:
    """The room with which `size_call` gives an answer."""
    return quote(demand, economy, _least_output(demand, economy)).total


def quote(demand: Demand, economy: Economy, output_cap: int) -> Quote:
    bounds, last_call = demand.bounds, demand.last_call
    hold = bounds.worst(demand.input.bound, output_cap)
    if last_call is None or economy is Economy.LAST_RESORT:
        return Quote(output_cap, hold, NOTHING)
    if economy is Economy.LAST_CALL:
        return Quote(output_cap, hold, last_call.fees)
    prepayment = last_call.after(demand.input.likely + bounds.most_output(output_cap))
    if economy is Economy.OVERLAP:
        prepayment = (prepayment - (hold - likely_cost(demand)).at_least(NOTHING)).at_least(NOTHING)
    return Quote(output_cap, hold, prepayment)


def likely_cost(demand: Demand) -> Amount:
    """What the turn before cost, which shows how much is cached, and the text that is new since."""
    if demand.previous is None:
        return demand.bounds.worst(demand.input.likely, demand.caps.last_resort)
    previous = demand.previous.amount
    return (previous + demand.bounds.worst(max(demand.input.likely - previous.tokens, 0), 0)).with_turns(1)


def is_best_spent_on_last_call(demand: Demand, spendable: Amount) -> bool:
    """Whether a last call could be shown all of a counted request, where a turn and its last call would share a part.

    An input that is only bounded costs far less than it holds, so there a part leaves money for further turns.
    """
    return demand.input.known == demand.input.bound and spendable.covers(least_hold(demand, Economy.LAST_CALL))


def cap_after_cut(demand: Demand, cut_at: int) -> int | None:
    """The cap with which to ask again for a reply that was cut. None if there is no larger one."""
    larger = min(cut_at * tuning.OVER_LONGEST, demand.most_output)
    return larger if larger > cut_at else None


def affordable_input(worst: Worst, output: int, calls: int, room: Amount, most: int) -> int:
    """The most input that `room` pays for in each of so many calls, of which the later read the replies before."""
    each = (room // calls).with_turns(1)
    return largest_fit(0, most, lambda size: each.covers(worst(size, output * calls))) or 0


def too_many_to_queue(demand: Demand, waiting: int, spendable: Amount) -> bool:
    """Whether so many requests like this cannot all be paid for, and would take many rounds to find that out."""
    in_one_round = demand.bounds.worst(demand.input.bound, demand.caps.tight) * (waiting // tuning.MOST_ROUNDS)
    return not (spendable.covers(likely_cost(demand) * waiting) or spendable.covers(in_one_round))


def in_a_crowd(demand: Demand, replies: ReplySizes, at_once: int, spendable: Amount) -> Demand:
    """Where whole output caps would make so many take turns for long, one that the replies so far fit will do."""
    in_one_round = least_hold(demand, Economy.NONE).with_turns(0) * (at_once // tuning.MOST_ROUNDS)
    if replies.count < tuning.REPLIES_TO_JUDGE_BY or spendable.covers(in_one_round):
        return demand
    return replace(demand, caps=demand.caps._replace(least=demand.caps.tight))


def _least_output(demand: Demand, economy: Economy) -> int:
    caps = demand.caps
    if economy is Economy.LAST_RESORT:
        return caps.last_resort
    least = {Economy.NONE: caps.least, Economy.LAST_CALL: caps.last_call}.get(economy, caps.tight)
    return max(min(least, demand.most_output), caps.last_resort)  # a window that is nearly full lowers it too
