"""Runs the commands that prove a task's goals."""

from __future__ import annotations

from orchestrator.compile.compiled_task import CompiledTask
from planner.board import Goal
from planner.board_text import shorten
from planner.ending import CheckInterrupted
from workers.runtime.stopping import Halt, StopSignal
from workers.tools.base import ToolError
from workers.tools.shell import run_command

EVIDENCE_BYTES = 6000


class CheckRunner:
    """Runs goals' checks in the task's sandbox."""

    def __init__(self, compiled: CompiledTask) -> None:
        self._goals, self._scope = compiled.task.file.goals, compiled.toolbox.scope_of_checks
        self._stop_signal = StopSignal()

    def interrupt(self) -> None:
        """End any check at once, since it costs nothing to run again."""
        self._stop_signal.halt(Halt.INTERRUPTED)

    async def run(self, goal: Goal) -> tuple[bool, str]:
        """Returns whether the check passed, and the evidence."""
        assert goal.check is not None
        timeout = self._goals[goal.number - 1].timeout
        try:
            with self._stop_signal.until_halted() as limit:
                ran = await run_command(goal.check, self._scope, timeout)
        except (ToolError, OSError) as error:
            return False, f"`{goal.check}` could not be run: {error}"
        if limit.cancelled_caught:
            raise CheckInterrupted("The task was interrupted.")
        ending = f"timed out after {timeout:g} s" if ran.exit_code is None else f"exited with status {ran.exit_code}"
        output = shorten(self._scope.redact(ran.output.strip()), EVIDENCE_BYTES)
        return ran.exit_code == 0, f"`{goal.check}` {ending}.\n{output}".strip()
