"""Goes on with a stored task, under its stored budget or a larger one."""

from __future__ import annotations

import json
import math
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from budgets.amounts import DIMENSIONS, NANO, Amount, Budget
from budgets.errors import ConfigError
from budgets.ledger import Ledger
from budgets.policy.deadline import wind_down_after
from budgets.policy.sizing import BudgetSizing
from budgets.rules import RESERVE_PERCENT
from orchestrator.bulk.cheaper_text import cheaper_line
from orchestrator.bulk.output import prepare_output, write_output
from orchestrator.compile.checks_can_start import require_startable_checks
from orchestrator.compile.compiled_task import CompiledTask
from orchestrator.compile.prepare import prepare_task
from orchestrator.compile.sizing import UNITS
from orchestrator.compile.spec import attach_schemas, cap_columns, changed_file_warning, read_spec
from orchestrator.events import Events
from orchestrator.lifecycle.exec_resume import with_console
from orchestrator.lifecycle.inherit import inherited_state
from orchestrator.lifecycle.owner import Owner, open_run
from orchestrator.lifecycle.run import Observer, TaskRun, run_to_result
from orchestrator.lifecycle.start import complete_first_state, first_state
from orchestrator.lifecycle.workspace_review import hand_over_patch
from orchestrator.options import Options
from orchestrator.outputs import stored_files_read
from orchestrator.pools.take_over import release_ended, take_over
from orchestrator.result import Result, Spent, with_board
from orchestrator.rows.take_up import has_open_batches
from orchestrator.store.database import Database, database_url, open_database
from orchestrator.store.journal import SqlJournal
from orchestrator.store.locks import lock_for_owner
from orchestrator.store.restore import Stored, last_reported, restore_task
from orchestrator.store.seeding import store_first_state
from orchestrator.store.tasks import (
    TaskRow,
    find_task,
    has_failed_intents,
    refuse_pruned,
    set_stop_request,
    stored_caps,
)
from orchestrator.task.schema import TaskFile
from orchestrator.trees.tracker import snapshot_folder, stored_patch
from planner.board import Intent
from planner.ending import ENDED, Phase, StopReason, TaskStatus
from planner.fallback_answer import ABRIDGED, board_answer
from planner.workspace_files import measure_files
from workers.models.schemas import Invalid, Schema
from workers.runtime.stopping import IntentStop


async def resume_task(
    prefix: str,
    added: Budget,
    options: Options,
    observers: Sequence[Observer] = (),
    *,
    env: Mapping[str, str],
    retry_failed: bool = False,
) -> Result:
    """Go on with the task whose id starts with `prefix`. `added` is a top-up, and `env` may name the database."""
    threads = options.threads
    async with threads.opened(partial(open_database, database_url(options.database, env), create=False)) as db:
        task_id = (await threads.run(find_task, db, prefix)).id
        async with threads.opened(lock_for_owner, db, task_id) as lock:
            row = await threads.run(find_task, db, task_id)  # again, now that it cannot change
            refuse_pruned(row, "resumed")
            task = json.loads(row.spec).get("task", {})
            output = await threads.run(prepare_output, options, db, task, partial(stored_files_read, db, row))
            has_failures = await threads.run(has_failed_intents, db, task_id)
            retrying = retry_failed and has_failures
            if row.status == TaskStatus.COMPLETED and not (added.unlimited or retrying):
                hint = " To try its failed intents again, add --retry-failed." if has_failures else ""
                raise ConfigError(f"Task {task_id} is completed, so more budget would buy nothing.{hint}")
            events = Events(task_id, options.on_event, options.now)
            if warning := await threads.run(changed_file_warning, row):
                events.warn(warning)
            if row.status in ENDED and not (retrying or _reopens(row, added)):
                await threads.run(release_ended, db, task_id, row.pool)
                result = await threads.run(_stored_result, db, row, options)
                snapshots = snapshot_folder(Path(json.loads(row.spec)["task"]["folder"]), task_id)
                await hand_over_patch(partial(stored_patch, snapshots), options, events.warn)
                result = replace(result, warnings=list(dict.fromkeys(result.warnings + events.warnings)))
            else:
                if row.stop_requested_at:
                    await threads.run(set_stop_request, db, task_id, None)
                owner = Owner(db, task_id, lock, options, events)
                result = await run_to_result(_open_stored(owner, row, added, retrying), observers, resumed=True)
            return await threads.run(write_output, db, result, output) if output else result


def _reopens(row: TaskRow, added: Budget) -> bool:
    """Whether an ended task goes on. One that was stopped, or that its pool ended, needs no top-up."""
    has_budget_left = row.status == TaskStatus.WRAPPED_UP and row.stop_reason in (StopReason.POOL, StopReason.STOPPED)
    return has_budget_left or not added.unlimited


@asynccontextmanager
async def _open_stored(owner: Owner, row: TaskRow, added: Budget, retrying: bool) -> AsyncIterator[TaskRun]:
    threads = owner.options.threads
    task, budgets, options = await threads.run(read_spec, row, with_console(row, owner.options))
    budgets, owner = replace(budgets, task=_topped_up(budgets.task, added)), replace(owner, options=options)
    async with prepare_task(task, budgets, options, owner.db, owner.events.warn) as prepared:
        compiled, sizing = prepared
        if row.status not in ENDED or retrying or _reopens(row, added):
            await require_startable_checks(compiled, owner.events.warn, options.temporal is not None)
        await threads.run(take_over, owner.db, row.id, owner.token)
        stored = await threads.run(restore_task, owner.db, row.id)
        never_seeded = not (stored.intents or stored.goals or stored.spent.turns)
        if never_seeded and row.parent_id:
            stored = await threads.run(inherited_state, owner.db, row.parent_id, row.id)
        elif never_seeded:
            stored = await threads.run(first_state, task, row.id)
            await complete_first_state(stored, compiled, options, owner.db, owner.events.warn)
        attach_schemas(stored.intents, task.file)
        await threads.run(measure_files, stored.intents, task.workspace)
        ledger = _ledger(sizing.ledger(budgets.task, budgets.intent, stored.spent), stored, row)
        finished = stored.ending is not None and stored.ending.reason is StopReason.FINISHED
        reopened = retrying or (_reopens(row, added) and not finished)
        going_on = [intent for intent in stored.intents if _goes_on(intent, row, reopened, retrying)]
        if reopened and row.status in ENDED and not await threads.run(has_open_batches, owner.db, row.id):
            waiting = [*going_on, *(intent for intent in stored.intents if intent.status == "queued")]
            # A stopped task goes on as it would have without the stop, where no estimate bars its first worker.
            roles = () if row.stop_reason == StopReason.STOPPED else {intent.role for intent in waiting}
            _require_enough(compiled, sizing, ledger, roles, added)
        if reopened:
            answer = stored.ending.answer if stored.ending else None
            stored = replace(stored, ending=None, earlier_answer=answer or stored.earlier_answer)

        async def first_writes(journal: SqlJournal) -> None:
            if never_seeded:
                await threads.run(store_first_state, owner.db, row.id, stored, options.now())
            if reopened:
                top_up = {"id": journal.new_id(), "at": journal.now(), "earlier_answer": stored.earlier_answer}
                journal.insert("top_ups", top_up | cap_columns(added, ""))
            if stored.ending is None:
                running = {
                    "status": TaskStatus.RUNNING.value,
                    "phase": Phase.WORKING.value,
                    "stop_reason": None,
                    "answer": None,
                    "ended_at": None,
                }
                journal.update("tasks", {}, running | cap_columns(budgets.task))

        async with open_run(owner, prepared, ledger, stored, first_writes) as task_run:
            if stored.ending is None:
                task_run.board.reopen(going_on)
            yield task_run


def _goes_on(intent: Intent, row: TaskRow, reopened: bool, retrying: bool) -> bool:
    if intent.status == "failed":
        return retrying or (row.status == TaskStatus.FAILED and intent.stop_reason == IntentStop.PROVIDER)
    return reopened and intent.paused


def _ledger(ledger: Ledger, stored: Stored, row: TaskRow) -> Ledger:
    ledger.seconds = row.seconds_used
    ran = [
        intent for intent in stored.intents if intent.status in ("done", "partial", "failed") and intent.spent.tokens
    ]
    for intent in sorted(ran, key=lambda intent: intent.paused):
        ledger.estimates.count_run(intent.role, intent.spent, cut_short=intent.paused)
    return ledger


def _topped_up(caps: Budget, added: Budget) -> Budget:
    for name in DIMENSIONS:
        if getattr(added, name) is not None and getattr(caps, name) is None:
            raise ConfigError(f"--add-{name}: the task has no cap on {name}, so there is nothing to add to.")
    more = Amount(added.tokens or 0, added.turns or 0, added.nanousd or 0)
    return Budget.of(caps.ceiling() + more, caps.seconds and caps.seconds + (added.seconds or 0))


def _require_enough(
    compiled: CompiledTask, sizing: BudgetSizing, ledger: Ledger, roles: Collection[str], added: Budget
) -> None:
    """Refuse a top-up that could not start a worker, since it would only pay for a second wrap-up."""
    estimates = [ledger.estimate(role, compiled.roles[role].budget) for role in roles]
    flags = []
    for index, lacking in enumerate(sizing.admit(ledger.left, min(estimates, key=tuple, default=sizing.work)).lacking):
        if lacking > 0:
            # The reserve grows with the cap.
            total = (
                math.ceil(lacking * 100 / (100 - RESERVE_PERCENT))
                + (added.tokens or 0, added.turns or 0, added.nanousd or 0)[index]
            )
            flags.append(
                f"--add-{UNITS[index]} {math.ceil(total / NANO * 100) / 100 if UNITS[index] == 'usd' else total}"
            )
    if (cap := ledger.task.seconds) is not None and wind_down_after(cap, 0) <= ledger.seconds:
        flags.append(f"--add-seconds {math.ceil(ledger.seconds / 0.9 - cap + (added.seconds or 0)) + 1}")
    if flags:
        problem = (
            "What is left of the task's budget would not pay for another worker"
            if added.unlimited
            else "That would not pay for another worker, so nothing was added"
        )
        raise ConfigError(f"{problem}. Give at least {' '.join(flags)}.")


def _stored_result(db: Database, row: TaskRow, options: Options) -> Result:
    spec, stored = json.loads(row.spec), restore_task(db, row.id)
    attach_schemas(
        stored.intents, TaskFile.model_validate({"goal": row.goal, "intents": spec["task"]["file"].get("intents", [])})
    )
    spent = Spent.of(stored.spent, row.seconds_used, stored.priced)
    reported, answer = last_reported(db, row.id), row.answer
    if answer.endswith(ABRIDGED):
        answer = "\n\n".join([*map(cheaper_line, reported["cheaper"]), board_answer(stored.intents, stored.notes)])
    result = Result(row.id, row.status, row.stop_reason, answer, spent, stored_caps(row), **reported)
    if schema := options.output_schema or spec["output_schema"]:
        checker = Schema(schema) if isinstance(schema, dict) else Schema.of_class(schema)
        try:
            result = replace(result, output=checker.value_of(checker.read(row.answer)))
        except Invalid:
            result = replace(result, output_error="No valid answer could be had; this is the board.")
    return with_board(result, stored.intents, stored.notes, stored.goals)
