"""Keeps an intent's reuse key true to its files, which may be edited between the task's start and its worker's."""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable, Sequence
from functools import cached_property
from pathlib import Path

from budgets.ledger import Meter
from orchestrator.bulk.reuse_keys import KeyMaker, ReuseKey
from orchestrator.compile.compiled_task import CompiledTask
from orchestrator.store.database import Database
from orchestrator.store.faults import retry_db
from orchestrator.store.tasks import find_task
from orchestrator.threads import Threads
from planner.board import Board, Intent
from planner.dispatch import Runner
from planner.records import IntentKeyed
from workers.runtime.assignment import Assignment, Outcome
from workers.runtime.records import Note
from workers.runtime.stopping import StopSignal
from workers.tools.excerpts import FileExcerpt

_NO_KEY = ReuseKey("", "")  # of a result that may rest on two versions of a file. Nothing matches it


class RekeyingRunner:
    """Wraps a Runner, and keys each intent that reads files by those files as its worker finds them."""

    def __init__(self, runner: Runner, board: Board, compiled: CompiledTask, db: Database, threads: Threads) -> None:
        self._runner, self._board, self._compiled, self._db, self._threads = runner, board, compiled, db, threads

    def prepare(
        self, assignment: Assignment, meter: Meter, stop_signal: StopSignal, on_note: Callable[[Note], None]
    ) -> Callable[[], Awaitable[Outcome]]:
        intent = self._board.intents[int(assignment.intent_id.rpartition("-")[2]) - 1]
        work, has_read = self._runner.prepare(assignment, meter, stop_signal, on_note), bool(meter.spent.turns)
        names = list(intent.files)
        if intent.reuse_key and isinstance(intent.item, str) and self._compiled.toolbox.by_role.get(intent.role):
            names.append(intent.item)
        if not (intent.reuse_key and names):
            return work
        workspace, earlier = self._compiled.task.workspace, ReuseKey.parse(intent.reuse_key)
        paths = [workspace / FileExcerpt.of(name, workspace).path for name in names]

        async def run() -> Outcome:
            stamps, key = await self._threads.run(
                lambda: (_stamps(paths), self._maker.key_now(intent, self._board.intents))
            )
            if has_read and key.request != earlier.request:
                key = _NO_KEY
            # The description still has the item's text as it first was, so a changed item stands for neither version.
            self._store(intent, key if key.item == earlier.item else key._replace(item=""))
            outcome = await work()
            if _stamps(paths) != stamps:
                self._store(intent, _NO_KEY)
            return outcome

        return run

    @cached_property
    def _maker(self) -> KeyMaker:
        spec = retry_db(find_task, self._db, self._board.journal.task_id).spec
        return KeyMaker(json.loads(spec), self._compiled.task.workspace)

    def _store(self, intent: Intent, key: ReuseKey) -> None:
        if str(key) != intent.reuse_key:
            intent.reuse_key = str(key)
            self._board.journal.write(IntentKeyed(intent.id, intent.reuse_key))


def _stamps(paths: Sequence[Path]) -> list[object]:
    """What changes with every write to these files, even one that is undone."""

    def stamp(path: Path) -> object:
        try:
            status = path.stat()
        except (OSError, ValueError):
            return None
        return status.st_ino, status.st_size, status.st_ctime_ns

    return [stamp(path) for path in paths]
