"""What the command of an `orchestrate exec` needs in order to be started again."""

from __future__ import annotations

import json
from dataclasses import replace

from budgets.errors import ConfigError
from orchestrator.options import Options
from orchestrator.store.tasks import TaskRow
from workers.gateway.console import Console, Stdin, own_stdin


def why_not_resumable(row: TaskRow) -> str | None:
    """No file has the words that were typed after `exec`, so one that was withheld is gone."""
    spec = json.loads(row.spec)
    if spec.get("stdin") and any(keys[:3] == ["workers", "agent", "command"] for keys in spec["task"]["withheld"]):
        return (
            "A word of its command may be a secret, so it was not stored, and the task cannot be resumed. "
            "Run `orchestrate exec` again. A secret that is passed in the environment does not stop a resume."
        )
    return None


def with_console(row: TaskRow, options: Options) -> Options:
    """A command that read the user's stdin reads the resume's, and never a prompt. Raises ConfigError."""
    spec = json.loads(row.spec)
    if not spec.get("stdin"):
        return options
    if why := why_not_resumable(row):
        raise ConfigError(f"Task {row.id}: {why}")
    if (stdin := Stdin(spec["stdin"])) is not Stdin.PROMPT and options.temporal:
        raise ConfigError(f"The command of task {row.id} reads your stdin, so it cannot run on the fleet.")
    if stdin is Stdin.PIPED and own_stdin() is not Stdin.PIPED:
        raise ConfigError(
            f"The command of task {row.id} was given input on stdin, which is not stored. "
            f"Give it the same again, as in `orchestrate resume {row.id} < FILE`."
        )
    return replace(options, console=Console(stdin))
