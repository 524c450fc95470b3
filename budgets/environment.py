"""Caps from ORCHESTRATE_{TASK,INTENT}_BUDGET_{TOKENS,TURNS,USD,SECONDS}."""

from __future__ import annotations

import difflib
import os
import warnings
from collections.abc import Mapping
from typing import Any

from budgets.amounts import DIMENSIONS, Budget, Dimension
from budgets.errors import ConfigError
from budgets.parsing import parse_limit

# Each cap by its key, such as "task.tokens".
CAPS: dict[str, Dimension] = {f"{level}.{name}": name for level in ("task", "intent") for name in DIMENSIONS}
VARIABLES = {key: "ORCHESTRATE_" + key.upper().replace(".", "_BUDGET_") for key in CAPS}


def budgets_from_env(env: Mapping[str, str] | None = None, *, strict: bool = False) -> tuple[Budget, Budget]:
    """The task's budget and each intent's. 0, empty and unset are all unlimited.

    A value that cannot be read, or a misspelt variable, warns and counts as unset; `strict` raises ConfigError.
    """
    caps, problems = read_caps(os.environ if env is None else env)
    if problems and strict:
        raise ConfigError("\n".join(problems))
    for problem in problems:
        warnings.warn(f"{problem} (ignored)", stacklevel=2)
    return budget_of("task", caps), budget_of("intent", caps)


def read_caps(env: Mapping[str, str]) -> tuple[dict[str, float], list[str]]:
    """The caps that are set, by key and with 0 kept, and a message for each variable that is wrong."""
    caps: dict[str, float] = {}
    problems = []
    for key, variable in VARIABLES.items():
        if text := env.get(variable, "").strip():
            try:
                caps[key] = parse_limit(CAPS[key], text)
            except ConfigError as error:
                problems.append(f"{variable}: {error}")
    for name in sorted(env):
        if (meant := _misspelling_of(name)) and env[name].strip():
            problems.append(f"{name} is not a budget variable. Did you mean {meant}?")
    return caps, problems


def budget_of(level: str, caps: Mapping[str, float]) -> Budget:
    """Where a written 0 becomes unlimited."""
    values: dict[str, Any] = {name: caps.get(f"{level}.{name}") or None for name in DIMENSIONS}
    return Budget(**values)


def _misspelling_of(name: str) -> str | None:
    upper = name.upper()
    if name in VARIABLES.values() or not (upper.startswith("ORCH") or "_BUDGET_" in upper):
        return None
    surely_ours = upper.startswith("ORCHESTRATE_") and "BUDGET" in upper
    return next(iter(difflib.get_close_matches(upper, VARIABLES.values(), 1, 0 if surely_ours else 0.85)), None)
