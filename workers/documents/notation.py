"""How plain text shows the formatting that changes what a document says."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import NamedTuple

Style = Callable[[str], str]

MERGED_LEFT, MERGED_UP = "(merged left)", "(merged up)"  # in the places that a merged cell covers
LOOKS_LOST = "[What is raised, struck out or deleted is not all marked here, so 10⁶ may read as 106.]"
_LEVEL = "0123456789+-\u2212\u2013=()"
_RAISED, _LOWERED = str.maketrans(_LEVEL, "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁻⁻⁼⁽⁾"), str.maketrans(_LEVEL, "₀₁₂₃₄₅₆₇₈₉₊₋₋₋₌₍₎")
_PLAIN_WHEN_RAISED = re.compile(r"st|nd|rd|th|[®™©°*†‡]+")
_LEAST_SHIFT = 4  # half-points. Converters nudge whole words by less
_SYMBOL_FONT = re.compile(r"(?:[A-Z]{6}\+|')?(Symbol|Webdings|Wingdings)(?: ?([23]))?(?:MT|-Regular)?'?(?:,.*)?")
PRIVATE_SIGNS = re.compile("[\uf020-\uf0ff]+")  # where Office keeps the signs of a symbol font


class Look(NamedTuple):
    """The formatting of a run that bears on its meaning."""

    position: Style | None = None
    is_struck: bool = False
    is_hidden: bool = False
    font: str | None = None  # only a `symbol_font`

    def show(self, text: str) -> str:
        if self.is_hidden:
            return ""
        text = symbols(text, self.font)
        text = self.position(text) if self.position else text
        return struck(text) if self.is_struck else text


def symbol_font(name: str | None) -> str | None:
    """The font's usual name, if it draws other signs for the letters."""
    found = _SYMBOL_FONT.fullmatch(name or "")
    return found and " ".join(filter(None, found.groups()))


def symbols(text: str, font: str | None) -> str:
    if not font:
        return text
    from mammoth.docx.dingbats import dingbats  # type: ignore[import-untyped]

    return "".join(chr(dingbats.get((font, ord(each) % 0xF000), ord(each))) for each in text)


def in_cell(text: str) -> str:
    """A bar of its own would move the later cells of its row one column on."""
    return text.replace(" | ", " \\| ")


def comment(author: str | None, text: str) -> str:
    return " ".join(f"[Comment{f' by {author}' if author else ''}: {text.strip()}]".split())


def tick_box(is_ticked: bool) -> str:
    return "☒" if is_ticked else "☐"


def struck(text: str) -> str:
    return text.replace(words, f"~~{words}~~", 1) if (words := text.strip()) else text


def raised(text: str) -> str:
    return text if _PLAIN_WHEN_RAISED.fullmatch(text.strip()) else _shifted(text, _RAISED, "^")


def lowered(text: str) -> str:
    return _shifted(text, _LOWERED, "_")


POSITIONS: dict[str | None, Style] = {"superscript": raised, "subscript": lowered}  # by Office's words for them


def moved_by(half_points: int) -> Style | None:
    """The style of text that was moved up or down by a distance."""
    return None if abs(half_points) < _LEAST_SHIFT else raised if half_points > 0 else lowered


def _shifted(text: str, characters: dict[int, int], sign: str) -> str:
    words = text.strip()
    return text.translate(characters) if set(words) <= {*_LEVEL, " "} else text.replace(words, f"{sign}({words})", 1)
