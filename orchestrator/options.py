"""What a caller can add to a task file."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from budgets.errors import ConfigError
from orchestrator.store.database import utc_now
from orchestrator.threads import Threads
from orchestrator.trees.tracker import Patch
from workers.agent.capabilities import Capability
from workers.documents.decoding import Warn
from workers.gateway.console import GRACE_SECONDS, Console
from workers.gateway.terminal import Terminal
from workers.models.base import Client, Model
from workers.models.connect import connect
from workers.models.messages import Json

Connect = Callable[[Model, Mapping[str, str], Warn], AbstractAsyncContextManager[Client]]


@dataclass(frozen=True)
class Options:
    """The settings of one run that come from flags or from Python, and not from the task file."""

    database: str | None = None
    caps: Mapping[str, str] = field(default_factory=dict)  # as flags give them: {"task.tokens": "200k"}
    labels: Mapping[str, str] = field(default_factory=dict)  # added to the file's
    pool: str | None = None  # in place of the file's
    inputs: Mapping[str, object] = field(default_factory=dict)  # for the file's `inputs`
    limit: int | None = None
    sample: int | None = None
    reuse: str | None = None
    keep_finished: bool = False
    output: str | Path | None = None  # where the table of results goes
    output_dir: Path | None = None  # where the command will write the result's files
    tools: Sequence[Callable[..., Any]] = ()
    capabilities: Sequence[Capability] = ()
    output_schema: type[BaseModel] | Json | None = None
    approve: Callable[[str, Json], bool | Awaitable[bool]] | None = None
    on_event: Callable[[Json], object] | None = None
    temporal: str | None = None  # the address of the server that intents are dispatched to
    on_patch: Callable[[Patch], None] | None = None  # gets what the task changed, if its workspace is in git
    console: Console | None = None  # of `orchestrate exec`, whose agent prints to the terminal
    terminal: Terminal | None = None  # that such an agent may be lent
    grace: float = GRACE_SECONDS  # that an outside agent has after SIGTERM
    # The outside world, which a simulation replaces.
    connect: Connect = connect
    now: Callable[[], datetime] = utc_now
    inline_storage: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.inputs, Mapping):
            raise ConfigError('inputs must be a mapping, such as {"package": "billing"}.')
        for flag, count in (("--limit", self.limit), ("--sample", self.sample)):
            if count is not None and (type(count) is not int or count < 1):
                raise ConfigError(f"{flag} must be a whole number, 1 or more. Leave it out to run every item.")
        if self.limit and self.sample:
            raise ConfigError("--limit takes the first items and --sample takes random ones. Give only one of them.")
        if self.reuse is not None and not (isinstance(self.reuse, str) and self.reuse.strip()):
            raise ConfigError("--reuse needs a task's id. `orchestrate list` shows them.")
        if self.keep_finished and self.reuse is None:
            raise ConfigError("--keep-finished needs --reuse TASK_ID, which says whose results to keep.")

    @property
    def threads(self) -> Threads:
        return Threads(self.inline_storage)
