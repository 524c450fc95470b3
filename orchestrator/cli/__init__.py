"""The `orchestrate` command. Each module imports the library inside its commands, so that --help starts fast."""

from __future__ import annotations

import importlib
import importlib.util
import sys

import typer

from budgets.errors import ConfigError
from orchestrator.terminal import printable

COMMAND_MODULES = ("init", "check", "run", "tasks", "show", "audit", "report", "pool", "db", "worker")
EXIT_REFUSED = 2


def build_app() -> typer.Typer:
    app = typer.Typer(
        help="Give agents a goal and a budget. The cap holds, and there is always an answer.",
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )
    for name in COMMAND_MODULES:
        if importlib.util.find_spec(f"{__name__}.{name}"):
            importlib.import_module(f"{__name__}.{name}").register(app)
    app.callback()(lambda: None)
    return app


def main() -> None:
    try:
        build_app()(prog_name="orchestrate")
    except ConfigError as error:
        print(f"error: {printable(str(error))}", file=sys.stderr)
        sys.exit(EXIT_REFUSED)
