"""Runs an intent's check, and sends an outside agent's rejected work back to it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import replace

import trio

from planner.board_text import shorten
from workers.metering.task_context import TaskContext
from workers.runtime.assignment import Assignment, Outcome
from workers.runtime.changes import Rejection
from workers.runtime.stopping import IntentStop, StopSignal
from workers.tools.scope import ToolScope
from workers.tools.shell import run_command

CHECK_SECONDS = 600.0
OUTPUT_BYTES = 6000
AGENT_RUNS = 3  # of one intent. An outside agent starts afresh each time, which is dear


async def run_check(command: str, scope: ToolScope, stop_signal: StopSignal) -> Rejection | None:
    """Run a check where the calling worker's own commands run. It costs no money, so only a halt ends it early."""
    settings = scope.settings.get("shell")
    timeout = max(CHECK_SECONDS, (settings and settings.timeout) or 0)
    with stop_signal.until_halted():
        ran = await run_command(command, scope, timeout)
        if ran.exit_code == 0:
            return None
        ending = f"timed out after {timeout:g} s" if ran.exit_code is None else f"exited with status {ran.exit_code}"
        output = shorten(ran.output.strip(), OUTPUT_BYTES)
        return Rejection(IntentStop.CHECK, f"The check `{command}` {ending}.\n{output}".strip())
    return Rejection(IntentStop.CHECK, "The check was interrupted.")


def with_check(assignment: Assignment, scope: ToolScope, stop_signal: StopSignal) -> Assignment:
    """In a shared tree, the check is all of an intent's review."""
    if assignment.review or not (check := assignment.check):
        return assignment
    return replace(assignment, review=lambda _: run_check(check, scope, stop_signal))


async def run_reviewed(
    run_agent: Callable[[Assignment], Awaitable[Outcome]],
    assignment: Assignment,
    context: TaskContext,
    stop_signal: StopSignal,
    most_runs: int,
) -> Outcome:
    """Run an outside agent, and again with the reason for as long as its work is rejected."""
    started, outcome = trio.current_time(), await run_agent(assignment)
    runs = 1
    while outcome.status == "done" and assignment.review and (rejection := await assignment.review(outcome.text)):
        if stop_signal.halted:
            return Outcome("halted")
        if stop_signal.wound_down:
            return Outcome("partial", stop_signal.wound_down, rejection.text)
        if runs == most_runs:
            return Outcome("failed", rejection.reason, rejection.text)
        told = f"An earlier run has worked on this, and its changes are in the files.\n{rejection.text}"
        again = replace(
            assignment,
            conversation=context.journal.new_id(),
            background=[*assignment.background, ("rejection", f"{told}\n\n{context.texts['rejected']}")],
            seconds=assignment.seconds and max(assignment.seconds - (trio.current_time() - started), 0),
            history=(),
            side_history=(),
        )
        outcome, runs = await run_agent(again), runs + 1
        if outcome.status == "unstarted":
            return Outcome("partial", outcome.reason, rejection.text)
    return outcome
