"""The input table with each row's result beside it, as the database has them."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from functools import reduce
from itertools import count
from typing import Any, NamedTuple

from sqlalchemy import Connection, Row, select

from budgets.amounts import NOTHING, Amount
from orchestrator.bulk.cheaper_text import measured_of
from orchestrator.bulk.step_results import StepColumns, StepRows
from orchestrator.store import schema
from orchestrator.store.intent_costs import IntentCosts
from orchestrator.task.tables.cell_formats import with_formats
from orchestrator.text.wording import intent_error
from workers.models.messages import Json
from workers.models.schemas import Invalid, Schema, parse_json

_FIELD_PREFIX, _OWN_PREFIX = "result_", "intent_"
_BATCH = {"yield_per": 1000}


class _Line(NamedTuple):
    """One row before it is laid out in columns."""

    seed: int | None
    inputs: Mapping[str, Any]
    fields: Mapping[str, Any]
    status: str
    error: str | None
    spent: Amount = NOTHING
    position: int = 0  # among its seed's items, from 1
    source: tuple[str | None, str | None] = None, None  # under `cheaper`: the model, and what was measured


class ResultTable:
    """Lays a task's items out in rows. A task with no `for_each` or `split` has a row for each intent."""

    def __init__(self, connection: Connection, task_id: str, spec: Json, priced: bool) -> None:
        self._connection, self._task_id, self._priced = connection, task_id, priced
        self._entries: list[Json] = spec["task"]["file"].get("intents", [])
        self._seeds = [n for n, entry in enumerate(self._entries) if entry.get("for_each") or entry.get("split")]
        self._has_cheaper = any(entry.get("cheaper") for entry in self._entries)
        self._table_seeds = {int(seed) for seed in spec.get("columns", {})}
        self._formats = spec.get("formats", {})
        self._spent = IntentCosts(connection, task_id)
        self._continued = {row.continues: row for row in self._intents(schema.intents.c.continues.is_not(None))}
        self._inputs = {key: name for columns in spec.get("columns", {}).values() for key, name in columns.items()}
        schemas = (self._entries[seed].get("output_schema") for seed in self._seeds or range(len(self._entries)))
        self._fields = dict.fromkeys(name for each in schemas for name in (each or {}).get("properties") or ["result"])
        self._steps = StepColumns(self._entries, self._fields)
        for line in self.lines():  # a row of JSON may have any key, and a result more than its schema lists
            self._inputs.update((key, key) for key in line.inputs if key not in self._inputs)
            self._fields.update(dict.fromkeys(line.fields))

    @property
    def header(self) -> list[str]:
        """The input's columns keep their names. Each of the others takes a prefix if its name is taken."""
        inputs = list(self._inputs.values())
        taken = {name.casefold() for name in inputs}
        own = [*(["intent"] if len(self._seeds) > 1 else []), "status", "error", "tokens", "cost_usd"]
        own += ["model", "measured"] if self._has_cheaper else []
        own = [_free_name(name, _OWN_PREFIX, taken) for name in own]
        return [*inputs, *(_free_name(name, _FIELD_PREFIX, taken) for name in self._fields), *own]

    def rows(self) -> Iterator[list[Any]]:
        for line in self.lines():
            inputs = with_formats(line.inputs, self._formats.get(str(line.seed), {}), line.position - 1)
            row = [*map(inputs.get, self._inputs), *map(line.fields.get, self._fields)]
            if len(self._seeds) > 1 and line.seed is not None:
                row.append(self._entries[line.seed].get("name") or f"intents[{line.seed}]")
            row += [line.status, line.error, line.spent.tokens, line.spent.usd if self._priced else None]
            yield [*row, *line.source] if self._has_cheaper else row

    def lines(self) -> Iterator[_Line]:
        if not self._seeds:
            yield from map(self._line, self._intents(schema.intents.c.continues.is_(None)))
        later = StepRows(self._connection, self._task_id)
        for seed in self._seeds:
            items = schema.skipped_items.c
            query = select(items.position, items.item, items.reason).where(
                items.task_id == self._task_id, items.seed == seed
            )
            skipped = {row.position: row for row in self._connection.execute(query)}
            intents = self._intents(schema.intents.c.seed == seed)
            for position in count(1):
                if row := skipped.pop(position, None):
                    yield _Line(seed, self._input_cells(seed, row.item), {}, "skipped", row.reason, position=position)
                elif intent := next(intents, None):
                    line = reduce(self._with_step, map(self._line, later.of(intent.number)), self._line(intent))
                    yield line._replace(position=position)
                else:
                    break

    def _with_step(self, line: _Line, step: _Line) -> _Line:
        """A row is done only if all its steps are, so the first that is not gives its status."""
        fields, ending = (
            {**line.fields, **self._steps.named(step.seed, step.fields)},
            step if line.status == "done" else line,
        )
        return line._replace(fields=fields, status=ending.status, error=ending.error, spent=line.spent + step.spent)

    def _intents(self, condition: Any) -> Iterator[Row[Any]]:
        intents = schema.intents
        query = select(intents).where(intents.c.task_id == self._task_id, condition).order_by(intents.c.number)
        yield from self._connection.execute(query, execution_options=_BATCH)

    def _line(self, first: Row[Any]) -> _Line:
        """Where the planner had another intent continue this one, the last of them has the result."""
        last, spent = first, self._spent.of(first.number)
        while last.number in self._continued:
            last = self._continued[last.number]
            spent += self._spent.of(last.number)
        fields: Json = {}
        wanted = None if first.seed is None else self._entries[first.seed].get("output_schema")
        if wanted and (last.status == "done" or (last.status == "partial" and _fits(wanted, last.result or ""))):
            output = json.loads(last.result)
            fields = output if isinstance(output, dict) else {"result": output}
        elif last.result and last.status != "failed":
            fields = {"result": last.result}
        if self._seeds:
            inputs = self._input_cells(first.seed, first.files if self._is_split(first.seed) else first.item)
        else:
            inputs = {"description": first.description}
            if files := json.loads(first.files or "[]"):  # the parts of a planner's `split` differ in nothing else
                inputs = {**inputs, "files": "\n".join(files)}
        error = intent_error(last.status, last.stop_reason, last.result or "")
        source = last.model, None if first.seed is None else measured_of(last, self._entries[first.seed])
        return _Line(first.seed, inputs, fields, last.status, error, spent, source=source)

    def _is_split(self, seed: int) -> bool:
        return bool(self._entries[seed].get("split"))

    def _input_cells(self, seed: int, stored: str | None) -> Mapping[str, Any]:
        item = json.loads(stored or "null")
        if isinstance(item, dict):
            return item
        if self._is_split(seed):
            return {"files": "\n".join(item)}
        return {"item" if seed in self._table_seeds else "file": item}


def _fits(output_schema: Json, text: str) -> bool:
    try:
        Schema(output_schema).check(parse_json(text))
    except Invalid:
        return False
    return True


def _free_name(name: str, prefix: str, taken: set[str]) -> str:
    while name.casefold() in taken:
        name = prefix + name
    taken.add(name.casefold())
    return name
