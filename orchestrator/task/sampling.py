"""The one random order from which every sample of a task's items is taken."""

from __future__ import annotations

import random

NOT_SAMPLED = "not in --sample"


def random_order(count: int, purpose: str = "sample") -> list[int]:
    """The numbers below `count`, shuffled alike each time. More numbers leave the earlier ones in the same order."""
    draw = random.Random(purpose).random  # unlike `shuffle`, this is the same in every version of Python
    return sorted(range(count), key=lambda _: draw())
