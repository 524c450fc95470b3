"""How long a task's calls take."""

from __future__ import annotations

import math
import statistics
from collections import deque

CALLS_TO_JUDGE_BY = 4


class CallLatency:
    """The latest calls' durations, and what they say of the next one's."""

    def __init__(self) -> None:
        self._calls: deque[tuple[int, float]] = deque(maxlen=32)

    def add(self, seconds: float, output_tokens: int) -> None:
        self._calls.append((output_tokens, seconds))

    @property
    def typical(self) -> float:
        return sum(seconds for _, seconds in self._calls) / len(self._calls) if self._calls else 0.0

    def extra_for(self, output_tokens: int) -> float:
        """How much longer than a typical call a reply of this length will take."""
        if len(self._calls) < CALLS_TO_JUDGE_BY or len({tokens for tokens, _ in self._calls}) < 2:
            return 0.0
        lengths, durations = zip(*self._calls, strict=True)
        slope, intercept = statistics.linear_regression(lengths, durations)
        # Short replies say little of a long one's time, so only what stands clear of the noise is believed.
        noise = sum((seconds - intercept - slope * tokens) ** 2 for tokens, seconds in self._calls)
        error = math.sqrt(noise / (len(lengths) - 2) / (statistics.pvariance(lengths) * len(lengths)))
        return float(slope * max(output_tokens - statistics.fmean(lengths), 0)) if slope > 3 * error else 0.0
