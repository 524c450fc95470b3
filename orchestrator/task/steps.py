"""`each_result_of` and `where`: which rows a later step takes, and what it asks of each."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from typing import Any, NamedTuple

from budgets.errors import ConfigError
from orchestrator.task.load import Task
from orchestrator.task.problems import suggest
from orchestrator.task.result_fields import choices_of, fields_of
from orchestrator.task.schema import IntentSection
from orchestrator.task.tables.table import column_key

Columns = Mapping[str, str]  # each key of a row, and its name as the file has it

_PLACEHOLDER = re.compile(r"\$\{(item|result|input)(?:\.([^{}\n]+))?\}")
_YES_NO = {"yes": "true", "no": "false"}


def lineage(entries: Sequence[IntentSection], index: int) -> list[int]:
    """This entry, the one whose results it takes, and so on back to a `for_each`."""
    found = [index]
    while name := entries[found[-1]].each_result_of:
        found.append(next(n for n, entry in enumerate(entries) if entry.name == name))
    return found


def summed_groups(entries: Sequence[IntentSection]) -> Iterator[tuple[int, list[int]]]:
    """Each entry that is a summary, with the entries whose rows it depends on."""
    groups = {entry.name: index for index, entry in enumerate(entries) if entry.is_group}
    for index, entry in enumerate(entries):
        if found := [groups[name] for name in dict.fromkeys(entry.depends_on) if name in groups]:
            yield index, found


class StepSource(NamedTuple):
    """Where a value comes from: a row's item, or the result of one of the steps that it has been through."""

    entry: int | None  # None for the item
    key: str | None  # None for the whole


class Step:
    """One `each_result_of` entry. Making it checks every name that it uses."""

    def __init__(self, task: Task, index: int, columns: Mapping[int, Columns]) -> None:
        """`columns` are those of each `for_each` that reads a table."""
        self._entries, self._inputs = task.file.intents, task.file.inputs
        self.index, self.entry = index, task.file.intents[index]
        self.earlier = lineage(self._entries, index)[1:]
        self._columns = columns.get(self.earlier[-1])
        self._sources: dict[str, StepSource] = {}
        with task.at("intents", index, "description"):
            for found in _PLACEHOLDER.finditer(self.entry.description):
                if found[1] != "input":
                    self._sources[found[0]] = self._column(found[2]) if found[1] == "item" else self._field(found[2])
            if not self._sources:
                raise ConfigError("every row would get the same description. Put ${result}, ${item} or a field in it")
        self._conditions: list[tuple[StepSource, Sequence[object]]] = []
        for name, given in self.entry.where.items():
            with task.at("intents", index, "where", name):
                self._conditions.append(self._condition(name, given if isinstance(given, list) else [given]))

    @property
    def waits_for_results(self) -> bool:
        """Whether results decide which rows it takes, so that their number is not known beforehand."""
        return any(source.entry is not None for source, _ in self._conditions)

    def takes(self, item: Any, results: Mapping[int, Any]) -> bool:
        """`results` has the row's result of each earlier entry. A condition on one that is left out is met."""
        known = (each for each in self._conditions if each[0].entry is None or each[0].entry in results)
        return all(_is_among(self._value(source, item, results), wanted) for source, wanted in known)

    def describe(self, item: Any, results: Mapping[int, Any], read_file: Callable[[str], str]) -> str:
        """Fills the description in one pass, so what a row or a result holds stays as it is."""

        def fill(found: re.Match[str]) -> str:
            if (source := self._sources.get(found[0])) is None:
                return (self._inputs or {}).get(found[2], found[0]) or ""
            if source.entry is None and source.key and self._columns is None:
                return read_file(item)
            return _text(self._value(source, item, results))

        return _PLACEHOLDER.sub(fill, self.entry.description)

    def _value(self, source: StepSource, item: Any, results: Mapping[int, Any]) -> Any:
        value = item if source.entry is None else results.get(source.entry)
        if not isinstance(value, dict):
            return None if source.key else value
        if source.key is None:  # a list of lines has no name to show beside each
            return value["column 1"] if list(value) == ["column 1"] else value
        keys = [source.key] if source.key in value else _spellings(source.key, value)  # JSON Lines need not agree
        return value[keys[0]] if keys else None

    def _column(self, name: str | None) -> StepSource:
        if name is None:
            return StepSource(None, None)
        columns = {"text": "text"} if self._columns is None else self._columns
        keys = [key for key in columns if key == name] or _spellings(name, columns)
        keys = keys or [
            key for key in columns if key == f"column {name}" or column_key(columns[key]) == column_key(name)
        ]
        if column_key(name) == "text" and list(columns) == ["column 1"]:
            keys = ["column 1"]
        if len(keys) > 1:
            raise ConfigError(f"{name!r} could mean {keys[0]!r} or {keys[1]!r}. Spell it exactly")
        if not keys:
            raise ConfigError(f"its rows have no column {name!r}. {suggest(name, columns, 'columns')}")
        return StepSource(None, keys[0])

    def _field(self, name: str | None) -> StepSource:
        """The nearest earlier step that has the field gives it."""
        if name is None:
            return StepSource(self.earlier[0], None)
        fields = dict(self._fields())
        if keys := [key for key in fields if key == name] or _spellings(name, fields):
            return StepSource(fields[keys[0]], keys[0])
        advice = suggest(name, fields, "fields") if fields else "Its `output_schema` names none: ${result} is all of it"
        raise ConfigError(f"the result of {self.entry.each_result_of} has no field {name!r}. {advice}")

    def _fields(self) -> Iterator[tuple[str, int]]:
        return ((name, n) for n in reversed(self.earlier) for name in fields_of(self._entries[n].output_schema))

    def _condition(self, name: str, wanted: Sequence[object]) -> tuple[StepSource, Sequence[object]]:
        if not wanted or any(isinstance(value, list | dict) for value in wanted):
            raise ConfigError("takes a value, or a list of one or more values")
        kind, _, rest = name.partition(".")
        fields, columns = [field for field, _ in self._fields()], self._columns or {}
        if _spellings(name, fields):
            source = self._field(name)
        elif _spellings(name, columns):
            source = self._column(name)
        elif kind == "result":
            source = self._field(rest or None)
        elif kind == "item" and (columns or not rest):
            source = self._column(rest or None)
        else:
            advice = suggest(name, [*fields, *columns], "names") if fields or columns else "`result` is all of it"
            raise ConfigError(f"{name!r} is neither a field of the result nor a column. {advice}")
        schema = None if source.entry is None else self._entries[source.entry].output_schema
        if choices := choices_of(schema).get((source.key,) if source.key else ()):
            for value in wanted:
                if not any(_is_among(choice, [value]) for choice in choices):
                    advice = suggest(_text(value), list(map(_text, choices)), "values")
                    raise ConfigError(f"no result can have {_text(value)!r} here. {advice}")
        return source, wanted


def read_steps(task: Task, columns: Mapping[int, Columns]) -> list[Step]:
    """The task's later steps, each after the one that it follows."""
    steps = (Step(task, index, columns) for index, entry in enumerate(task.file.intents) if entry.each_result_of)
    return sorted(steps, key=lambda step: len(step.earlier))


def _spellings(name: str, keys: Collection[str]) -> list[str]:
    return [key for key in keys if column_key(key) == column_key(name)]


def _text(value: object) -> str:
    return value if isinstance(value, str) else "" if value is None else json.dumps(value, ensure_ascii=False)


def _is_among(value: object, wanted: Sequence[object]) -> bool:
    """A list needs one such item. Cells are text, so letter case, spaces and a number's form make no difference."""
    if isinstance(value, list):
        return any(_is_among(each, wanted) for each in value)
    return any(_is_same(value, each) for each in wanted)


def _is_same(one: object, other: object) -> bool:
    texts = [_text(each).strip().casefold() for each in (one, other)]
    if isinstance(one, bool) or isinstance(other, bool):
        texts = [_YES_NO.get(text, text) for text in texts]
    elif isinstance(one, int | float) or isinstance(other, int | float):
        with suppress(InvalidOperation):
            return Decimal(texts[0]) == Decimal(texts[1])
    return texts[0] == texts[1]
