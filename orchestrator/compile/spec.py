"""What is stored of a task's set-up, so that it can be resumed from the database alone."""

from __future__ import annotations

import hashlib
import json
import os
import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

from budgets.amounts import Budget
from budgets.errors import ConfigError
from budgets.ledger import DEFAULT_ROLE
from orchestrator.compile.compiled_task import PLANNER, CompiledTask
from orchestrator.compile.row_terms import row_terms
from orchestrator.options import Options
from orchestrator.store.tasks import TaskRow, stored_caps
from orchestrator.task.limits import Budgets
from orchestrator.task.load import Task
from orchestrator.task.schema import TaskFile
from orchestrator.task.seeds import ItemReport
from planner.board import Intent
from workers.models.messages import Json
from workers.models.settings import ModelSettings
from workers.tools.functions import function_name

LIVE_CHECK = "live_check"  # marks the spec of a task that `check --live` made


def spec_of(compiled: CompiledTask, options: Options, items: ItemReport) -> Json:
    """A task's set-up, as it is stored. This blocks."""
    task, budgets = compiled.task, compiled.budgets
    return {
        "task": json.loads(task.to_json()),
        "file_digest": _file_digest(task.path),
        "intent_budget": asdict(budgets.intent),
        "role_budgets": {name: asdict(role.budget) for name, role in compiled.roles.items()},  # for audits
        "origins": budgets.origins,
        "default_model": _default_model(compiled),
        "output_schema": compiled.output_schema and compiled.output_schema.definition,
        "from_python": _from_python(options),
        "temporal": options.temporal,
        "stdin": options.console and options.console.stdin,  # of `orchestrate exec`
        "tables": [str(path) for path in items.tables],
        "columns": items.columns,
        "formats": items.formats,
    }


def read_spec(row: TaskRow, options: Options) -> tuple[Task, Budgets, Options]:
    """Read a stored task back, which blocks. Its stored caps hold, whatever the environment says now."""
    spec = json.loads(row.spec)
    if spec.get(LIVE_CHECK):
        raise ConfigError(f"Task {row.id} was a live check, so it has no work. Run `orchestrate check --live` again.")
    if absent := [name for name in spec["from_python"] if name not in _from_python(options)]:
        raise ConfigError(
            f"Task {row.id} was started from Python with {', '.join(absent)}, which cannot be stored. "
            "Use orchestrator.resume() or orchestrator.ask(), and pass the same tools and capabilities."
        )
    task = Task.from_json(json.dumps(spec["task"]))
    if spec["default_model"]:  # another key in the environment must not change the model halfway
        model = ModelSettings.model_validate(spec["default_model"])
        task = replace(task, file=task.file.model_copy(update={"model": model}))
    options = replace(
        options,
        output_schema=options.output_schema or spec["output_schema"],
        temporal=spec["temporal"] if options.temporal is None else options.temporal,
    )
    return task, Budgets(stored_caps(row), Budget(**spec["intent_budget"]), spec["origins"]), options


def changed_file_warning(row: TaskRow) -> str | None:
    """The warning to give if the task's file was edited after the task began. This blocks."""
    spec = json.loads(row.spec)
    if row.parent_id or not (then := spec.get("file_digest")):
        return None
    path = Path(spec["task"]["path"])
    if _file_digest(path) in (then, None):
        return None
    advice = "To raise a cap, use --add-usd or its like."
    if spec["task"]["file"].get("intents"):
        command = shlex.join(["orchestrate", "run", os.path.relpath(path), "--reuse", row.id])
        advice += f" To run the new file and keep the results that still hold, use `{command}`."
    return f"{path.name} has changed since task {row.id} began, and a resume ignores the changes. {advice}"


def _file_digest(path: Path | None) -> str | None:
    with suppress(OSError):
        if path and path.is_file():
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
    return None


def attach_schemas(intents: Sequence[Intent], file: TaskFile) -> None:
    """Give intents their output schemas and terms, which are stored once, in the task file, and not in each row."""
    terms = [row_terms(file, entry) for entry in file.intents]
    for intent in intents:
        if intent.seed is not None:
            intent.output_schema = file.intents[intent.seed].output_schema
            intent.terms = terms[intent.seed]
        elif intent.continues:
            intent.output_schema = intents[intent.continues - 1].output_schema


def cap_columns(budget: Budget, prefix: str = "cap_") -> dict[str, float | None]:
    return {prefix + name: getattr(budget, name) for name in ("tokens", "turns", "nanousd", "seconds")}


def _from_python(options: Options) -> list[str]:
    tools = [f"tool {function_name(function)}" for function in options.tools]
    return tools + [f"capability {capability.name}" for capability in options.capabilities]


def _default_model(compiled: CompiledTask) -> str | None:
    """The model that was chosen for want of one in the file, if any role uses it."""
    file = compiled.task.file
    if file.model:
        return None
    if not file.workers.model:
        model = compiled.plans[DEFAULT_ROLE].model
    elif file.planner != "none" and not file.planner.model:
        model = compiled.plans[PLANNER].model
    else:
        return None
    return f"{model.provider}:{model.name}"
