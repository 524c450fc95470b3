"""Reads a table from one sheet of a workbook."""

from __future__ import annotations

import json
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from budgets.errors import ConfigError
from orchestrator.task.problems import listing, suggest
from orchestrator.task.tables.cell_formats import FormatChanges
from orchestrator.task.tables.grid import build_table, find_grid
from orchestrator.task.tables.layout import ONE_COLUMN, SAMPLE_ROWS, GridRow, find_layout
from orchestrator.task.tables.table import Reading, Table, column_key, places
from workers.documents.extraction import document_text

_CELLS = ""  # stands for the delimiter of a sheet that has several columns


class _Sheet(NamedTuple):
    name: str
    visible: bool
    rows: list[GridRow]
    formats: list[FormatChanges]
    unmarked: dict[str, list[int]]  # the rows that are hidden, and those with a cell that is struck out

    def samples(self, reading: Reading) -> dict[str, list[GridRow]]:
        filled = list(islice((row for row in self.rows if row.filled), SAMPLE_ROWS + (reading.settings.header or 0)))
        return {_CELLS if any(len(row.cells) > 1 for row in filled) else ONE_COLUMN: filled}


def read_sheet(data: bytes, reading: Reading) -> Table:
    parsed = map(json.loads, filter(None, document_text(data, reading.name, reader="cells").split("\n")))
    sheets = [_Sheet(**sheet)._replace(rows=[GridRow(*row) for row in enumerate(sheet["rows"], 1)]) for sheet in parsed]
    sheet = _choose(sheets, reading)
    if sheet and len(sheets) > 1:
        reading = replace(reading, name=f"{reading.name} [{sheet.name}]")
    if sheet and (grid := find_grid(sheet.samples(reading), reading, "row")):
        table = build_table(sheet.rows, grid, reading, "row", sheet.formats)
        for what, numbers in sheet.unmarked.items():
            if numbers := sorted(set(numbers).intersection(table.numbers)):
                reading.warn(f"{reading.name}: what is {what} in {places('row', numbers)} is read like any other cell.")
        return table
    return Table(reading.name, "row")


def _choose(sheets: list[_Sheet], reading: Reading) -> _Sheet | None:
    """Returns the sheet that is named, or else the only one that could be meant."""
    if name := reading.settings.sheet:
        if named := [sheet for sheet in sheets if column_key(sheet.name) == column_key(name)]:
            return named[0]
        raise ConfigError(f"{reading.name} has no sheet {name!r}. {suggest(name, (s.name for s in sheets), 'sheets')}")
    filled = [sheet for sheet in sheets if sheet.visible and any(row.filled for row in sheet.rows)]
    if len(filled) < 2:
        return next(iter(filled), None)
    wanted = set(map(column_key, reading.wanted))
    fitting = [sheet for sheet in filled if (layout := find_layout(sheet.samples(reading), wanted)) and layout.named]
    if len(fitting) != 1:
        choices = listing([sheet.name for sheet in fitting or filled], "choices")
        raise ConfigError(f"{reading.name} has several sheets. Name one with `table: {{sheet: NAME}}`. {choices}")
    others = ", ".join(sheet.name for sheet in filled if sheet is not fitting[0])
    reading.warn(
        f"{reading.name}: read the sheet {fitting[0].name!r}, which has the description's columns, and not: {others}. "
        "`table: {sheet: NAME}` says which."
    )
    return fitting[0]
