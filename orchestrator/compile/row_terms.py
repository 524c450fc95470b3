"""Reads `dedupe`, `pack` and `batch`, and refuses them where they could not be kept to."""

from __future__ import annotations

from collections.abc import Mapping

from budgets.errors import ConfigError
from budgets.ledger import DEFAULT_ROLE
from budgets.parsing import parse_limit
from orchestrator.compile.cheaper import cheaper_role, why_not_cheaper
from orchestrator.options import Options
from orchestrator.task.load import Task
from orchestrator.task.schema import IntentSection, RoleSection, TaskFile
from planner.roles import Role
from planner.row_terms import RowTerms
from workers.gateway.settings import BUILT_IN
from workers.models.base import Model

BATCH_PROVIDERS = ("openai", "openai-responses", "anthropic")
POLL_VARIABLE, POLL_SECONDS = "ORCHESTRATE_BATCH_POLL_SECONDS", 30.0


def row_terms(file: TaskFile, entry: IntentSection) -> RowTerms | None:
    """The terms of an entry's rows. None if it has no rows, or their workers have tools."""
    if not (entry.has_rows and _has_no_tools(file, entry)):
        return None
    return RowTerms(entry.dedupe, entry.pack, entry.batch, arrives_late=not entry.for_each)


def check_row_terms(task: Task, models: Mapping[str, Model], roles: Mapping[str, Role], options: Options) -> None:
    poll_seconds(task.env)
    for index, entry in enumerate(task.file.intents):
        asked = {"dedupe": entry.dedupe and "dedupe" in entry.model_fields_set, "pack": entry.pack > 1}
        role = entry.role or DEFAULT_ROLE
        for key, is_asked in (asked | {"batch": entry.batch}).items():
            if is_asked and (why := _why_not(key, task.file, entry, models[role], roles[role], options)):
                raise ConfigError(f"{task.where('intents', index, key)}: {why}")
        if entry.cheaper:
            terms = task.file, entry, models[cheaper_role(entry, index)], roles[role], options
            why = _why_not("cheaper", *terms) or why_not_cheaper(entry, roles[role])
            if why := why or (_why_not("batch", *terms) if entry.batch else None):
                raise ConfigError(f"{task.where('intents', index, 'cheaper')}: {why}")


def poll_seconds(env: Mapping[str, str]) -> float:
    """How often a batch is asked after."""
    try:
        return parse_limit("seconds", env.get(POLL_VARIABLE, "").strip() or 0) or POLL_SECONDS
    except ValueError as error:
        raise ConfigError(f"{POLL_VARIABLE}: {error}") from None


def _has_no_tools(file: TaskFile, entry: IntentSection) -> bool:
    role = file.roles.get(entry.role or DEFAULT_ROLE, RoleSection())
    agent = role.agent or (file.workers.agent if role.tools is None else None)
    tools = file.workers.tools if role.tools is None else role.tools
    return tools == "none" and not (agent and agent.recipe != BUILT_IN)


def _why_not(key: str, file: TaskFile, entry: IntentSection, model: Model, role: Role, options: Options) -> str | None:
    if not entry.has_rows:
        return f"`{key}` is for the rows of a `for_each`, and this intent has none."
    if not _has_no_tools(file, entry):
        return f"`{key}` needs rows that are one call each. Give their workers `tools: none`."
    if key == "dedupe":
        return None
    if options.temporal:
        return f"`{key}` does not run on a fleet. Run the task without --temporal."
    if entry.files:
        return f"`{key}` takes no `files`. Put text that all rows share in `context`."
    if entry.check:
        return f"`{key}` takes no `check`, since its rows change no file."
    if options.capabilities:
        return f"`{key}` does not run capabilities, which open one conversation at a time."
    if key != "batch":
        return None
    if model.provider not in BATCH_PROVIDERS:
        return (
            f"no batch API is supported for the provider {model.provider}. "
            f"Remove `batch`, or use one of {', '.join(BATCH_PROVIDERS)}."
        )
    if model.dialect.fields.get("service_tier") not in (None, "default", "standard_only"):
        return "a batch has a price of its own. Remove `batch`, or the model's `tier`."
    if role.budget.seconds is not None:
        return "a batch can take a day, so a row cannot have a deadline of its own. Put `seconds` on the task."
    return None
