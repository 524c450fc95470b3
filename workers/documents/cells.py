"""The cells of a workbook, as a line of JSON for each sheet, for reading it as a table."""

from __future__ import annotations

import json
from collections.abc import Iterator

from workers.documents.number_formats import NumberFormat
from workers.documents.office import check_container
from workers.documents.workbook import Worksheet, worksheets


def read(data: bytes, name: str) -> Iterator[str]:
    check_container(data, name)
    for sheet in worksheets(data, name):
        _fill_merged(sheet)
        width = max(map(len, sheet.rows), default=0)
        left = next((column for column in range(width) if any(row[column] != "" for row in sheet.rows)), 0)
        rows = [row[left:] for row in sheet.rows]
        formats = [_formats(sheet, column) for column in range(left, width)]
        content = {"name": sheet.name, "visible": sheet.visible, "rows": rows, "formats": formats}
        content["unmarked"] = _unmarked(sheet)
        yield json.dumps(content, ensure_ascii=False, separators=(",", ":"))


def _unmarked(sheet: Worksheet) -> dict[str, list[int]]:
    """The numbers of the rows that a person sees otherwise than their values say."""
    rows, details = sheet.rows, sheet.details
    struck = {row for row, column in details.struck if row < len(rows) and any(rows[row][column : column + 1])}
    return {
        what: sorted(row + 1 for row in own) for what, own in (("struck out", struck), ("hidden", details.hidden_rows))
    }


def _fill_merged(sheet: Worksheet) -> None:
    """A cell that is merged downward belongs to each of its rows."""
    rows, formats = sheet.rows, sheet.details.formats
    for (top, *below), columns in sheet.merged:
        column = columns.start
        for number in below[: max(len(rows) - top - 1, 0)]:
            if column < len(rows[top]) and any(cell != "" for cell in rows[number]):
                rows[number][column] = rows[top][column]
                if column in formats[top]:
                    formats[number][column] = formats[top][column]


def _formats(sheet: Worksheet, column: int) -> list[tuple[int, NumberFormat | None]]:
    """The number of each row at which the column's format changes, and the new one."""
    changes: list[tuple[int, NumberFormat | None]] = []
    last = None
    for index, row in enumerate(sheet.rows):
        if row[column] != "" and (own := sheet.details.formats[index].get(column)) != last:
            changes.append((index + 1, last := own))
    return changes
