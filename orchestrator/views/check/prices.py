"""What each table would cost in each way of buying its rows."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, NamedTuple

from budgets.amounts import NANO, NOTHING, Amount, Usage
from budgets.counting import Estimator, likely_tokens
from orchestrator.compile.cheaper import cheaper_role
from orchestrator.compile.compiled_task import CompiledTask
from orchestrator.compile.prompts import load_texts
from orchestrator.compile.row_terms import BATCH_PROVIDERS
from orchestrator.rows.packs import pack_preamble, pack_text
from orchestrator.views.check.openings import SHORTEST_CACHED, OpeningSize
from planner.board import Intent
from workers.agent.agent import build_preamble
from workers.agent.capabilities import instructions_of
from workers.conversation.entries import Preamble
from workers.models.batches import in_batches
from workers.models.messages import Json

USUAL_PACK = 20  # priced where the task names none
_LEAST_SAMPLE = 100  # rows that the task's own model does under `cheaper`, even if the cheap one always agrees
_WORDS, _ITEMS = 12, 3  # supposed of a text and of a list in a result
_TEXT_RESULT_WORDS = 75
_FRAMING = 8  # tokens around a request's messages


class Way(NamedTuple):
    """One way to buy a table's rows."""

    dedupe: bool = False
    pack: int = 1
    batch: bool = False


@dataclass(frozen=True)
class _Table:
    compiled: CompiledTask
    seed: int
    role: str
    rows: dict[bool, tuple[int, int]]  # with and without `dedupe`: how many are bought, and their own tokens
    output: int  # the tokens supposed of one result
    now: datetime

    def cost(self, way: Way, role: str | None = None, *, with_output: bool = True) -> Amount:
        plan, estimate = self.compiled.plans[role or self.role], _estimator(self.compiled, role or self.role)
        schema, system = self.compiled.task.file.intents[self.seed].output_schema, instructions_of(plan.prompt)
        (rows, own), output = self.rows[way.dedupe], self.output
        if (size := min(way.pack, rows)) > 1:
            preamble = pack_preamble(plan, load_texts(), system, schema, size)
            own, output = own + rows * estimate(pack_text(["", ""])) // 2, output + estimate('"10": , ')
        else:
            preamble = build_preamble(plan, load_texts(), system, schema)
        shared = estimate(Preamble(preamble.system, (), preamble.schema if plan.model.shows_schema else None).text)
        calls, output = -(-rows // size), output * rows * with_output
        usage = Usage(shared + _FRAMING + own // calls, output // calls)
        later = replace(usage, cache_read_tokens=shared if shared >= SHORTEST_CACHED else 0)
        price = (in_batches(plan.model) if way.batch else plan.model).price
        nanousd = price.cost(usage, self.now) + (calls - 1) * price.cost(later, self.now) if price else 0
        return Amount((shared + _FRAMING) * calls + own + output, calls, nanousd)


class TablePrices:
    """Estimates from the rows' text and the schema, with no call. They leave out retries and reasoning."""

    def __init__(
        self, compiled: CompiledTask, intents: Sequence[Intent], sizes: Sequence[OpeningSize], now: datetime
    ) -> None:
        self._compiled, self._sizes, asked = compiled, list(sizes), set()
        self._places: dict[int, list[int]] = defaultdict(list)  # in `intents`, by the entry of the task file
        for place, row in enumerate(intents):
            if row.terms and row.terms.dedupe and compiled.task.file.intents[row.seed or 0].for_each:
                if (request := (row.seed, row.description, row.files)) in asked:
                    self._sizes[place] = OpeningSize(row.role, NOTHING, 0, 0)
                asked.add(request)
            if row.terms and row.seed is not None and not row.files and compiled.task.file.intents[row.seed].for_each:
                self._places[row.seed].append(place)
        self._tables = []
        for seed, places in self._places.items():
            row = intents[places[0]]
            estimate = _estimator(compiled, row.role)
            own = [estimate(intents[place].description) for place in places]
            unique = dict(zip((intents[place].description for place in places), own, strict=True))
            example = json.dumps(_example(row.output_schema)) if row.output_schema else "word " * _TEXT_RESULT_WORDS
            rows = {False: (len(own), sum(own)), True: (len(unique), sum(unique.values()))}
            self._tables.append(_Table(compiled, seed, row.role, rows, estimate(example), now))

    def as_written(self) -> list[OpeningSize]:
        """The sizes, with each row at its share of the least that its table costs under the task's own keys.

        A repeat that `dedupe` does not buy has no size at all.
        """
        sizes = list(self._sizes)
        for table in self._tables:
            entry = self._compiled.task.file.intents[table.seed]
            places = [place for place in self._places[table.seed] if sizes[place].least != NOTHING]
            way = Way(entry.dedupe, entry.pack, entry.batch)
            role = cheaper_role(entry, table.seed) if entry.cheaper else None
            if role or way.pack > 1 or way.batch:
                total, count = table.cost(way, role, with_output=False), len(places)
                for n, place in enumerate(places):
                    share = Amount(*(part * (n + 1) // count - part * n // count for part in total))
                    sizes[place] = sizes[place]._replace(least=share)
        return sizes

    def as_data(self) -> list[Json]:
        return [self._priced(table) for table in self._tables if self._compiled.plans[table.role].model.price]

    def _priced(self, table: _Table) -> Json:
        entry, plans = self._compiled.task.file.intents[table.seed], self._compiled.plans
        pack, written = entry.pack if entry.pack > 1 else USUAL_PACK, Way(entry.dedupe, entry.pack, entry.batch)
        ways = {"plain": Way(), "dedupe": Way(True), "pack": Way(entry.dedupe, pack)}
        if plans[table.role].model.provider in BATCH_PROVIDERS:
            ways |= {"batch": Way(entry.dedupe, 1, True), "both": Way(entry.dedupe, pack, True)}
        cheaper = None
        if entry.cheaper and plans[role := cheaper_role(entry, table.seed)].model.price:
            drafts, own = table.cost(written, role).nanousd / NANO, table.cost(written).nanousd / NANO
            least = drafts + own * min(_LEAST_SAMPLE / table.rows[entry.dedupe][0], 1)
            cheaper = {"model": plans[role].model.name, "low": least, "high": drafts + own}
        return {
            "intent": entry.name or f"intents[{table.seed}]",
            "rows": table.rows[False][0],
            "different_rows": table.rows[True][0],
            "output_tokens_a_row": table.output,
            "pack": pack,
            "as_written": "cheaper" if entry.cheaper else next(name for name, way in ways.items() if way == written),
            "usd": {name: table.cost(way).nanousd / NANO for name, way in ways.items()},
            "cheaper": cheaper,
        }


def _estimator(compiled: CompiledTask, role: str) -> Estimator:
    """Most of a short row's bill is for JSON, which has far more tokens than its length suggests."""
    return likely_tokens if compiled.estimators[role].is_rough else compiled.estimators[role]


def _example(schema: Any) -> Any:
    """A value of about the size that a model would give."""
    if not isinstance(schema, dict):
        return ""
    if choices := schema.get("enum"):
        return sorted(choices, key=lambda choice: len(str(choice)))[len(choices) // 2]
    if "properties" in schema:
        return {name: _example(part) for name, part in schema["properties"].items()}
    if "items" in schema:
        return [_example(schema["items"])] * min(schema.get("maxItems", _ITEMS), _ITEMS)
    if schema.get("type") in ("integer", "number", "boolean"):
        return 100
    return ("word " * _WORDS)[: schema.get("maxLength")]
