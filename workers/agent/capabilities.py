"""How Python code extends a plan: with stages that run as each conversation opens."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from budgets.prompt import CompiledPrompt, Contribution
from workers.models.messages import Instruction


@dataclass(frozen=True, slots=True)
class Scope:
    """What a stage or a contribution's source is told of the task."""

    task_id: str
    goal: str
    workspace: Path
    role: str
    intent: str | None  # its description; None for the planner


@dataclass(slots=True)
class Turn:
    """The opening turn of a conversation, as the stages so far have left it."""

    scope: Scope
    system: tuple[Instruction, ...] = ()
    contributions: list[Contribution] = field(default_factory=list)  # compiled into the first user message
    notes: list[str] = field(default_factory=list)  # stored as events


Handler = Callable[[Turn], Awaitable[None] | None]


@dataclass(frozen=True, slots=True)
class Stage:
    name: str
    effects: Collection[str] = ()  # what its handler needs to be granted
    config: str = ""  # whatever else should change the plan's digest


@dataclass(frozen=True, slots=True)
class Capability:
    name: str
    stages: Sequence[Stage] = ()
    handlers: Mapping[str, Handler] = field(default_factory=dict)  # by stage name
    effects: Collection[str] | None = None  # if given, no effect outside these stays granted


def instructions_of(prompt: CompiledPrompt) -> tuple[Instruction, ...]:
    ttls = {mark.region: mark.ttl for mark in prompt.cache_annotations()}
    return tuple(Instruction(region.text, ttls.get(index)) for index, region in enumerate(prompt.regions))


def prompting(prompt: CompiledPrompt) -> Capability:
    """The first capability of every plan: it puts the static prompt in place."""
    system = instructions_of(prompt)

    def apply(turn: Turn) -> None:
        if any(part.text.strip() for part in system):
            turn.system = system
        else:
            turn.notes.append("The static prompt came out empty, so the turn was left alone.")

    return Capability("prompting", [Stage("prompt", config=prompt.digest)], {"prompt": apply})
