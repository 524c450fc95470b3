"""`orchestrate init`"""

import os
import shlex
from pathlib import Path
from typing import Annotated

import typer

from budgets.errors import ConfigError
from orchestrator.resources import resource_folder
from orchestrator.text.terminal import printable


def init_command(
    path: Annotated[str, typer.Argument(help="The file to write, or a folder for it.")] = "task.yaml",
) -> None:
    """Write a commented task file to start from."""
    written = shlex.quote(printable(str(_write_template(path))))
    typer.echo(f"Wrote {written}. Edit its goal, then: orchestrate run {written}")


def _write_template(target: str) -> Path:
    """Writes `target`, or task.yaml in it if it names a folder. Never overwrites."""
    path = Path(target)
    if os.path.isdir(path) or target.endswith("/") or not path.suffix:
        path /= "task.yaml"
    config = resource_folder("config")
    # The installed copy needs no network, and always matches the installed version.
    modeline = f"# yaml-language-server: $schema={(config / 'task.schema.json').as_uri()}\n"
    text = modeline + (config / "init.yaml").read_text(encoding="utf-8")
    if os.path.lexists(path):
        raise ConfigError(f"{path} already exists. Give another path, or remove it first")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise ConfigError(f"cannot write {path}: {error.strerror}") from None
    return path
