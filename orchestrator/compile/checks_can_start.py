"""Refuses, before any spend, a task with a check that could not even start."""

from __future__ import annotations

from budgets.errors import ConfigError
from orchestrator.compile.compiled_task import CompiledTask
from workers.documents.decoding import Warn
from workers.tools.base import Effect
from workers.tools.check_needs import NeedFinder


async def require_startable_checks(compiled: CompiledTask, warn: Warn, on_fleet: bool = False) -> None:
    """Raise ConfigError for what no worker could mend. No check is run. A fleet runs intents' checks elsewhere."""
    task, finder = compiled.task, NeedFinder(compiled.toolbox.scope)
    checks = {("goals", index): goal.check for index, goal in enumerate(task.file.goals)}
    checks |= {("intents", index): intent.check for index, intent in enumerate(task.file.intents) if not on_fleet}
    has_shell = any(tool.name == "shell" for tool in compiled.toolbox.tools) and not on_fleet
    if (has_shell or any(checks.values())) and (problem := await finder.why_nothing_runs()):
        raise ConfigError(f"{task.where('sandbox')}: a command could not be run: {problem}")
    can_write = bool(compiled.agents) or any(Effect.WRITE in tool.effects for tool in compiled.toolbox.tools)
    problems = []
    for keys, check in checks.items():
        if check and (error := await finder.syntax_error(check)):
            problems.append(f"{task.where(*keys, 'check')}: the shell cannot read it: {error}.")
        elif check and (need := await finder.first_missing(check)):
            problem = f"{task.where(*keys, 'check')}: {need.name} is not found. {finder.advice}"
            if need.in_workspace and can_write:
                warn(f"{problem}, unless a worker is to create it.")
            else:
                problems.append(f"{problem}.")
    if problems:
        raise ConfigError("\n".join(problems))
