"""The values that every other module counts in."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import Literal

Dimension = Literal["tokens", "turns", "usd", "seconds"]
DIMENSIONS: tuple[Dimension, ...] = ("tokens", "turns", "usd", "seconds")
NANO = 10**9


def to_nanousd(usd: float | Decimal) -> int:
    """Dollars as integer nano-dollars, by way of their decimal text so that 0.1 is exact."""
    return round(Decimal(str(usd)) * NANO)


def format_usd(nanousd: int) -> str:
    """Dollars with two decimals, or up to six where cents would hide the amount."""
    digits = f"{nanousd / NANO:,.{4 if abs(nanousd) >= 10**7 else 6}f}"
    whole, fraction = digits.split(".")
    return f"${whole}.{fraction.rstrip('0').ljust(2, '0')}"


@dataclass(frozen=True, slots=True)
class Amount:
    """Something spent, held or reserved. Iterating or indexing it gives its parts, in the order of `PARTS`."""

    tokens: int = 0
    turns: int = 0
    nanousd: int = 0

    @property
    def usd(self) -> float:
        return self.nanousd / NANO

    def __iter__(self) -> Iterator[int]:
        return iter((self.tokens, self.turns, self.nanousd))

    def __getitem__(self, index: int) -> int:
        return (self.tokens, self.turns, self.nanousd)[index]

    def __add__(self, other: Amount) -> Amount:
        return Amount(self.tokens + other.tokens, self.turns + other.turns, self.nanousd + other.nanousd)

    def __sub__(self, other: Amount) -> Amount:
        return Amount(self.tokens - other.tokens, self.turns - other.turns, self.nanousd - other.nanousd)

    def __mul__(self, factor: int) -> Amount:
        return Amount(self.tokens * factor, self.turns * factor, self.nanousd * factor)

    def __floordiv__(self, among: int) -> Amount:
        """An equal part. What is unlimited stays so."""
        return self if among == 1 else Amount(*[part if part >= UNLIMITED_FROM else part // among for part in self])

    def with_turns(self, turns: int) -> Amount:
        return Amount(self.tokens, turns, self.nanousd)

    def covers(self, other: Amount) -> bool:
        """Whether `other` fits in this. A dimension that it does not use cannot refuse it."""
        return (
            (other.tokens <= self.tokens or other.tokens <= 0)
            and (other.turns <= self.turns or other.turns <= 0)
            and (other.nanousd <= self.nanousd or other.nanousd <= 0)
        )

    def at_most(self, other: Amount) -> Amount:
        return Amount(min(self.tokens, other.tokens), min(self.turns, other.turns), min(self.nanousd, other.nanousd))

    def at_least(self, other: Amount) -> Amount:
        return Amount(max(self.tokens, other.tokens), max(self.turns, other.turns), max(self.nanousd, other.nanousd))


PARTS = ("tokens", "turns", "nanousd")
NOTHING = Amount()
# Stands for "no cap" in arithmetic. Nothing that can be spent brings it near UNLIMITED_FROM.
UNLIMITED = 1 << 62
UNLIMITED_FROM = 1 << 61


@dataclass(frozen=True, slots=True)
class Budget:
    """A cap in each dimension. `None` is unlimited and 0 is spent."""

    tokens: int | None = None
    turns: int | None = None
    usd: float | None = None
    seconds: float | None = None

    def __post_init__(self) -> None:
        for name in DIMENSIONS:
            value = getattr(self, name)
            if isinstance(value, str):
                raise TypeError(f"a budget's {name} must be a number, not {value!r}")
            if value is not None and not 0 <= value < float("inf"):
                raise ValueError(f"a budget's {name} must be 0 or more, or None for unlimited, not {value!r}")

    @property
    def unlimited(self) -> bool:
        return self.tokens is None and self.turns is None and self.usd is None and self.seconds is None

    @property
    def nanousd(self) -> int | None:
        return None if self.usd is None else to_nanousd(self.usd)

    def ceiling(self) -> Amount:
        """This budget for arithmetic, with UNLIMITED where it has no cap."""
        return Amount(*(UNLIMITED if cap is None else cap for cap in (self.tokens, self.turns, self.nanousd)))

    @classmethod
    def of(cls, ceiling: Amount, seconds: float | None = None) -> Budget:
        """The inverse of `ceiling`. An overdrawn dimension reads as spent."""
        tokens, turns, nanousd = (None if value >= UNLIMITED_FROM else max(value, 0) for value in ceiling)
        return cls(tokens, turns, None if nanousd is None else nanousd / NANO, seconds)


@dataclass(frozen=True, slots=True)
class Usage:
    """What one request used. Input includes both cache buckets, and output includes reasoning."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    cost_nanousd: int | None = None

    @property
    def amount(self) -> Amount:
        return Amount(self.input_tokens + self.output_tokens, 1, self.cost_nanousd or 0)
