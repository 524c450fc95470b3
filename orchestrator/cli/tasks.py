"""`orchestrate list`"""

from __future__ import annotations

import shlex
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

import typer

from budgets.amounts import format_usd
from orchestrator.cli import output
from orchestrator.cli.find_database import find_database
from orchestrator.cli.output import DatabaseOption, JsonOption, LabelFilter, PoolFilter
from orchestrator.text.terminal import one_line

if TYPE_CHECKING:
    from orchestrator.views.audit.task_summary import TaskSummary


def list_command(
    limit: Annotated[int, typer.Option(min=0, max=10**9, metavar="N", help="Only the newest N. 0 is all.")] = 0,
    status: Annotated[
        list[str] | None,
        typer.Option(help="Only running, owner_died, completed, wrapped_up, interrupted or failed. May be repeated."),
    ] = None,
    pool: PoolFilter = None,
    label: LabelFilter = None,
    as_json: JsonOption = False,
    database: DatabaseOption = None,
) -> None:
    """List the tasks, newest first, and say which can be resumed."""
    from orchestrator.pools.definitions import pool_family
    from orchestrator.views.audit.scope import AuditScope, parse_label_filters
    from orchestrator.views.audit.task_summary import parse_statuses, task_summaries

    with output.opened(database) as db:
        scope = AuditScope(
            pools=None if pool is None else pool_family(db, pool), labels=parse_label_filters(label or ())
        )
        tasks = task_summaries(db, scope, parse_statuses(status or ()), limit or None)
    if as_json:
        output.print_json([_record(task) for task in tasks])
        return
    if not tasks:
        output.print_lines("No task matches." if status or pool or label else "There are no tasks yet.")
        return
    amounts = ["tokens", "turns", "cost"]
    rows = [_row(task) for task in tasks]
    columns = [name for name in rows[0] if any(row[name] for row in rows)]
    output.print_table(columns, ([row[name] for name in columns] for row in rows), right=amounts)
    if resumable := next((task for task in tasks if task.resumable), None):
        # `resume` does not look in the folders above.
        is_elsewhere = database or find_database(None) != find_database(None, search_parents=False)
        command = ["orchestrate", "resume", resumable.row.id, *(["--database", db.label] if is_elsewhere else [])]
        output.print_lines("", f"To go on: {shlex.join(command)}")


def _record(task: TaskSummary) -> dict[str, Any]:
    row, spent = task.row, task.spent
    state = {"status": row.status, "stop_reason": row.stop_reason, "live": task.live, "resumable": task.resumable}
    about = {"goal": row.goal, "pool": row.pool, "labels": task.labels, "parent_id": row.parent_id}
    times = {"created_at": row.created_at, "pruned_at": row.pruned_at}
    used = {"tokens": spent.tokens, "turns": spent.turns, "usd": spent.usd, "seconds": row.seconds_used}
    return {"task_id": row.id, **state, **about, **times, "spent": used, "cap": asdict(task.cap)}


def _row(task: TaskSummary) -> dict[str, str]:
    spent, cap = task.spent, task.cap
    status = "running" if task.live else "owner died" if task.row.status == "running" else task.row.status
    needs_top_up = status == "wrapped_up" and not task.row.pruned_at
    return {
        "task": task.row.id,
        "started (UTC)": f"{task.row.created_at:%Y-%m-%d %H:%M}",
        "status": status,
        "resume": "yes" if task.resumable else "with a top-up" if needs_top_up else "no",
        "pool": task.row.pool or "",
        "tokens": f"{spent.tokens:,}" + ("" if cap.tokens is None else f" / {cap.tokens:,}"),
        "turns": f"{spent.turns:,}" + ("" if cap.turns is None else f" / {cap.turns:,}"),
        "cost": (format_usd(spent.nanousd) if spent.nanousd or cap.usd is not None else "-")
        + ("" if cap.nanousd is None else f" / {format_usd(cap.nanousd)}"),
        "labels": one_line(" ".join(f"{name}={value}" for name, value in task.labels.items()), 40),
        "goal": one_line(task.row.goal, 40),
    }
