"""`orchestrate compare`: turns a task into one that runs the same sample on several models, under one budget."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from pydantic import ValidationError

from budgets.errors import ConfigError
from budgets.ledger import DEFAULT_ROLE
from orchestrator.compile.prepare import TaskSource, read_task
from orchestrator.compile.row_terms import BATCH_PROVIDERS, row_terms
from orchestrator.lifecycle.run import Observer
from orchestrator.lifecycle.start import NewTask, first_state, new_task_id, start_new_task
from orchestrator.options import Options
from orchestrator.resources import resource_folder
from orchestrator.result import Result
from orchestrator.task.items import Template
from orchestrator.task.load import Comparison, Task
from orchestrator.task.problems import suggest
from orchestrator.task.sampling import random_order
from orchestrator.task.schema import ContextSection, IntentSection, RoleSection
from orchestrator.task.seeds import expand_intents
from orchestrator.task.tables.table import column_key
from workers.gateway.settings import BUILT_IN
from workers.models.presets import load_presets
from workers.models.settings import ModelSettings
from workers.tools.catalog import DEFAULT_TOOLS

DEFAULT_SAMPLE = 200
# What a bare name keeps of the task's own model. The rest describes that model, and not its server or the job.
_SHARED = {"provider", "base_url", "api_key_env", "headers", "timeout", "patience", "parameters", "max_output_tokens"}


class CompareRequest(NamedTuple):
    models: Sequence[str]
    truth: str | None = None  # the column that has the right answers
    intent: str | None = None  # the name of the `for_each` to run, if there are several


async def compare_models(
    source: TaskSource, request: CompareRequest, options: Options, observers: Sequence[Observer] = ()
) -> Result:
    return await start_new_task(await options.threads.run(_new_task, source, request, options), options, observers)


def _new_task(source: TaskSource, request: CompareRequest, options: Options) -> NewTask:
    task, budgets = read_task(source, replace(options, sample=options.sample or DEFAULT_SAMPLE))
    task, task_id = _comparing(task, request), new_task_id()
    state, seeds = first_state(task, task_id), len(task.file.intents)
    # The models go through the sample side by side and in a random order, so any part of it is a fair sample too.
    size = len(state.intents) // seeds
    for place, row in enumerate(random_order(size, "compare")):
        for intent in state.intents[row::size]:
            intent.priority = -place
    return NewTask(task_id, task, budgets, state)


def _comparing(task: Task, request: CompareRequest) -> Task:
    file, seed = task.file, _chosen_seed(task, request.intent)
    entry, name = file.intents[seed], file.intents[seed].role or DEFAULT_ROLE
    role = file.roles.get(name, RoleSection())
    _refuse_effects(task, seed, role)
    presets = load_presets(resource_folder("config"))
    own = role.model or file.workers.model or file.model or ModelSettings(provider=presets.default_provider(task.env))
    own = own.model_copy(update={"fallback": []})  # its answers would pass for this model's
    variants = {"the task's own model": (own, 1)} | ({"its pack": (own, entry.pack)} if entry.pack > 1 else {})
    variants |= {f"--model {m}": (_settings(m, own, list(presets.providers)), entry.pack) for m in request.models}
    if len(variants) == 1 and not request.truth:
        raise ConfigError("There is nothing to compare. Give --model or --truth, or give the intent a `pack`.")
    roles: dict[str, RoleSection] = {}
    entries, flags = [], dict(task.source.flags)
    for flag, (model, pack) in variants.items():
        label = re.sub(r"[^\w.-]+", "-", model.name or model.provider).strip(".-")[-48:] or "model"
        label += f" pack {pack}" if pack > 1 else " alone"
        label += f" {len(roles) + 1}" if label in roles else ""
        roles[label] = role.model_copy(update={"model": model})
        flags["roles", label, "model"] = flag
        changes = {"name": label, "role": label, "pack": pack, "batch": False, "cheaper": None}
        entries.append(entry.model_copy(update=changes))

    def readdressed(parts: Sequence[ContextSection]) -> list[ContextSection]:
        shown = (part for part in parts if part.to is None or {"workers", name} & set(part.to))
        return [part.model_copy(update={"to": None}) for part in shown]

    in_batches = [label for label, role in roles.items() if role.model and role.model.provider in BATCH_PROVIDERS]
    comparison = _comparison(task, seed, request.truth)._replace(in_batches=in_batches if entry.batch else [])
    changes = {"planner": "none", "goals": [], "output_schema": None, "context": readdressed(file.context)}
    file = file.model_copy(update=changes | {"roles": roles, "intents": entries})
    source = replace(task.source, flags=flags)
    return replace(task, file=file, context=tuple(readdressed(task.context)), source=source, comparison=comparison)


def _chosen_seed(task: Task, name: str | None) -> int:
    intents = task.file.intents
    tables = {entry.name or f"intents[{seed}]": seed for seed, entry in enumerate(intents) if entry.for_each}
    if not tables:
        raise ConfigError("compare runs a sample of a `for_each`, and this task has none.")
    if name is None and len(tables) > 1:
        raise ConfigError(f"This task has several `for_each` intents. Choose with --intent: {', '.join(tables)}.")
    if name is not None and name not in tables:
        raise ConfigError(f"--intent: no `for_each` has the name {name!r}. {suggest(name, tables, 'names')}")
    return tables[name or next(iter(tables))]


def _refuse_effects(task: Task, seed: int, role: RoleSection) -> None:
    entry, workers = task.file.intents[seed], task.file.workers
    tools = workers.tools if role.tools is None else role.tools
    agent = role.agent or (workers.agent if role.tools is None else None)
    if entry.depends_on:
        raise ConfigError(f"{task.where('intents', seed, 'depends_on')}: compare runs one intent, without the others.")
    acting = [] if tools in (None, "none") else [tool for tool in tools or () if tool not in DEFAULT_TOOLS]
    if acting or entry.check or (agent and agent.recipe != BUILT_IN):
        what = f"the tool {acting[0]}" if acting else "a `check`" if entry.check else "an outside agent"
        raise ConfigError(
            f"{task.where('intents', seed)}: compare runs each row once for each model, so its workers may only read "
            f"the workspace. These have {what}."
        )


def _settings(text: str, own: ModelSettings, providers: Sequence[str]) -> ModelSettings:
    """A name may have a colon of its own, as llama3:8b has."""
    kept = own.model_dump(include=_SHARED, exclude_unset=True)
    is_whole = text.partition(":")[0].strip() in providers
    try:
        return ModelSettings.model_validate(text if is_whole else kept | {"name": text.strip()})
    except ValidationError as invalid:  # the text is not repeated, since it may be a key
        raise ConfigError(f"--model: {invalid.errors()[0]['msg'].removeprefix('Value error, ')}") from None


def _comparison(task: Task, seed: int, truth: str | None) -> Comparison:
    """Reads the whole table, for how many of its rows would be bought."""
    entry = task.file.intents[seed]
    intents, report = expand_intents(replace(task, sample=None), "compare")
    rows, terms = [row for row in intents if row.seed == seed], row_terms(task.file, entry)
    to_buy = len({row.description for row in rows}) if terms and terms.dedupe else len(rows)
    if truth is None:
        return Comparison(len(rows), to_buy)
    columns = report.columns.get(seed, {})
    if not (column := _spelled(truth, list(columns))):
        advice = suggest(truth, columns, "columns") if columns else "The items are not the rows of a table."
        raise ConfigError(f"--truth: there is no column {truth!r}. {advice}")
    shown = Template(entry.description, task.file.inputs).placeholders
    if any(name is None or column_key(name) == column_key(column) for name in shown):
        raise ConfigError(
            f"{task.where('intents', seed, 'description')}: this shows the model the column {column!r}, which has the "
            "answers. Name only the columns that it needs, such as ${item.text}."
        )
    if not all(isinstance(row.item, dict) for row in rows):
        raise ConfigError(f"--truth: not every row of {entry.for_each} is a JSON object, with columns.")
    if all(row.item.get(column) in (None, "") for row in rows):
        raise ConfigError(f"--truth: the column {column!r} is empty.")
    return Comparison(len(rows), to_buy, column, _scored_field(entry, column))


def _scored_field(entry: IntentSection, column: str) -> str | None:
    """None stands for the whole result."""
    fields = list((entry.output_schema or {}).get("properties", ()))
    if len(fields) <= 1:
        return next(iter(fields), None)
    if field := _spelled(column, fields):
        return field
    raise ConfigError(f"--truth: the result has no field {column!r}. Name the column as one of {', '.join(fields)}.")


def _spelled(name: str, names: Sequence[str]) -> str | None:
    return name if name in names else next((other for other in names if column_key(other) == column_key(name)), None)
