"""The numbers of a Word document's clauses and list items, which Word works out as it shows them."""

from __future__ import annotations

import re
from xml.etree.ElementTree import Element

W = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
_ROMAN = ("m", "cm", "d", "cd", "c", "xc", "l", "xl", "x", "ix", "v", "iv", "i")
_ROMAN_VALUES = (1000, 900, 500, 400, 100, 90, 50, 40, 10, 9, 5, 4, 1)
_LARGEST_IN_LETTERS = 4000


class Numbering:
    """Gives each paragraph's label, such as `4.2` or `(b)`. Paragraphs must be asked about in their order."""

    def __init__(self, numbering: Element | None, styles: Element | None) -> None:
        self._lists = by_attribute(numbering, "num", "numId")
        self._definitions = by_attribute(numbering, "abstractNum", "abstractNumId")
        self._styles = by_attribute(styles, "style", "styleId")
        self._counts: dict[str | None, dict[int, int]] = {}  # by level; lists with one definition count on together
        self._begun: set[tuple[str | None, int]] = set()

    def label(self, paragraph: Element) -> str:
        list_id, level = self._place(paragraph)
        if (the_list := self._lists.get(list_id)) is None:
            return ""
        definition = value_at(the_list, "abstractNumId")
        levels = by_attribute(self._definitions.get(definition), "lvl", "ilvl")
        overrides = by_attribute(the_list, "lvlOverride", "ilvl")
        for override in overrides.values():
            levels |= by_attribute(override, "lvl", "ilvl")
        if value_at(levels.get(str(level)), "numFmt") == "bullet":
            return "- "

        def first(at: int) -> int:
            return int(value_at(overrides.get(str(at)), "startOverride") or value_at(levels.get(str(at)), "start") or 1)

        counts = {at: count for at, count in self._counts.get(definition, {}).items() if at <= level}
        restarts = (list_id, level) not in self._begun and value_at(overrides.get(str(level)), "startOverride")
        counts[level] = counts[level] + 1 if level in counts and not restarts else first(level)
        self._counts[definition] = counts
        self._begun.add((list_id, level))
        own = levels.get(str(level))
        all_decimal = own is not None and own.find(f"{W}isLgl") is not None

        def number(match: re.Match[str]) -> str:
            at = int(match[1]) - 1
            form = "decimal" if all_decimal else value_at(levels.get(str(at)), "numFmt")
            return written(counts.setdefault(at, first(at)), form or "decimal")

        label = re.sub(r"%([1-9])", number, value_at(own, "lvlText") or "")
        return f"{label} " if label else ""

    def _place(self, paragraph: Element) -> tuple[str | None, int]:
        """The paragraph's list and level: its own, or else those of its style or of a style that it is based on."""
        chain, style = [paragraph], self._styles.get(value_at(paragraph, "pPr", "pStyle"))
        while style is not None and style not in chain:
            chain.append(style)
            style = self._styles.get(value_at(style, "basedOn"))
        list_id, level = (
            next(filter(None, (value_at(each, "pPr", "numPr", name) for each in chain)), None)
            for name in ("numId", "ilvl")
        )
        return list_id, int(level or 0)


def by_attribute(parent: Element | None, tag: str, attribute: str) -> dict[str | None, Element]:
    return {} if parent is None else {each.get(W + attribute): each for each in parent.iterfind(W + tag)}


def value_at(element: Element | None, *path: str) -> str | None:
    found = None if element is None else element.find("/".join(W + step for step in path))
    return None if found is None else found.get(f"{W}val")


def written(number: int, form: str) -> str:
    if form == "none":
        return ""
    if not (form.endswith(("Letter", "Roman")) and 0 < number < _LARGEST_IN_LETTERS):
        return f"{number:02}" if form == "decimalZero" else str(number)
    if form.endswith("Letter"):
        text = chr(ord("a") + (number - 1) % 26) * (1 + (number - 1) // 26)
    else:
        text = ""
        for letters, value in zip(_ROMAN, _ROMAN_VALUES, strict=True):
            count, number = divmod(number, value)
            text += letters * count
    return text.upper() if form.startswith("upper") else text
