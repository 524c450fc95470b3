"""`--reuse`: gives a new task's intents the results that an earlier task has paid for."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from enum import StrEnum
from graphlib import TopologicalSorter

import trio

from budgets.errors import ConfigError
from orchestrator.bulk.earlier import Finished, Lookup, read_finished, read_lookups
from orchestrator.bulk.next_steps import NextSteps
from orchestrator.bulk.reuse_keys import KeyMaker, ReuseKey
from orchestrator.compile.cheaper import cheaper_role
from orchestrator.compile.compiled_task import CompiledTask
from orchestrator.store.database import Database
from orchestrator.store.restore import Stored
from orchestrator.task.steps import lineage
from orchestrator.text.wording import counted
from orchestrator.threads import Threads
from planner.board import Intent
from workers.documents.decoding import Warn
from workers.models.messages import Json
from workers.models.schemas import Invalid, Schema, parse_json
from workers.tools.base import ToolError
from workers.tools.catalog import DEFAULT_TOOLS
from workers.tools.viewing import viewing


class Stale(StrEnum):
    """Why a result that was finished is not taken."""

    PROMPT = "the model, the prompt or the schema has changed"
    FALLBACK = "it came from a fallback model that this task does not name"
    CHEAPER = "a cheaper model gave it, and this task does not name that one under `cheaper`"
    SCHEMA = "the new schema rejects what was given"
    LOOKUPS = "what was read from the workspace has changed"
    UNKNOWN = "what a tool, an outside agent or a capability gave cannot be checked"
    DEPENDENCY = "an intent named in `depends_on` runs again"


async def reuse_results(
    state: Stored, compiled: CompiledTask, spec: Json, db: Database | None, threads: Threads, warn: Warn
) -> None:
    """Give each intent of a new task its key, and under `--reuse` the result that has the same one."""
    task, maker = compiled.task, KeyMaker(spec, compiled.task.workspace)
    await threads.run(_assign_keys, maker, state.intents)
    if task.reuse is None:
        return
    if db is None:
        raise ConfigError(f"--reuse: there is no task {task.reuse!r}, and no database yet.")
    try:
        earlier_id, finished = await threads.run(read_finished, db, task.reuse)
    except ConfigError as error:
        raise ConfigError(f"--reuse: {error}") from None
    matcher = _Matcher(finished, compiled, db, threads)
    stale: Counter[Stale] = Counter()
    entries, bought = task.file.intents, set[int | None]()
    named = {entry.name: index for index, entry in enumerate(entries)}
    needs = [{seed for name in entry.depends_on for seed in lineage(entries, named[name])} for entry in entries]
    steps = await threads.run(NextSteps, compiled, spec, state.intents)
    for intent in _dependencies_first(state.intents, needs, steps):
        found = await matcher.match(intent)
        if found and not bought.isdisjoint(needs[intent.seed or 0]):
            found = Stale.DEPENDENCY
        if isinstance(found, Finished) and found.draft:
            found = _take_draft(intent, found, compiled)
        if isinstance(found, Finished):
            _take(intent, found, state)
            continue
        bought.add(intent.seed)
        if found:
            stale[found] += 1
    for reason, count in stale.items():
        advice = " --keep-finished would keep finished rows." if not task.keep_finished else ""
        warn(f"--reuse: task {earlier_id} finished {counted(count, 'result')} that cannot be taken: {reason}.{advice}")
    if not stale and not any(intent.reused_from or intent.draft for intent in state.intents):
        warn(f"--reuse: task {earlier_id} has no finished result for any of this task's intents.")


def _assign_keys(maker: KeyMaker, intents: Sequence[Intent]) -> None:
    for intent, key in zip(intents, maker.keys(intents), strict=True):
        intent.reuse_key = str(key)


def _dependencies_first(intents: list[Intent], needs: Sequence[set[int]], steps: NextSteps) -> Iterator[Intent]:
    """Sorts the entries of the task file, and adds the later steps of the rows that have been reused by then."""
    entries = defaultdict(list)
    for intent in intents:
        entries[intent.seed].append(intent)
    sources = {seed: step.earlier[:1] for seed, step in steps.steps.items()}
    graph = {seed: [*needed, *sources.get(seed, ())] for seed, needed in enumerate(needs)}
    for seed in TopologicalSorter(graph).static_order():
        for source in entries[sources[seed][0]] if seed in sources else ():
            for intent in steps.after(source, only=seed):
                intents.append(intent)
                entries[seed].append(intent)
        yield from entries[seed]


def _take_draft(intent: Intent, result: Finished, compiled: CompiledTask) -> Finished | Stale | None:
    """A cheaper model's result comes back as a draft, since its proof was of the earlier table as a whole."""
    assert result.draft and intent.seed is not None
    plan = compiled.plans.get(cheaper_role(compiled.task.file.intents[intent.seed], intent.seed))
    is_same = result.key.request == ReuseKey.parse(intent.reuse_key or "").request
    if plan and plan.model.name == result.draft.model and is_same:
        intent.draft = result.draft
    if result.draft.replaced or (compiled.task.keep_finished and result.model and not intent.draft):
        return result
    return Stale.CHEAPER if result.model and not intent.draft else None


def _take(intent: Intent, result: Finished, state: Stored) -> None:
    # It keeps the request that it was bought under, so a kept result never passes for one of the new prompt.
    key = ReuseKey.parse(intent.reuse_key or "")._replace(request=result.key.request)
    intent.status, intent.result, intent.reuse_key = "done", result.result, str(key)
    intent.reused_from, intent.saved, intent.model = result.paid_by, result.cost, result.model
    for note in result.notes:
        state.notes.append(replace(note, id=f"{note.id.partition('.')[0]}.{intent.number}", intent_id=intent.id))


class _Matcher:
    """Finds the earlier result that an intent may take."""

    def __init__(self, finished: Sequence[Finished], compiled: CompiledTask, db: Database, threads: Threads) -> None:
        self._compiled, self._db, self._threads = compiled, db, threads
        self._schemas: dict[int | None, Schema] = {}
        self._by_request: dict[str, Finished] = {}
        self._by_item: dict[str, Finished] = {}
        self._repeats: dict[ReuseKey, list[Finished]] = defaultdict(list)  # of a row that a table has several times
        for result in reversed(finished):
            if (later := self._by_item.get(result.key.item)) and later.key == result.key:
                self._repeats[result.key].append(later)
            self._by_request[result.key.request] = self._by_item[result.key.item] = result

    async def match(self, intent: Intent) -> Finished | Stale | None:
        key = ReuseKey.parse(intent.reuse_key or "")
        same_item = self._by_item.get(key.item) if key.item else None
        if same_item and self._repeats.get(same_item.key):
            self._by_item[key.item] = self._repeats[same_item.key].pop()
        if same_item and self._compiled.task.keep_finished:
            return same_item if self._fits(intent, same_item.result) else Stale.SCHEMA
        # Rows that differ only in columns which the description leaves out ask for the same.
        found = same_item if same_item and same_item.key == key else self._by_request.get(key.request)
        if self._compiled.task.comparison and found is not same_item:  # it may have been bought in a pack
            return None
        if found is None:
            return Stale.PROMPT if same_item else None
        return await self._staleness(intent.role, found) or found

    def _fits(self, intent: Intent, result: str) -> bool:
        if intent.output_schema is None:
            return True
        if intent.seed not in self._schemas:
            self._schemas[intent.seed] = Schema(intent.output_schema)
        try:
            self._schemas[intent.seed].check(json.loads(result))
        except (Invalid, ValueError):
            return False
        return True

    async def _staleness(self, role: str, result: Finished) -> Stale | None:
        """What a worker looked up is part of its input, so each look-up is made again and must give the same."""
        # An outside agent, or a capability's stage, may be shown things that leave no trace in the database.
        if role in self._compiled.agents or len(self._compiled.plans[role].stages) > 1:
            return Stale.UNKNOWN
        if not result.models <= {model.name for model in self._compiled.plans[role].model.chain}:
            return Stale.FALLBACK
        if not result.tools:
            return None
        toolbox = {tool.name for tool in self._compiled.toolbox.by_role[role]}
        for_notes = {tool.spec.name for tool in self._compiled.plans[role].tools} - toolbox
        if not (used := result.tools - for_notes):
            return None
        if not used <= toolbox.intersection(DEFAULT_TOOLS) - self._compiled.toolbox.needs_approval:
            return Stale.UNKNOWN
        if not (lookups := await self._threads.run(read_lookups, self._db, result, used)):
            return Stale.UNKNOWN
        for lookup in lookups:
            with viewing(self._compiled.plans[role].model) as viewer:
                text = await self._look_again(role, lookup)
            if text not in (None, lookup.result) or [picture.digest for picture in viewer.pictures] != lookup.pictures:
                return Stale.LOOKUPS
        return None

    async def _look_again(self, role: str, lookup: Lookup) -> str | None:
        """Return what the call gives now, or None if its arguments never let it run."""
        toolbox = self._compiled.toolbox
        tool = next(tool for tool in toolbox.by_role[role] if tool.name == lookup.tool)
        try:
            arguments = {
                name: value for name, value in parse_json(lookup.arguments or "{}").items() if value is not None
            }
            Schema(tool.spec.parameters).check(arguments)
        except (Invalid, AttributeError):
            return None if lookup.result.startswith("Not run:") else ""
        with trio.move_on_after(tool.timeout):
            try:
                return toolbox.scope.redact(await tool.run(arguments)) or "(no output)"
            except ToolError as error:
                return toolbox.scope.redact(str(error))
        return ""
