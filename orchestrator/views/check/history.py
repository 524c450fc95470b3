"""What earlier runs of the same plan cost."""

from __future__ import annotations

from dataclasses import dataclass

from sqlalchemy import select

from budgets.amounts import NOTHING, Amount
from orchestrator.store.database import Database
from orchestrator.store.schema import intents, tasks
from orchestrator.store.spend import spend_by
from workers.stopping import TASK_REASONS

NEWEST_RUNS = 20


@dataclass(frozen=True)
class EarlierRun:
    planning: Amount
    finished: int  # intents that ran to an end of their own, and were not cut short by the task's
    on_finished: Amount  # what those cost together
    added: int  # intents that the planner added

    def cost_of(self, count: int) -> Amount:
        """Returns the cost of `count` intents at this run's mean."""
        return Amount(*(total * count // max(self.finished, 1) for total in self.on_finished))


def earlier_runs(db: Database, plan_digest: str) -> list[EarlierRun]:
    """Returns the newest runs of the plan that finished an intent, or that completed without any."""
    ended = select(tasks.c.id, tasks.c.status).where(
        tasks.c.plan_digest == plan_digest, tasks.c.status.in_(("completed", "wrapped_up"))
    )
    about = select(intents.c.id, intents.c.status, intents.c.stop_reason, intents.c.seed)
    runs = []
    with db.read() as connection:
        found = connection.execute(ended.order_by(tasks.c.created_at.desc()).limit(NEWEST_RUNS)).all()
        ids = [task.id for task in found]
        spent = spend_by(connection, lambda t: t.c.task_id.in_(ids), lambda t: t.c.task_id, lambda t: t.c.intent_id)
        for task in found:
            rows = connection.execute(about.where(intents.c.task_id == task.id)).all()
            costs = [
                spent.get((task.id, row.id), NOTHING)
                for row in rows
                if row.status in ("done", "partial", "failed") and row.stop_reason not in TASK_REASONS
            ]
            if costs or (task.status == "completed" and not rows):
                added = sum(row.seed is None for row in rows)
                runs.append(EarlierRun(spent.get((task.id, None), NOTHING), len(costs), sum(costs, NOTHING), added))
    return runs
