"""`each_result_of`: gives a row its next intent as soon as its last one is done."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from budgets.errors import ConfigError
from budgets.ledger import DEFAULT_ROLE
from orchestrator.bulk.reuse_keys import KeyMaker
from orchestrator.compile.compiled_task import CompiledTask
from orchestrator.compile.spec import attach_schemas
from orchestrator.task.attached import file_groups
from orchestrator.task.files import read_document
from orchestrator.task.items import MAX_ITEM_BYTES
from orchestrator.task.steps import Step, read_steps
from planner.board import Board, Intent
from planner.workspace_files import measure_files
from workers.documents.images import is_image
from workers.documents.marks import pages_to_see
from workers.models.messages import Json
from workers.runtime.records import Note


class NextSteps:
    """Makes the intents of a task's later steps. All that it knows is in the intents, so a resume loses nothing."""

    def __init__(self, compiled: CompiledTask, spec: Json, intents: list[Intent]) -> None:
        """Whoever takes a new intent must add it to `intents` before asking for the next."""
        self._task, self._redact, self._intents = compiled.task, compiled.toolbox.scope.redact, intents
        columns = {int(index): names for index, names in spec.get("columns", {}).items()}
        self.steps = {step.index: step for step in read_steps(self._task, columns)}
        self._keys = KeyMaker(spec, self._task.workspace)
        self._made: dict[int | None, dict[int, Intent]] = {index: {} for index in self.steps}  # by the row's number
        self._continued: dict[Intent, Intent] = {}  # by the intent that got its result
        for intent in intents if self.steps else ():
            if intent.row_of:
                self._made[intent.seed][intent.row_of] = intent
        self._patterns = {index: self._pattern(step) for index, step in self.steps.items()}

    def follow(self, board: Board) -> None:
        """Add what the results so far call for, and from now on what each new one does."""

        def changed(item: Intent | Note) -> None:
            if isinstance(item, Intent):
                for intent in self.after(item):
                    board.add([intent])

        for intent in board.intents:
            changed(intent)
        board.watch(changed)

    def after(self, done: Intent, only: int | None = None) -> Iterator[Intent]:
        """Yield the intents that go on from this one and are not there yet, or `only` that of one entry."""
        if done.status != "done":
            return
        source = done
        while source.continues:
            source = self._intents[source.continues - 1]
            self._continued[source] = done
        for step in self.steps.values():
            row = source.row_of or source.number
            if step.earlier[0] == source.seed and only in (None, step.index) and row not in self._made[step.index]:
                item, results = source.item, {seed: self._result(seed, row) for seed in step.earlier}
                if step.takes(item, results):
                    intent = self._made[step.index][row] = self._make(step, source, results)
                    intent.reuse_key = str(next(self._keys.keys([intent], self._intents)))
                    yield intent

    def foreseen(self) -> Iterator[Intent]:
        """For `check`: the intents to come, where results do not decide on them. Results are left blank."""
        known = {
            index: [i for i in self._intents if i.seed == index] for s in self.steps.values() for index in s.earlier
        }
        for index, step in self.steps.items():
            sources = () if step.waits_for_results else known[step.earlier[0]]
            new = (s for s in sources if (s.row_of or s.number) not in self._made[index] and step.takes(s.item, {}))
            made = [self._make(step, source, {}) for source in new]
            known.setdefault(index, []).extend(made)
            yield from made

    def _result(self, seed: int, row: int) -> Any:
        intent = self._made[seed][row] if seed in self._made else self._intents[row - 1]
        result = (intent if intent.status == "done" else self._continued.get(intent, intent)).result
        return json.loads(result) if intent.output_schema else result

    def _pattern(self, step: Step) -> Intent:
        """What all the intents of a step have in common."""
        entry, task = step.entry, self._task
        needed = (intent.number for intent in self._intents if entry.depends_on and intent.name in entry.depends_on)
        pattern = Intent(0, "", "", entry.role or DEFAULT_ROLE, priority=entry.priority, depends_on=tuple(needed))
        pattern.seed, pattern.check = step.index, entry.check
        attach_schemas([pattern], task.file)
        if made := next(iter(self._made[step.index].values()), None):
            pattern.terms = made.terms or pattern.terms  # rows share a call only under the same object
        try:
            pattern.files = file_groups(task, entry)[0]
        except ConfigError:  # they have gone since the task began, as each worker will report
            pattern.files = tuple(entry.files)
        measure_files([pattern], task.workspace)
        return pattern

    def _make(self, step: Step, source: Intent, results: dict[int, Any]) -> Intent:
        entry, task, number = step.entry, self._task, len(self._intents) + 1
        intent = replace(self._patterns[step.index], number=number, id=f"{source.id.rpartition('-')[0]}-{number}")
        intent.item_json, intent.row_of = source.item_json, source.row_of or source.number
        intent.name = entry.name and f"{entry.name}[{(source.name or '').rpartition('[')[2]}"
        # Rows are seen through before more are begun, so a cap leaves whole ones. Packs and batches must gather.
        if not (entry.priority or entry.pack > 1 or entry.batch):
            intent.priority = source.priority + 1

        def read_file(path: str) -> str:
            """A file that must be seen is attached. So is one that cannot be read now, which fails this row alone."""
            with suppress(ConfigError):
                reading = task.workspace / path, MAX_ITEM_BYTES, path, task.file.encoding, lambda _: None
                if not (is_image(path) or pages_to_see(text := read_document(*reading))):
                    return text
            intent.files = tuple(dict.fromkeys((path, *intent.files)))
            return f"[{path}, which is attached]"

        intent.description = self._redact(step.describe(source.item, results, read_file))
        return intent
