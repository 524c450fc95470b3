"""Takes each cap from the flags, the environment or the task file."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass

from budgets.amounts import Budget
from budgets.environment import CAPS, VARIABLES, budget_of, read_caps
from budgets.errors import ConfigError
from budgets.parsing import parse_limit
from orchestrator.task.load import Task
from orchestrator.task.problems import suggest


@dataclass(frozen=True)
class Budgets:
    """The caps in effect for a task and for each of its intents."""

    task: Budget
    intent: Budget
    # Where each cap that was set came from, a 0 too: {"task.tokens": "--tokens", "intent.usd": "task.yaml:7"}.
    origins: dict[str, str]


def resolve_budgets(task: Task, flags: Mapping[str, str]) -> Budgets:
    """A flag beats the environment, which beats the file. An unreadable value is refused in all three."""
    caps: dict[str, float] = {}
    origins: dict[str, str] = {}
    from_env, problems = read_caps(task.env)
    problems += [f"{key!r} is not a cap. {suggest(key, CAPS, 'caps')}" for key in flags if key not in CAPS]
    for key, dimension in CAPS.items():
        level = key.partition(".")[0]
        written = getattr(getattr(task.file.budget, level), dimension)
        if flags.get(key) is not None:
            origins[key] = "--" + key.removeprefix("task.").replace(".", "-")
            try:
                caps[key] = parse_limit(dimension, flags[key])
            except ConfigError as error:
                problems.append(f"{origins[key]}: {error}")
        elif key in from_env:
            variable = VARIABLES[key]
            caps[key], origins[key] = from_env[key], variable if os.environ.get(variable) else f"{variable} in .env"
        elif written is not None:
            caps[key], origins[key] = written, task.source.place(("budget", level, dimension))
    if problems:
        raise ConfigError("\n".join(problems))
    return Budgets(budget_of("task", caps), budget_of("intent", caps), origins)
