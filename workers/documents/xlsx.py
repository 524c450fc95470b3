"""The text of an Excel workbook."""

from __future__ import annotations

import io
from collections.abc import Iterator

from python_calamine import CalamineWorkbook, SheetTypeEnum

from workers.documents.archives import check_archive
from workers.documents.marks import sheet_mark


def read(data: bytes, name: str) -> Iterator[str]:
    check_archive(data, name)
    workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
    for sheet in workbook.sheets_metadata:
        if sheet.typ != SheetTypeEnum.WorkSheet:
            continue
        yield sheet_mark(sheet.name)
        for number, row in enumerate(workbook.get_sheet_by_name(sheet.name).to_python(skip_empty_area=False), 1):
            cells = [_cell_text(cell) for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield f"row {number}: {' | '.join(cells)}"


def _cell_text(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.15g}"  # Excel's own precision, so 3 is not 3.0, nor 0.3 0.30000000000000004
    return " ".join(str(value).splitlines())
