"""`orchestrate report`"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli import output
from orchestrator.cli.output import DatabaseOption, TaskArgument
from orchestrator.text.terminal import printable


def report_command(
    task_id: TaskArgument,
    file: Annotated[
        Path | None, typer.Option("-o", "--output", metavar="FILE.html", help="Default: report-TASK_ID.html.")
    ] = None,
    no_transcripts: Annotated[
        bool, typer.Option("--no-transcripts", help="Leave out prompts and messages, which hold workspace text.")
    ] = False,
    database: DatabaseOption = None,
) -> None:
    """Write one HTML page: the answer, and where the money went."""
    from orchestrator.store.tasks import find_task
    from orchestrator.views.report.page import write_report

    with output.opened(database) as db:
        written = write_report(db, task_id, file, transcripts=not no_transcripts)
        pruned = find_task(db, task_id).pruned_at
    typer.echo(f"Wrote {printable(str(written))}", err=True)
    if pruned:
        typer.echo("The task was pruned, so the page has only its bill.", err=True)
    elif not no_transcripts:
        typer.echo("Its transcripts hold what the workers read. --no-transcripts leaves them out.", err=True)
