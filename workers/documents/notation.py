"""How plain text shows the formatting that changes what a document says."""

from __future__ import annotations

import re
from collections.abc import Callable

Style = Callable[[str], str]

MERGED_LEFT, MERGED_UP = "(merged left)", "(merged up)"  # in the places that a merged cell covers
_LEVEL = "0123456789+-\u2212\u2013=()"
_RAISED, _LOWERED = str.maketrans(_LEVEL, "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁻⁻⁼⁽⁾"), str.maketrans(_LEVEL, "₀₁₂₃₄₅₆₇₈₉₊₋₋₋₌₍₎")
_PLAIN_WHEN_RAISED = re.compile(r"st|nd|rd|th|[®™©°*†‡]+")
_LEAST_SHIFT = 4  # half-points. Converters nudge whole words by less


def tick_box(is_ticked: bool) -> str:
    return "☒" if is_ticked else "☐"


def struck(text: str) -> str:
    return text.replace(words, f"~~{words}~~", 1) if (words := text.strip()) else text


def raised(text: str) -> str:
    return text if _PLAIN_WHEN_RAISED.fullmatch(text.strip()) else _shifted(text, _RAISED, "^")


def lowered(text: str) -> str:
    return _shifted(text, _LOWERED, "_")


def moved_by(half_points: int) -> Style | None:
    """The style of text that was moved up or down by a distance."""
    return None if abs(half_points) < _LEAST_SHIFT else raised if half_points > 0 else lowered


def odf_position(value: str) -> str | None:
    """Office's word for OpenDocument's `text-position`, such as "super 58%" or "-33% 58%"."""
    return None if value.startswith("0") else "subscript" if value.startswith(("sub", "-")) else "superscript"


def styled(text: str, position: str | None, is_struck: bool = False) -> str:
    """`position` is Office's word for it: superscript, subscript or baseline."""
    text = raised(text) if position == "superscript" else lowered(text) if position == "subscript" else text
    return struck(text) if is_struck else text


def _shifted(text: str, characters: dict[int, int], sign: str) -> str:
    words = text.strip()
    return text.translate(characters) if set(words) <= {*_LEVEL, " "} else text.replace(words, f"{sign}({words})", 1)
