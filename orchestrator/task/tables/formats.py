"""Chooses a table's reader by the name of its file."""

from __future__ import annotations

import gzip
import io
import zlib
from pathlib import Path, PurePath

from budgets.errors import ConfigError
from orchestrator.task.files import MEGABYTE, read_bytes, readable
from orchestrator.task.schema import MAX_INTENTS
from orchestrator.task.tables.delimited import read_delimited
from orchestrator.task.tables.records import read_json, read_parquet
from orchestrator.task.tables.sheets import read_sheet
from orchestrator.task.tables.table import MAX_TABLE_BYTES, Reading, Table, too_many_intents
from workers.documents.decoding import decode

MAX_LINES, MAX_CELLS = 3_000_000, 10_000_000
_DELIMITED = (".csv", ".tsv", ".tab", ".psv")
_JSON_LINES = (".jsonl", ".ndjson")
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_PARQUET = (".parquet", ".pq")
_GZIP_SIGNATURE, _ZIP_SIGNATURE = b"\x1f\x8b", b"PK\x03\x04"


def suffix_of(name: str) -> str:
    return PurePath(name.lower().removesuffix(".gz")).suffix


def is_table(name: str) -> bool:
    """Whether the name is that of a table and nothing else. A .json or .txt file may be a table or a document."""
    return suffix_of(name) in (*_DELIMITED, *_JSON_LINES, *_WORKBOOKS, *_PARQUET)


def read_table(path: Path, reading: Reading) -> Table:
    name, suffix = reading.name, suffix_of(reading.name)
    data = read_bytes(path, MAX_TABLE_BYTES, name)
    if data.startswith(_GZIP_SIGNATURE):
        data = _unpacked(data, name)
    with readable():
        if suffix in _PARQUET:
            table = read_parquet(data, reading)
        elif suffix in _WORKBOOKS or data.startswith(_ZIP_SIGNATURE):  # people rename a workbook to .csv
            table = read_sheet(data, reading)
        else:
            is_json = suffix in (*_JSON_LINES, ".json")
            _refuse_too_many_parts(data, name, is_json)
            text = decode(data, name, reading.encoding, reading.warn)
            del data
            table = (read_json if is_json else read_delimited)(text, reading)
    if len(table.rows) == len(table.skipped):
        raise ConfigError(f"{name} has no rows{' below its header' if table.columns else ''}")
    return table


def _refuse_too_many_parts(data: bytes, name: str, is_json: bool) -> None:
    """Each line or cell takes some 60 bytes of memory however short it is, so they are counted before any is parsed."""
    advice = f"A task takes at most {MAX_INTENTS:,} rows: split the table, or remove what is not needed"
    if max(map(data.count, b"\r\n")) > (MAX_CELLS if is_json else MAX_LINES):
        raise ConfigError(f"{name} has more than {MAX_CELLS if is_json else MAX_LINES:,} lines. {advice}")
    filled = data if is_json else data.rstrip(b",;\t| \r\n")  # Excel can add a million empty rows
    # With no quotes each line is a row, and a table may skip ten for each that it keeps.
    if not is_json and b'"' not in filled and filled.count(b"\n") > 11 * MAX_INTENTS:
        raise too_many_intents()
    if (sum(map(filled.count, b",[{")) if is_json else max(map(filled.count, b",;\t|"))) > MAX_CELLS:
        raise ConfigError(f"{name} has more than {MAX_CELLS:,} cells or values. {advice}")


def _unpacked(data: bytes, name: str) -> bytes:
    try:
        unpacked = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_TABLE_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise ConfigError(f"{name} is a broken gzip file: {error}") from None
    if len(unpacked) > MAX_TABLE_BYTES:
        raise ConfigError(f"{name} unpacks to more than the limit of {MAX_TABLE_BYTES // MEGABYTE} MB")
    return unpacked
