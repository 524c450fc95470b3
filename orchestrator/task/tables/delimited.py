"""Reads CSV, TSV and their like, as people and programs write them."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from budgets.errors import ConfigError
from orchestrator.task.tables.cell_formats import typed_format
from orchestrator.task.tables.grid import build_table, find_grid
from orchestrator.task.tables.layout import ONE_COLUMN, SAMPLE_ROWS, GridRow
from orchestrator.task.tables.table import Reading, Table, places

_DELIMITERS = ",;\t|"
_DELIMITER_NAMES = {"tab": "\t", "none": ONE_COLUMN}
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?[ ,;\t]*\s*', re.IGNORECASE)
_QUOTED = re.compile(r'"[^"]*"')
_MOST_COLUMNS = 100_000
_LINE = re.compile(r"[^\n]*\n|[^\n]+")


def read_delimited(text: str, reading: Reading) -> Table:
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    # Files that were joined mix their line ends and keep their byte-order marks. MS-DOS marks the end.
    lines = _LINE.findall(re.sub(r"\r+\n|\r", "\n", text.removesuffix("\x1a")).replace("\n\ufeff", "\n"))
    while lines and not lines[-1].strip(f"{_DELIMITERS} \n"):  # Excel can add a million of these
        lines.pop()
    if lines and lines[0].startswith("```"):
        raise ConfigError(f"{reading.name}:1: this is a Markdown code fence. Remove the lines that start with ```")
    for number, line in enumerate(lines, 1):
        if len(line) > _MOST_COLUMNS and max(map(_QUOTED.sub("", line).count, _DELIMITERS)) > _MOST_COLUMNS:
            raise ConfigError(f"{reading.name}:{number}: this line has more than {_MOST_COLUMNS:,} cells")
    delimiters = _DELIMITERS + ONE_COLUMN
    if lines and (declared := _SEPARATOR_LINE.fullmatch(lines[0])):
        delimiters, lines[0] = declared[1] + ONE_COLUMN, "\n"
    if given := reading.settings.delimiter:
        delimiters = _DELIMITER_NAMES.get(given, given)
    samples: dict[str, list[GridRow]] = {delimiter: [] for delimiter in delimiters}
    for delimiter, rows in samples.items():
        with suppress(ConfigError):  # under the right delimiter, it is raised again when all the rows are read
            filled = (row for row in _CsvParser(lines, delimiter, reading.name).rows() if row.filled)
            rows.extend(islice(filled, SAMPLE_ROWS + (reading.settings.header or 0)))
    grid = find_grid(samples, reading, "line")
    parser = _CsvParser(lines, grid.delimiter if grid else delimiters[0], reading.name)
    if grid is None:
        any(row.filled for row in parser.rows())  # raises, unless the file is empty
        return Table(reading.name, "line")
    table = build_table(parser.rows(), grid, reading, "line")
    for key in table.columns:
        if number_format := typed_format((row.get(key, "") for row in table.rows), grid.delimiter):
            table.formats[key] = [(0, number_format)]
    if parser.as_typed:
        kept = places("line", parser.as_typed)
        reading.warn(f"{reading.name}: the quotes in {kept} do not enclose a cell, so they were kept as text.")
    if parser.joined:
        joined = places("line", parser.joined)
        reading.warn(
            f"{reading.name}: a quoted cell that starts in {joined} takes in lines that look like rows. "
            'If the quote is part of the text, write it as "" inside a quoted cell.'
        )
    return table


class _CsvParser:
    """Splits lines into cells. Where quotes break the rules of CSV, it tries the other ways in which they are meant."""

    def __init__(self, lines: list[str], delimiter: str, name: str) -> None:
        self._lines, self._delimiter, self._name = lines, delimiter, name
        # Few programs quote the cells of a TSV, so there a quote is likelier to be text.
        self._is_tsv = delimiter == "\t" or (delimiter == ONE_COLUMN and ".tsv" in name.lower())
        self._width = 0  # the most cells of any row so far
        self.as_typed: list[int] = []  # lines whose quotes were taken as text
        self.joined: list[int] = []  # lines that begin a cell which may have swallowed rows

    def rows(self) -> Iterator[GridRow]:
        index = 0
        while index < len(self._lines):
            line = self._lines[index]
            cells, count = self._quoted_record(index) if '"' in line else (line.split(self._delimiter), 1)
            self._width = max(self._width, len(cells))
            yield GridRow(index + 1, [cell.strip() for cell in cells])
            index += count

    def _quoted_record(self, index: int) -> tuple[list[str], int]:
        """Returns the cells of the record that starts at this line, and how many lines it takes."""
        try:
            cells, count = self._parse(index, None)
        except csv.Error as error:
            return self._irregular_record(index, error)
        if count == 1:
            return cells, count
        lines = self._as_rows(index, count)
        if lines and self._delimiter == "\t":  # no cell has a row's worth of tabs in each of its lines
            self.as_typed.append(index + 1)
            return lines[0], 1
        if self._delimiter == ONE_COLUMN:
            in_doubt = self._is_tsv or cells[0][-1].isdigit()  # as in 7"
        elif lines:
            in_doubt = len(lines[0]) > 2 or all(re.fullmatch(r"\S*\d", line[0]) for line in lines)
        else:
            in_doubt = self._delimiter == "\t" and any("\t" in cell for cell in cells)
        if in_doubt:
            self.joined.append(index + 1)
        return cells, count

    def _irregular_record(self, index: int, error: csv.Error) -> tuple[list[str], int]:
        line = self._lines[index]
        if self._delimiter != ONE_COLUMN and any('\\"' in other for other in self._lines[index : index + SAMPLE_ROWS]):
            with suppress(csv.Error):  # Spark and MySQL write a quote as \"
                cells, count = self._parse(index, "\\")
                if len(cells) == self._width and '\\"' in "".join(self._lines[index : index + count]):
                    return cells, count
        with suppress(csv.Error):  # spaces after a closing quote, as when columns are lined up
            tight = re.sub(rf'" +(?={re.escape(self._delimiter)}|$)', '"', line)
            return next(csv.reader([tight], delimiter=self._delimiter, skipinitialspace=True, strict=True)), 1
        cells = line.split(self._delimiter)
        if self._is_tsv or not any(cell.count('"') % 2 for cell in cells):
            self.as_typed.append(index + 1)
            return cells, 1
        advice = 'Close each quoted cell, and write a quote inside one as ""'
        raise ConfigError(f"{self._name}:{index + 1}: not valid CSV ({error}). {advice}") from None

    def _parse(self, index: int, escape: str | None) -> tuple[list[str], int]:
        rest = (self._lines[position] for position in range(index, len(self._lines)))
        reader = csv.reader(rest, delimiter=self._delimiter, escapechar=escape, skipinitialspace=True, strict=True)
        return next(reader), reader.line_num

    def _as_rows(self, index: int, count: int) -> list[list[str]] | None:
        """Returns these lines split with no regard to quotes, if each of them then has a cell for every column."""
        lines = [line.split(self._delimiter) for line in self._lines[index : index + count] if line.strip()]
        return lines if self._width > 1 and all(len(line) == self._width for line in lines) else None
