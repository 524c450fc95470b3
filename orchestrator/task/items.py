"""Reads the items of one `for_each` intent, and writes each item's description."""

from __future__ import annotations

import filecmp
import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from budgets.errors import ConfigError
from orchestrator.task.files import MEGABYTE, find_files, is_glob, read_document, refuse_private
from orchestrator.task.load import Task
from orchestrator.task.problems import listing, suggest
from orchestrator.task.sampling import NOT_SAMPLED, random_order
from orchestrator.task.schema import MAX_INTENTS, IntentSection, TableSection
from orchestrator.task.tables.cell_formats import FormatChanges
from orchestrator.task.tables.formats import is_table, read_table, suffix_of
from orchestrator.task.tables.grid import NO_HEADER
from orchestrator.task.tables.table import MAX_TABLE_BYTES, Reading, Table, column_key, places, too_many_intents
from workers.documents.decoding import Warn
from workers.documents.images import is_image
from workers.documents.marks import pages_to_see

MAX_ITEM_BYTES = 16 * MEGABYTE
PAST_LIMIT = "past --limit"

_ITEM = r"\$\{item(?:\.(?P<column>[^{}\n]+))?\}"
_INPUT = r"\$\{input\.(?P<input>[^{}\n]*)\}"
_MOST_NAMED = 5
item_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


class Item(NamedTuple):
    """A file's path or a table's row, with its description, or else the reason that it is skipped."""

    as_json: str | None  # as text, a row takes half the memory
    description: str = ""
    skipped: str | None = None
    files: tuple[str, ...] = ()  # the file itself, where it has pictures that no description can hold


class Template:
    """A `for_each` description. It is filled in one pass, so what an item or an input holds stays as it is."""

    def __init__(self, text: str, inputs: Mapping[str, str | None] | None) -> None:
        self._texts = [""]
        self._columns: list[str | None] = []  # between the texts. None is the whole item
        end = 0
        for found in re.finditer(f"{_ITEM}|{_INPUT}" if inputs else _ITEM, text):
            self._texts[-1] += text[end : found.start()]
            end = found.end()
            if inputs and found["input"]:
                self._texts[-1] += inputs[found["input"]] or ""
            else:
                self._columns.append(found["column"])
                self._texts.append("")
        self._texts[-1] += text[end:]
        self.placeholders = list(dict.fromkeys(self._columns))
        self.wanted = [column for column in self.placeholders if column]

    def item(self, value: Any, texts: Mapping[str | None, str]) -> Item:
        if not any(text.strip() for text in texts.values()):
            return Item(item_json(value), skipped=f"nothing in {' or '.join(self.wanted)}" if self.wanted else "empty")
        if sum(len(texts[column]) for column in self._columns) > MAX_TABLE_BYTES:
            raise too_many_intents()
        pairs = zip(self._columns, self._texts[1:], strict=True)
        return Item(item_json(value), self._texts[0] + "".join(texts[column] + text for column, text in pairs))


class ItemReader:
    """Finds what one intent's `for_each` names, and reads it as files or as the rows of tables."""

    def __init__(self, task: Task, intent: IntentSection, warn: Warn, guessed: Warn) -> None:
        assert intent.for_each is not None
        self._task, self._source, self._settings, self._warn = task, intent.for_each, intent.table, warn
        self._template = Template(intent.description, task.file.inputs)
        self._encoding, self._guessed = task.file.encoding, guessed
        self._taken = 0
        self.columns: dict[str, str] = {}  # of the tables that have been read
        self.paths: list[Path] = []  # and their files
        self.formats: dict[str, FormatChanges] = {}  # and their columns' formats, by the index of the item
        self._rows_read = 0

    def items(self) -> Iterator[Item]:
        """Yields every item in its order, the skipped ones too, and warns of those."""
        if not self._template.placeholders:
            raise ConfigError("every item would get the same description. Put ${item}, ${item.text} or a column in it")
        if tables := self._find_tables():
            rows = (item for name, path in tables.items() for item in self._rows(path, name))
            yield from self._sampled(list(rows), self._task.sample) if self._task.sample else rows
        elif self._task.sample:
            yield from self._sampled_files()
        else:
            yield from self._files(self._matches())
        if not self._taken:
            raise ConfigError("the description comes out empty for every item")

    def _sampled(self, rows: list[Item], size: int) -> list[Item]:
        """Skips all but `size` of the rows that could be run."""
        if left := [index for index in random_order(len(rows)) if not rows[index].skipped][size:]:
            self._warn(f"{self._source}: skipped {len(left):,} of {len(rows):,} rows: {NOT_SAMPLED}.")
        for index in left:
            rows[index] = Item(rows[index].as_json, skipped=NOT_SAMPLED)
        return rows

    def _sampled_files(self) -> Iterator[Item]:
        """Takes files in a random order until there are enough, so that the others need not be read."""
        paths = self._matches()
        order = random_order(len(paths))
        items = dict(zip(order, self._files([paths[index] for index in order]), strict=True))
        return (items[index] for index in range(len(paths)))

    @property
    def _at_limit(self) -> bool:
        return self._taken == self._task.limit

    def _matches(self) -> list[str]:
        return find_files(self._task.workspace, self._source, most=MAX_INTENTS, task_file=self._task.path)

    def _find_tables(self) -> dict[str, Path]:
        """Returns the tables by name, or nothing if each file is one item."""
        source = self._source
        # A file has a text too, so only another column shows that rows are meant.
        asks_for_rows = self._settings or any(column_key(column) != "text" for column in self._template.wanted)
        if self._settings is False or not (asks_for_rows or is_table(source) or source.lower().endswith(".gz")):
            return {}
        if path := _find_table(self._task, source):
            return {source: path} if self._settings or _may_be_table(source) else {}
        names = self._matches() if asks_for_rows else []
        is_rows = self._settings or all(map(_may_be_table, names))
        return {name: self._task.workspace / name for name in names} if is_rows else {}

    def _rows(self, path: Path, name: str) -> Iterator[Item]:
        template = self._template
        settings = self._settings if isinstance(self._settings, TableSection) else TableSection()
        table = read_table(path, Reading(name, template.wanted, settings, self._encoding, self._warn))
        self.columns |= table.columns
        self.paths.append(path)
        for key in self.formats | table.formats:
            changes = [(0, None), *table.formats.get(key, ())]
            self.formats.setdefault(key, []).extend((self._rows_read + index, new) for index, new in changes)
        self._rows_read += len(table.rows)
        spellings = {column: _spellings(table, column) for column in template.wanted}
        skipped = defaultdict(list)
        for index, row in enumerate(table.rows):
            if reason := table.skipped.get(index):
                item = Item(item_json(row), skipped=reason)
            elif self._at_limit:
                item = Item(item_json(row), skipped=PAST_LIMIT)
            else:
                texts = {column: _cell(table, index, column, spellings) for column in template.placeholders}
                item = template.item(row, texts)
            table.rows[index] = None  # its memory serves for the rows that follow
            self._taken += not item.skipped
            if item.skipped:
                skipped[item.skipped].append(table.numbers[index])
            yield item
        if skipped:
            counts = (
                f"{len(numbers):,} {why}" if why == PAST_LIMIT else f"{why} ({places(table.unit, numbers)})"
                for why, numbers in skipped.items()
            )
            total = f"{sum(map(len, skipped.values())):,} of {len(table.rows):,} rows"
            self._warn(f"{table.name}: skipped {total}: {'; '.join(counts)}.")

    def _files(self, paths: list[str]) -> Iterator[Item]:
        for column in self._template.wanted:
            if column_key(column) != "text":
                raise ConfigError(
                    f"a file has no {column!r}: ${{item}} is its path and ${{item.text}} its text. "
                    "For columns, name a table such as rows.csv, or set `table: true`"
                )
        (most, left_out), past_limit = items_taken(self._task), 0
        problems: list[str] = []
        for path in paths:
            item = Item(item_json(path), skipped=left_out) if self._taken == most else self._file(path, len(paths) == 1)
            self._taken += not item.skipped
            if item.skipped == left_out:
                past_limit += 1
            elif item.skipped:
                problems.append(item.skipped)
            yield item
        shown = "; ".join(problems[:_MOST_NAMED]) + ("; and more" if len(problems) > _MOST_NAMED else "")
        if not self._taken:
            raise ConfigError(shown)
        if problems:
            self._warn(f"{self._source}: skipped {len(problems):,} of {len(paths):,} files: {shown}.")
        if past_limit:
            self._warn(f"{self._source}: skipped {past_limit:,} of {len(paths):,} files: {left_out}.")
        if self._settings is None and all(map(is_table, paths)):
            self._warn_of_whole(self._source)

    def _file(self, path: str, alone: bool) -> Item:
        text = ""
        if self._template.wanted and not is_image(path):
            try:
                text = read_document(self._task.workspace / path, MAX_ITEM_BYTES, path, self._encoding, self._guessed)
            except ConfigError as error:
                return Item(item_json(path), skipped=str(error))
        if alone and self._settings is None and not is_table(path) and (path == self._source or _is_array(path, text)):
            self._warn_of_whole(self._source)
        files = (path,) if self._template.wanted and (is_image(path) or pages_to_see(text)) else ()
        text = f"[{path}, which is attached]" if files else text
        item = self._template.item(path, {column: text if column else path for column in self._template.placeholders})
        return item._replace(skipped=f"{path} is empty") if item.skipped else item._replace(files=files)

    def _warn_of_whole(self, name: str) -> None:
        self._warn(
            f"{name}: a whole file is one item. For an item from each of its rows, set `table: true` on the intent. "
            "`table: false` says that this is meant."
        )


def items_taken(task: Task) -> tuple[int | None, str]:
    """The most items that are run of each `for_each` or `split`, and why the others are skipped."""
    return (task.sample, NOT_SAMPLED) if task.sample else (task.limit, PAST_LIMIT)


def _may_be_table(name: str) -> bool:
    return is_table(name) or suffix_of(name) in (".json", ".txt", ".dat", "")


def _is_array(name: str, text: str) -> bool:
    return suffix_of(name) == ".json" and text.lstrip().startswith("[")


def _find_table(task: Task, name: str) -> Path | None:
    """Returns the file that `name` means, or None if it is a glob."""
    folders = list(dict.fromkeys((task.workspace, task.folder)))
    found = [path for folder in folders if os.path.isfile(path := folder / os.path.expanduser(name))]
    if not found and is_glob(name):
        return None
    if not found:
        raise ConfigError(f"{name} is not in {' or '.join(map(str, folders))}")
    refuse_private(found[0], name)
    if len(found) == 2 and not filecmp.cmp(found[0], found[1], shallow=False):
        raise ConfigError(f"{name} is ambiguous: {found[0]} and {found[1]} differ. Rename one")
    # A path that is typed may lead anywhere, but a link in the workspace could have been put there by anyone.
    typed, real = Path(os.path.normpath(found[0])), Path(os.path.realpath(found[0]))
    if typed.is_relative_to(task.workspace) and not any(real.is_relative_to(folder) for folder in folders):
        raise ConfigError(f"{name} is a link that leads out of the workspace. Name its target instead")
    return found[0]


def _spellings(table: Table, column: str) -> list[str]:
    """Returns the keys that a placeholder may mean. The rows of JSON Lines need not spell theirs alike."""
    if column_key(column) == "text" and list(table.columns) == ["column 1"]:
        return ["column 1"]
    if keys := [key for key in table.columns if column_key(column) in (column_key(key), key.removeprefix("column "))]:
        return keys
    if copies := [key for key, name in table.columns.items() if column_key(name) == column_key(column)]:
        if all(row.get(key) == row.get(copies[0]) for row in table.rows for key in copies):
            return copies[:1]
        choices = " or ".join(f"${{item.{key}}}" for key in copies)
        raise ConfigError(f"in {table.name}, {len(copies)} columns are named {column!r}. Write {choices}")
    columns = list(table.columns)
    advice = listing(columns, "columns")
    if (nearest := suggest(column, columns, "columns")) != advice and nearest.endswith("?"):
        advice += f". {nearest}"
    elif table.has_header:
        advice += f". If that is a row and not a header, set {NO_HEADER} and write ${{item.1}} for the first column"
    raise ConfigError(f"{table.name} has no column {column!r}. {advice}")


def _cell(table: Table, index: int, column: str | None, spellings: Mapping[str, list[str]]) -> str:
    value = row = table.rows[index]
    if column is not None:
        if not isinstance(row, dict):
            place = places(table.unit, [table.numbers[index]])
            raise ConfigError(f"{table.name}: {place} is not a JSON object, so it has no {column!r}")
        keys = [column] if column in row else [key for key in spellings[column] if key in row]
        if len(keys) > 1:
            raise ConfigError(f"in {table.name}, {column!r} could mean {keys[0]!r} or {keys[1]!r}. Spell it exactly")
        value = row[keys[0]] if keys else None
    elif len(table.columns) == 1 and not table.has_header:
        with suppress(KeyError, TypeError):  # a list of lines has no name to show beside each
            value = row["column 1"]
    return value if isinstance(value, str) else "" if value is None else json.dumps(value, ensure_ascii=False)
