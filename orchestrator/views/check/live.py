"""`check --live`: tries each of a task's models, as a small task with its own cap and rows."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict, replace
from importlib.metadata import version

from budgets.amounts import DIMENSIONS, NOTHING, Budget
from budgets.errors import ConfigError
from budgets.ledger import DEFAULT_ROLE, Ledger
from orchestrator.compile.cheaper import cheaper_role
from orchestrator.compile.compiled_task import CompiledTask
from orchestrator.compile.prompts import load_texts
from orchestrator.compile.spec import LIVE_CHECK, cap_columns, spec_of
from orchestrator.events import Events
from orchestrator.lifecycle.owner import Owner
from orchestrator.lifecycle.start import new_task_id
from orchestrator.options import Options
from orchestrator.result import Spent
from orchestrator.store.database import database_url, open_database
from orchestrator.store.journal import Fence, SqlJournal, open_journal
from orchestrator.store.locks import lock_for_owner
from orchestrator.store.restore import Stored
from orchestrator.store.tasks import create_task
from orchestrator.task.limits import resolve_budgets
from orchestrator.views.check.live_trials import Grade, ModelTrial, ModelUse, Observation
from orchestrator.views.check.text import live_lines
from planner.ending import Phase, StopReason, TaskStatus
from workers.metering.model_session import ModelSession
from workers.metering.queue import HoldQueue
from workers.metering.task_context import TaskContext
from workers.metering.throttle import Throttles
from workers.models.messages import Json

GOAL = "Check the task's models against what the cap rests on."
# For each model. Most of it is room for holds, which come back unspent.
TOKENS, TURNS, USD = 30_000, 12, 0.25
OWN_CAPS = ("task.tokens", "task.turns", "task.usd")


async def check_live(compiled: CompiledTask, options: Options) -> Json:
    """The caps among `options` are the check's own."""
    uses, task_id, threads = model_uses(compiled), new_task_id(), options.threads
    cap = _own_cap(compiled, uses, options.caps)
    events, ledger = Events(task_id, None, options.now), Ledger(cap, reserve=NOTHING)
    async with (
        threads.opened(open_database, database_url(options.database, compiled.task.env)) as db,
        threads.opened(lock_for_owner, db, task_id) as lock,
    ):
        owner = Owner(db, task_id, lock, options, events)
        await threads.run(_create_row, owner, compiled, cap)
        async with open_journal(db, task_id, fence=Fence.owner(task_id, owner.token), lock=lock) as journal:
            workspace, secrets = compiled.task.workspace, compiled.toolbox.scope.secrets
            context = TaskContext(
                GOAL, workspace, ledger, HoldQueue(ledger), journal, events, load_texts(), None, secrets
            )
            with events.stored_in(journal):
                return await _try_all(owner, compiled, context, journal, uses)


def model_uses(compiled: CompiledTask) -> list[ModelUse]:
    """Each model once, with all that its roles need of it."""
    schemas: dict[str, Json] = {}
    for index, entry in enumerate(compiled.task.file.intents):
        if entry.output_schema:
            roles = [entry.role or DEFAULT_ROLE, *([cheaper_role(entry, index)] if entry.cheaper else [])]
            schemas |= dict.fromkeys(roles, entry.output_schema)
    uses: list[ModelUse] = []
    for name, plan in compiled.plans.items():
        for rank, link in enumerate(plan.model.chain):
            model = replace(link, fallbacks=())
            if (use := next((use for use in uses if use.model == model), None)) is None:
                uses.append(use := ModelUse(model))
            use.roles.append(f"{plan.role}'s fallback" if rank else plan.role)
            use.tools |= model.tools and (bool(plan.tools) or name in compiled.agents)
            use.schema = use.schema or schemas.get(name) or (None if plan.tools else plan.response_format)
    return uses


def _own_cap(compiled: CompiledTask, uses: list[ModelUse], flags: Mapping[str, str]) -> Budget:
    given = resolve_budgets(compiled.task, flags).task
    typed = {name: getattr(given, name) for name in DIMENSIONS if f"task.{name}" in OWN_CAPS & flags.keys()}
    if typed.get("usd") and (unpriced := next((use.model for use in uses if not use.model.price), None)):
        raise ConfigError(f"--usd: {unpriced.why_uncappable(given.ceiling())}")
    priced = sum(use.model.price is not None for use in uses)
    return replace(Budget(TOKENS * len(uses), TURNS * len(uses), USD * priced or None), **typed)


def _create_row(owner: Owner, compiled: CompiledTask, cap: Budget) -> None:
    file = compiled.task.file.model_copy(update={"goal": GOAL, "goals": [], "intents": [], "context": []})
    bare = replace(compiled, task=replace(compiled.task, file=file, context=()))
    row = {
        "id": owner.task_id,
        "goal": GOAL,
        "status": TaskStatus.RUNNING.value,
        "phase": Phase.WORKING.value,
        "owner": owner.token,
        "spec": json.dumps(spec_of(bare, owner.options, Stored([], []).items) | {LIVE_CHECK: True}),
        "plan_digest": LIVE_CHECK,  # so that no forecast learns from it
        "created_at": owner.options.now(),
    }
    create_task(owner.db, row | cap_columns(cap), file.labels)


async def _try_all(
    owner: Owner, compiled: CompiledTask, context: TaskContext, journal: SqlJournal, uses: list[ModelUse]
) -> Json:
    ledger, events = context.ledger, owner.events
    events("task_started", goal=GOAL, budget=asdict(ledger.task), resumed=False)
    began, status, reason, answer = journal.now(), TaskStatus.INTERRUPTED, StopReason.INTERRUPTED, ""

    def spent() -> Spent:
        return Spent.of(ledger.spent, (journal.now() - began).total_seconds(), all(use.model.price for use in uses))

    try:
        found = [await _try_one(owner, compiled.task.env, context, use) for use in uses]
        record = {
            "task_id": owner.task_id,
            "version": version("orchestrate"),
            "passed": all(each.grade is not Grade.FAILED for observations in found for each in observations),
            "models": [_described(context, use, observations) for use, observations in zip(uses, found, strict=True)],
            "spent": asdict(spent()),
            "cap": asdict(ledger.task),
            "warnings": [context.redact(warning) for warning in events.warnings],
        }
        status, reason, answer = TaskStatus.COMPLETED, StopReason.ALL_DONE, "\n".join(live_lines(record))
        return record
    finally:
        ending = {"status": status.value, "stop_reason": reason.value}
        row = {"answer": answer, "ended_at": journal.now(), "seconds_used": spent().seconds}
        journal.update("tasks", {}, ending | row)
        events("task_ended", **ending, error=None, output_error=None, warnings=events.warnings, spent=asdict(spent()))


async def _try_one(owner: Owner, env: Mapping[str, str], context: TaskContext, use: ModelUse) -> list[Observation]:
    if why := use.model.unbounded and use.model.why_uncappable(context.ledger.cap):
        return [Observation("output cap", Grade.FAILED, "not called", why)]
    try:
        async with owner.options.connect(use.model, env, owner.events.warn) as client:
            return await ModelTrial(context, ModelSession(use.model, client, Throttles().of(use.model)), use).run()
    except ConfigError as error:  # what other models have spent must still be reported
        return [Observation("key", Grade.FAILED, str(error))]


def _described(context: TaskContext, use: ModelUse, observations: list[Observation]) -> Json:
    about = {"provider": use.model.provider, "name": use.model.name, "wire": use.model.wire}
    checks = [each._replace(seen=context.redact(each.seen))._asdict() for each in observations]
    return about | {"roles": list(dict.fromkeys(use.roles)), "checks": checks}
