"""Where each task stands: whether it has an owner, whether it can go on, and its spend against its caps."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

from sqlalchemy import case, select, true

from budgets.amounts import NOTHING, Amount, Budget
from budgets.errors import ConfigError
from orchestrator.store.database import Database
from orchestrator.store.locks import locked_among
from orchestrator.store.schema import labels, tasks
from orchestrator.store.spend import spend_by
from orchestrator.store.tasks import TaskRow, stored_caps
from orchestrator.views.audit.scope import AuditScope

STATUSES = ("running", "owner_died", "completed", "wrapped_up", "interrupted", "failed")


@dataclass(frozen=True)
class TaskSummary:
    """One line of `orchestrate list`."""

    row: TaskRow  # without its spec and its answer
    labels: dict[str, str]
    live: bool  # a process holds its lock
    spent: Amount

    @property
    def cap(self) -> Budget:
        return stored_caps(self.row)

    @property
    def resumable(self) -> bool:
        """Whether a plain `resume` goes on with it. A task that its budget ended needs a top-up."""
        goes_on = self.row.status in ("running", "interrupted", "failed") or self.row.stop_reason == "stopped"
        return goes_on and not self.live and not self.row.pruned_at


def parse_statuses(flags: Collection[str]) -> set[str]:
    """Each flag names a status, or several with commas between."""
    names = {name.strip().lower().replace("-", "_").replace(" ", "_") for flag in flags for name in flag.split(",")}
    if unknown := names.difference(STATUSES):
        raise ConfigError(f"--status must be one of {', '.join(STATUSES)}, not {min(unknown)!r}.")
    return names


def task_summaries(db: Database, scope: AuditScope, statuses: Collection[str], limit: int | None) -> list[TaskSummary]:
    """A summary of each task, newest first. With no `statuses`, any will do."""
    with db.read() as connection:
        running = connection.scalars(select(tasks.c.id).where(tasks.c.status == "running")).all()
    # Probed before and after the rows are read, so that a task that ends or starts meanwhile is not taken for dead.
    live = locked_among(db, running)
    status = case((tasks.c.id.in_(set(running) - live), "owner_died"), else_=tasks.c.status)
    wanted = scope.covers_task(tasks.c.id, tasks.c.pool), status.in_(statuses) if statuses else true()
    newest = select(tasks.c.id).where(*wanted).order_by(tasks.c.created_at.desc(), tasks.c.id.desc()).limit(limit)
    with db.read() as connection:
        columns = [column for column in tasks.c if column.name not in ("spec", "answer")]
        rows = connection.execute(newest.with_only_columns(*columns)).all()
        spent = spend_by(connection, lambda table: table.c.task_id.in_(newest), lambda table: table.c.task_id)
        labels_of: dict[str, dict[str, str]] = defaultdict(dict)
        for label in connection.execute(select(labels).where(labels.c.task_id.in_(newest)).order_by(labels.c.name)):
            labels_of[label.task_id][label.name] = label.value
    live |= locked_among(db, [row.id for row in rows])
    return [TaskSummary(row, labels_of[row.id], row.id in live, spent.get((row.id,), NOTHING)) for row in rows]
