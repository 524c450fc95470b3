"""What a tool is."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from enum import StrEnum

from workers.messages import Json, ToolSpec

MAX_OUTPUT_CHARS = 8_000_000  # the most that any tool keeps of its output; the conversation shows far less
DEFAULT_TIMEOUT = 60.0


class Effect(StrEnum):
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
    spec: ToolSpec
    # Gets arguments that are valid under spec.parameters. The executor cancels it at `timeout` or at the wrap-up,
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


def tool_spec(name: str, description: str, required: Json, optional: Json | None = None) -> ToolSpec:
    """A built-in tool's definition. Each parameter is given as its JSON type, or as its whole schema."""
    parameters = required | (optional or {})
    properties = {key: {"type": kind} if isinstance(kind, str) else kind for key, kind in parameters.items()}
    schema = {"type": "object", "properties": properties, "required": list(required), "additionalProperties": False}
    return ToolSpec(name, description, schema)
