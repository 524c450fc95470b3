"""`orchestrate run`, `resume`, `ask` and `stop`."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from budgets.errors import ConfigError
from orchestrator.cli.flags import NewTaskFlags, OutputFlags, TaskFileArgument, TaskFileFlags, with_flag_groups
from orchestrator.cli.output import DatabaseOption, TaskArgument, opened, print_lines

TableOption = Annotated[
    Path | None, typer.Option("--output", metavar="FILE", help="Write the items with their results, as .csv or .xlsx.")
]
TemporalOption = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Run intents on the workers of this Temporal server.")
]
TopUp = Annotated[str | None, typer.Option(metavar="N", help="Raise this cap by so much.")]


@with_flag_groups
def run_command(
    task_file: TaskFileArgument,
    *,
    task: TaskFileFlags,
    output: TableOption = None,
    flags: OutputFlags,
    temporal: TemporalOption = None,
    database: DatabaseOption = None,
) -> None:
    """Run a task. The answer goes to stdout, and progress to stderr."""
    from orchestrator.cli.foreground import run_in_terminal
    from orchestrator.lifecycle.start import start_task

    options = task.options(database=database, temporal=temporal, output=output)
    run_in_terminal(partial(start_task, task_file), options, flags)


@with_flag_groups
def resume_command(
    task_id: TaskArgument,
    *,
    add_tokens: TopUp = None,
    add_turns: TopUp = None,
    add_usd: TopUp = None,
    add_seconds: TopUp = None,
    retry_failed: Annotated[bool, typer.Option("--retry-failed", help="Also try the failed intents again.")] = False,
    output: TableOption = None,
    flags: OutputFlags,
    temporal: TemporalOption = None,
    database: DatabaseOption = None,
) -> None:
    """Go on with a task, under its stored budget or a larger one."""
    from budgets.amounts import DIMENSIONS, Budget
    from budgets.parsing import parse_limit
    from orchestrator.cli.foreground import run_in_terminal
    from orchestrator.lifecycle.resume import resume_task
    from orchestrator.options import Options
    from orchestrator.task.variables import read_env

    added: dict[str, Any] = {}
    for name, text in zip(DIMENSIONS, (add_tokens, add_turns, add_usd, add_seconds), strict=True):
        try:
            added[name] = None if text is None else parse_limit(name, text) or None
        except ConfigError as error:
            raise ConfigError(f"--add-{name}: {error}") from None
    go_on = partial(resume_task, task_id, Budget(**added), env=read_env(Path()), retry_failed=retry_failed)
    run_in_terminal(go_on, Options(database=database, temporal=temporal, output=output), flags)


@with_flag_groups
def ask_command(
    task_id: TaskArgument,
    question: Annotated[str, typer.Argument(metavar="QUESTION", help="The new task's goal.", show_default=False)],
    task: NewTaskFlags,
    flags: OutputFlags,
    temporal: TemporalOption = None,
    database: DatabaseOption = None,
) -> None:
    """Ask a follow-up question.

    It is a new task that starts from that one's board and answer. Its caps are as large as that one's, unless given.
    """
    from orchestrator.cli.foreground import run_in_terminal
    from orchestrator.lifecycle.ask import ask_task
    from orchestrator.task.variables import read_env

    asking = partial(ask_task, task_id, question, env=read_env(Path()))
    run_in_terminal(asking, task.options(database=database, temporal=temporal), flags)


def stop_command(
    task_id: TaskArgument,
    wait: Annotated[bool, typer.Option("--wait", help="Return only when the task has ended.")] = False,
    database: DatabaseOption = None,
) -> None:
    """Make a running task wrap up. Its workers write back, it answers, and it can be resumed."""
    from orchestrator.lifecycle.stop import request_stop, wait_until_ended
    from orchestrator.store.tasks import find_task
    from planner.ending import TaskStatus

    with opened(database) as db:
        task = find_task(db, task_id)
        if not request_stop(db, task):
            from orchestrator.rows.take_up import has_open_batches

            state = "its process has died" if task.status == TaskStatus.RUNNING else f"its status is {task.status}"
            print_lines(f"Task {task.id} is not running: {state}.")
            if has_open_batches(db, task.id):
                print_lines("Its batch runs on, and is billed. To cancel that, resume the task and then stop it.")
            return
        print_lines(f"Task {task.id} was asked to stop. Its workers write back, and then it answers.")
        if wait:
            status = wait_until_ended(db, task.id).status
            died = status == TaskStatus.RUNNING
            print_lines("Its process has died." if died else f"It has ended, with the status {status}.")
