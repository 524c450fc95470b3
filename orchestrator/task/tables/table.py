"""A table that has been read, whatever its format."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from budgets.errors import ConfigError
from orchestrator.task.schema import MAX_INTENTS, TableSection
from orchestrator.task.tables.cell_formats import FormatChanges
from workers.documents.decoding import Warn

MAX_TABLE_BYTES = 256_000_000
_MOST_LISTED = 5


@dataclass(frozen=True)
class Reading:
    """What a reader needs to know beside the file's bytes."""

    name: str  # what messages call the file
    wanted: Collection[str]  # the columns that the description names, which help to find the header
    settings: TableSection
    encoding: str | None
    warn: Warn


@dataclass
class Table:
    """The rows of a table in their order, those that will be skipped too."""

    name: str
    unit: str  # what `numbers` count: line, row or item
    columns: dict[str, str] = field(default_factory=dict)  # each key of a row, and its name as the file has it
    rows: list[Any] = field(default_factory=list)
    numbers: list[int] = field(default_factory=list)  # where each row is in the file
    skipped: dict[int, str] = field(default_factory=dict)  # the reason, by the index of the row
    has_header: bool = False
    formats: dict[str, FormatChanges] = field(default_factory=dict)  # by key, and then by the index of the row

    def add(self, number: int, row: Any, skipped: str | None = None) -> None:
        if skipped:
            self.skipped[len(self.rows)] = skipped
        self.rows.append(row)
        self.numbers.append(number)
        if len(self.rows) - len(self.skipped) > MAX_INTENTS or len(self.skipped) > 10 * MAX_INTENTS:
            raise too_many_intents()


def too_many_intents() -> ConfigError:
    limit = f"{MAX_INTENTS:,} intents, with {MAX_TABLE_BYTES // 10**6} MB of text in all"
    return ConfigError(f"a task may start with at most {limit}. Split it into several tasks")


def column_key(name: str) -> str:
    """Returns a column's name without its letter case, and with spaces, dashes and underscores alike."""
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFC", name).strip().casefold())


def places(unit: str, numbers: Sequence[int]) -> str:
    """Words places in a file, such as "lines 4, 9 and 12"."""
    shown = [str(number) for number in numbers[:_MOST_LISTED]]
    if len(numbers) > _MOST_LISTED:
        shown.append(f"{len(numbers) - _MOST_LISTED:,} more")
    return f"{unit} {shown[0]}" if len(shown) == 1 else f"{unit}s {', '.join(shown[:-1])} and {shown[-1]}"
