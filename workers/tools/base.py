"""The Tool type, its effects and its errors."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from enum import StrEnum

from workers.models.messages import Json, ToolSpec
from workers.models.schemas import object_schema

SAVED = "Saved."  # the result of a note
MAX_OUTPUT_CHARS = 8_000_000  # the most that any tool keeps of its output; the conversation shows far less
DEFAULT_TIMEOUT = 60.0


class Effect(StrEnum):
    """An effect is a kind of access that a tool needs and a task grants."""

    MODEL_CALL = "model_call"
    READ = "read"
    WRITE = "write"
    SHELL = "shell"
    NETWORK = "network"


# What is assumed of code that is not ours and runs outside the sandbox, until the task says otherwise.
UNKNOWN_EFFECTS = frozenset({Effect.READ, Effect.WRITE, Effect.SHELL, Effect.NETWORK})


class ToolError(Exception):
    """The call failed. The message goes to the model, so it says what to do instead."""


class ToolRefused(ToolError):
    """A guard stopped the call before it had any effect."""


@dataclass(frozen=True, slots=True)
class Tool:
    """A tool is a definition that the model sees, the code that runs it, and the rules for running it."""

    spec: ToolSpec
    # Gets arguments that are valid under spec.parameters. ToolRunner cancels it at `timeout` or at the wrap-up,
    # and it must then end promptly and leave no process behind.
    run: Callable[[Json], Awaitable[str]]
    effects: frozenset[Effect] = frozenset()
    repeatable: bool = False  # harmless to run again when a crash lost its outcome
    timeout: float = DEFAULT_TIMEOUT
    write_back: bool = False  # stays usable once the budget is reached
    price_nanousd: int = 0
    preconditions: tuple[str, ...] = ()  # what was checked before the run, in words, for `orchestrate check`

    @property
    def name(self) -> str:
        return self.spec.name


@dataclass(frozen=True, slots=True)
class InternalTool(Tool):
    """Acts only on the run's own state, which commits with the call's result. It needs no deadline."""

    repeatable: bool = True


def tool_spec(name: str, description: str, required: Json, optional: Json | None = None) -> ToolSpec:
    """Define a built-in tool. Its schema is paid for on every call, so the catalog refuses unknown arguments."""
    return ToolSpec(name, description, object_schema(required, optional))
