"""The `orchestrate` command. Each module imports the library inside its commands, so that --help starts fast."""

from __future__ import annotations

import gc
import importlib
import importlib.util
import sys

import typer

from budgets.errors import ConfigError
from orchestrator.terminal import printable

COMMAND_MODULES = ("init", "check", "run", "tasks", "show", "audit", "report", "pool", "db", "worker")
EXIT_REFUSED = 2
# Python's default of 700 has it search the libraries for garbage again and again while they load.
_OBJECTS_BETWEEN_COLLECTIONS = 50_000
_LOAD_USER_CODE = ("check", "run", "resume", "worker")


def build_app(command: str = "") -> typer.Typer:
    """With every command, unless the one that is wanted has a module of its name."""
    app = typer.Typer(
        help="Give agents a goal and a budget. The cap holds, and there is always an answer.",
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )
    for name in [command] if command in COMMAND_MODULES else COMMAND_MODULES:
        if importlib.util.find_spec(f"{__name__}.{name}"):
            importlib.import_module(f"{__name__}.{name}").register(app)
    app.callback()(_load_library)
    return app


def _load_library(context: typer.Context) -> None:
    # Frozen objects are left alone by every collection, and at exit, which together saves a fifth of a small run.
    # The user's code is loaded later, so that its objects are finalized as usual and its files flushed.
    if context.invoked_subcommand in _LOAD_USER_CODE and "--help" not in sys.argv:
        gc.disable()
        importlib.import_module("orchestrator.execution")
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
