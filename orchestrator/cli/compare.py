"""`orchestrate compare`"""

from __future__ import annotations

from functools import partial
from typing import Annotated

import typer

from orchestrator.cli.flags import NewTaskFlags, OutputFlags, SetOption, TaskFileArgument, with_flag_groups
from orchestrator.cli.output import DatabaseOption

_MODEL = "A model to try: provider:name, or a bare name at the task's own provider. May be repeated."
_TRUTH = "The column with the right answers. Default: the task's own model is the measure."
_REUSE = "Take an earlier comparison's results, at no cost, for the models and rows that it had."


@with_flag_groups
def compare_command(
    task_file: TaskFileArgument,
    *,
    model: Annotated[list[str] | None, typer.Option("--model", metavar="MODEL", help=_MODEL)] = None,
    sample: Annotated[int | None, typer.Option(metavar="N", help="How many random rows to run. Default: 200.")] = None,
    truth: Annotated[str | None, typer.Option(metavar="COLUMN", help=_TRUTH)] = None,
    intent: Annotated[str | None, typer.Option(metavar="NAME", help="Which for_each, if there are several.")] = None,
    reuse: Annotated[str | None, typer.Option(metavar="TASK_ID", help=_REUSE)] = None,
    inputs: SetOption = None,
    task: NewTaskFlags,
    flags: OutputFlags,
    database: DatabaseOption = None,
) -> None:
    """Run one sample on several models, and give each one's agreement and its price for the whole table.

    If the intent has a `pack`, the task's own model runs both with and without it. The caps are for all together.
    """
    from orchestrator.cli.foreground import run_in_terminal
    from orchestrator.lifecycle.compare import CompareRequest, compare_models
    from orchestrator.task.inputs import parse_settings

    options = task.options(database=database, inputs=parse_settings(inputs), sample=sample, reuse=reuse)
    run_in_terminal(partial(compare_models, task_file, CompareRequest(model or (), truth, intent)), options, flags)
