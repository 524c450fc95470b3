"""Divides the cost of a request among the rows that shared it."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, pairwise

from budgets.amounts import Amount


def split_cost(cost: Amount, weights: Sequence[int]) -> list[Amount]:
    """A part for each weight. They sum to `cost` exactly, so a request's one turn goes to the first."""
    marks = [0, *accumulate(weights)]
    so_far = [Amount(*(-(-part * mark // marks[-1]) for part in cost)) for mark in marks]
    return [after - before for before, after in pairwise(so_far)]


def most_shared(left: Sequence[Amount], weights: Sequence[int]) -> Amount:
    """The dearest request of which nobody's part would be more than they have left."""
    whole, pairs = sum(weights), list(zip(left, weights, strict=True))
    tokens, nanousd = (min(own[index] * whole // weight for own, weight in pairs) for index in (0, 2))
    return Amount(tokens, min(own.turns for own in left), nanousd)
