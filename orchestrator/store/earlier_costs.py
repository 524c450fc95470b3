"""What workers cost the last time that the same job was run."""

from __future__ import annotations

from sqlalchemy import select

from budgets.amounts import Amount
from orchestrator.store.database import Database
from orchestrator.store.schema import intents, tasks
from orchestrator.store.spend import spend_by

SAMPLE = 4  # few, so that this run's own workers soon outweigh them


def earlier_costs(db: Database, plan_digest: str, goal: str) -> list[tuple[str, Amount]]:
    """The role and cost of the last intents that were done by the newest task with this plan and goal."""
    same_job = select(tasks.c.id).where(tasks.c.plan_digest == plan_digest, tasks.c.goal == goal)
    with db.read() as connection:
        task_id = connection.scalar(same_job.order_by(tasks.c.created_at.desc()).limit(1))
        if task_id is None:
            return []
        done = select(intents.c.id, intents.c.role).where(intents.c.task_id == task_id, intents.c.status == "done")
        roles = {row.id: row.role for row in connection.execute(done.order_by(intents.c.number.desc()).limit(SAMPLE))}
        spent = spend_by(
            connection,
            lambda table: (table.c.task_id == task_id) & table.c.intent_id.in_(roles),
            lambda table: table.c.intent_id,
        )
    return [(roles[intent_id], amount) for (intent_id,), amount in spent.items()]
