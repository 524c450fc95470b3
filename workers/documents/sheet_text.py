"""The text of a workbook."""

from __future__ import annotations

from collections.abc import Iterator

from xlsxwriter.utility import xl_col_to_name  # type: ignore[import-untyped]

from workers.documents.marks import sheet_mark
from workers.documents.notation import MERGED_LEFT, MERGED_UP, in_cell, struck
from workers.documents.workbook import Worksheet, worksheets


def read(data: bytes, name: str) -> Iterator[str]:
    for sheet in worksheets(data, name):
        yield sheet_mark(sheet.name)
        if not sheet.visible:
            yield "[This sheet is hidden.]"
        hidden = [
            column
            for column in sorted(sheet.details.hidden_columns)
            if column < max(map(len, sheet.rows[:1]), default=0)
        ]
        if hidden:
            yield f"[Hidden columns: {', '.join(map(xl_col_to_name, hidden))}]"
        _mark_formatting(sheet)
        for number, row in enumerate(sheet.rows):
            while row and row[-1] in ("", MERGED_LEFT):
                row.pop()
            if not set(row) <= {"", MERGED_UP}:
                cells = " | ".join(in_cell(" ".join(str(cell).splitlines())) for cell in row)
                yield f"row {number + 1}{' (hidden)' * (number in sheet.details.hidden_rows)}: {cells}"
        for (number, column), note in sorted(sheet.details.comments.items()):
            yield f"{xl_col_to_name(column)}{number + 1}: {note}"
        yield from (f"[Text box: {text}]" for text in sheet.details.text_boxes)


def _mark_formatting(sheet: Worksheet) -> None:
    rows = sheet.rows
    for number, column in sheet.details.struck:
        if number < len(rows) and column < len(rows[number]) and "~~" not in str(rows[number][column]):
            rows[number][column] = struck(str(rows[number][column]))
    for numbers, columns in sheet.merged:
        for offset, row in enumerate(rows[numbers.start : numbers.stop]):
            for column in range(columns.start + (not offset), min(columns.stop, len(row))):
                row[column] = MERGED_UP if column == columns.start else MERGED_LEFT
