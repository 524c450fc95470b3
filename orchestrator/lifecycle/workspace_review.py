"""What a run does with its workspace before and after the work: it follows changes, and checks citations."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import trio

from orchestrator.compile.compiled_task import CompiledTask
from orchestrator.lifecycle.citations import check_citations
from orchestrator.options import Options
from orchestrator.runner.tree_runner import TreeRunner
from orchestrator.trees.git import repository_root
from orchestrator.trees.own_trees import OwnTrees
from orchestrator.trees.tracker import ChangeTracker, Patch, snapshot_folder, stored_patch
from planner.board import Board
from planner.dispatch import Runner
from workers.documents.decoding import Warn
from workers.metering.task_context import TaskContext
from workers.runtime.stopping import IntentStop
from workers.tools.base import Effect

CITATION_SECONDS = 2.0


async def hand_over_patch(take: Callable[[], Patch], options: Options, warn: Warn) -> None:
    """Take the patch if the caller wants one, and give it to the caller."""
    if options.on_patch:
        patch = await options.threads.run(take)
        if patch.text is not None:
            options.on_patch(patch)
        for warning in patch.warnings:
            warn(warning)


class WorkspaceReview:
    """Looks at the workspace as one run of a task begins and ends."""

    def __init__(self, compiled: CompiledTask, task_id: str, options: Options, warn: Warn) -> None:
        self._task, self._scope = compiled.task, compiled.toolbox.scope
        self._options, self._warn = options, warn
        self._effects = {effect for tool in compiled.toolbox.tools for effect in tool.effects}
        if compiled.agents:
            self._effects |= {Effect.READ, Effect.WRITE}
        self._can_change = not self._effects.isdisjoint((Effect.WRITE, Effect.SHELL))
        self._compiled, self._folder = compiled, snapshot_folder(self._task.folder, task_id)
        self._changes = ChangeTracker(self._scope.files, self._folder)
        root = self._scope.repository
        self._trees = OwnTrees(self._scope.files, root, self._folder) if root and compiled.toolbox.own_trees else None
        self._report_changes: Callable[[], None] = lambda: None

    def with_trees(self, runner: Runner, board: Board, context: TaskContext) -> Runner:
        """The runner, made to give intents their own trees if the task has such."""
        if self._trees is None:
            return runner
        wrapped = TreeRunner(runner, self._trees, board, self._compiled, context, self._options.threads)
        self._report_changes = partial(wrapped.report, board.intents)
        return wrapped

    async def begin(self, resumed: bool) -> None:
        """The snapshot is taken even if no patch is wanted, since a resume may want one."""
        if self._trees:
            await self._options.threads.run(self._trees.begin)
            self._report_changes()
        elif self._can_change:
            await self._options.threads.run(self._changes.begin, resumed)

    async def end(self, answer: str, board: Board) -> None:
        """Raises nothing and cannot be cancelled, because the task's ending is stored next."""
        with trio.CancelScope(shield=True):
            try:
                await self._end_changes()
                await self._check_citations(answer, board)
            except Exception as error:
                self._warn(f"The workspace could not be checked at the end: {type(error).__name__}: {error}")

    async def _end_changes(self) -> None:
        options = self._options
        if self._trees:
            await options.threads.run(self._trees.end)
            await hand_over_patch(partial(stored_patch, self._folder), options, self._warn)
        elif self._can_change:
            await options.threads.run(self._changes.end)
            if self._scope.sandbox == "bubblewrap":
                for path in await options.threads.run(self._changes.disarm_new_submodules):
                    self._warn(
                        f"A submodule was added during the run. Read the settings in {path}, then rename it .git."
                    )
            await hand_over_patch(self._changes.patch, options, self._warn)
        elif options.on_patch and repository_root(self._task.workspace):
            options.on_patch(Patch(b""))

    async def _check_citations(self, answer: str, board: Board) -> None:
        # Where no model saw a file, a name in the answer came from elsewhere, such as a stack trace in a row.
        if Effect.READ in self._effects or any(i.files or isinstance(i.item, str) for i in board.intents):
            others = [note.title for note in board.notes if note.kind == "artifact"]
            others += (entry.id.rpartition(":")[2] for entry in self._task.context if entry.id)
            for intent in board.intents:
                if intent.stop_reason is IntentStop.CHECK:  # a check's output names the files of its own tree
                    answer = answer.replace(intent.result, "")
            threads = self._options.threads
            if warning := await threads.run(check_citations, answer, self._scope, others, CITATION_SECONDS):
                self._warn(warning)
