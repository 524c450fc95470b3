"""The `orchestrate` command. Each module imports the library inside its commands, so that --help starts fast."""

from __future__ import annotations

import gc
import importlib
import sys
from typing import Annotated

import typer

from budgets.errors import ConfigError
from orchestrator.views.terminal import printable

# Each module's commands, in the order of --help.
COMMAND_MODULES = {
    "init": ("init",),
    "check": ("check",),
    "run": ("run", "resume", "ask", "stop"),
    "tasks": ("list",),
    "show": ("show",),
    "audit": ("audit", "sql"),
    "report": ("report",),
    "pool": ("pool",),
    "db": ("db",),
    "worker": ("worker",),
}
EXIT_REFUSED = 2
# Python's default of 700 has it search the libraries for garbage again and again while they load.
_OBJECTS_BETWEEN_COLLECTIONS = 50_000
_LOAD_USER_CODE = ("check", "run", "resume", "ask", "worker")


def build_app(command: str = "") -> typer.Typer:
    """Build the command line. To start fast, it loads only the module that has `command`, if one does."""
    home = [name for name, commands in COMMAND_MODULES.items() if command in commands]
    app = typer.Typer(
        help="Give agents a goal and a budget. The cap holds, and there is always an answer.",
        no_args_is_help=True,
        add_help_option=not home,  # it could not be given, and typer would import pydantic to find it absent
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )
    for name in home or COMMAND_MODULES:
        importlib.import_module(f"{__name__}.{name}").register(app)
    app.callback()(_load_library if home else _with_version)
    return app


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"orchestrate {version('orchestrate')}")
        raise typer.Exit


def _with_version(
    context: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    _load_library(context)


def _load_library(context: typer.Context) -> None:
    # Frozen objects are left alone by every collection, and at exit, which together saves a fifth of a small run.
    # The user's code is loaded later, so that its objects are finalized as usual and its files flushed.
    if context.invoked_subcommand in _LOAD_USER_CODE and "--help" not in sys.argv:
        gc.disable()
        importlib.import_module("orchestrator.lifecycle.run")
        gc.freeze()
        gc.enable()


def main() -> None:
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    command = sys.argv[1] if len(sys.argv) > 1 else ""
    try:
        build_app(command)(prog_name="orchestrate")
    except ConfigError as error:
        print(f"error: {printable(str(error))}", file=sys.stderr)
        sys.exit(EXIT_REFUSED)
    finally:
        if command not in _LOAD_USER_CODE:
            gc.freeze()
