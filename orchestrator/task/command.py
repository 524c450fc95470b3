"""The task that `orchestrate exec` runs: one intent, which one outside agent works on."""

from __future__ import annotations

import shlex
import tomllib
from collections.abc import Mapping, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

from budgets.amounts import DIMENSIONS
from budgets.errors import ConfigError
from budgets.rules import effective_budget
from orchestrator.resources import resource_folder
from orchestrator.task.credentials import WITHHELD, secret_words
from orchestrator.task.limits import resolve_budgets
from orchestrator.task.load import Task, load_task
from orchestrator.task.problems import Keys
from orchestrator.task.variables import read_env

_UNUSED_KEYS = ("roles", "intents", "output_schema")
_AGENT_KEYS = ("env", "mounts", "inherit_env", "allow")


def command_task(
    words: Sequence[str],
    file: Path | None,
    model: str | None,
    recipe: str | None,
    sandbox: bool | None,
    allow: Sequence[str],
    inputs: Mapping[str, object],
) -> tuple[Task, bool]:
    """Returns the task, and whether it has a prompt for the agent. `words` are the command, or a recipe's prompt."""
    has_prompt = bool(recipe and words)

    def amend(data: dict[str, Any]) -> dict[str, Any]:
        nonlocal has_prompt
        has_prompt = has_prompt or "goal" in data
        workers = data.get("workers", {})
        if not isinstance(workers, dict):
            return data
        kept = workers["agent"] if isinstance(workers.get("agent"), dict) else {}
        agent: dict[str, Any] = {"recipe": recipe} if recipe else {"command": list(words), "inherit_env": True}
        agent |= {key: kept[key] for key in _AGENT_KEYS if key in kept}
        if allow and isinstance(allowed := kept.get("allow", []), list):
            agent["allow"] = [*allowed, *allow]
        workers = {"tree": "shared"} | workers | {"agent": agent}  # its user sees the edits as they are made
        goal = " ".join(words) if recipe and words else data.get("goal", recipe or _described(words))
        data = {key: value for key, value in data.items() if key not in _UNUSED_KEYS}
        data |= {"goal": goal, "planner": "none", "intents": [{"description": goal}], "workers": workers}
        if model:
            workers.pop("model", None)
            data["model"] = model
        elif "model" not in data and (provider := load_recipes().get(recipe or "", {}).get("provider")):
            data["model"] = provider
        if isinstance(data.get("model", ""), str) and (own := at_own_server(data.get("model", ""), read_env(Path()))):
            data["model"] = own
        if sandbox is not None or "sandbox" not in data:
            data["sandbox"] = "bubblewrap" if sandbox or (sandbox is None and recipe) else "none"
        return data

    if words and not words[0].strip():
        raise ConfigError("The command is empty.")
    flags: dict[Keys, str] = {("workers", "agent"): "--agent" if recipe else "exec"}
    if model or not file:
        flags["model",] = "--model" if model else "exec, with no --model"
    task = load_task(file or {}, inputs, amend, flags)
    return task, has_prompt


def load_recipes() -> dict[str, dict[str, Any]]:
    return tomllib.loads((resource_folder("config") / "agents.toml").read_text(encoding="utf-8"))


def command_caps(task: Task, flags: Mapping[str, str]) -> dict[str, str]:
    """The task is its one intent, so a cap on the intent becomes the task's, and ends it as `wrapped_up`."""
    budgets, caps = resolve_budgets(task, flags), dict(flags)
    both = effective_budget(budgets.intent, budgets.task)
    for name in (name for name in DIMENSIONS if getattr(budgets.intent, name) is not None):
        caps |= {f"task.{name}": format(Decimal(str(getattr(both, name))), "f"), f"intent.{name}": "0"}
    return caps


def at_own_server(model: str, env: Mapping[str, str]) -> dict[str, Any] | None:
    """The model at the server that the command would have used without us, if a variable names one."""
    provider, _, name = model.partition(":")
    for vendor, providers in (("OPENAI", ("openai", "openai-responses")), ("ANTHROPIC", ("anthropic",))):
        if (address := env.get(f"{vendor}_BASE_URL", "").strip()) and provider in ("", *providers):
            key = f"{vendor}_API_KEY"
            given = {"provider": provider or providers[0], "name": name, "base_url": address}
            return {field: value for field, value in (given | {"api_key_env": env.get(key) and key}).items() if value}
    return None


def _described(words: Sequence[str]) -> str:
    secret = set(secret_words(words))
    return shlex.join(WITHHELD if index in secret else word for index, word in enumerate(words))
