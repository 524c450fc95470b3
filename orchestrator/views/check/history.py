"""What earlier runs of the same plan cost."""

from __future__ import annotations

from dataclasses import dataclass

from sqlalchemy import Connection, func, select

from budgets.amounts import NOTHING, Amount
from orchestrator.store.database import Database
from orchestrator.store.intent_costs import IntentCosts
from orchestrator.store.schema import intents, messages, tasks
from orchestrator.store.spend import spend
from workers.runtime.stopping import TASK_REASONS

NEWEST_RUNS = 20


@dataclass(frozen=True)
class EarlierRun:
    planning: Amount
    finished: int  # intents that ran to an end of their own, and were not cut short by the task's
    on_finished: Amount  # what those cost together
    own_chars: int  # and the length of their descriptions and files
    added: int  # intents that the planner added

    @property
    def mean(self) -> Amount:
        return Amount(*(round(total / self.finished) for total in self.on_finished))


def earlier_runs(db: Database, plan_digest: str) -> list[EarlierRun]:
    """Returns the newest runs of the plan that finished an intent, or that completed without any."""
    ended = select(tasks.c.id, tasks.c.status).where(
        tasks.c.plan_digest == plan_digest, tasks.c.status.in_(("completed", "wrapped_up")), tasks.c.pruned_at.is_(None)
    )
    is_opening = (messages.c.task_id == intents.c.task_id) & (messages.c.conversation == intents.c.conversation)
    with_files = select(messages.c.text).where(is_opening, messages.c.position == 0, intents.c.files.is_not(None))
    chars = func.length(func.coalesce(with_files.scalar_subquery(), intents.c.description)).label("chars")
    about = select(intents.c.number, intents.c.status, intents.c.stop_reason, intents.c.seed, chars)
    runs = []
    with db.read() as connection:
        found = connection.execute(ended.order_by(tasks.c.created_at.desc()).limit(NEWEST_RUNS)).all()
        for task in found:
            spent = IntentCosts(connection, task.id)
            rows = connection.execute(about.where(intents.c.task_id == task.id, intents.c.reused_from.is_(None))).all()
            ran = [r for r in rows if r.status in ("done", "partial", "failed") and r.stop_reason not in TASK_REASONS]
            planning, on_intents = _planning(connection, task.id), sum((spent.of(row.number) for row in ran), NOTHING)
            if ran or (task.status == "completed" and planning.turns and not rows):
                added = sum(row.seed is None for row in rows)
                runs.append(EarlierRun(planning, len(ran), on_intents, sum(row.chars for row in ran), added))
    return runs


def _planning(connection: Connection, task_id: str) -> Amount:
    return spend(connection, lambda table: (table.c.task_id == task_id) & table.c.intent_id.is_(None))
