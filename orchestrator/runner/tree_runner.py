"""Runs each intent that can write in a tree of its own, and lands its work when that is finished."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial

import trio

from budgets.ledger import Meter
from orchestrator.compile.compiled_task import CompiledTask
from orchestrator.runner.reviews import run_check
from orchestrator.threads import Threads
from orchestrator.trees.copies import TreeCopy
from orchestrator.trees.own_trees import OwnTrees, named
from planner.board import Board, Intent
from planner.dispatch import Runner
from planner.records import IntentChangedFiles
from workers.metering.task_context import TaskContext
from workers.runtime.assignment import Assignment, Outcome
from workers.runtime.changes import ChangeStatus, Rejection
from workers.runtime.records import Note
from workers.runtime.stopping import IntentStop, StopSignal
from workers.tools.shell import run_command
from workers.tools.workspace_copy import current_copy

MOST_CHECKS = 3  # of one landing. A log in the workspace may change during every one
# A worker that is cut short while it tries the code without its changes has them only in the stash.
_UNSTASH = '[ "$(git rev-parse stash^)" = "$(git rev-parse HEAD)" ] && git diff --quiet HEAD && git stash pop'
_UNSTASH_SECONDS = 10


class TreeRunner:
    """Wraps the Runner of this process."""

    def __init__(
        self,
        runner: Runner,
        trees: OwnTrees,
        board: Board,
        compiled: CompiledTask,
        context: TaskContext,
        threads: Threads,
    ) -> None:
        self._runner, self._trees, self._board, self._context = runner, trees, board, context
        self._toolbox, self._agents, self._threads = compiled.toolbox, compiled.agents, threads
        self._copies: dict[Intent, TreeCopy] = {}
        self._one_at_a_time = trio.Lock()

    def prepare(
        self, assignment: Assignment, meter: Meter, stop_signal: StopSignal, on_note: Callable[[Note], None]
    ) -> Callable[[], Awaitable[Outcome]]:
        intent = self._board.intents[int(assignment.intent_id.rpartition("-")[2]) - 1]
        assignment = replace(assignment, background=[*assignment.background, *self._background(intent)])
        if intent.role not in self._toolbox.own_trees:
            return self._runner.prepare(assignment, meter, stop_signal, on_note)
        assignment = replace(assignment, review=partial(self._review, intent, stop_signal))
        work = self._runner.prepare(assignment, meter, stop_signal, on_note)
        return partial(self._run, intent, work, bool(assignment.history))

    def report(self, intents: list[Intent]) -> None:
        """Put on the board what became of these intents' changes."""
        for intent in intents:
            if (changes := self._trees.changes(intent.label)) != intent.changes:
                intent.changes = changes
                self._context.journal.write(IntentChangedFiles(intent.id, changes.to_json() if changes else None))
        for warning in self._trees.take_warnings():
            self._context.emit("warning", message=warning)

    def _continued(self, intent: Intent) -> list[Intent]:
        """The intents that this one continues, the latest first."""
        earlier = []
        while intent.continues:
            intent = self._board.intents[intent.continues - 1]
            earlier.append(intent)
        return earlier

    def _background(self, intent: Intent) -> list[tuple[str, str]]:
        trees, earlier, parts = self._trees, self._continued(intent), []
        source = trees.source_of(intent.label, [each.label for each in earlier])
        if source and intent.role in self._toolbox.own_trees and (changes := trees.changes(source)):
            parts.append(("kept changes", f"{self._context.texts['kept-changes']} {named(changes.files)}"))
        needed = [other for other in self._board.inputs(intent) if other not in earlier]
        if missing := [other.label for other in needed if other.changes and other.changes.status is ChangeStatus.KEPT]:
            parts.append(("missing changes", f"{self._context.texts['missing-changes']} {named(missing)}"))
        return parts

    async def _run(self, intent: Intent, work: Callable[[], Awaitable[Outcome]], in_mid_run: bool) -> Outcome:
        trees, earlier = self._trees, self._continued(intent)
        if (result := trees.landed_result(intent.label)) is not None:  # the last process died before it could say so
            return Outcome("done", text=result)
        has_shell = intent.role in self._agents or any(t.name == "shell" for t in self._toolbox.by_role[intent.role])
        lend = partial(trees.lend, in_mid_run=in_mid_run, with_git=has_shell or bool(intent.check))
        copy = self._copies[intent] = await self._threads.run(lend, intent.label, [each.label for each in earlier])
        token = current_copy.set(copy.for_tools())
        try:
            outcome = await work()
            if outcome.status == "partial" and has_shell and await self._threads.run(copy.worker_git.is_used):
                await run_command(_UNSTASH, self._toolbox.scope, _UNSTASH_SECONDS)
            return outcome
        finally:
            current_copy.reset(token)
            with trio.CancelScope(shield=True):
                await self._threads.run(trees.take_back, self._copies.pop(intent))
            self.report([intent, *earlier])

    async def _review(self, intent: Intent, stop_signal: StopSignal, result: str) -> Rejection | None:
        trees, copy, run = self._trees, self._copies[intent], self._threads.run
        if rejection := await run(trees.collect, copy):
            return rejection
        if not (intent.check or trees.has_changes(intent.label)):
            return None
        await self._context.journal.flush()  # a process that has lost the task must land nothing
        async with self._one_at_a_time:
            checks = 0
            while True:
                if rejection := await run(trees.merge, copy) or await self._check(intent, stop_signal):
                    return rejection
                checks += 1
                land = partial(trees.land, only_as_merged=bool(intent.check) and checks < MOST_CHECKS)
                try:
                    if await run(land, copy, result):
                        return None
                except OSError as error:
                    return Rejection(IntentStop.ERROR, f"Nothing has landed: the workspace cannot be written: {error}")

    async def _check(self, intent: Intent, stop_signal: StopSignal) -> Rejection | None:
        if not intent.check:
            return None
        copy = self._copies[intent]
        copy.vacate()  # what a check writes is no part of the work, even after a kill
        try:
            rejection = await run_check(intent.check, self._toolbox.scope, stop_signal)
        finally:
            with trio.CancelScope(shield=True):
                await self._threads.run(self._trees.restore, copy)
        if rejection is None:
            return None
        text = f"{rejection.text}\nNothing has landed. Your files have all that others have changed so far."
        if ignored := self._trees.set_aside(intent.label):
            text += f" These are ignored, hidden or empty folders, so they cannot land: {named(ignored)}."
        return rejection._replace(text=text)
