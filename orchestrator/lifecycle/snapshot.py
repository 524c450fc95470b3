"""A running task at one moment, as plain values. Views read this, and never the task's own objects."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from budgets.amounts import Amount
from budgets.policy.admission import Admission
from orchestrator.compile.prepare import PreparedTask
from planner.board import Board
from planner.dispatch import Dispatcher
from planner.rounds import Planner
from planner.scheduler import Scheduler
from workers.metering.task_context import TaskContext
from workers.runtime.records import Note

# No view has room for more, and a snapshot must cost no more with a thousand workers.
MOST_WORKERS, MOST_NOTES = 40, 4


class WorkerSnapshot(NamedTuple):
    """An intent that is running, and what it has spent."""

    intent_id: str
    item: object  # of a for_each
    description: str
    spent: Amount
    files: Sequence[str] = ()


@dataclass(frozen=True)
class Snapshot:
    """A task's budget, its workers and its board."""

    task_id: str
    pool: str | None
    phase: str
    priced: bool  # whether its calls cost dollars
    spent: Amount
    held: Amount
    reserve: Amount
    limit: Amount  # the cap or, under a pool, the most that the pool could still let it reach
    shortfall: Amount  # what the task's own caps lack for one more worker and the wrap-up
    seconds: float
    reserve_seconds: float
    deadline: float | None
    intent_counts: Mapping[str, int]  # by status
    waiting_for_funds: int
    held_back: Admission  # why a free worker is given no intent
    planner_spent: Amount
    planning: bool  # the planner has a call in flight
    running: int
    workers: Sequence[WorkerSnapshot]  # the first of them, oldest first
    note_count: int
    newest_notes: Sequence[Note]
    system_prompts: Mapping[str, str]  # by role


def take_snapshot(
    prepared: PreparedTask,
    context: TaskContext,
    board: Board,
    planner: Planner | None,
    dispatcher: Dispatcher,
    scheduler: Scheduler,
) -> Snapshot:
    (compiled, sizing), ledger, plans = prepared, context.ledger, prepared.compiled.plans
    running, deadline = dispatcher.running, ledger.task.seconds
    has_price = any(plan.model.price and plan.model.price.ceiling(1, 1) for plan in plans.values())
    return Snapshot(
        task_id=context.journal.task_id,
        pool=compiled.task.file.budget.pool,
        phase=scheduler.phase,
        priced=has_price or ledger.spent.nanousd > 0,
        spent=ledger.spent,
        held=ledger.held,
        reserve=ledger.reserve,
        limit=ledger.limit,
        shortfall=sizing.admit(ledger.left, ledger.estimate()).lacking,
        seconds=ledger.seconds,
        reserve_seconds=plan.reserve if (plan := scheduler.time_plan()) else 0,
        deadline=deadline,
        intent_counts=dict(board.counts),
        waiting_for_funds=context.queue.waiting,
        held_back=dispatcher.held_back,
        planner_spent=planner.meter.spent if planner else Amount(),
        planning=bool(planner and planner.meter.held.turns),
        running=len(running),
        workers=[
            WorkerSnapshot(run.intent.id, run.intent.item, run.intent.description, run.meter.spent, run.intent.files)
            for run in islice(running.values(), MOST_WORKERS)
        ],
        note_count=len(board.notes),
        newest_notes=board.notes[-MOST_NOTES:],
        system_prompts={role: plan.prompt.text for role, plan in plans.items()},
    )
