"""Finds the delimiter and the header among a table's first rows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from orchestrator.task.tables.table import column_key

ONE_COLUMN = "\x1f"  # a delimiter that text does not have
SAMPLE_ROWS = 100


class GridRow(NamedTuple):
    """A line of a delimited file, or a row of a sheet. An empty cell is ""."""

    number: int
    cells: list[Any]

    @property
    def filled(self) -> int:
        return len(self.cells) - self.cells.count("")

    @property
    def extent(self) -> int:
        return max((index for index, cell in enumerate(self.cells, 1) if cell != ""), default=0)

    @property
    def names(self) -> int:
        """How many columns it would name as a header. pandas and R leave the first, their index, unnamed."""
        return self.filled + (self.cells[0] == "" and self.filled == self.extent - 1)

    @property
    def keys(self) -> set[str]:
        return {column_key(str(cell)) for cell in self.cells}


class Layout(NamedTuple):
    """One way to read a file."""

    delimiter: str
    header: GridRow
    regularity: float = 1  # the share of the rows that have as many cells as the header
    named: bool = False  # the header has the columns that the description names
    doubt: str | None = None  # why another line could be the header


def find_layout(samples: Mapping[str, list[GridRow]], wanted: set[str]) -> Layout | None:
    """Returns the likeliest layout. `samples` has the first rows that are not empty, under each delimiter."""
    split = {delimiter: rows for delimiter, rows in samples.items() if delimiter != ONE_COLUMN}
    lines = samples.get(ONE_COLUMN, [])
    if wanted:
        if named := [_measure(d, row, rows) for d, rows in split.items() if (row := _header_with(wanted, rows))]:
            return max(named, key=_likelihood)._replace(named=True)
        if header := next((row for row in lines if wanted == row.keys), None):
            return Layout(ONE_COLUMN, header, named=True)
    shaped = [_measure(d, row, rows) for d, rows in split.items() if (row := _header_by_shape(rows))]
    best = max(shaped, key=_likelihood, default=None)
    # Delimiters that only a few rows of a file have are punctuation, unless its first row has them too.
    if best and (best.regularity > 0.5 or best.header == split[best.delimiter][0] or not lines):
        return best._replace(doubt=_doubt(best, split[best.delimiter]))
    if not lines:
        return None
    first = lines[0]
    spaced = lines[2:] and lines[1].number > first.number + 1 and lines[2].number == lines[1].number + 1
    title_like = str(first.cells[0]).startswith("#") or spaced
    return Layout(ONE_COLUMN, first, doubt="this line looks like a title" if title_like else None)


def layout_from(samples: Mapping[str, list[GridRow]], first: int) -> Layout | None:
    """Returns the likeliest layout of a table that is known to begin at this line."""
    tables = {delimiter: [row for row in rows if row.number >= first] for delimiter, rows in samples.items()}
    layouts = [_measure(delimiter, rows[0], rows) for delimiter, rows in tables.items() if rows]
    split = [layout for layout in layouts if len(layout.header.cells) > 1 and layout.regularity > 0.5]
    return max(split or layouts, key=_likelihood, default=None)


def _likelihood(layout: Layout) -> tuple[float, int, str]:
    return layout.regularity, layout.header.filled, layout.delimiter


def _doubt(layout: Layout, rows: Sequence[GridRow]) -> str | None:
    header = layout.header
    if any(row.number == header.number - 1 and row.filled > 1 for row in rows):
        return "this line has more cells than the one above"
    if header != rows[0] and layout.regularity <= 0.9:
        return "the rows differ in length"
    first = next(index for index, cell in enumerate(header.cells) if cell != "")
    gaps = [index for index in range(first, header.extent) if header.cells[index] == ""]
    below = rows[rows.index(header) + 1 :][:1]
    if gaps and below and all(below[0].cells[index : index + 1] not in ([], [""]) for index in gaps):
        return "this line leaves columns unnamed"
    return None


def _header_with(wanted: set[str], rows: Sequence[GridRow]) -> GridRow | None:
    least = 2 if any(row.filled > 1 for row in rows) else 1
    widest = max((row.extent for row in rows), default=0)
    for above, row in pairwise([GridRow(-1, []), *rows]):
        # Right below a row that is as full, the names are only a row's values.
        is_data = above.number == row.number - 1 and above.filled >= max(row.filled, least)
        is_title = row.filled < least and row.extent < widest
        if len(row.cells) > 1 and not (is_data or is_title) and wanted <= row.keys:
            return row
    return None


def _header_by_shape(rows: Sequence[GridRow]) -> GridRow | None:
    """Returns the first row that is as wide as most. A title is narrower, even when it is padded with empty cells."""
    extents = Counter(row.extent for row in rows if row.filled > 1)
    if not extents:
        return next((row for row in rows[:1] if len(row.cells) > 1), None)
    usual = max(extents, key=lambda extent: (extents[extent], extent))
    return next((row for row in rows if row.names > 1 and row.extent >= usual), None)


def _measure(delimiter: str, header: GridRow, rows: Sequence[GridRow]) -> Layout:
    table = rows[rows.index(header) :]
    regular = sum(len(row.cells) == len(header.cells) for row in table) / len(table)
    # A header that comes after most of the rows is more likely a row with a stray delimiter.
    buried = len(table) < 2 <= len(rows) or len(rows) - len(table) > max(len(table), 5)
    return Layout(delimiter, header, 0 if buried else regular)
