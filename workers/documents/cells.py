"""The cells of a workbook, as a line of JSON for each sheet, for reading it as a table."""

from __future__ import annotations

import io
import json
from collections.abc import Iterator
from datetime import datetime, time

from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from workers.documents.archives import check_archive

_EXACT_INTEGERS = 10**15  # Excel keeps 15 digits


def read(data: bytes, name: str) -> Iterator[str]:
    if not name.lower().endswith(".xls"):
        check_archive(data, name)
    workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
    for about in workbook.sheets_metadata:
        if about.typ != SheetTypeEnum.WorkSheet:
            continue
        sheet = workbook.get_sheet_by_name(about.name)
        rows = [[_value(cell) for cell in row] for row in sheet.to_python()]
        top, left = sheet.start or (0, 0)
        # A cell that is merged downward belongs to each of its rows.
        for (first, column), (last, _) in sheet.merged_cell_ranges or ():
            covered = rows[first - top : last - top + 1] if first >= top else []
            if covered and 0 <= column - left < len(covered[0]):
                for row in covered[1:]:
                    if any(cell != "" for cell in row):
                        row[column - left] = covered[0][column - left]
        visible = about.visible == SheetVisibleEnum.Visible
        yield json.dumps({"name": about.name, "visible": visible, "first_row": top + 1, "rows": rows})


def _value(cell: object) -> str | float | bool:
    if isinstance(cell, float):
        return int(cell) if cell.is_integer() and abs(cell) < _EXACT_INTEGERS else float(f"{cell:.15g}")
    if isinstance(cell, datetime) and cell.time() == time():
        return str(cell.date())
    return cell if isinstance(cell, int) else str(cell).replace("\r\n", "\n").strip()
