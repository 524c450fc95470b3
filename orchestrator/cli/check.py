"""`orchestrate check`"""

from __future__ import annotations

import sys
from contextlib import redirect_stdout

import typer

from orchestrator.cli.output import DatabaseOption, JsonOption, print_json, print_lines
from orchestrator.cli.run import (
    IntentCap,
    KeepOption,
    LabelOption,
    LimitOption,
    PoolOption,
    ReuseOption,
    SecondsOption,
    SetOption,
    TaskFileArgument,
    Tokens,
    Turns,
    Usd,
    new_task_options,
)


def check(
    context: typer.Context,
    task_file: TaskFileArgument,
    tokens: Tokens = None,
    turns: Turns = None,
    usd: Usd = None,
    seconds: SecondsOption = None,
    intent_tokens: IntentCap = None,
    intent_turns: IntentCap = None,
    intent_usd: IntentCap = None,
    intent_seconds: IntentCap = None,
    pool: PoolOption = None,
    label: LabelOption = None,
    inputs: SetOption = None,
    limit: LimitOption = None,
    reuse: ReuseOption = None,
    keep_finished: KeepOption = False,
    as_json: JsonOption = False,
    database: DatabaseOption = None,
) -> None:
    """Check a task and forecast its cost, with no model call."""
    import trio

    from orchestrator.views.check.checkup import check_task
    from orchestrator.views.check.record import record_of
    from orchestrator.views.check.text import check_lines

    sys.dont_write_bytecode = True  # the task's Python tools are imported
    with redirect_stdout(sys.stderr):
        record = record_of(trio.run(check_task, task_file, new_task_options(context)))
    if as_json:
        print_json(record)
    else:
        print_lines(*check_lines(record))


def register(app: typer.Typer) -> None:
    app.command()(check)
