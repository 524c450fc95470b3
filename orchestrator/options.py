"""What a caller can add to a task file."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from orchestrator.store.database import utc_now
from workers.agent.capabilities import Capability
from workers.messages import Json
from workers.models.base import Client, Model
from workers.models.connect import connect

if TYPE_CHECKING:
    from orchestrator.lifecycle.run import TaskRun

Notify = Callable[[str], None]
Connect = Callable[[Model, Mapping[str, str], Notify], AbstractAsyncContextManager[Client]]


@dataclass(frozen=True)
class Options:
    database: str | None = None
    caps: Mapping[str, str] = field(default_factory=dict)  # as flags give them: {"task.tokens": "200k"}
    tools: Sequence[Callable[..., Any]] = ()
    capabilities: Sequence[Capability] = ()
    output_schema: type[BaseModel] | Json | None = None
    approve: Callable[[str, Json], bool | Awaitable[bool]] | None = None
    on_event: Callable[[Json], object] | None = None
    temporal: str | None = None  # the address of the server that intents are dispatched to
    on_start: Callable[[TaskRun], None] = lambda task_run: None
    # Each runs beside the task, from its start to its end: the live view, for one.
    companions: Sequence[Callable[[TaskRun], Awaitable[None]]] = ()
    # The outside world, which a simulation replaces.
    connect: Connect = connect
    now: Callable[[], datetime] = utc_now
    inline_storage: bool = False
