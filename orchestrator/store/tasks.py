"""The task's own row: creating it, finding it, and asking it to stop."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from datetime import datetime
from functools import wraps
from typing import Any, ParamSpec

from sqlalchemy import Row, func, insert, select, update

from budgets.amounts import Budget
from budgets.errors import ConfigError
from orchestrator.store.database import Database
from orchestrator.store.faults import retry_db
from orchestrator.store.schema import intents, labels, tasks
from orchestrator.store.values import clean_row, clean_text
from workers.runtime.records import StorageError

TaskRow = Row[*tuple[Any, ...]]
P = ParamSpec("P")


def before_any_spend(write: Callable[P, None]) -> Callable[P, None]:
    """Marks a write that is safe to repeat, and whose failure refuses the command."""

    @wraps(write)
    def retried(*args: P.args, **kwargs: P.kwargs) -> None:
        try:
            retry_db(write, *args, **kwargs)
        except StorageError as error:
            raise ConfigError(str(error)) from None

    return retried


@before_any_spend
def create_task(db: Database, row: dict[str, Any], task_labels: Mapping[str, str] | None = None) -> None:
    with db.write() as connection:
        if connection.scalar(select(tasks.c.id).where(tasks.c.id == row["id"])) is None:
            connection.execute(insert(tasks).values(clean_row(row)))
            for name, value in {clean_text(k): clean_text(v) for k, v in (task_labels or {}).items()}.items():
                connection.execute(insert(labels).values(task_id=row["id"], name=name, value=value))


@before_any_spend
def set_stop_request(db: Database, task_id: str, at: datetime | None) -> None:
    """Ask the task's owner to wrap it up, or with None withdraw the request."""
    with db.write() as connection:
        connection.execute(update(tasks).where(tasks.c.id == task_id).values(stop_requested_at=at))


def stop_is_requested(db: Database, task_id: str) -> bool:
    with db.read() as connection:
        return connection.scalar(select(tasks.c.stop_requested_at).where(tasks.c.id == task_id)) is not None


def has_failed_intents(db: Database, task_id: str) -> bool:
    failed = select(intents.c.id).where(intents.c.task_id == task_id, intents.c.status == "failed")
    with db.read() as connection:
        return connection.scalar(failed.limit(1)) is not None


def find_task(db: Database, prefix: str | None) -> TaskRow:
    """The task with this id, or the only one whose id starts so. None is the latest."""
    if not isinstance(prefix, str | None):
        raise ConfigError(f"A task is named by its id, such as `result.task_id`, and not by a {type(prefix).__name__}.")
    newest = select(tasks).order_by(tasks.c.created_at.desc(), tasks.c.id.desc())
    with db.read() as connection:
        if prefix is None:
            found = connection.execute(newest.limit(1)).all()
        else:
            prefix = clean_text(prefix.strip())
            found = connection.execute(select(tasks).where(tasks.c.id == prefix)).all()
            if prefix and not found:
                found = connection.execute(
                    newest.where(func.substr(tasks.c.id, 1, len(prefix)) == prefix).limit(4)
                ).all()
    if len(found) > 1:
        raise ConfigError(f"Several task ids start with {prefix!r}, such as {', '.join(row.id for row in found)}.")
    if not found and prefix is None:
        raise ConfigError(f"The database {db.label} has no task yet.")
    if not found:
        raise ConfigError(f"There is no task {prefix!r} in {db.label}. `orchestrate list` shows those that are there.")
    return found[0]


def refuse_pruned(task: TaskRow, wanted: str) -> None:
    """`wanted` completes "it cannot be", as "resumed" does."""
    if task.pruned_at:
        raise ConfigError(
            f"Task {task.id} was pruned on {task.pruned_at:%Y-%m-%d}, so its text is gone and it cannot be {wanted}. "
            f"`orchestrate audit {task.id}` still has its bill."
        )


def stored_caps(row: TaskRow) -> Budget:
    usd = None if row.cap_nanousd is None else row.cap_nanousd / 1e9
    return Budget(row.cap_tokens, row.cap_turns, usd, row.cap_seconds)
