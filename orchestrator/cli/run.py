"""`orchestrate run`, `resume`, `ask` and `stop`."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from budgets.errors import ConfigError
from orchestrator.cli.output import DatabaseOption, JsonOption, TaskArgument, opened, print_lines

if TYPE_CHECKING:
    from orchestrator.cli.foreground import OutputFlags
    from orchestrator.options import Options

TaskFileArgument = Annotated[Path, typer.Argument(metavar="TASK_FILE", help="The task, in YAML.", show_default=False)]
EventsOption = Annotated[bool, typer.Option("--events", help="Show progress on stderr as JSON Lines.")]
QuietOption = Annotated[bool, typer.Option("--quiet", "-q", help="Show no progress.")]
OutputOption = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Also write the answer, the artifacts and each intent's result here.")
]
PartialOption = Annotated[bool, typer.Option("--fail-on-partial", help="Exit 3 if the task was wrapped up.")]
ErrorOption = Annotated[bool, typer.Option("--fail-on-error", help="Also exit 4 if a planner's intent failed.")]
GraceOption = Annotated[
    str | None, typer.Option(metavar="SECONDS", help="How long calls in flight get after SIGTERM. Default: 25.")
]
LabelOption = Annotated[
    list[str] | None, typer.Option(metavar="NAME=VALUE", help="A label to group spend by. May be repeated.")
]
PoolOption = Annotated[str | None, typer.Option(metavar="NAME", help="The shared budget to draw on.")]
SetOption = Annotated[
    list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="A value for one of the file's `inputs`.")
]
LimitOption = Annotated[
    int | None, typer.Option(metavar="N", help="Run only the first N items of each for_each or split.")
]
ReuseOption = Annotated[
    str | None, typer.Option(metavar="TASK_ID", help="Take that task's results, at no cost, where nothing has changed.")
]
KeepOption = Annotated[
    bool, typer.Option("--keep-finished", help="With --reuse: keep finished rows even if the prompt has changed.")
]
TableOption = Annotated[
    Path | None, typer.Option("--output", metavar="FILE", help="Write the items with their results, as .csv or .xlsx.")
]
TemporalOption = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Run intents on the workers of this Temporal server.")
]


def _amount(help: str) -> Any:
    return typer.Option(metavar="N", help=help)


Tokens = Annotated[str | None, _amount("The task's cap in tokens, such as 200k. In each cap, 0 is unlimited.")]
Turns = Annotated[str | None, _amount("The task's cap in model requests.")]
Usd = Annotated[str | None, _amount("The task's cap in dollars.")]
SecondsOption = Annotated[str | None, _amount("The task's deadline, such as 600 or 10m.")]
IntentCap = Annotated[str | None, _amount("The cap of that name on each intent.")]
TopUp = Annotated[str | None, _amount("Raise this cap by so much.")]


def caps_of(context: typer.Context) -> dict[str, str]:
    """The caps that were given as flags, as {"task.tokens": "200k"}."""
    return {
        f"{level}.{name}": value
        for level, prefix in (("task", ""), ("intent", "intent_"))
        for name in ("tokens", "turns", "usd", "seconds")
        if (value := context.params[prefix + name]) is not None
    }


def labels_of(given: list[str] | None) -> dict[str, str]:
    labels: dict[str, str] = {}
    for text in given or ():
        name, _, value = (part.strip() for part in text.partition("="))
        if not (name and value):
            raise ConfigError(f"--label {text[:80]!r}: write NAME=VALUE, such as customer=acme.")
        if labels.setdefault(name, value) != value:
            raise ConfigError(f"--label: {name[:80]!r} is given twice, and a label has one value.")
    return labels


def new_task_options(context: typer.Context) -> Options:
    """The options of a command that starts a task, from its flags."""
    from orchestrator.options import Options
    from orchestrator.task.inputs import parse_settings

    given = context.params
    return Options(
        database=given["database"],
        caps=caps_of(context),
        labels=labels_of(given["label"]),
        pool=given["pool"],
        temporal=given.get("temporal"),
        inputs=parse_settings(given.get("inputs")),
        limit=given.get("limit"),
        reuse=given.get("reuse"),
        keep_finished=given.get("keep_finished", False),
        output=given.get("output"),
    )


def output_flags(context: typer.Context) -> OutputFlags:
    from orchestrator.cli.foreground import OutputFlags

    given = context.params
    return OutputFlags(
        as_json=given["as_json"],
        events=given["events"],
        quiet=given["quiet"],
        output_dir=Path(given["output_dir"]) if given["output_dir"] is not None else None,
        fail_on_partial=given["fail_on_partial"],
        fail_on_error=given["fail_on_error"],
        grace=given["grace"],
    )


def run(
    context: typer.Context,
    task_file: TaskFileArgument,
    tokens: Tokens = None,
    turns: Turns = None,
    usd: Usd = None,
    seconds: SecondsOption = None,
    intent_tokens: IntentCap = None,
    intent_turns: IntentCap = None,
    intent_usd: IntentCap = None,
    intent_seconds: IntentCap = None,
    pool: PoolOption = None,
    label: LabelOption = None,
    inputs: SetOption = None,
    limit: LimitOption = None,
    reuse: ReuseOption = None,
    keep_finished: KeepOption = False,
    output: TableOption = None,
    as_json: JsonOption = False,
    events: EventsOption = False,
    quiet: QuietOption = False,
    output_dir: OutputOption = None,
    fail_on_partial: PartialOption = False,
    fail_on_error: ErrorOption = False,
    grace: GraceOption = None,
    temporal: TemporalOption = None,
    database: DatabaseOption = None,
) -> None:
    """Run a task. The answer goes to stdout, and progress to stderr."""
    from orchestrator.cli.foreground import run_in_terminal
    from orchestrator.lifecycle.start import start_task

    run_in_terminal(partial(start_task, task_file), new_task_options(context), output_flags(context))


def resume(
    context: typer.Context,
    task_id: TaskArgument,
    add_tokens: TopUp = None,
    add_turns: TopUp = None,
    add_usd: TopUp = None,
    add_seconds: TopUp = None,
    retry_failed: Annotated[bool, typer.Option("--retry-failed", help="Also try the failed intents again.")] = False,
    output: TableOption = None,
    as_json: JsonOption = False,
    events: EventsOption = False,
    quiet: QuietOption = False,
    output_dir: OutputOption = None,
    fail_on_partial: PartialOption = False,
    fail_on_error: ErrorOption = False,
    grace: GraceOption = None,
    temporal: TemporalOption = None,
    database: DatabaseOption = None,
) -> None:
    """Go on with a task, under its stored budget or a larger one."""
    from budgets.amounts import DIMENSIONS, Budget
    from budgets.parsing import parse_limit
    from orchestrator.cli.foreground import run_in_terminal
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
    run_in_terminal(go_on, Options(database=database, temporal=temporal, output=output), output_flags(context))


def ask(
    context: typer.Context,
    task_id: TaskArgument,
    question: Annotated[str, typer.Argument(metavar="QUESTION", help="The new task's goal.", show_default=False)],
    tokens: Tokens = None,
    turns: Turns = None,
    usd: Usd = None,
    seconds: SecondsOption = None,
    intent_tokens: IntentCap = None,
    intent_turns: IntentCap = None,
    intent_usd: IntentCap = None,
    intent_seconds: IntentCap = None,
    pool: PoolOption = None,
    label: LabelOption = None,
    as_json: JsonOption = False,
    events: EventsOption = False,
    quiet: QuietOption = False,
    output_dir: OutputOption = None,
    fail_on_partial: PartialOption = False,
    fail_on_error: ErrorOption = False,
    grace: GraceOption = None,
    temporal: TemporalOption = None,
    database: DatabaseOption = None,
) -> None:
    """Ask a follow-up question.

    It is a new task that starts from that one's board and answer. Its caps are as large as that one's, unless given.
    """
    from orchestrator.cli.foreground import run_in_terminal
    from orchestrator.lifecycle.ask import ask_task
    from orchestrator.task.variables import read_env

    asking = partial(ask_task, task_id, question, env=read_env(Path()))
    run_in_terminal(asking, new_task_options(context), output_flags(context))


def stop(
    task_id: TaskArgument,
    wait: Annotated[bool, typer.Option("--wait", help="Return only when the task has ended.")] = False,
    database: DatabaseOption = None,
) -> None:
    """Make a running task wrap up. Its workers write back, it answers, and it can be resumed."""
    from orchestrator.lifecycle.stop import request_stop, wait_until_ended
    from orchestrator.store.tasks import find_task
    from planner.ending import TaskStatus

    with opened(database) as db:
        task = find_task(db, task_id)
        if not request_stop(db, task):
            state = "its process has died" if task.status == TaskStatus.RUNNING else f"its status is {task.status}"
            print_lines(f"Task {task.id} is not running: {state}.")
            return
        print_lines(f"Task {task.id} was asked to stop. Its workers write back, and then it answers.")
        if wait:
            status = wait_until_ended(db, task.id).status
            died = status == TaskStatus.RUNNING
            print_lines("Its process has died." if died else f"It has ended, with the status {status}.")


def register(app: typer.Typer) -> None:
    app.command()(run)
    app.command()(resume)
    app.command()(ask)
    app.command()(stop)
