"""Reads a cap as people type it: 200k, 200,000, $2.50, 10m."""

from __future__ import annotations

import re
from decimal import Decimal

from budgets.amounts import Dimension
from budgets.errors import ConfigError

# Far above any real budget, and low enough that many can be summed in 63 bits (dollars as nano-dollars).
LARGEST: dict[Dimension, int] = {"tokens": 10**15, "turns": 10**15, "usd": 10**8, "seconds": 10**9}
_SMALLEST = Decimal("1e-9")
_EXAMPLES: dict[Dimension, str] = {
    "tokens": "200000, 200k or 0.2M",
    "turns": "100 or 2k",
    "usd": "2, 0.05 or $2.50",
    "seconds": "600, 90s, 10m or 1h30m",
}

_WHOLE = r"(?:[1-9]\d{0,2}(?:,\d{3})+|\d+(?:_\d+)*)"
_NUMBER = rf"(?:{_WHOLE}(?:\.\d+)?|\.\d+)(?:[eE][+-]?\d{{1,3}})?"
_SCALED = re.compile(rf"({_NUMBER}) ?([kKmM]?)", re.ASCII)
_DURATION = re.compile("".join(rf"(?:({_NUMBER}) ?{unit} ?)?" for unit in ("d", "h", "m(?:in)?", "s")), re.ASCII)
_SCALES = {"": 1, "k": 10**3, "m": 10**6}
_LONGEST_TEXT = 40


def parse_limit(dimension: Dimension, value: object) -> int | float:
    """An int for tokens and turns, a float for dollars and seconds. 0 stays 0: its meaning is the caller's."""
    text = str(value).strip()
    try:
        amount = _read(dimension, text)
    except ValueError as cause:
        shown = text if len(text) <= _LONGEST_TEXT else text[:_LONGEST_TEXT] + "..."
        raise ConfigError(f"{shown!r} {cause}. Write {dimension} like {_EXAMPLES[dimension]}") from None
    return int(amount) if dimension in ("tokens", "turns") else float(amount)


def _read(dimension: Dimension, text: str) -> Decimal:
    counted = dimension in ("tokens", "turns")
    if counted and re.fullmatch(r"[1-9]\d{0,2}(\.\d{3})+", text):
        raise ValueError("is ambiguous: the point could mark decimals or thousands")
    if dimension == "seconds" and re.fullmatch(r"\d+(:\d+)+|[\d.]+ ?M", text):
        raise ValueError("is ambiguous: its unit could be read in two ways")
    amount = _amount(dimension, text) if 0 < len(text) <= _LONGEST_TEXT else None
    if amount is None:
        raise ValueError(_why_unreadable(text))
    if amount > LARGEST[dimension]:
        raise ValueError(f"is above the largest amount, {LARGEST[dimension]:,}")
    if counted and amount % 1:
        raise ValueError("is not a whole number")
    if 0 < amount < _SMALLEST:
        raise ValueError("is too small to count")
    return amount


def _amount(dimension: Dimension, text: str) -> Decimal | None:
    if dimension == "seconds" and (parts := _DURATION.fullmatch(text)):
        lengths = zip(parts.groups(), (86_400, 3600, 60, 1), strict=True)
        return sum((_decimal(number) * length for number, length in lengths if number), Decimal())
    if scaled := _SCALED.fullmatch(text.removeprefix("$") if dimension == "usd" else text):
        return _decimal(scaled[1]) * _SCALES[scaled[2].lower()]
    return None


def _decimal(number: str) -> Decimal:
    return Decimal(number.replace(",", "").replace("_", ""))


def _why_unreadable(text: str) -> str:
    if re.match(r"\$?-\$?[\d.]", text):
        return "is negative"
    if re.fullmatch(r"\$?[\d.]+(,\d+)+ ?[a-zA-Z]?", text):
        return "is ambiguous: the comma could mark decimals or thousands"
    return "is not an amount"
