"""`--output`: writes a task's table of results as a CSV or Excel file."""

from __future__ import annotations

import csv
import errno
import json
import os
import re
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

from sqlalchemy.exc import SQLAlchemyError

from budgets.errors import ConfigError
from orchestrator.bulk.output_dir import replaced_in
from orchestrator.bulk.result_table import ResultTable
from orchestrator.options import Options
from orchestrator.outputs import refuse_overwriting, replacing
from orchestrator.result import Result
from orchestrator.store.database import Database
from orchestrator.store.faults import explain
from orchestrator.store.tasks import find_task
from orchestrator.task.tables.cell_formats import FormattedCell
from orchestrator.text.formulas import not_a_formula
from planner.ending import StopReason
from workers.documents.number_formats import EXACT_INTEGERS
from workers.models.messages import Json

OUTPUT = "--output: "  # opens what a result says of a table that was not written whole
_SUFFIXES = (".csv", ".xlsx")
_NEGATIVE_NUMBER = re.compile(r"-[$€£¥]?\d[\d.,]*(e[+-]?\d+)?(%| ?[$€£¥])?", re.IGNORECASE | re.ASCII)
_EXCEL_ROWS, _EXCEL_COLUMNS, _EXCEL_CHARS = 1_048_576, 16_384, 32_767
_NO_TOOLS: tuple[object, ...] = (None, "none", [])
_HEADER_BYTES = 1 << 20
_WIDEST_COLUMN = 60
_ROOM_FOR_FORMAT = 4  # a number that does not fit its column is shown as ####


def prepare_output(options: Options, db: Database, task: Json, inputs: Callable[[], Iterable[Path]]) -> Path | None:
    """Find out before any spend whether the outputs may be written, and where the table's file really is.

    `task` is as it is stored, and `inputs` gives the files that it names.
    """
    if options.output_dir:
        refuse_overwriting("--output-dir", replaced_in(options.output_dir), chain(db.files, inputs()))
    if (given := options.output) is None:
        return None
    if not isinstance(given, str | os.PathLike) or not str(given).lower().endswith(_SUFFIXES):
        raise ConfigError(f"--output: the name must end in .csv or .xlsx, and {str(given)[:200]!r} does not.")
    try:
        path = Path(os.path.realpath(os.path.expanduser(given)))
        refuse_overwriting("--output", [path], chain(db.files, inputs()))
        if path.exists() and not (path.is_file() and os.access(path, os.W_OK)):
            raise OSError(errno.EACCES, "it is not a file that may be replaced")
        if _workers_can_read(task, path) and not _is_empty_or_ours(path):
            raise OSError(errno.EEXIST, "it is in the workspace, where it may be a file that the task reads")
        path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent).close()
    except (OSError, UnicodeError) as error:
        raise ConfigError(f"--output: cannot write {given}: {_cause(error)}. Name another file.") from None
    return path


def _workers_can_read(task: Json, path: Path) -> bool:
    file = task["file"]
    roles = [file.get("workers", {}), *file.get("roles", {}).values()]
    has_tools = roles[0].get("tools") is None or any(r.get("agent") or r.get("tools") not in _NO_TOOLS for r in roles)
    return has_tools and path.is_relative_to(task["workspace"]) and path.exists()


def _is_empty_or_ours(path: Path) -> bool:
    """An earlier table of results has our column for the cost."""
    with suppress(zipfile.BadZipFile, KeyError, zlib.error), zipfile.ZipFile(path) as book:
        return b"cost_usd</t>" in book.open("xl/worksheets/sheet1.xml").read(_HEADER_BYTES)
    with path.open("rb") as file:
        return b"cost_usd" in (header := file.readline(_HEADER_BYTES)) or not header


def write_output(db: Database, result: Result, path: Path) -> Result:
    """Write the table at the path that `prepare_output` gave. Returns the result, failed if that was not possible."""
    try:
        if os.path.realpath(path.parent) != str(path.parent):  # in the workspace, a worker could have done that
            raise OSError(errno.ELOOP, "a link has taken its folder's place during the run")
        path.parent.mkdir(parents=True, exist_ok=True)
        spec = json.loads(find_task(db, result.task_id).spec)
        with replacing(path) as draft, db.read() as connection:
            table = ResultTable(connection, result.task_id, spec, priced=result.spent.usd is not None)
            write = _write_csv if path.suffix.lower() == ".csv" else _write_xlsx
            warnings = write(draft, table.header, table.rows())
    except (OSError, SQLAlchemyError) as error:
        problem = f"{OUTPUT}cannot write {path}: {_cause(error)}. The results are stored, and a resume writes them."
        if result.status == "failed":
            return replace(result, warnings=[*result.warnings, problem])
        return replace(result, status="failed", stop_reason=StopReason.ERROR.value, error=problem)
    return replace(result, warnings=[*result.warnings, *(OUTPUT + warning for warning in warnings)])


def _cause(error: Exception) -> str:
    return explain(error) if isinstance(error, SQLAlchemyError) else str(getattr(error, "strerror", None) or error)


def _write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> list[str]:
    # Without the byte-order mark, Excel takes UTF-8 for the local code page.
    with path.open("x", encoding="utf-8-sig", errors="replace", newline="") as file:
        csv.writer(file).writerows(map(_csv_cell, row) for row in chain([header], rows))
    return []


def _csv_cell(value: Any) -> str:
    if isinstance(value, FormattedCell):
        value = value.shown
    # A CSV's numbers are read as text, and must come back as they were.
    return not_a_formula(value) if isinstance(value, str) and not _NEGATIVE_NUMBER.fullmatch(value) else _text(value)


def _write_xlsx(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> list[str]:
    import xlsxwriter  # type: ignore[import-untyped]
    from xlsxwriter.exceptions import XlsxFileError  # type: ignore[import-untyped]

    cut = number = 0
    widths = [len(name) for name in header]
    try:
        with path.open("xb") as file, xlsxwriter.Workbook(file, {"constant_memory": True}) as workbook:
            sheet = workbook.add_worksheet("Results")
            sheet.freeze_panes(1, 0)
            # A cell of this format stays text even when someone edits it.
            as_text, bold = workbook.add_format({"num_format": "@"}), workbook.add_format({"bold": True})
            style_of = cache(lambda number_format: workbook.add_format({"num_format": number_format}))
            for number, row in enumerate(chain([header], rows)):
                if number >= _EXCEL_ROWS or len(row) > _EXCEL_COLUMNS:
                    raise OSError(errno.EFBIG, "the table is too large for Excel, so name a .csv file")
                for column, value in enumerate(row):
                    if isinstance(value, FormattedCell):
                        widths[column] = max(widths[column], len(str(value.shown)) + _ROOM_FOR_FORMAT)
                        sheet.write(number, column, value.value, style_of(value.number_format))
                    elif isinstance(value, bool):
                        sheet.write_boolean(number, column, value)
                    elif isinstance(value, float) or (isinstance(value, int) and abs(value) < EXACT_INTEGERS):
                        sheet.write_number(number, column, value)
                    elif text := _text(value):
                        cut += len(kept := _within_limit(text)) < len(text)
                        widths[column] = max(widths[column], len(text))
                        _write_text(sheet, number, column, kept, as_text if number else bold)
            for column, width in enumerate(widths):
                sheet.set_column(column, column, min(max(width + 3, 11), _WIDEST_COLUMN))
            sheet.autofilter(0, 0, number, len(header) - 1)
    except XlsxFileError as error:
        raise OSError(str(error)) from None
    return [f"{cut:,} cells were cut to Excel's limit of {_EXCEL_CHARS:,} characters. CSV has no limit."] if cut else []


def _within_limit(text: str) -> str:
    """Excel counts UTF-16 units, of which an emoji takes two. A lone surrogate becomes a question mark."""
    return text[:_EXCEL_CHARS].encode("utf-16-le", "replace")[: 2 * _EXCEL_CHARS].decode("utf-16-le", "ignore")


def _write_text(sheet: Any, row: int, column: int, text: str, style: Any) -> None:
    if text.startswith("<r>") and text.endswith("</r>"):  # XlsxWriter would put this in the file as markup
        sheet.write_rich_string(row, column, text[0], text[1], text[2:], style)
    else:
        sheet.write_string(row, column, text, style)


def _text(value: Any) -> str:
    if isinstance(value, float):
        return format(Decimal(repr(value)), "f")  # 0.000003, not 3e-06
    return value if isinstance(value, str) else "" if value is None else json.dumps(value, ensure_ascii=False)
