"""The sheets of a workbook, with each cell as a person would read it."""

from __future__ import annotations

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from typing import Any

from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from workers.documents.cell_details import ODS_TIME, CellDetails, cell_details
from workers.documents.notation import symbols
from workers.documents.number_formats import Shown, shown

_LONG_TIME = re.compile(r"(-?)PT(\d+)H(\d+)M([\d.]+)S")  # of a day or more, which calamine leaves as an ODS has it
_USUAL_FORMATS = {date: "yyyy-mm-dd", datetime: "yyyy-mm-dd hh:mm:ss", time: "hh:mm:ss", timedelta: "[h]:mm:ss"}


@dataclass
class Worksheet:
    """One sheet, from its cell A1 on. Only the cells that hold a number or a date have a format in `details`."""

    name: str
    visible: bool
    rows: list[list[Shown]]
    merged: list[tuple[range, range]]  # the rows and the columns of each merged cell
    details: CellDetails


def worksheets(data: bytes, name: str) -> Iterator[Worksheet]:
    details = cell_details(data, name)  # first, since it checks a zip archive before it is unpacked
    workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
    for about in workbook.sheets_metadata:
        if about.typ == SheetTypeEnum.WorkSheet:
            sheet, own = workbook.get_sheet_by_name(about.name), details.pop(about.name, CellDetails())
            rows = [_row(number, row, own) for number, row in enumerate(sheet.to_python(skip_empty_area=False))]
            _put_texts(rows, own)
            ranges = sheet.merged_cell_ranges or ()
            merged = [(range(top, bottom + 1), range(left, right + 1)) for (top, left), (bottom, right) in ranges]
            yield Worksheet(about.name, about.visible == SheetVisibleEnum.Visible, rows, merged or own.merged, own)


def _row(number: int, values: list[Any], details: CellDetails) -> list[Shown]:
    formats = details.formats[number]
    for column, value in enumerate(values):
        if formats.get(column) == ODS_TIME and (parts := _LONG_TIME.fullmatch(str(value))):
            value = timedelta(hours=int(parts[2]), minutes=int(parts[3]), seconds=float(parts[4]))
            value *= -1 if parts[1] else 1
        elif isinstance(value, str):
            formats.pop(column, None)
            value = symbols(value, details.fonts.get((number, column)))
        elif type(value) in _USUAL_FORMATS:
            formats.setdefault(column, _USUAL_FORMATS[type(value)])
        if value != "":
            values[column] = shown(value, formats.get(column))
    return values


def _put_texts(rows: list[list[Shown]], details: CellDetails) -> None:
    """A formula with no saved value may lie outside the cells that calamine gives."""
    width = max([*map(len, rows[:1]), *(max(texts) + 1 for texts in details.texts.values())], default=0)
    rows.extend([] for _ in range(len(rows), max(details.texts, default=-1) + 1))
    for row in rows:
        row += [""] * (width - len(row))
    for number, texts in details.texts.items():
        for column, text in texts.items():
            rows[number][column] = text.strip()
            details.formats[number].pop(column, None)
