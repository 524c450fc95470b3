"""`orchestrate exec`."""

from __future__ import annotations

import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from budgets.errors import ConfigError
from orchestrator.cli.flags import (
    CapFlags,
    LabelOption,
    OutputFlags,
    PoolOption,
    SetOption,
    labels_of,
    with_flag_groups,
)
from orchestrator.cli.output import DatabaseOption

if TYPE_CHECKING:
    from collections.abc import Sequence

    from orchestrator.lifecycle.run import Observer
    from orchestrator.options import Options
    from orchestrator.result import Result
    from workers.gateway.console import Console

STDOUT, STDERR = 1, 2
_CAP_FLAGS = ("--tokens", "--turns", "--usd", "--seconds", "--pool")

Words = Annotated[
    list[str] | None,
    typer.Argument(metavar="-- COMMAND", help="The agent's command or, with --agent, any prompt.", show_default=False),
]
TaskOption = Annotated[
    Path | None, typer.Option("--task", metavar="FILE", help="A task file for the model, the caps and the workspace.")
]
ModelOption = Annotated[str | None, typer.Option(metavar="PROVIDER:NAME", help="The model. Default: by your API key.")]
AgentOption = Annotated[
    str | None,
    typer.Option(metavar="RECIPE", help="claude-code, codex, opencode, aider or mini-swe-agent, in the sandbox."),
]
SandboxOption = Annotated[
    bool | None,
    typer.Option("--sandbox/--no-sandbox", help="Allow it no network but the gateway, and no files but the workspace."),
]
AllowOption = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME", help="Forward a field or type that the gateway does not know. May be repeated."),
]


@with_flag_groups
def exec_command(
    words: Words = None,
    *,
    task_file: TaskOption = None,
    model: ModelOption = None,
    agent: AgentOption = None,
    sandbox: SandboxOption = None,
    allow: AllowOption = None,
    given: CapFlags,
    pool: PoolOption = None,
    label: LabelOption = None,
    inputs: SetOption = None,
    flags: OutputFlags,
    database: DatabaseOption = None,
) -> None:
    """Run any agent under a cap. Its model calls go through a gateway, and its output is passed on."""
    from orchestrator.cli.foreground import EXIT_PARTIAL, run_in_terminal
    from orchestrator.lifecycle.start import start_task
    from orchestrator.options import Options
    from orchestrator.task.command import command_caps, command_task
    from orchestrator.task.inputs import parse_settings
    from orchestrator.views.watch.stderr import open_missing_streams

    if not (words or agent):
        raise ConfigError("Give the agent's command, such as `orchestrate exec --usd 5 -- python my_agent.py`.")
    _refuse_misplaced_cap(words := words or [])
    open_missing_streams()
    task, has_prompt = command_task(words, task_file, model, agent, sandbox, allow or (), parse_settings(inputs))
    if agent and not has_prompt and (flags.as_json or flags.events or not all(map(os.isatty, (0, STDOUT, STDERR)))):
        raise ConfigError(
            f"With no prompt {agent} is interactive, which needs a terminal and neither --json nor --events. "
            f'To run it unattended, give one: `orchestrate exec --agent {agent} "Fix the failing test"`.'
        )
    console = _console(flags, has_prompt)
    caps = command_caps(task, given.caps())
    options = Options(database=database, caps=caps, labels=labels_of(label), pool=pool, console=console)
    results: list[Result] = []

    async def job(options: Options, observers: Sequence[Observer]) -> Result:
        results.append(result := await start_task(task, options, observers))
        return result if flags.as_json else replace(result, answer=_not_yet_printed(result, console))

    try:
        run_in_terminal(job, options, flags)
    except typer.Exit as ended:
        if flags.quiet and not flags.events and console.warning:
            typer.echo(f"warning: {console.warning}", err=True)
        its_own = results and results[0].status in ("completed", "failed") and console.exit_code
        is_partial = flags.fail_on_partial and results and results[0].undone
        raise typer.Exit(its_own or ended.exit_code or (EXIT_PARTIAL if is_partial else 0)) from None


def _refuse_misplaced_cap(words: list[str]) -> None:
    """A cap that is typed after the command would be passed to the agent, which would then run with none."""
    if sys.argv[-len(words) - 1 : -len(words)] == ["--"]:
        return
    for flag in (word.partition("=")[0] for word in words):
        if flag in _CAP_FLAGS:
            raise ConfigError(
                f"{flag} comes after the agent's command or prompt, where it would cap nothing. Move it to just after "
                "`exec`. If it is the agent's own flag, put -- before the command."
            )


def _console(flags: OutputFlags, has_prompt: bool) -> Console:
    """While a task runs, what is written to descriptor 2 is shown above the live view, or becomes an event."""
    from workers.gateway.console import Console, Stdin, own_stdin

    has_live_view = os.isatty(STDERR) and not flags.quiet
    stderr = STDERR if has_live_view or flags.events else os.dup(STDERR)
    shares_the_view = has_live_view and os.path.sameopenfile(STDOUT, STDERR)
    stdout = stderr if flags.as_json or shares_the_view else os.dup(STDOUT)
    return Console(Stdin.PROMPT if has_prompt else own_stdin(), stdout, stderr)


def _not_yet_printed(result: Result, console: Console) -> str:
    """The command's own output has been passed on. What the budget's last turns said may be missing from it."""
    if result.status not in ("completed", "wrapped_up") or not result.spent.turns:
        return ""
    if result.status == "completed":
        return "" if console.printed or (console.terminal and console.terminal.stdout) else result.answer
    return "\n\n".join(part for part in result.answer.split("\n\n") if part.strip() not in console.printed)
