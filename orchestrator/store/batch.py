"""Writes that commit together, gathered so that each kind of row takes one statement."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any, Literal, NamedTuple

from pydantic_core import PydanticSerializationError, to_json
from sqlalchemy import BigInteger, DateTime, Integer

from orchestrator.store.schema import metadata
from orchestrator.store.values import clean_row, time_text
from workers.runtime.records import Row

ROWS_A_STATEMENT = 500  # the database takes several times their size to read them
KEYS = {name: tuple(table.primary_key.columns.keys()) for name, table in metadata.tables.items()}
_TIMES = {name: {c.name for c in table.c if isinstance(c.type, DateTime)} for name, table in metadata.tables.items()}
# A number too large for its column, such as a priority that a model made up, must not cost the whole batch.
_LARGEST = {
    name: {
        c.name: 2**62 if isinstance(c.type, BigInteger) else 2**31 - 1 for c in table.c if isinstance(c.type, Integer)
    }
    for name, table in metadata.tables.items()
}


class RowShape(NamedTuple):
    """What the rows that share one statement have in common."""

    verb: Literal["insert", "update"]
    table: str
    columns: tuple[str, ...]


class Batch:
    """The writes of one commit. It keeps the rows that it is given, and may change them."""

    def __init__(self) -> None:
        self._inserts: dict[tuple[Any, ...], Row] = {}
        self._updates: dict[tuple[Any, ...], Row] = {}

    def __bool__(self) -> bool:
        return bool(self._inserts or self._updates)

    def insert(self, table: str, row: Row) -> None:
        self._inserts.setdefault((table, *[row[name] for name in KEYS[table]]), row)

    def update(self, table: str, row: Row) -> None:
        """Queue an update. `row` is the primary key and the new values."""
        queued = self._updates.setdefault((table, *[row[name] for name in KEYS[table]]), row)
        if queued is not row and (table != "llm_usage" or _may_follow(queued.get("status"), row.get("status"))):
            queued.update(row)

    def groups(self) -> Iterator[tuple[RowShape, str]]:
        """Yield each shape with its rows as a JSON array. Inserts come first, as an update may be of one of them."""
        shapes: dict[tuple[Any, ...], list[Row]] = {}
        for verb, queued in (("insert", self._inserts), ("update", self._updates)):
            for key, row in queued.items():
                shapes.setdefault((verb, key[0], tuple(row)), []).append(row)
        for fields, rows in shapes.items():
            shape = RowShape(*fields)
            for start in range(0, len(rows), ROWS_A_STATEMENT):
                yield shape, _as_json(shape, rows[start : start + ROWS_A_STATEMENT])


def _may_follow(status: str | None, new: str | None) -> bool:
    """Whether a usage row may go from `status` to `new`. It settles once, even within one batch."""
    return new is None or status in (None, "pending") or (status == "unknown" and new != "pending")


def _as_json(shape: RowShape, rows: list[Row]) -> str:
    """Make the rows storable, in place, and serialise them. It goes by column, as most columns need no check."""
    for name in shape.columns:
        if name in _TIMES[shape.table]:
            for row in rows:
                if isinstance(row[name], datetime):
                    row[name] = time_text(row[name])
        elif largest := _LARGEST[shape.table].get(name):
            for row in rows:
                if type(value := row[name]) is int and abs(value) > largest:
                    row[name] = largest if value > 0 else -largest
    with suppress(PydanticSerializationError, UnicodeEncodeError):  # a lone surrogate
        if b"\\u0000" not in (data := to_json(rows, inf_nan_mode="null")):
            return data.decode()
    return to_json(list(map(clean_row, rows)), inf_nan_mode="null").decode()
