"""What a caller can add to a task file."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from pydantic import BaseModel

from orchestrator.store.database import utc_now
from orchestrator.threads import Threads
from workers.agent.capabilities import Capability
from workers.messages import Json
from workers.models.base import Client, Model
from workers.models.connect import connect

Notify = Callable[[str], None]
Connect = Callable[[Model, Mapping[str, str], Notify], AbstractAsyncContextManager[Client]]


@dataclass(frozen=True)
class Options:
    """The settings of one run that come from flags or from Python, and not from the task file."""

    database: str | None = None
    caps: Mapping[str, str] = field(default_factory=dict)  # as flags give them: {"task.tokens": "200k"}
    labels: Mapping[str, str] = field(default_factory=dict)  # added to the file's
    pool: str | None = None  # in place of the file's
    tools: Sequence[Callable[..., Any]] = ()
    capabilities: Sequence[Capability] = ()
    output_schema: type[BaseModel] | Json | None = None
    approve: Callable[[str, Json], bool | Awaitable[bool]] | None = None
    on_event: Callable[[Json], object] | None = None
    temporal: str | None = None  # the address of the server that intents are dispatched to
    patch: bool = False  # take what the task changed in a git workspace, for --output-dir
    # The outside world, which a simulation replaces.
    connect: Connect = connect
    now: Callable[[], datetime] = utc_now
    inline_storage: bool = False

    @property
    def threads(self) -> Threads:
        return Threads(self.inline_storage)
