"""Tells rows apart by what their cells hold: a header, a row of data, of units or of totals."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from statistics import median
from typing import Any

_FIGURE = re.compile(r"[-+(]?[$€£¥]?\s?\d[\d.,:/'\sTZ+-]*\s?[%€)]?")  # a number, an amount, a date or a time
_PERIOD = re.compile(r"(19|20)\d\d([-/]\d\d?)?")  # which often heads a column of figures
_IDENTIFIER = re.compile(r"(\D+)\d+")
_ADDRESS = re.compile(r"\S+@\S+\.\S+|https?://\S+")
_NAME = re.compile(r"[a-z][A-Za-z0-9_]*")
_TOTAL = re.compile(
    r"((grand|sub)[ -]?)?(totals?|totale|totaal|sum|summe|suma|gesamt(summe|ergebnis)?|average"
    r"|итого|всего|合计|合計|总计)( général| general)?:?(\s*\(.*\))?",
    re.IGNORECASE,
)
_NO_VALUE = ("n/a", "na", "nan", "null", "none", "unknown", "tbd", "-", "?")
_SENTENCE_WORDS = 3
_UNIT_CHARS = 12

Cells = Sequence[Any]


def starts_with_data(first: Cells, below: Sequence[Cells]) -> bool:
    """Whether the first row has a figure, an id, an address or a sentence above a column of the same kind."""
    if starts_with_header(first, below):
        return False
    for cell, column in _columns(first, below):
        text, stem = str(cell), _stem(cell)
        is_sentence = _words(cell) >= _SENTENCE_WORDS and not text.endswith(("?", ":"))  # a survey's are questions
        if (
            (_is_figure(cell) and not _PERIOD.fullmatch(text) and all(map(_is_figure, column)))
            or (stem and all(_stem(other) == stem for other in column))
            or _ADDRESS.fullmatch(text)
            or (is_sentence and 2 <= median(map(_words, column)) <= 2 * _words(cell))
        ):
            return True
    return False


def starts_with_header(first: Cells, below: Sequence[Cells]) -> bool:
    """Whether the first row has a word above a column of figures, or names as programs write them above other text."""
    if len(first) > 1 and list(map(str, first)) == list(map(str, range(len(first)))):
        return True  # pandas numbers the columns that have no names
    columns = _columns(first, below)
    if any(not _is_figure(cell) and all(map(_is_figure, column)) for cell, column in columns):
        return True
    return all(_is_name(cell) for cell, _ in columns) and any(not any(map(_is_name, column)) for _, column in columns)


def is_units(row: Cells, below: Sequence[Cells]) -> bool:
    """Whether a row has no figure, and only short words such as kg, above columns of figures."""
    filled = [str(cell) for cell in row if cell != ""]
    if any(_is_figure(cell) or len(cell) > _UNIT_CHARS for cell in filled):
        return False
    above_figures = (cell for cell, column in _columns(row, below) if all(map(_is_figure, column)))
    return any(str(cell).lower() not in _NO_VALUE for cell in above_figures)


def is_labelled_total(row: Cells) -> bool:
    """Whether a row begins with a word such as Total, and has only figures after it."""
    filled = (cell for cell in row if cell != "")
    return bool(_TOTAL.fullmatch(str(next(filled, "")))) and all(map(_is_figure, filled))


def is_bare_total(row: Cells, above: Sequence[Cells]) -> bool:
    """Whether a row has gaps, and otherwise only figures, one of which is the sum of its column."""
    if len(above) < 2 or "" not in row or not all(cell == "" or _is_figure(cell) for cell in row):
        return False
    return any(
        math.isclose(total, sum(_number(other[index]) for other in above if index < len(other)))
        for index, cell in enumerate(row)
        if (total := _number(cell))
    )


def _columns(first: Cells, below: Sequence[Cells]) -> list[tuple[Any, list[Any]]]:
    """Pairs each cell that is filled with the filled cells below it, if there are any."""
    pairs = (
        (cell, [row[index] for row in below if index < len(row) and row[index] != ""])
        for index, cell in enumerate(first)
    )
    return [(cell, column) for cell, column in pairs if cell != "" and column]


def _is_figure(cell: Any) -> bool:
    return bool(_FIGURE.fullmatch(str(cell)))


def _is_name(cell: Any) -> bool:
    return bool(_NAME.fullmatch(str(cell)))


def _stem(cell: Any) -> str | None:
    match = _IDENTIFIER.fullmatch(str(cell))
    return match[1] if match else None


def _words(cell: Any) -> int:
    return len(str(cell).split())


def _number(cell: Any) -> float:
    try:
        return float(cell)
    except ValueError:
        return 0
