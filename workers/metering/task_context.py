"""What all the conversations of one task have in common."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from budgets.ledger import Ledger
from workers.metering.queue import HoldQueue
from workers.models.messages import Json
from workers.runtime.latency import CallLatency
from workers.runtime.records import Journal
from workers.runtime.redaction import redact

Approver = Callable[[str, Json], Awaitable[bool]]


class Emit(Protocol):
    def __call__(self, kind: str, /, **data: Any) -> None: ...


@dataclass(frozen=True, slots=True)
class TaskContext:
    """The ledger, the journal and the other things that every conversation of a task uses."""

    goal: str
    workspace: Path
    ledger: Ledger
    queue: HoldQueue
    journal: Journal
    emit: Emit
    texts: Mapping[str, str]  # prompts and notices, by name
    approve: Approver | None = None
    secrets: tuple[str, ...] = field(default=(), repr=False)
    latency: CallLatency = field(default_factory=CallLatency)

    def redact(self, text: str) -> str:
        return redact(text, self.secrets)
