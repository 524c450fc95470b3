"""The `orchestrate` command. Each module imports the library inside its commands, so that --help starts fast."""

from __future__ import annotations

import gc
import importlib
import sys
from typing import TYPE_CHECKING, NoReturn

from orchestrator.preflight import why_it_cannot_run
from orchestrator.text.terminal import printable

if TYPE_CHECKING:
    import typer

# Each module's commands, in the order of --help. Each is NAME_command there: a function, or a group of them.
COMMAND_MODULES = {
    "init": ("init",),
    "check": ("check",),
    "models": ("models",),
    "run": ("run", "resume", "ask", "stop"),
    "compare": ("compare",),
    "exec": ("exec",),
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
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
_LARGE_BLOCK_BYTES = 1 << 20
_HELP_FLAGS = ["-h", "--help"]
_LOAD_USER_CODE = ("check", "run", "resume", "ask", "compare", "exec", "worker")


def build_app(command: str = "") -> typer.Typer:
    """Build the command line. To start fast, it loads only the module that has `command`, if one does."""
    import typer

    from orchestrator.cli.version import with_version

    home = [name for name, commands in COMMAND_MODULES.items() if command in commands]
    app = typer.Typer(
        help="Give agents a goal and a budget. The cap holds, and there is always an answer.",
        no_args_is_help=True,
        add_help_option=not home,  # it could not be given, and typer would import pydantic to find it absent
        add_completion=not home,
        context_settings={"help_option_names": _HELP_FLAGS},
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )
    for name in home or COMMAND_MODULES:
        for word in COMMAND_MODULES[name]:
            found = getattr(importlib.import_module(f"{__name__}.{name}"), f"{word}_command")
            if isinstance(found, typer.Typer):
                app.add_typer(found, name=word)
            else:  # what follows the first word of an agent's command is that command's, even without the --
                app.command(word, context_settings={"allow_interspersed_args": word != "exec"})(found)
    # With a callback, typer keeps a lone command as a subcommand.
    app.callback()((lambda: None) if home else with_version)
    return app


def _load_library() -> None:
    # Frozen objects are left alone by every collection, and at exit, which together saves a fifth of a small run.
    # The user's code is loaded later, so that its objects are finalized as usual and its files flushed.
    gc.disable()
    importlib.import_module("orchestrator.lifecycle.run")
    gc.freeze()
    gc.enable()


def _return_large_blocks() -> None:
    """Have glibc give large blocks back when they are freed. Left alone, it keeps several times a table's size."""
    import ctypes

    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, _LARGE_BLOCK_BYTES)
        mallopt(_M_TRIM_THRESHOLD, 2 * _LARGE_BLOCK_BYTES)


def _refuse(message: str) -> NoReturn:
    print(f"error: {printable(message)}", file=sys.stderr)
    sys.exit(EXIT_REFUSED)


def main() -> None:
    if obstacle := why_it_cannot_run():  # before the imports that it would break
        _refuse(obstacle)
    from budgets.errors import ConfigError

    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    command = sys.argv[1] if len(sys.argv) > 1 else ""
    try:
        app = build_app(command)
        if command in _LOAD_USER_CODE and set(sys.argv).isdisjoint(_HELP_FLAGS):
            _load_library()
            _return_large_blocks()
        app(prog_name="orchestrate")
    except ConfigError as error:
        _refuse(str(error))
    finally:
        if command not in _LOAD_USER_CODE:
            gc.freeze()
