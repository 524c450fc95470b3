"""Joins the results of later steps to the rows that they came from."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from sqlalchemy import Connection, select

from orchestrator.store.schema import intents
from workers.models.messages import Json


class StepRows:
    """A task's stored later steps, read once through in the order of their rows."""

    def __init__(self, connection: Connection, task_id: str) -> None:
        query = select(intents).where(intents.c.task_id == task_id, intents.c.row_of.is_not(None))
        query = query.order_by(intents.c.row_of, intents.c.number)
        self._rows = iter(connection.execute(query, execution_options={"yield_per": 1000}))
        self._next = next(self._rows, None)

    def of(self, number: int) -> Iterator[Any]:
        while self._next is not None and self._next.row_of == number:
            yield self._next
            self._next = next(self._rows, None)


class StepColumns:
    """Gives each field of a later step a column of its own. One whose name is taken goes under its step's name."""

    def __init__(self, entries: Sequence[Json], columns: dict[str, None]) -> None:
        """`columns` are those of the results so far, and the new ones are added to it."""
        self._entries, self._columns = entries, columns
        self._names: dict[tuple[int, str], str] = {}
        for seed, entry in enumerate(entries):
            if entry.get("each_result_of"):
                self.named(seed, (entry.get("output_schema") or {}).get("properties") or {"result": None})

    def named(self, seed: int | None, fields: Mapping[str, Any]) -> dict[str, Any]:
        assert seed is not None
        for field in fields:
            if (seed, field) not in self._names:
                name = field
                while name in self._columns:
                    name = f"{self._entries[seed].get('name') or f'step{seed + 1}'}_{name}"
                self._names[seed, field], self._columns[name] = name, None
        return {self._names[seed, field]: value for field, value in fields.items()}
