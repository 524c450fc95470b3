"""`orchestrate run` and `orchestrate resume`."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from budgets.errors import ConfigError
from orchestrator.cli.output import DatabaseOption, JsonOption

TaskFileArgument = Annotated[Path, typer.Argument(metavar="TASK_FILE", help="The task, in YAML.", show_default=False)]
EventsOption = Annotated[bool, typer.Option("--events", help="Show progress on stderr as JSON Lines.")]
QuietOption = Annotated[bool, typer.Option("--quiet", "-q", help="Show no progress.")]
OutputOption = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Also write the answer, the artifacts and each intent's result here.")
]
PartialOption = Annotated[bool, typer.Option("--fail-on-partial", help="Exit 3 if the task was wrapped up.")]
TemporalOption = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Run intents on the workers of this Temporal server.")
]


def _amount(help: str) -> Any:
    return typer.Option(metavar="N", help=help)


Tokens = Annotated[str | None, _amount("The task's cap in tokens, such as 200k. In each cap, 0 is unlimited.")]
Turns = Annotated[str | None, _amount("The task's cap in model requests.")]
Usd = Annotated[str | None, _amount("The task's cap in dollars.")]
Seconds = Annotated[str | None, _amount("The task's deadline, such as 600 or 10m.")]
IntentCap = Annotated[str | None, _amount("The same cap, for each intent.")]
TopUp = Annotated[str | None, _amount("Raise this cap by so much.")]


def caps_of(context: typer.Context) -> dict[str, str]:
    """The caps that were given as flags, as {"task.tokens": "200k"}."""
    return {
        f"{level}.{name}": value
        for level, prefix in (("task", ""), ("intent", "intent_"))
        for name in ("tokens", "turns", "usd", "seconds")
        if (value := context.params[prefix + name]) is not None
    }


def run(
    context: typer.Context,
    task_file: TaskFileArgument,
    tokens: Tokens = None,
    turns: Turns = None,
    usd: Usd = None,
    seconds: Seconds = None,
    intent_tokens: IntentCap = None,
    intent_turns: IntentCap = None,
    intent_usd: IntentCap = None,
    intent_seconds: IntentCap = None,
    as_json: JsonOption = False,
    events: EventsOption = False,
    quiet: QuietOption = False,
    output_dir: OutputOption = None,
    fail_on_partial: PartialOption = False,
    temporal: TemporalOption = None,
    database: DatabaseOption = None,
) -> None:
    """Run a task. The answer goes to stdout, and progress to stderr."""
    from orchestrator.cli.foreground import OutputFlags, run_in_terminal
    from orchestrator.lifecycle.start import start_task
    from orchestrator.options import Options

    options = Options(database=database, caps=caps_of(context), temporal=temporal)
    run_in_terminal(
        partial(start_task, task_file), options, OutputFlags(as_json, events, quiet, output_dir, fail_on_partial)
    )


def resume(
    task_id: Annotated[str, typer.Argument(metavar="TASK_ID", help="As `orchestrate list` shows it, or its start.")],
    add_tokens: TopUp = None,
    add_turns: TopUp = None,
    add_usd: TopUp = None,
    add_seconds: TopUp = None,
    retry_failed: Annotated[bool, typer.Option("--retry-failed", help="Also try the failed intents again.")] = False,
    as_json: JsonOption = False,
    events: EventsOption = False,
    quiet: QuietOption = False,
    output_dir: OutputOption = None,
    fail_on_partial: PartialOption = False,
    temporal: TemporalOption = None,
    database: DatabaseOption = None,
) -> None:
    """Go on with a task that was stopped, under its stored budget or a larger one."""
    from budgets.amounts import DIMENSIONS, Budget
    from budgets.parsing import parse_limit
    from orchestrator.cli.foreground import OutputFlags, run_in_terminal
    from orchestrator.lifecycle.resume import resume_task
    from orchestrator.options import Options
    from orchestrator.task.variables import read_env

    added: dict[str, Any] = {}
    for name, text in zip(DIMENSIONS, (add_tokens, add_turns, add_usd, add_seconds), strict=True):
        try:
            added[name] = None if text is None else parse_limit(name, text) or None
        except ConfigError as error:
            raise ConfigError(f"--add-{name}: {error}") from None
    go_on = partial(resume_task, task_id, Budget(**added), env=read_env(Path()), retry_failed=retry_failed)
    options = Options(database=database, temporal=temporal)
    run_in_terminal(go_on, options, OutputFlags(as_json, events, quiet, output_dir, fail_on_partial))


def register(app: typer.Typer) -> None:
    app.command()(run)
    app.command()(resume)
