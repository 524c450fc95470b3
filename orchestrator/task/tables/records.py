"""Reads the tables whose rows name their own fields: JSON Lines, a JSON array, and Parquet."""

from __future__ import annotations

import json
import math
import re
import shlex
from collections.abc import Iterator
from typing import Any

from budgets.errors import ConfigError
from orchestrator.task.problems import listing
from orchestrator.task.schema import MAX_INTENTS
from orchestrator.task.tables.table import MAX_TABLE_BYTES, Reading, Table, column_key, too_many_intents
from workers.runtime.extras import command_to_add

_MOST_OBJECTS = 10 * MAX_INTENTS
_BETWEEN_VALUES = re.compile(r"[\s\ufeff]*")  # files that were joined keep their byte-order marks


def read_json(text: str, reading: Reading) -> Table:
    """Reads each JSON value as a row, even one that spans lines. A file that is one array gives its items."""
    table = Table(reading.name, "line")
    for line, value in _values(text, reading):
        table.add(line, value)
    if len(table.rows) == 1 and (items := _items_of(table.rows[0], reading)) is not None:
        table = Table(reading.name, "item")
        for number, item in enumerate(items, 1):
            table.add(number, item)
    table.columns = {key: key for row in table.rows if isinstance(row, dict) for key in row}
    return table


def _values(text: str, reading: Reading) -> Iterator[tuple[int, Any]]:
    keys: dict[str, str] = {}
    objects = 0  # in the value that is being read

    def as_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        nonlocal objects
        if (objects := objects + 1) > _MOST_OBJECTS:
            advice = f"A task takes at most {MAX_INTENTS:,} rows. Split the table, or save it as JSON Lines"
            raise ConfigError(f"{reading.name} has more than {_MOST_OBJECTS:,} objects in one value. {advice}")
        row = {keys.setdefault(key, key): value for key, value in pairs}  # so that rows share their keys' memory
        if len(row) < len(pairs):
            reading.warn(f"{reading.name}: an object repeats a key, and its last value was taken.")
        return row

    decoder = json.JSONDecoder(parse_constant=lambda _: None, object_pairs_hook=as_object, strict=False)
    line, start, end = 1, 0, 0
    while (position := _next_value(text, end)) < len(text):
        line, start, objects = line + text.count("\n", start, position), position, 0
        try:
            value, end = decoder.raw_decode(text, start)
        except ConfigError:
            raise
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", "too large or too deep")
            line = getattr(error, "lineno", line) if text[start] == "[" else line
            advice = _advice(text, getattr(error, "pos", start))
            raise ConfigError(f"{reading.name}:{line}: not valid JSON ({cause}). {advice}") from None
        yield line, value


def _advice(text: str, position: int) -> str:
    if text.startswith("```", position):
        return "Remove the lines that start with ```"
    if text.startswith(("//", "/*", "#"), position):
        return "Remove the comment"
    if text.startswith(("}", "]"), position) and text[max(position - 200, 0) : position].rstrip().endswith(","):
        return f"Remove the comma before the {text[position]}"
    return "The file must be one array, or have one value on each line"


def _next_value(text: str, position: int) -> int:
    space = _BETWEEN_VALUES.match(text, position)
    return space.end() if space else position


def _items_of(value: Any, reading: Reading) -> list[Any] | None:
    """Returns the rows in a file's only value: an array, or an object around one, as APIs give them."""
    if not isinstance(value, dict):
        return value if isinstance(value, list) else None
    wanted = set(map(column_key, reading.wanted))
    own = {column_key(key): field for key, field in value.items()}
    is_lines = not reading.name.lower().removesuffix(".gz").endswith(".json")
    if len(own) > 1 and all(isinstance(field, dict) and "0" in field for field in own.values()):
        advice = 'Save it by rows, as pandas does with to_json(orient="records")'
        raise ConfigError(f"{reading.name} holds a table column by column. {advice}")
    if is_lines and wanted <= own.keys():
        return None
    arrays = {
        key: field
        for key, field in value.items()
        if isinstance(field, list) and field and isinstance(field[0], dict)
        if not wanted or wanted & set(map(column_key, field[0]))
    }
    if len(arrays) > 1:
        raise ConfigError(f"{reading.name} has several arrays of rows. Save one alone. {listing(list(arrays), 'keys')}")
    if not (arrays or is_lines):
        reading.warn(f"{reading.name} is one object, so it is one row. For several, save an array of objects.")
    return next(iter(arrays.values()), None)


def read_parquet(data: bytes, reading: Reading) -> Table:
    try:
        import pyarrow  # type: ignore[import-untyped]
        import pyarrow.parquet  # type: ignore[import-untyped]
    except ImportError:
        advice = f"Save the table as CSV, or run: {shlex.join(command_to_add(['pyarrow']))}"
        raise ConfigError(f"{reading.name} is Parquet, which needs the package pyarrow. {advice}") from None
    table, size = Table(reading.name, "row"), 0
    try:
        file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(data))
        if file.metadata.num_rows > MAX_INTENTS:
            raise too_many_intents()
        table.columns = {name: name for name in file.schema_arrow.names}
        if len(table.columns) < len(file.schema_arrow.names):
            raise ConfigError(f"{reading.name} has two columns of the same name. Rename one")
        for batch in file.iter_batches(batch_size=1000):
            if (size := size + batch.nbytes) > MAX_TABLE_BYTES:
                raise too_many_intents()
            for row in batch.to_pylist():
                table.add(len(table.rows) + 1, _as_json(row))
    except (pyarrow.ArrowException, OSError, OverflowError, ValueError) as error:
        if isinstance(error, ConfigError):
            raise
        raise ConfigError(f"{reading.name} cannot be read as Parquet: {str(error)[:200].rstrip('.')}") from None
    return table


def _as_json(value: Any) -> Any:
    """Returns a value that JSON can hold. Dates and decimals become their text."""
    if isinstance(value, dict):
        return {key: _as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, bytes):
        return value.decode("utf-8", "replace")
    return value if value is None or isinstance(value, str | int) else str(value)
