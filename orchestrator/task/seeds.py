"""Expands the task file's `intents` into the intents that are queued at the start."""

from __future__ import annotations

import filecmp
import json
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from budgets.errors import ConfigError
from budgets.ledger import DEFAULT_ROLE
from orchestrator.task.attached import file_groups
from orchestrator.task.files import MEGABYTE, find_files, is_glob, read_text, refuse_private
from orchestrator.task.load import Task
from orchestrator.task.problems import Problems, listing
from orchestrator.task.schema import MAX_INTENTS
from orchestrator.task.tables import column_key, csv_rows, jsonl_rows

MAX_ITEM_BYTES = 16 * MEGABYTE
MAX_TOTAL_BYTES = 256 * MEGABYTE  # of one table, and of all the descriptions together
MAX_DEPENDENCIES = 1_000_000

_PLACEHOLDER = re.compile(r"\$\{item(?:\.([^{}\n]+))?\}")
_TABLES = (".csv", ".tsv", ".jsonl")

# Gives the text of a placeholder, from an item and a column; None is the item itself.
_Lookup = Callable[[Any, str | None], str]


@dataclass(frozen=True, slots=True)
class Seed:
    """An intent that the task file queues before the planner is asked."""

    description: str
    name: str | None = None  # the items of a for_each intent named "read" are "read[1]", "read[2]" and so on
    priority: int = 0
    depends_on: tuple[int, ...] = ()  # numbers of other seeds, from 1
    role: str = DEFAULT_ROLE
    item: Any = None  # a path in the workspace, or a row
    seed: int = 0  # the index in the task file's `intents`
    files: tuple[str, ...] = ()


def expand_intents(task: Task) -> list[Seed]:
    """Returns one seed for each plain intent, and one for each item of a `for_each` intent."""
    intents = task.file.intents
    expansions = [
        [(*each, files) for files in file_groups(task, index) for each in expansion]
        for index, expansion in enumerate(_expand_all(task))
    ]
    numbers: dict[str | None, range] = {}
    first = 1
    for intent, expansion in zip(intents, expansions, strict=True):
        numbers[intent.name] = range(first, first + len(expansion))
        first += len(expansion)
    seeds: list[Seed] = []
    dependencies = 0
    for index, (intent, expansion) in enumerate(zip(intents, expansions, strict=True)):
        depends_on = tuple(sorted({number for name in set(intent.depends_on) for number in numbers[name]}))
        dependencies += len(depends_on) * len(expansion)
        if dependencies > MAX_DEPENDENCIES:
            excess = f"more than {MAX_DEPENDENCIES:,} dependencies in all. Put one intent between the two groups"
            raise ConfigError(f"{task.where('intents', index, 'depends_on')}: {excess}")
        for position, (description, item, files) in enumerate(expansion, 1):
            name = f"{intent.name}[{position}]" if intent.name and (intent.for_each or intent.split) else intent.name
            seeds.append(
                Seed(description, name, intent.priority, depends_on, intent.role or DEFAULT_ROLE, item, index, files)
            )
    return seeds


def _expand_all(task: Task) -> list[list[tuple[str, Any]]]:
    """Returns the (description, item) pairs of each of the file's intents."""
    problems = Problems(task.source)
    expansions: list[list[tuple[str, Any]]] = []
    count = size = 0
    for index, intent in enumerate(task.file.intents):
        expansions.append([])
        each = _for_each(task, intent.for_each, intent.description) if intent.for_each else [(intent.description, None)]
        try:
            for description, item in each:
                count, size = count + 1, size + len(description)
                if count > MAX_INTENTS or size > MAX_TOTAL_BYTES:
                    raise _too_many_intents()
                expansions[-1].append((description, item))
        except ConfigError as error:
            problems.add(("intents", index, "for_each") if intent.for_each else ("intents", index), str(error))
            if count > MAX_INTENTS or size > MAX_TOTAL_BYTES:
                break
    problems.raise_any()
    return expansions


def _too_many_intents() -> ConfigError:
    limit = f"{MAX_INTENTS:,} intents, with {MAX_TOTAL_BYTES // MEGABYTE} MB of text in all"
    return ConfigError(f"a task may start with at most {limit}. Split it into several tasks")


def _for_each(task: Task, source: str, template: str) -> Iterator[tuple[str, Any]]:
    parts = _PLACEHOLDER.split(template)  # text and columns by turns, so what an item holds is never expanded
    columns = list(dict.fromkeys(parts[1::2]))
    if not columns:
        raise ConfigError("every item would get the same description. Put ${item}, ${item.text} or a column in it")
    wanted = [column for column in columns if column]
    table = _find_table(task, source)
    items, lookup = _table_items(table, source, wanted) if table else _file_items(task, source, wanted)
    blank = True
    for item in items:
        values = {column: lookup(item, column) for column in columns}
        pieces = [values[part] if index % 2 else part for index, part in enumerate(parts)]
        if sum(map(len, pieces)) > MAX_TOTAL_BYTES:
            raise _too_many_intents()
        if (description := "".join(pieces)).strip():
            blank = False
            yield description, item
    if blank:
        raise ConfigError("the description comes out empty for every item")


def _file_items(task: Task, pattern: str, wanted: list[str]) -> tuple[list[Any], _Lookup]:
    for column in wanted:
        if column_key(column) != "text":
            raise ConfigError(
                f"a file has no {column!r}: ${{item}} is its path and ${{item.text}} its text. "
                f"For columns, name one file that ends in {' or '.join(_TABLES)}"
            )

    def lookup(path: str, column: str | None) -> str:
        return read_text(task.workspace / path, MAX_ITEM_BYTES, path) if column else path

    return find_files(task.workspace, pattern, most=MAX_INTENTS, task_file=task.path), lookup


def _find_table(task: Task, name: str) -> Path | None:
    """Returns the table that `name` means, or None if it is a glob."""
    if not name.lower().endswith(_TABLES):
        return None
    places = list(dict.fromkeys((task.workspace, task.folder)))
    found = [path for place in places if os.path.isfile(path := place / os.path.expanduser(name))]
    if not found and is_glob(name):
        return None
    if not found:
        raise ConfigError(f"{name} is not in {' or '.join(map(str, places))}")
    refuse_private(found[0], name)
    if len(found) == 2 and not filecmp.cmp(found[0], found[1], shallow=False):
        raise ConfigError(f"{name} is ambiguous: {found[0]} and {found[1]} differ. Rename one")
    # A path that is typed may lead anywhere, but a link in the workspace could have been put there by anyone.
    typed, real = Path(os.path.normpath(found[0])), Path(os.path.realpath(found[0]))
    if typed.is_relative_to(task.workspace) and not any(real.is_relative_to(place) for place in places):
        raise ConfigError(f"{name} is a link that leads out of the workspace. Name its target instead")
    return found[0]


def _table_items(path: Path, name: str, wanted: list[str]) -> tuple[list[Any], _Lookup]:
    text = read_text(path, MAX_TOTAL_BYTES, name)
    reader = jsonl_rows(text, name) if name.lower().endswith(".jsonl") else csv_rows(text, name, wanted)
    rows = list(islice(reader, MAX_INTENTS + 1))
    if len(rows) > MAX_INTENTS:
        raise _too_many_intents()
    if not rows:
        raise ConfigError(f"{name} has no rows{'' if name.lower().endswith('.jsonl') else ' below its header'}")
    present = list(dict.fromkeys(key for row in rows if isinstance(row, dict) for key in row))
    spellings = {column: [key for key in present if column_key(key) == column_key(column)] for column in wanted}
    for column, keys in spellings.items():
        if not keys:
            raise ConfigError(f"{name} has no column {column!r}. {listing(present, 'columns')}")
    return rows, partial(_cell, name, spellings)


def _cell(table: str, spellings: dict[str, list[str]], row: Any, column: str | None) -> str:
    value = row
    if column is not None:
        if not isinstance(row, dict):
            raise ConfigError(f"{table} has a line that is not a JSON object, so it has no {column!r}")
        keys = [column] if column in row else [key for key in spellings[column] if key in row]
        if len(keys) > 1:
            raise ConfigError(f"in {table}, {column!r} could mean {keys[0]!r} or {keys[1]!r}. Spell it exactly")
        value = row[keys[0]] if keys else None
    return value if isinstance(value, str) else "" if value is None else json.dumps(value, ensure_ascii=False)
