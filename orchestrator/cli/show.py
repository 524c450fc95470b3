"""`orchestrate show`"""

from __future__ import annotations

from typing import Annotated

import typer

from orchestrator.cli import output
from orchestrator.cli.output import DatabaseOption, JsonOption, TaskArgument


def show_command(
    task_id: TaskArgument,
    intent: Annotated[
        str | None, typer.Argument(metavar="[INTENT]", help="i7, 7, an intent's id or name, or `planner`.")
    ] = None,
    as_json: JsonOption = False,
    database: DatabaseOption = None,
) -> None:
    """Show a task's board, or one intent's transcript."""
    from orchestrator.views.report.as_json import board_json, transcripts_json
    from orchestrator.views.report.as_text import board_lines, transcript_lines
    from orchestrator.views.report.record import reading
    from orchestrator.views.report.transcripts import read_transcripts

    with output.opened(database) as db, reading(db, task_id) as (record, connection):
        if intent is not None:
            chosen = record.find_intent(intent)
            [transcripts] = read_transcripts(connection, record, [chosen.id if chosen else None]).values()

    if intent is None and as_json:
        output.print_json(board_json(record))
    elif intent is None:
        output.print_lines(*board_lines(record))
    elif as_json:
        output.print_json(transcripts_json(record, chosen, transcripts))
    else:
        output.print_lines(*transcript_lines(record, chosen, transcripts))
