"""`orchestrate check`"""

from __future__ import annotations

import sys
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from orchestrator.cli.flags import TaskFileArgument, TaskFileFlags, with_flag_groups
from orchestrator.cli.output import DatabaseOption, JsonOption, print_json, print_lines

if TYPE_CHECKING:
    from orchestrator.options import Options

LiveOption = Annotated[
    bool,
    typer.Option(
        "--live",
        help="Make up to four small calls to each of the task's models, to try the key, the usage, the output cap, "
        "the input bound, tools and the schema. Exits 1 if one fails. The calls are a task of their own, in no pool, "
        "capped at $0.25 and 30k tokens a model, or by --usd, --tokens and --turns.",
    ),
]
VerboseOption = Annotated[
    bool, typer.Option("--verbose", "-v", help="Also show each role's plan, and where each cap comes from.")
]


@with_flag_groups
def check_command(
    task_file: TaskFileArgument,
    task: TaskFileFlags,
    live: LiveOption = False,
    verbose: VerboseOption = False,
    as_json: JsonOption = False,
    database: DatabaseOption = None,
) -> None:
    """Check a task and forecast its cost. No model is called without --live."""
    import trio

    from orchestrator.views.check.text import check_lines, live_lines

    sys.dont_write_bytecode = True  # the task's Python tools are imported
    with redirect_stdout(sys.stderr):
        record = trio.run(_check_live if live else _check, task_file, task.options(database=database))
    if as_json:
        print_json(record)
    else:
        # The sample is the user's data, so it stays out of what may be pasted into a bug report.
        print_lines(*(live_lines(record["live"]) if live else check_lines(record, verbose)))
    if live and not record["live"]["passed"]:
        raise typer.Exit(1)


async def _check(task_file: Path, options: Options) -> dict[str, Any]:
    from orchestrator.views.check.checkup import check_task
    from orchestrator.views.check.record import record_of

    return record_of(await check_task(task_file, options))


async def _check_live(task_file: Path, options: Options) -> dict[str, Any]:
    from orchestrator.views.check.checkup import check_task
    from orchestrator.views.check.live import OWN_CAPS, check_live
    from orchestrator.views.check.record import record_of

    caps = {key: cap for key, cap in options.caps.items() if key not in OWN_CAPS}
    checkup = await check_task(task_file, replace(options, caps=caps))
    return record_of(checkup) | {"live": await check_live(checkup.compiled, options)}
