"""Writes that commit together, gathered so that each kind of row takes one statement."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime
from typing import Any, Literal, NamedTuple

from pydantic_core import to_json
from sqlalchemy import BigInteger, Integer

from orchestrator.store.schema import metadata
from orchestrator.store.values import clean_text, time_text
from workers.journal import Row

KEYS = {name: tuple(table.primary_key.columns.keys()) for name, table in metadata.tables.items()}
# A number too large for its column, such as a priority that a model made up, must not cost the whole batch.
_LARGEST = {
    name: {
        c.name: 2**62 if isinstance(c.type, BigInteger) else 2**31 - 1 for c in table.c if isinstance(c.type, Integer)
    }
    for name, table in metadata.tables.items()
}


class Shape(NamedTuple):
    verb: Literal["insert", "update"]
    table: str
    columns: tuple[str, ...]


class Batch:
    def __init__(self) -> None:
        self._inserts: dict[tuple[Any, ...], Row] = {}
        self._updates: dict[tuple[Any, ...], Row] = {}

    def __bool__(self) -> bool:
        return bool(self._inserts or self._updates)

    def insert(self, table: str, row: Row) -> None:
        self._inserts.setdefault((table, *[row[name] for name in KEYS[table]]), row)

    def update(self, table: str, row: Row) -> None:
        """`row` is the primary key and the new values."""
        queued = self._updates.setdefault((table, *[row[name] for name in KEYS[table]]), row)
        if queued is not row and (table != "llm_usage" or _may_follow(queued.get("status"), row.get("status"))):
            queued.update(row)

    def groups(self) -> Iterator[tuple[Shape, str]]:
        """Each shape with its rows as a JSON array. Inserts come first, as an update may be of a row among them."""
        shapes: dict[tuple[Any, ...], list[Row]] = {}
        for verb, queued in (("insert", self._inserts), ("update", self._updates)):
            for key, row in queued.items():
                shapes.setdefault((verb, key[0], tuple(row)), []).append(_storable(key[0], row))
        for shape, rows in shapes.items():
            yield Shape(*shape), to_json(rows, inf_nan_mode="null").decode()


def _may_follow(status: str | None, new: str | None) -> bool:
    """A usage row settles once, also when two of its updates meet in one batch."""
    return new is None or status in (None, "pending") or (status == "unknown" and new != "pending")


def _storable(table: str, row: Row) -> Row:
    stored = row.copy()
    for name, value in row.items():
        if isinstance(value, str):
            if "\x00" in value or not value.isascii():
                stored[name] = clean_text(value)
        elif isinstance(value, datetime):
            stored[name] = time_text(value)
        elif type(value) is int and not -(2**31) < value < 2**31 and (largest := _LARGEST[table].get(name)):
            stored[name] = max(-largest, min(value, largest))
    return stored
