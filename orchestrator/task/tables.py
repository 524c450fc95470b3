"""Reads the rows of a CSV or JSON Lines file as people and spreadsheets write them."""

from __future__ import annotations

import csv
import io
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice, pairwise
from typing import Any, NamedTuple

from budgets.errors import ConfigError

_DELIMITERS = ",;\t|"
_ONE_COLUMN = "\x1f"  # a delimiter that text does not have
_SAMPLE_ROWS = 100
_SEPARATOR_LINE = re.compile(r'\A"?sep=(.)"?[ ,;\t]*$', re.IGNORECASE | re.MULTILINE)
_SPACE = re.compile(r"\s*")


class _Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))

    @property
    def extent(self) -> int:
        return max(index for index, cell in enumerate(self.cells, 1) if cell)


class _Layout(NamedTuple):
    """One way to read a file. The larger is the likelier."""

    regularity: float  # the share of the rows that have as many cells as the header
    columns: int
    delimiter: str
    header: _Row


def column_key(name: str) -> str:
    """A column's name without its letter case, and with spaces, dashes and underscores alike."""
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFC", name).strip().casefold())


def csv_rows(text: str, name: str, wanted: Collection[str]) -> Iterator[dict[str, str]]:
    """The rows below the header. The `wanted` columns, which may be missing, help to tell it from a title."""
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    if text.startswith("```"):
        raise ConfigError(f"{name}:1: this is a Markdown code fence. Remove the lines that start with ```")
    declared = _SEPARATOR_LINE.match(text)
    if declared:
        text = text[declared.end() :]
    layout = _layout(text, declared[1] if declared else _DELIMITERS, {column_key(column) for column in wanted}, name)
    if layout is None:
        return
    header = layout.header.cells
    columns = _columns(layout.header, name)
    for line, cells in _rows(text, layout.delimiter, name):
        if line <= layout.header.line or cells == header:
            continue
        if any(cells[len(header) :]):
            counts = f"{len(cells)} cells, but the header on line {layout.header.line} has {len(header)}"
            raise ConfigError(f"{name}:{line}: this row has {counts}. Quote a cell that holds {layout.delimiter!r}")
        row = {column: cells[index] if index < len(cells) else "" for index, column in columns.items()}
        yield row | {f"column {i + 1}": cell for i, cell in enumerate(cells) if cell and i not in columns}


def jsonl_rows(text: str, name: str) -> Iterator[Any]:
    """Each JSON value, even one that spans lines. A file that is one array gives its items."""
    decoder = json.JSONDecoder(parse_constant=lambda _: None)
    first = position = _skip_space(text, 0)
    while position < len(text):
        start = position
        try:
            value, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            line = text.count("\n", 0, start) + 1
            cause = getattr(error, "msg", "too large or too deep")
            raise ConfigError(f"{name}:{line}: not valid JSON ({cause}). Each line must be one JSON value") from None
        position = _skip_space(text, end)
        yield from value if isinstance(value, list) and start == first and position == len(text) else [value]


def _skip_space(text: str, position: int) -> int:
    space = _SPACE.match(text, position)
    return space.end() if space else position


def _rows(text: str, delimiter: str, name: str) -> Iterator[_Row]:
    """The rows that hold anything."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    line = 1
    try:
        for raw in reader:
            if any(cells := [cell.strip() for cell in raw]):
                yield _Row(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        advice = 'Close each quoted cell, and write a quote inside one as ""'
        raise ConfigError(f"{name}:{line}: not valid CSV ({error}). {advice}") from None


def _layout(text: str, delimiters: str, wanted: set[str], name: str) -> _Layout | None:
    samples: dict[str, list[_Row]] = {delimiter: [] for delimiter in delimiters + _ONE_COLUMN}
    for delimiter, rows in samples.items():
        with suppress(ConfigError):  # under the right delimiter, it is raised again when all the rows are read
            rows.extend(islice(_rows(text, delimiter, name), _SAMPLE_ROWS))
    one_column = samples.pop(_ONE_COLUMN)
    if wanted:
        named = [_measure(d, row, rows) for d, rows in samples.items() if (row := _header_with(wanted, rows))]
        if named:
            return max(named)
        if header := next((row for row in one_column if wanted == {column_key(row.cells[0])}), None):
            return _Layout(1, 1, _ONE_COLUMN, header)
    layout, doubt = _guess(samples, one_column)
    if layout is None:
        next(_rows(text, delimiters[0], name), None)  # raises, unless the file is empty
    if layout and doubt and not wanted:
        advice = "Use one of its columns in the description, as ${item.COLUMN}, or make it the first line"
        raise ConfigError(f"{name}:{layout.header.line}: cannot tell which line is the header: {doubt}. {advice}")
    return layout


def _guess(samples: dict[str, list[_Row]], lines: list[_Row]) -> tuple[_Layout | None, str | None]:
    """The likeliest layout by shape alone, and any reason to doubt it."""
    shaped = [_measure(d, row, rows) for d, rows in samples.items() if (row := _header_by_shape(rows))]
    best = max(shaped, default=None)
    # Delimiters that only a few rows of a file have are punctuation, unless its first row has them too.
    if best and (best.regularity > 0.5 or best.header == samples[best.delimiter][0]):
        rows, header = samples[best.delimiter], best.header
        above = [row for row in rows if row.line == header.line - 1]
        if above and above[0].filled > 1:
            return best, "this line has more cells than the one above"
        if header != rows[0] and best.regularity <= 0.9:
            return best, "the rows differ in length"
        gaps = [index for index in range(1, header.extent) if not header.cells[index]]
        below = rows[rows.index(header) + 1 :][:1]
        spans = gaps and below and all(any(below[0].cells[index : index + 1]) for index in gaps)
        return best, "this line leaves columns unnamed" if spans else None
    if not lines:
        return None, None
    first = lines[0]
    title_like = first.cells[0].startswith("#") or (lines[2:] and lines[1].line > first.line + 1)
    return _Layout(1, 1, _ONE_COLUMN, first), "this line looks like a title" if title_like else None


def _header_with(wanted: set[str], rows: list[_Row]) -> _Row | None:
    least = 2 if any(row.filled > 1 for row in rows) else 1
    for above, row in pairwise([_Row(0, []), *rows]):
        # Right below a row that is as full, the names are only a row's values.
        is_data = above.line == row.line - 1 and above.filled >= row.filled
        if len(row.cells) > 1 and row.filled >= least and not is_data and wanted <= set(map(column_key, row.cells)):
            return row
    return None


def _header_by_shape(rows: list[_Row]) -> _Row | None:
    """The first row that is as wide as most. A title is narrower, even when it is padded with empty cells."""
    extents = Counter(row.extent for row in rows if row.filled > 1)
    if not extents:
        return next((row for row in rows[:1] if len(row.cells) > 1), None)
    usual = max(extents, key=lambda extent: (extents[extent], extent))
    return next((row for row in rows if row.filled > 1 and row.extent >= usual), None)


def _measure(delimiter: str, header: _Row, rows: list[_Row]) -> _Layout:
    table = rows[rows.index(header) :]
    regular = sum(len(row.cells) == len(header.cells) for row in table) / len(table)
    # A header that comes after most of the rows is more likely a row with a stray delimiter.
    buried = len(table) < 2 <= len(rows) or len(rows) - len(table) > max(len(table), 5)
    return _Layout(0 if buried else regular, header.filled, delimiter, header)


def _columns(header: _Row, name: str) -> dict[int, str]:
    columns = {index: cell for index, cell in enumerate(header.cells) if cell}
    for column, count in Counter(columns.values()).items():
        if count > 1:
            raise ConfigError(f"{name}:{header.line}: {count} columns are named {column!r}. Rename all but one")
    return columns
