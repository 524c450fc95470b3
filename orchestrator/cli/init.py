"""`orchestrate init`"""

import shlex
from typing import Annotated

import typer

from orchestrator.views.terminal import printable


def register(app: typer.Typer) -> None:
    app.command()(init)


def init(path: Annotated[str, typer.Argument(help="The file to write, or a folder for it.")] = "task.yaml") -> None:
    """Write a commented task file to start from."""
    from orchestrator.task.template import write_template

    written = shlex.quote(printable(str(write_template(path))))
    typer.echo(f"Wrote {written}. Edit its goal, then: orchestrate run {written}")
