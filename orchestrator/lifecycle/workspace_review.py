"""What a run does with its workspace before and after the work: it follows changes, and checks citations."""

from __future__ import annotations

from collections.abc import Callable

import trio

from orchestrator.compile.compiled_task import CompiledTask
from orchestrator.lifecycle.citations import check_citations
from orchestrator.options import Options
from orchestrator.trees.git import repository_root
from orchestrator.trees.tracker import ChangeTracker, Patch, snapshot_folder
from planner.board import Board
from workers.documents.decoding import Warn
from workers.tools.base import Effect

CITATION_SECONDS = 2.0


async def hand_over_patch(take: Callable[[], Patch], options: Options, warn: Warn) -> None:
    """Take the patch if the caller wants one, and give it to the caller."""
    if options.on_patch:
        text, warnings = await options.threads.run(take)
        if text is not None:
            options.on_patch(text)
        for warning in warnings:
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
        self._changes = ChangeTracker(self._scope.files, snapshot_folder(self._task.folder, task_id))

    async def begin(self, resumed: bool) -> None:
        """The snapshot is taken even if no patch is wanted, since a resume may want one."""
        if self._can_change:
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
        if self._can_change:
            await options.threads.run(self._changes.end)
            await hand_over_patch(self._changes.patch, options, self._warn)
        elif options.on_patch and repository_root(self._task.workspace):
            options.on_patch(b"")

    async def _check_citations(self, answer: str, board: Board) -> None:
        # Where no model saw a file, a name in the answer came from elsewhere, such as a stack trace in a row.
        if Effect.READ in self._effects or any(i.files or isinstance(i.item, str) for i in board.intents):
            others = [note.title for note in board.notes if note.kind == "artifact"]
            others += (entry.id.rpartition(":")[2] for entry in self._task.context if entry.id)
            threads = self._options.threads
            if warning := await threads.run(check_citations, answer, self._scope, others, CITATION_SECONDS):
                self._warn(warning)
