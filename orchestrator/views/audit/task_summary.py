"""Where each task stands: whether it has an owner, whether it can go on, and its spend against its caps."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import select, true

from budgets.amounts import NOTHING, Amount, Budget
from orchestrator.pools.definitions import ceiling_of
from orchestrator.store.database import Database
from orchestrator.store.locks import locked_among
from orchestrator.store.schema import tasks
from orchestrator.store.spend import spend_by


@dataclass(frozen=True)
class TaskSummary:
    id: str
    goal: str
    status: str
    stop_reason: str | None
    pool: str | None
    created_at: datetime
    live: bool  # a process holds its lock
    spent: Amount
    seconds_used: float
    cap: Budget

    @property
    def resumable(self) -> bool:
        """Whether a plain `resume` goes on with it. A wrapped-up task needs a top-up."""
        return not self.live and self.status in ("running", "interrupted", "failed")


def task_summaries(db: Database, limit: int | None = None) -> list[TaskSummary]:
    """A summary of each task, newest first."""
    newest = select(tasks.c.id).order_by(tasks.c.created_at.desc(), tasks.c.id.desc()).limit(limit)
    with db.read() as connection:
        running = connection.scalars(select(tasks.c.id).where(tasks.c.status == "running")).all()
    # Probed before and after the rows are read, so that a task that ends or starts meanwhile is not taken for dead.
    live = locked_among(db, running)
    with db.read() as connection:
        columns = [column for column in tasks.c if column.name not in ("spec", "answer")]
        rows = connection.execute(newest.with_only_columns(*columns)).all()
        spent = spend_by(
            connection, lambda table: table.c.task_id.in_(newest) if limit else true(), lambda table: table.c.task_id
        )
    live |= locked_among(db, [row.id for row in rows])
    return [
        TaskSummary(
            id=row.id,
            goal=row.goal,
            status=row.status,
            stop_reason=row.stop_reason,
            pool=row.pool,
            created_at=row.created_at,
            live=row.id in live,
            spent=spent.get((row.id,), NOTHING),
            seconds_used=row.seconds_used,
            cap=Budget.of(ceiling_of(row.cap_tokens, row.cap_turns, row.cap_nanousd), row.cap_seconds),
        )
        for row in rows
    ]
