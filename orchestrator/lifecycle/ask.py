"""Asks a follow-up question: a new task that starts from an earlier one's board and answer."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from budgets.amounts import DIMENSIONS, Budget
from budgets.errors import ConfigError
from orchestrator.compile.prepare import with_options
from orchestrator.compile.spec import read_spec
from orchestrator.lifecycle.inherit import inherited_state
from orchestrator.lifecycle.run import Observer
from orchestrator.lifecycle.start import NewTask, new_task_id, run_new_task
from orchestrator.options import Options
from orchestrator.result import Result
from orchestrator.store.database import Database, database_url, open_database
from orchestrator.store.locks import is_locked
from orchestrator.store.tasks import find_task, refuse_pruned
from orchestrator.task.limits import Budgets, resolve_budgets
from orchestrator.task.load import Task
from orchestrator.task.problems import TaskOrigin
from orchestrator.task.schema import Limits, PlannerSection, Section


async def ask_task(
    prefix: str, question: str, options: Options, observers: Sequence[Observer] = (), *, env: Mapping[str, str]
) -> Result:
    """Ask about the task whose id starts with `prefix`. `env` may name the database."""
    if not isinstance(question, str) or not question.strip():
        raise ConfigError('The question is empty. Write it after the task\'s id: "Which of them renew in May?"')
    threads = options.threads
    async with threads.opened(partial(open_database, database_url(options.database, env), create=False)) as db:
        new, options = await threads.run(_follow_up, db, prefix, question, options)
        return await run_new_task(db, new, options, observers)


def _follow_up(db: Database, prefix: str, question: str, options: Options) -> tuple[NewTask, Options]:
    parent = find_task(db, prefix)
    refuse_pruned(parent, "asked about")
    if is_locked(db, parent.id):
        raise ConfigError(f"Task {parent.id} is still running. Wait for it, or `orchestrate stop {parent.id} --wait`.")
    task, earlier_caps, stored_options = read_spec(parent, options)
    # The earlier task's output schema was for its own goal.
    options = replace(stored_options, output_schema=options.output_schema)
    task = replace(_asking(task, question, earlier_caps), source=TaskOrigin(f"task {parent.id}"))
    task, task_id = with_options(task, options), new_task_id()
    state = inherited_state(db, parent.id, task_id)
    return NewTask(task_id, task, resolve_budgets(task, options.caps), state, parent.id), options


def _asking(task: Task, question: str, caps: Budgets) -> Task:
    """The same set-up with the question for its goal. The earlier caps are the default, even those given as flags."""
    file = task.file
    budget = file.budget.model_copy(update={"task": _limits(caps.task), "intent": _limits(caps.intent)})
    changes: dict[str, object] = {"goal": question, "goals": [], "intents": [], "output_schema": None, "budget": budget}
    if file.planner == "none":
        changes["planner"] = PlannerSection() if file.model else PlannerSection(model=file.workers.model)
        # Its outside programs, such as the command of an `exec`, were never meant to be run at a planner's word.
        changes["workers"] = _without_agent(file.workers)
        changes["roles"] = {name: _without_agent(role) for name, role in file.roles.items()}
    return replace(task, file=file.model_copy(update=changes), limit=None, reuse=None, keep_finished=False)


def _without_agent(section: Section) -> Section:
    return section.model_construct(**{key: getattr(section, key) for key in section.model_fields_set - {"agent"}})


def _limits(caps: Budget) -> Limits:
    return Limits.model_construct(**{name: cap for name in DIMENSIONS if (cap := getattr(caps, name)) is not None})
