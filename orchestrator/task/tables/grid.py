"""Turns the lines of a delimited file, or the rows of a sheet, into a table with named columns."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import islice

from budgets.errors import ConfigError
from orchestrator.task.tables import cells
from orchestrator.task.tables.cell_formats import FormatChanges
from orchestrator.task.tables.layout import ONE_COLUMN, SAMPLE_ROWS, GridRow, Layout, find_layout, layout_from
from orchestrator.task.tables.table import Reading, Table, column_key, places
from orchestrator.text.terminal import one_line

NO_HEADER = "`table: {header: false}`"
_MOST_MISSING_CELLS = 2_000_000  # each is filled in, so a small file could otherwise fill the memory


@dataclass(frozen=True)
class Grid:
    """Where a table begins in its file, and how its cells are separated."""

    delimiter: str
    first: GridRow
    has_header: bool  # else `first` is the first row of data


def find_grid(samples: Mapping[str, list[GridRow]], reading: Reading, unit: str) -> Grid | None:
    """Returns None for an empty file. Raises ConfigError where a guess could lose a row."""
    header = reading.settings.header
    if header is not None:
        layout = layout_from(samples, int(header))
        if layout and header is not True and header and layout.header.number != header:
            raise ConfigError(f"{reading.name}: {unit} {header} is empty, so it cannot be the header")
        return layout and Grid(layout.delimiter, layout.header, bool(header))
    layout = find_layout(samples, set(map(column_key, reading.wanted)))
    if layout is None:
        return None
    rows = samples[layout.delimiter]
    above = [row.number for row in rows if row.number < layout.header.number]
    has_header = layout.named or _is_header(layout, rows, reading, unit)
    if above and (layout.named or not reading.wanted):
        reading.warn(f"{reading.name}: skipped {places(unit, above)}, above the table, as a title.")
    return Grid(layout.delimiter, layout.header, has_header)


def _is_header(layout: Layout, rows: list[GridRow], reading: Reading, unit: str) -> bool:
    """Judges the first row by what it holds, when it has no column of the description's to be known by."""
    first, place = layout.header, f"{reading.name}:{layout.header.number}"
    either = f"Set `table: {{header: {first.number}}}` if it is the header, or {NO_HEADER} if there is none"
    below = [row.cells for row in rows if row.number > first.number and row.cells != first.cells]
    is_data, is_header = cells.starts_with_data(first.cells, below), cells.starts_with_header(first.cells, below)
    is_list = layout.delimiter == ONE_COLUMN and is_data and not layout.doubt
    if reading.wanted and not (is_list and set(map(column_key, reading.wanted)) == {"text"}):
        return True  # the table is then refused, by a message that lists its columns
    if doubt := layout.doubt or (first != rows[0] and not is_header and "it could be one of those above"):
        raise ConfigError(f"{place}: cannot tell which {unit} is the header: {doubt}. {either}")
    if is_data:
        reading.warn(f"{place}: this {unit} looks like data, so the table was read as having no header. {either}.")
    elif not is_header:
        shown = one_line(", ".join(map(str, first.cells)), 60)
        reading.warn(f"{place}: {shown!r} was taken for the header. {either}.")
    return not is_data


def build_table(
    rows: Iterable[GridRow], grid: Grid, reading: Reading, unit: str, formats: Iterable[FormatChanges] = ()
) -> Table:
    """Reads every row from the grid's first on. An empty row between others is kept, as skipped.

    `formats` are a sheet's, for each column, by the number of the row.
    """
    header = grid.first.cells if grid.has_header else [""] * len(grid.first.cells)
    names = [str(cell) for cell in header]
    keys = _keys(names)
    named = dict.fromkeys((key for key, name in zip(keys, names, strict=True) if name or not grid.has_header), "")
    table, used = Table(reading.name, unit, has_header=grid.has_header), set(named)
    gap: list[int] = []
    short: list[int] = []
    totals: list[int] = []
    missing = 0
    for row in rows:
        if row.number < grid.first.number + grid.has_header:
            continue
        if not row.filled:
            # A line with nothing on it is only spacing, unless a row has one cell.
            gap += [row.number] if len(row.cells) > 1 or grid.delimiter == ONE_COLUMN else []
            continue
        for number in gap:
            table.add(number, {}, "empty")
        gap.clear()
        if len(row.cells) > len(keys) and row.extent > len(keys):
            raise _too_long(row, grid, reading)
        if len(row.cells) < grid.first.extent:
            short.append(row.number)
            if (missing := missing + len(keys) - len(row.cells)) > _MOST_MISSING_CELLS:
                raise ConfigError(f"{reading.name}: most cells are missing in {places(unit, short)}. Check the header")
        if len(keys) > 1 and cells.is_labelled_total(row.cells):
            totals.append(row.number)
        item = named | {key: cell for key, cell in zip(keys, row.cells, strict=False) if cell != ""}
        used.update(item)
        table.add(row.number, item, "a repeat of the header" if row.cells == header else None)
    table.columns = {
        key: name if grid.has_header else key for key, name in zip(keys, names, strict=True) if key in used
    }
    for key, changes in zip(keys, formats, strict=False):
        if changes:
            table.formats[key] = [(bisect_left(table.numbers, number), new) for number, new in changes]
    if short:
        cause = "A line break in a cell needs quotes around the cell"
        reading.warn(f"{reading.name}: too few cells in {places(unit, short)}; the rest were taken as empty. {cause}.")
    _warn_of_odd_rows(table, totals, reading)
    return table


def _keys(names: list[str]) -> list[str]:
    """Gives each column a key of its own: "column 3" if it has no name, and "text (2)" if it shares one."""
    counts, seen, taken = Counter(names), Counter[str](), set(names)
    keys = []
    for position, name in enumerate(names, 1):
        seen[name] += 1
        key = name
        if not name or counts[name] > 1:
            key = f"{name} ({seen[name]})" if name else f"column {position}"
            while key in taken:
                key += "'"
        keys.append(key)
    return keys


def _too_long(row: GridRow, grid: Grid, reading: Reading) -> ConfigError:
    first = f"{'the header on ' if grid.has_header else ''}line {grid.first.number} has {len(grid.first.cells)}"
    advice = f"Quote a cell that holds {grid.delimiter!r}, or set `table: {{delimiter: none}}` if a line is one cell"
    return ConfigError(f"{reading.name}:{row.number}: this row has {len(row.cells)} cells, but {first}. {advice}")


def _warn_of_odd_rows(table: Table, totals: list[int], reading: Reading) -> None:
    if len(table.rows) < 2:
        return
    values = ([row.get(key, "") for key in table.columns] for row in table.rows)
    first, *below = islice(values, SAMPLE_ROWS)
    advice = "It is treated like any other row, so remove it if it is not an item"
    if cells.is_units(first, [row for row in below if not cells.is_labelled_total(row)]):
        reading.warn(f"{table.name}: {places(table.unit, table.numbers[:1])} looks like a row of units. {advice}.")
    if not totals and "" in table.rows[-1].values():
        *above, last = first, *below, *values
        totals = table.numbers[-1:] if cells.is_bare_total(last, above) else []
    if totals:
        reading.warn(f"{table.name}: a row of totals seems to be in {places(table.unit, totals)}. {advice}.")
