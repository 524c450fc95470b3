"""What the commands that read the database share: their options, and tables, JSON and CSV that are safe to show."""

from __future__ import annotations

import csv
import io
import json
import math
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from decimal import Decimal
from typing import TYPE_CHECKING, Annotated, Any

import typer

from budgets.errors import ConfigError
from orchestrator.cli.completion import pool_names, task_ids
from orchestrator.cli.find_database import find_database
from orchestrator.text.formulas import not_a_formula
from orchestrator.text.terminal import printable

if TYPE_CHECKING:
    from orchestrator.store.database import Database

DatabaseOption = Annotated[
    str | None,
    typer.Option(
        "--database",
        metavar="URL",
        help="sqlite:///FILE or postgresql://... Default: ORCHESTRATE_DATABASE_URL, else .orchestrate/orchestrate.db.",
    ),
]
TaskArgument = Annotated[
    str,
    typer.Argument(metavar="TASK_ID", help="As `orchestrate list` shows it, or its start.", autocompletion=task_ids),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
CsvOption = Annotated[bool, typer.Option("--csv", help="Print CSV that is safe to open in a spreadsheet.")]
PoolFilter = Annotated[
    str | None, typer.Option(metavar="NAME", help="Only this pool and those inside it.", autocompletion=pool_names)
]
LabelFilter = Annotated[
    list[str] | None, typer.Option(metavar="NAME=VALUE", help="Only tasks with this label. May be repeated.")
]
MOMENTS = "A UTC month, date or time (2026-03, 2026-03-31), or a span back from now (24h, 7d)."

_WIDEST_PADDING = 60


@contextmanager
def opened(flag: str | None, *, create: bool = False, search_parents: bool = True) -> Iterator[Database]:
    """Open the database of a command that has no task file. Only one that reads looks in the folders above."""
    from orchestrator.store.database import open_database
    from orchestrator.store.faults import driver_error, explain
    from orchestrator.store.urls import DEFAULT_FILE, default_file_above

    url = find_database(flag, search_parents=search_parents and not create)
    if create and url is None and not DEFAULT_FILE.exists() and (above := default_file_above()):
        print_warnings([f"This starts a new database in this folder. To change the one above, add --database {above}."])
    with open_database(url, create=create) as db:
        try:
            yield db
        except Exception as error:
            if driver_error(error) is None:
                raise
            raise ConfigError(f"The database {db.label} failed: {explain(error)}.") from None


def print_warnings(warnings: Iterable[str]) -> None:
    for warning in warnings:
        typer.echo(f"warning: {printable(warning)}", err=True)


def one_format(as_json: bool, as_csv: bool) -> None:
    if as_json and as_csv:
        raise ConfigError("Give --json or --csv, not both.")


def print_pieces(pieces: Iterable[str]) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    sys.stdout.writelines(pieces)
    sys.stdout.flush()  # here typer ends quietly on a closed pipe; at exit Python would complain


def print_lines(*lines: str) -> None:
    print_pieces(f"{printable(line)}\n" for line in lines)


def plain(value: Any) -> Any:
    """A value as JSON can hold it, the same from either database."""
    if isinstance(value, Decimal):
        value = int(value) if value.is_finite() and value == value.to_integral_value() else float(value)
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, datetime):
        return value.isoformat(" ", "microseconds")
    return value.hex() if isinstance(value, bytes | memoryview) else str(value)


def print_json(value: Any) -> None:
    print_pieces([json.dumps(plain(value), indent=2), "\n"])


def print_json_rows(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """An array of objects, one a line, written as the rows arrive. A repeated column name gets a suffix."""
    names: list[str] = []
    for column in columns:
        choices = (column, *(f"{column}_{number}" for number in range(2, len(columns) + 2)))
        names.append(next(name for name in choices if name not in names))

    def pieces() -> Iterator[str]:
        opening = "["
        for row in rows:
            yield f"{opening}\n  {json.dumps(dict(zip(names, map(plain, row), strict=True)))}"
            opening = ","
        yield "[]\n" if opening == "[" else "\n]\n"

    print_pieces(pieces())


def _text(value: Any) -> str:
    if isinstance(value, float):
        return format(Decimal(repr(value)), "f")  # 0.000003, not 3e-06
    if isinstance(value, list | dict):
        return json.dumps(value)
    return "" if value is None else printable(str(value))


def _csv_cell(value: Any) -> str:
    text = _text(value)
    return not_a_formula(text) if isinstance(value, str) else text


def print_csv(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    def lines(part: Iterable[Sequence[Any]]) -> Iterator[str]:
        for row in part:
            line = io.StringIO()
            csv.writer(line, lineterminator="\n").writerow(_csv_cell(plain(value)) for value in row)
            yield line.getvalue()

    print_pieces(lines([columns]))
    print_pieces(lines(rows))


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def print_table(columns: Sequence[str], rows: Iterable[Sequence[Any]], *, right: Collection[str] = ()) -> None:
    """Print a line for each row, with nothing cut. Numbers, and the columns named in `right`, align right."""
    values = [[plain(value) for value in row] for row in rows]
    cells = [[_text(value).replace("\n", "\\n").replace("\t", " ") for value in row] for row in (columns, *values)]
    widths = [min(max(_width(row[i]) for row in cells), _WIDEST_PADDING) for i in range(len(columns))]
    numeric = [
        name in right or any(isinstance(row[i], int | float) for row in values) for i, name in enumerate(columns)
    ]

    def line(row: list[str]) -> str:
        gaps = (" " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True))
        padded = (gap + cell if flush else cell + gap for cell, gap, flush in zip(row, gaps, numeric, strict=True))
        return "  ".join(padded).rstrip() + "\n"

    print_pieces(map(line, cells))
