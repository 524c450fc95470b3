"""`orchestrate list`"""

from __future__ import annotations

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

import typer

from budgets.amounts import format_usd
from orchestrator.cli import output
from orchestrator.cli.output import DatabaseOption, JsonOption
from orchestrator.views.terminal import one_line

if TYPE_CHECKING:
    from orchestrator.views.audit.task_summary import TaskSummary


def register(app: typer.Typer) -> None:
    app.command("list")(list_tasks)


def list_tasks(
    limit: Annotated[int, typer.Option(min=0, max=10**9, metavar="N", help="Only the newest N. 0 is all.")] = 0,
    as_json: JsonOption = False,
    database: DatabaseOption = None,
) -> None:
    """List the tasks, newest first, and say which can be resumed."""
    from orchestrator.views.audit.task_summary import task_summaries

    with output.opened(database) as db:
        tasks = task_summaries(db, limit or None)
    if as_json:
        output.print_json([_record(task) for task in tasks])
        return
    if not tasks:
        output.print_lines("There are no tasks yet.")
        return
    amounts = ["tokens", "turns", "cost"]
    output.print_table(["task", "started (UTC)", "status", "resume", *amounts, "goal"], map(_row, tasks), right=amounts)
    if resumable := next((task for task in tasks if task.resumable), None):
        output.print_lines("", f"To go on: orchestrate resume {resumable.id}")


def _record(task: TaskSummary) -> dict[str, Any]:
    names = ("status", "stop_reason", "live", "resumable", "goal", "pool", "created_at")
    spent = {
        "tokens": task.spent.tokens,
        "turns": task.spent.turns,
        "usd": task.spent.usd,
        "seconds": task.seconds_used,
    }
    return {
        "task_id": task.id,
        **{name: getattr(task, name) for name in names},
        "spent": spent,
        "cap": asdict(task.cap),
    }


def _row(task: TaskSummary) -> list[str]:
    spent, cap = task.spent, task.cap
    status = "running" if task.live else "owner died" if task.status == "running" else task.status
    return [
        task.id,
        f"{task.created_at:%Y-%m-%d %H:%M}",
        status,
        "yes" if task.resumable else "with a top-up" if status == "wrapped_up" else "no",
        f"{spent.tokens:,}" + ("" if cap.tokens is None else f" / {cap.tokens:,}"),
        f"{spent.turns:,}" + ("" if cap.turns is None else f" / {cap.turns:,}"),
        (format_usd(spent.nanousd) if spent.nanousd or cap.usd is not None else "-")
        + ("" if cap.nanousd is None else f" / {format_usd(cap.nanousd)}"),
        one_line(task.goal, 40),
    ]
