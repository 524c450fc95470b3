"""What a prompt is compiled from."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from enum import IntEnum, StrEnum
from typing import Any

from budgets.errors import ConfigError

Source = Callable[[Any], str | Awaitable[str]]
Resolved = Mapping[str, str | Exception]  # what each source gave or raised, by its contribution's id


class Layer(IntEnum):
    """A place in the prompt. Stable text comes first, so that a provider's cache outlasts changes to the rest."""

    SYSTEM = 1
    INSTRUCTIONS = 2
    CONTEXT = 3
    TASK = 4
    DATA = 5
    VOLATILE = 6


class Trust(StrEnum):
    """Who wrote the text. What a model or a tool wrote is data, and never an instruction."""

    SYSTEM = "system"
    USER = "user"
    MODEL = "model"
    TOOL = "tool"


@dataclass(frozen=True, slots=True)
class Cache:
    cacheable: bool = True
    ttl: int = 300  # seconds

    def __post_init__(self) -> None:
        if self.cacheable and self.ttl <= 0:
            raise ConfigError(f"A cache ttl must be above 0 seconds, not {self.ttl}. Or use Cache(cacheable=False).")


@dataclass(frozen=True, slots=True)
class Contribution:
    """One piece of a prompt: `text`, or a `source` that is called with the scope and gives the text."""

    id: str
    text: str = ""
    _: KW_ONLY
    layer: Layer = Layer.INSTRUCTIONS
    trust: Trust = Trust.USER
    revision: int | str = 1  # a label for the reader of a compiled prompt; the digest covers the text itself
    priority: int = 0  # higher is kept longer
    cache: Cache = field(default_factory=Cache)
    pinned: bool = False
    fallback: str | None = None  # stands in when the text does not fit or the source fails
    source: Source | None = None
