"""What a call costs, and the most that it could."""

from __future__ import annotations

import math
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple, Protocol

from budgets.amounts import NANO, Usage


class Price(Protocol):
    """What a model's requests cost."""

    def cost(self, usage: Usage, at: datetime) -> int:
        """Nano-dollars for a request that started at `at`."""

    def ceiling(self, input_tokens: int, output_tokens: int) -> int:
        """Nano-dollars that no request within these sizes can exceed, whatever is cached and whenever it is sent."""

    def uncached(self, input_tokens: int) -> int:
        """Nano-dollars for plain input at the base rate."""


class Rates(NamedTuple):
    """Nano-dollars for a million tokens of each kind, and for one request."""

    input: int
    output: int
    cache_read: int
    cache_write: int
    reasoning: int
    request: int = 0

    @classmethod
    def per_million(
        cls, input: float, output: float, cache_read: float | None = None, cache_write: float | None = None
    ) -> Rates:
        """Rates from dollars. A missing cache rate is the most that a provider asks for the caching that we use."""
        plain, written = nano_rate(input), nano_rate(output)
        return cls(
            input=plain,
            output=written,
            cache_read=plain if cache_read is None else nano_rate(cache_read),
            cache_write=-(-plain * 5 // 4) if cache_write is None else nano_rate(cache_write),
            reasoning=written,
        )

    def cost(self, usage: Usage, at: datetime) -> int:
        plain_input = max(usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens, 0)
        reasoning = min(usage.reasoning_tokens, usage.output_tokens)
        return self.request + _round_up(
            plain_input * self.input
            + usage.cache_read_tokens * self.cache_read
            + usage.cache_write_tokens * self.cache_write
            + (usage.output_tokens - reasoning) * self.output
            + reasoning * self.reasoning
        )

    def ceiling(self, input_tokens: int, output_tokens: int) -> int:
        return self.request + _round_up(
            input_tokens * max(self.input, self.cache_read, self.cache_write)
            + output_tokens * max(self.output, self.reasoning)
        )

    def uncached(self, input_tokens: int) -> int:
        return _round_up(input_tokens * self.input)


@dataclass(frozen=True, slots=True)
class ScaledPrice:
    """A multiple of another price. `margin` raises only the ceiling, for a surcharge that may or may not apply."""

    price: Price
    factor: Fraction
    margin: Fraction = Fraction(1)

    def cost(self, usage: Usage, at: datetime) -> int:
        return _times(self.price.cost(usage, at), self.factor)

    def ceiling(self, input_tokens: int, output_tokens: int) -> int:
        return _times(_times(self.price.ceiling(input_tokens, output_tokens), self.factor), self.margin)

    def uncached(self, input_tokens: int) -> int:
        return _times(self.price.uncached(input_tokens), self.factor)


def _times(nanousd: int, factor: Fraction) -> int:
    return -(-nanousd * factor.numerator // factor.denominator)


def nano_rate(usd: float | Decimal) -> int:
    """Dollars as nano-dollars, by way of their decimal text, and never rounded down to free."""
    return math.ceil(Decimal(str(usd)) * NANO)


def _round_up(millionths: int) -> int:
    return -(-millionths // 1_000_000)
