"""Keeps the type and the format of each cell of a table, so that it comes back as it went in."""

from __future__ import annotations

import re
from bisect import bisect
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from workers.documents.number_formats import NumberFormat, stored

# Of one column: each row at which its format changes, and the new one. Text has none.
FormatChanges = list[tuple[int, NumberFormat | None]]

_DIGITS = 15  # that Excel keeps
# These stand for a format in a column of a CSV, where each number keeps the look that it was typed with.
_POINT, _COMMA = "as typed, 1,234.5", "as typed, 1.234,5"
_NUMBER = (
    r"(?P<sign>[-\u2212]|\((?=.*[.,].*\)$))?(?P<before>[$€£¥] ?)?(?P<inner>-)?"
    # Plain spaces also part telephone numbers, so they count only before a fraction.
    r"(?P<whole>0|[1-9]\d*|[1-9]\d{0,2}(?:(?:[GROUP'\xa0\u202f]\d{3})+|(?: \d{3})+(?=[POINT])))"
    r"(?:[POINT](?P<part>\d+))?(?P<power>[eE][+-]\d\d?)?(?P<after>[ \xa0]?[%$€£¥])?(?P<end>(?(part)[-)]|\)))?"
)
_TYPED = {
    name: re.compile(_NUMBER.replace("GROUP", group).replace("POINT", point), re.ASCII)
    for name, group, point in ((_POINT, ",", "."), (_COMMA, ".", ","))
}
# Any other way of writing a date is ambiguous, and Excel miscounts the days before March 1900.
_DATE, _ISO_DATE = "as typed, 2026-03-31", re.compile(r"(?!1900-0[12])(19|[2-9]\d)\d\d-\d\d-\d\d", re.ASCII)
_DIGIT = re.compile(r"\d")
_CODE = re.compile(rf"0\d+|\+\d+|\d{{{_DIGITS + 1},}}")  # an id, a postcode or a telephone number


class FormattedCell(NamedTuple):
    """A number or a date of the input, as its item has it and as a spreadsheet does."""

    shown: Any
    value: float | datetime | timedelta
    number_format: NumberFormat


def typed_format(cells: Iterable[str], delimiter: str) -> str | None:
    """The format of a CSV's column, if it holds numbers or dates. Codes are neither, nor is an ambiguous 1.234."""
    figures = {cell for cell in cells if _DIGIT.search(cell)}
    if not figures or any(map(_CODE.fullmatch, figures)):
        return None
    if all(map(_ISO_DATE.fullmatch, figures)):
        return _DATE
    point, comma = ({cell for cell in figures if pattern.fullmatch(cell)} for pattern in _TYPED.values())
    if point == comma and delimiter == ";" and any("." in cell or "," in cell for cell in point):
        return None
    if point - comma and comma - point and min(len(point - comma), len(comma - point)) * 10 > len(figures):
        return None
    number_format, numbers = (_COMMA, comma) if len(comma) > len(point) else (_POINT, point)
    return number_format if 2 * len(numbers) > len(figures) else None


def with_formats(cells: Mapping[str, Any], formats: Mapping[str, Sequence[Any]], index: int) -> dict[str, Any]:
    """The cells of the row at `index`, with a FormattedCell for each that has a format."""
    row = dict(cells)
    for key, changes in formats.items():
        place = bisect(changes, index, key=lambda change: change[0])
        if place and (number_format := changes[place - 1][1]) and (cell := row.get(key, "")) != "":
            with suppress(ValueError):  # a word among numbers
                row[key] = _formatted(cell, number_format)
    return row


def _formatted(cell: Any, number_format: NumberFormat) -> Any:
    if not isinstance(cell, str):
        return cell if isinstance(cell, bool) else FormattedCell(cell, cell, number_format)
    if number_format == _DATE:
        return FormattedCell(cell, datetime.fromisoformat(cell), "yyyy-mm-dd")
    if number_format not in _TYPED:
        return FormattedCell(cell, stored(cell, number_format), number_format)
    typed = _TYPED[number_format].fullmatch(cell)
    return (typed and _typed_number(typed)) or cell


def _typed_number(typed: re.Match[str]) -> FormattedCell | None:
    parts, cell = typed.groupdict(""), typed[0]
    whole, part, is_percent = re.sub(r"\D", "", parts["whole"]), parts["part"], "%" in parts["after"]
    is_negative = bool(parts["sign"] or parts["inner"] or parts["end"])
    number = float(f"{'-' * is_negative}{whole}.{part}e{int(parts['power'][1:] or 0) - 2 * is_percent}")
    # More digits would be lost, unless they are only how a program prints a fraction such as 0.1 + 0.2.
    is_too_long = len(f"{whole}{part}".lstrip("0")) > _DIGITS and (repr(number) != cell or abs(number) > 1e9)
    if is_too_long or ("(" in cell) != (")" in cell):
        return None
    digits = ("0" if whole == parts["whole"] else "#,##0") + (part and f".{'0' * min(len(part), 30)}")
    before, after = (text and f'"{text}"' for text in (parts["before"], parts["after"]))
    code = before + digits + (parts["power"] and "E+00") + ("%" if is_percent else after)
    return FormattedCell(cell, number, f"{code};({code})" if "(" in cell else code)
