"""Reads a provider's usage or cost export."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import NamedTuple

from budgets.amounts import NANO
from budgets.errors import ConfigError
from orchestrator.task.problems import listing
from orchestrator.task.schema import TableSection
from orchestrator.task.tables.cells import is_labelled_total
from orchestrator.task.tables.formats import read_table
from orchestrator.task.tables.table import Reading, column_key

_DAY_COLUMNS = {"usage date utc": "anthropic", "start time iso": "openai", "start time": "openai"}
_MODEL_COLUMNS = ("model version", "model", "line item")
_COST_COLUMNS = ("list price usd", "cost usd", "amount value")  # our rows are at list prices, so those come first
# OpenAI's input includes its cache buckets, and Anthropic's are columns that add up.
_TOKEN_COLUMN = re.compile(r"(input|output) tokens|usage (input|output) tokens.*")
_UNIX_TIME = re.compile(r"\d{10}(\.0+)?")
_NOTHING = ("", "-", "--", "n/a", "null", "none")
_SLASHED = ("%m/%d/%Y", "%d/%m/%Y", "%m/%d/%y", "%d/%m/%y", "%m-%d-%Y", "%d-%m-%Y")
_DATE_FORMS = (*_SLASHED, "%d.%m.%Y", "%d.%m.%y", "%Y/%m/%d", "%d-%b-%Y", "%d-%b-%y", "%d %b %Y", "%b %d, %Y")
_NUMBERS = {
    point: re.compile(
        rf"(?a)[-+]?(\d*|[1-9]\d{{0,2}}(?:[{group} ']\d{{3}})+)(?:[{point}](\d*))?(?:[eE]([-+]?\d{{1,4}}))?"
    )
    for point, group in (".,", ",.")
}

ExportColumn = Mapping[int, str]  # a column, by the line of the file


class BilledLine(NamedTuple):
    """One line of an export. Amounts are tokens or nano-dollars."""

    day: date
    model: str  # empty if the line names none
    amount: int
    rounding: int  # the most by which the true amount may differ


@dataclass(frozen=True)
class UsageExport:
    """What a provider says that it billed."""

    provider: str
    in_dollars: bool  # or else in tokens
    first_day: date
    last_day: date
    charges: Sequence[BilledLine]


def read_export(path: Path) -> UsageExport:
    name, (day_column, rows) = str(path), _rows(path)
    names = list(dict.fromkeys(column for row in rows.values() for column in row))

    def column(*choices: str) -> dict[int, str]:
        return {line: next(filter(None, map(row.get, choices)), "") for line, row in rows.items()}

    in_dollars = any(each in names for each in _COST_COLUMNS)
    tokens = [each for each in names if _TOKEN_COLUMN.fullmatch(each)]
    if not in_dollars and not all(any(side in each for each in tokens) for side in ("input", "output")):
        raise _not_an_export(name, names)
    for line, currency in column("amount currency").items():
        if currency.lower() not in ("", "usd"):
            raise ConfigError(f"{name}:{line}: the amount is in {currency!r}, and the rows are in US dollars.")
    days, models = _days(name, column(day_column)), column(*_MODEL_COLUMNS)
    for line, end in column("end time").items():
        start = rows[line].get("start time", "")
        if _UNIX_TIME.fullmatch(start) and _UNIX_TIME.fullmatch(end) and float(end) - float(start) > 86_400:
            raise ConfigError(f"{name}:{line}: this line covers more than a day. Export it by day.")
    measures = [column(*_COST_COLUMNS)] if in_dollars else map(column, tokens)
    charges = [
        BilledLine(days[line], _model(models[line]), amount, rounding)
        for cells in measures
        for line, amount, rounding in _amounts(name, cells, in_dollars)
    ]
    return UsageExport(_DAY_COLUMNS[day_column], in_dollars, min(days.values()), max(days.values()), charges)


def _rows(path: Path) -> tuple[str, dict[int, dict[str, str]]]:
    """Returns the column of days, by which the header is found, and the rows by their line, less any totals."""
    problem = None
    for day_column in _DAY_COLUMNS:
        try:
            # Its warnings are of titles and totals, which an export may well have.
            table = read_table(path, Reading(str(path), [day_column], TableSection(), None, lambda _: None))
        except ConfigError as error:
            problem = problem or error
            continue
        keys = {key: column_key(name) for key, name in table.columns.items()}
        if day_column not in keys.values():
            problem = problem or _not_an_export(str(path), list(keys.values()))
            continue
        rows = {}
        for index, (line, row) in enumerate(zip(table.numbers, table.rows, strict=True)):
            if index not in table.skipped and isinstance(row, dict):
                cells = {column: _text(row.get(key)) for key, column in keys.items()}
                if not is_labelled_total([*filter(None, cells.values())][:1]):
                    rows[line] = cells
        if rows:
            return day_column, rows
    raise problem or ConfigError(f"{path} has no rows below its header")


def _text(cell: object) -> str:
    text = "" if cell is None else " ".join(str(cell).split())
    return "" if text.lower() in _NOTHING else text


def _not_an_export(name: str, columns: Sequence[str]) -> ConfigError:
    return ConfigError(
        f"{name} is not a usage or cost export of OpenAI or Anthropic. Those have start_time_iso or usage_date_utc, "
        f"and either input and output tokens, amount_value or cost_usd. {listing(columns, 'columns')}"
    )


def _model(cell: str) -> str:
    """OpenAI's line items read as `batch api | gpt-5-mini, cached input`."""
    return cell.rpartition("|")[2].partition(",")[0].strip()


def _days(name: str, cells: ExportColumn) -> dict[int, date]:
    """A spreadsheet rewrites dates in its own way, so the whole column decides which comes first, day or month."""
    readers: list[Callable[[str], date]] = [_iso_day, *(partial(_day_as, form) for form in _DATE_FORMS)]
    texts, readings = set(cells.values()), list[dict[str, date]]()
    for read in readers:
        readings.append({})
        for text in texts:
            with suppress(ValueError, OverflowError):
                readings[-1][text] = read(text)
    best = max(readings, key=len)
    for line, text in cells.items():
        place = f"{name}:{line}"
        if text not in best:
            raise ConfigError(f"{place}: cannot read {text!r} as a day. Write days as 2026-03-31.")
        if other := next((r[text] for r in readings if len(r) == len(texts) and r[text] != best[text]), None):
            raise ConfigError(f"{place}: {text!r} could be {best[text]} or {other}. Write days as 2026-03-31.")
    return {line: best[text] for line, text in cells.items()}


def _iso_day(text: str) -> date:
    if _UNIX_TIME.fullmatch(text):
        return datetime.fromtimestamp(float(text), UTC).date()
    if re.fullmatch(r"[45]\d{4}(\.\d+)?", text):  # a spreadsheet's count of days
        return date(1899, 12, 30) + timedelta(days=int(float(text)))
    moment = datetime.fromisoformat(text.removesuffix(" UTC"))
    return (moment.astimezone(UTC) if moment.tzinfo else moment).date()


def _day_as(form: str, text: str) -> date:
    return datetime.strptime(re.sub(r",? \d\d?:\d\d(:\d\d)?( [AP]M)?$", "", text), form).date()


def _amounts(name: str, cells: ExportColumn, in_dollars: bool) -> Iterator[tuple[int, int, int]]:
    """Yields each line that has an amount, with the amount and its rounding. The column decides its decimal mark."""
    texts = {line: re.sub(r"(?i)(US)?\$|USD", "", text).strip() for line, text in cells.items()}
    readings = [{line: _number(text, point) for line, text in texts.items() if text} for point in _NUMBERS]
    if not in_dollars:  # tokens are whole, so three digits after a mark are thousands
        for reading in readings:
            reading |= {line: None for line, n in reading.items() if n is not None and (n % 1 or _place(n) == -3)}
    faults = [[line for line, number in reading.items() if number is None] for reading in readings]
    if all(faults):
        line = min(faults, key=len)[0]
        raise ConfigError(f"{name}:{line}: cannot read {cells[line]!r} as {'dollars' if in_dollars else 'tokens'}.")
    for line, number in readings[bool(faults[0])].items():
        assert number is not None
        if not any(faults) and "," in texts[line] and number != readings[1][line]:
            raise ConfigError(f"{name}:{line}: {cells[line]!r} could be {number} or {readings[1][line]}. Write one.")
        if in_dollars:  # a spreadsheet drops the zeros at the end, but nobody rounds to less than cents
            yield line, round(number * NANO), int(Decimal(NANO).scaleb(min(_place(number), -2)) / 2) + 1
        else:
            yield line, int(number), 10 ** _place(number) // 2 if _place(number) > 0 else 0


def _number(text: str, point: str) -> Decimal | None:
    found = _NUMBERS[point].fullmatch(text)
    if not found or not (found[1] or found[2]):
        return None
    number = Decimal(f"{re.sub(r'[^0-9]', '', found[1])}.{found[2] or ''}e{found[3] or 0}")
    return None if number.adjusted() > 18 else -number if text.startswith("-") else number


def _place(number: Decimal) -> int:
    """The power of ten of its last digit."""
    return int(number.as_tuple().exponent)
