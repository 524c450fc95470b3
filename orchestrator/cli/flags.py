"""The flags that the commands which run a task share."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from budgets.errors import ConfigError
from orchestrator.cli.output import JsonOption

if TYPE_CHECKING:
    from orchestrator.options import Options


def _amount(help: str) -> Any:
    return typer.Option(metavar="N", help=help)


TaskFileArgument = Annotated[Path, typer.Argument(metavar="TASK_FILE", help="The task, in YAML.", show_default=False)]
EventsOption = Annotated[bool, typer.Option("--events", help="Show progress on stderr as JSON Lines.")]
QuietOption = Annotated[bool, typer.Option("--quiet", "-q", help="Show no progress.")]
PartialOption = Annotated[bool, typer.Option("--fail-on-partial", help="Exit 3 if the task was wrapped up.")]
GraceOption = Annotated[
    str | None,
    typer.Option(metavar="SECONDS", help="What calls in flight, and outside agents, get after SIGTERM. Default: 25."),
]
LabelOption = Annotated[
    list[str] | None, typer.Option(metavar="NAME=VALUE", help="A label to group spend by. May be repeated.")
]
PoolOption = Annotated[str | None, typer.Option(metavar="NAME", help="The shared budget to draw on.")]
SetOption = Annotated[
    list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="A value for one of the file's `inputs`.")
]
IntentCap = Annotated[str | None, _amount("The cap of that name on each intent.")]


@dataclass(frozen=True)
class CapFlags:
    """The task's caps."""

    tokens: Annotated[str | None, _amount("The task's cap in tokens, such as 200k. In each cap, 0 is unlimited.")] = (
        None
    )
    turns: Annotated[str | None, _amount("The task's cap in model requests.")] = None
    usd: Annotated[str | None, _amount("The task's cap in dollars.")] = None
    seconds: Annotated[str | None, _amount("The task's deadline, such as 600 or 10m.")] = None

    def caps(self) -> dict[str, str]:
        """The caps that were given, as {"task.tokens": "200k"}."""
        return {
            f"{level}.{field.name}": value
            for level, prefix in (("task", ""), ("intent", "intent_"))
            for field in fields(CapFlags)
            if (value := getattr(self, prefix + field.name, None)) is not None
        }


@dataclass(frozen=True)
class NewTaskFlags(CapFlags):
    """The budget of a new task, and whom it is billed to."""

    intent_tokens: IntentCap = None
    intent_turns: IntentCap = None
    intent_usd: IntentCap = None
    intent_seconds: IntentCap = None
    pool: PoolOption = None
    label: LabelOption = None

    def options(self, **more: Any) -> "Options":
        from orchestrator.options import Options

        return Options(caps=self.caps(), labels=labels_of(self.label), pool=self.pool, **more)


@dataclass(frozen=True)
class TaskFileFlags(NewTaskFlags):
    """Also what to run of a task file."""

    inputs: SetOption = None
    limit: Annotated[
        int | None, typer.Option(metavar="N", help="Run only the first N items of each for_each or split.")
    ] = None
    sample: Annotated[
        int | None, typer.Option(metavar="N", help="Run only N items of each, chosen at random: the same each time.")
    ] = None
    reuse: Annotated[
        str | None,
        typer.Option(metavar="TASK_ID", help="Take that task's results, at no cost, where nothing has changed."),
    ] = None
    keep_finished: Annotated[
        bool, typer.Option("--keep-finished", help="With --reuse: keep finished rows even if the prompt has changed.")
    ] = False

    def options(self, **more: Any) -> "Options":
        from orchestrator.task.inputs import parse_settings

        inputs = parse_settings(self.inputs)
        return super().options(
            inputs=inputs,
            limit=self.limit,
            sample=self.sample,
            reuse=self.reuse,
            keep_finished=self.keep_finished,
            **more,
        )


@dataclass(frozen=True)
class OutputFlags:
    """How a run is shown, and how it ends."""

    as_json: JsonOption = False
    events: EventsOption = False
    quiet: QuietOption = False
    output_dir: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Also write the answer, the artifacts and each intent's result here."),
    ] = None
    fail_on_partial: PartialOption = False
    fail_on_error: Annotated[
        bool, typer.Option("--fail-on-error", help="Also exit 4 if a planner's intent failed.")
    ] = False
    grace: GraceOption = None


def with_flag_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer each parameter that is a dataclass as that class's fields."""
    own = inspect.signature(command, eval_str=True).parameters
    classes: dict[str, Any] = {name: p.annotation for name, p in own.items() if is_dataclass(p.annotation)}
    groups = {name: inspect.signature(group).parameters for name, group in classes.items()}

    @wraps(command)
    def gather(**given: Any) -> None:
        gathered = {name: classes[name](**{key: given.pop(key) for key in groups[name]}) for name in groups}
        command(**given, **gathered)

    flat = [p.replace(kind=p.KEYWORD_ONLY) for name in own for p in groups.get(name, {name: own[name]}).values()]
    vars(gather)["__signature__"] = inspect.Signature(flat)
    gather.__annotations__ = {p.name: p.annotation for p in flat}
    return gather


def labels_of(given: list[str] | None) -> dict[str, str]:
    labels: dict[str, str] = {}
    for text in given or ():
        name, _, value = (part.strip() for part in text.partition("="))
        if not (name and value):
            raise ConfigError(f"--label {text[:80]!r}: write NAME=VALUE, such as customer=acme.")
        if labels.setdefault(name, value) != value:
            raise ConfigError(f"--label: {name[:80]!r} is given twice, and a label has one value.")
    return labels
