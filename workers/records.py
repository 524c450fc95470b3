"""Where a run's state is written. The root hands in a database; this floor knows only table names and rows."""

from __future__ import annotations

from datetime import datetime
from typing import Any, Protocol

Row = dict[str, Any]


class StorageError(Exception):
    """Writes can no longer be made durable, so nothing more may be spent."""


class Journal(Protocol):
    """One task's writes. All that is written between two awaits commits together, and in order with the rest."""

    task_id: str

    def insert(self, table: str, row: Row) -> None:
        """Queue a row. The journal adds `task_id`, and `pool` and `lease_id` where a table has them."""

    def update(self, table: str, key: Row, values: Row) -> None:
        """Queue new values for the row with this primary key, less `task_id`."""

    async def flush(self) -> None:
        """Return once all that was queued is durable, or raise StorageError."""

    def now(self) -> datetime:
        """The time in UTC, without a zone, as rows store it."""

    def new_id(self) -> str:
        """A short id that is unique within the task and sorts by time."""
