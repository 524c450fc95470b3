"""What a sample shows of how often two models agree. Pure functions."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Sequence
from statistics import NormalDist
from typing import NamedTuple

CONFIDENCE = 0.9  # with which `cheaper` keeps its promise
INTERVAL = 0.95  # the confidence of an interval
STEPS = 20
_MOST_STAKED = 0.75  # of the wealth, on one row
_FAIR_TRIAL = 50  # rows, before a step may be given up


class Draw(NamedTuple):
    """One row that both models have answered."""

    rank: int  # by the cheap model's confidence, from 0 for the surest
    agrees: bool


class Cutoff(NamedTuple):
    keep: int  # so many of the surest rows may keep the cheap model's result, if the dear model does all the others
    is_final: bool  # False if more draws could raise it


def cutoff(draws: Sequence[Draw], ranked: int, total: int, agreement: float) -> Cutoff:
    """How many of the `ranked` rows may be kept, for the share `agreement` of `total` rows to be the dear model's.

    This is BARGAIN's test. `draws` must be the start of one random order of the ranked rows. Each step tries to keep
    more of them, and the first that fails ends it, so all the steps together err no more often than one.
    """
    may_differ, kept = math.floor((1 - agreement) * total + 1e-9), 0
    for step in range(1, STEPS + 1):
        size = ranked * step // STEPS
        shown = _bet((draw.agrees for draw in draws if draw.rank < size), size, size - may_differ)
        if not shown:
            return Cutoff(kept, is_final=shown is not None)
        kept = size
    return Cutoff(kept, is_final=True)


def _bet(sample: Iterable[bool], size: int, needed: int) -> bool | None:
    """Whether a sample without replacement shows that `needed` of `size` rows agree. None if it is too soon to say.

    Were there fewer, each bet would be fair at best, and wealth would reach the goal at most once in `goal` times.
    """
    goal, wealth, agreed, squares = 1 / (1 - CONFIDENCE), 1.0, 0, 0.25
    if needed <= 0:
        return True
    for drawn, agrees in enumerate(sample, 1):
        rest_needs = (needed - agreed) / (size - drawn + 1)
        stake = math.sqrt(2 * math.log(2 * goal) / (math.log(drawn + 1) * squares))
        wealth *= 1 + min(stake, _MOST_STAKED / rest_needs) * (agrees - rest_needs)
        squares += (agrees - (0.5 + agreed) / drawn) ** 2
        agreed += agrees
        if agreed >= needed or wealth >= goal:
            return True
        share = agreed / drawn
        unlikely = drawn >= _FAIR_TRIAL and share - math.sqrt(share * (1 - share) / drawn) < needed / size
        if unlikely or agreed + size - drawn < needed:
            return False
    return None


def interval(agreed: int, rows: int) -> tuple[float, float]:
    """Wilson's interval for the share that agrees, which is sound near 0 and 1 too."""
    z = NormalDist().inv_cdf((1 + INTERVAL) / 2)
    middle, reach = agreed + z * z / 2, z * math.sqrt(agreed * (rows - agreed) / rows + z * z / 4)
    return max((middle - reach) / (rows + z * z), 0.0), min((middle + reach) / (rows + z * z), 1.0)


def same_result(one: str, other: str, is_json: bool, fields: Sequence[str] = ()) -> bool:
    """Whether two results agree: in these fields, or else in all."""
    if one == other or not is_json:
        return one == other
    first, second = json.loads(one), json.loads(other)
    if fields and isinstance(first, dict) and isinstance(second, dict):
        return all(first.get(name) == second.get(name) for name in fields)
    return bool(first == second)
