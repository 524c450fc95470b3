"""What a worker process keeps open for a task between its intents: plans, tools and model clients."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractContextManager, asynccontextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import trio

from budgets.errors import ConfigError
from orchestrator.compile.compiled_task import CompiledTask
from orchestrator.compile.prepare import prepare_task
from orchestrator.compile.spec import read_spec
from orchestrator.events import Events
from orchestrator.fleet import rows
from orchestrator.fleet.messages import Ticket
from orchestrator.options import Options
from orchestrator.runner.local_runner import connect_models
from orchestrator.store.database import Database
from orchestrator.store.faults import retry_db
from orchestrator.store.tasks import TaskRow
from orchestrator.task.variables import read_env
from workers.metering.model_session import ModelSession
from workers.runtime.records import StorageError

IDLE_SECONDS = 30.0


class UnknownTask(Exception):
    """The ticket names a task that this worker's database does not have."""


@dataclass(frozen=True)
class TaskResources:
    compiled: CompiledTask
    sessions: Mapping[str, ModelSession]
    options: Options
    pool: str | None
    # Claims and draws take turns at the task's row in any case. Here they do so without holding a connection each.
    task_row_lock: trio.Lock = field(default_factory=trio.Lock)
    preamble_bounds: dict[str, int] = field(default_factory=dict)  # by role: what earlier calls have shown

    def sharing_rate_limits(self) -> AbstractContextManager[None]:
        """Add one worker's part of each `rate_limit` to this process's, so that the fleet as a whole keeps to it."""
        throttles = next(iter(self.sessions.values())).throttle.throttles
        return throttles.one_worker_of(self.compiled.task.file.workers.concurrency)


@dataclass
class _CacheEntry:
    opened: trio.Event = field(default_factory=trio.Event)
    resources: TaskResources | Exception | None = None
    users: int = 0
    used_at: float = 0.0


class ResourceCache:
    """Opens each task's resources once, and closes them when they have lain idle."""

    def __init__(self, db: Database, nursery: trio.Nursery, say: Callable[[str], None]) -> None:
        self._db, self._nursery, self._say = db, nursery, say
        # By task and by owner, since a resume may bring new caps or a mended .env.
        self._entries: dict[tuple[str, str], _CacheEntry] = {}

    @asynccontextmanager
    async def borrow(self, ticket: Ticket) -> AsyncIterator[TaskResources]:
        """Lend the task's resources. Raises UnknownTask, StorageError, or ConfigError for what this machine lacks."""
        key = ticket.task_id, ticket.owner
        if key not in self._entries:
            self._entries[key] = _CacheEntry()
            self._nursery.start_soon(self._keep, key)
        entry = self._entries[key]
        entry.users += 1
        try:
            await entry.opened.wait()
            assert entry.resources is not None
            if isinstance(entry.resources, Exception):
                raise type(entry.resources)(*entry.resources.args)
            with entry.resources.sharing_rate_limits():
                yield entry.resources
        finally:
            entry.users, entry.used_at = entry.users - 1, trio.current_time()

    async def _keep(self, key: tuple[str, str]) -> None:
        """Keep one entry open, in a task of its own, since tools' servers outlive the attempt that needed them."""
        entry = self._entries[key]
        try:
            row = await trio.to_thread.run_sync(retry_db, rows.find_task, self._db, key[0])
            if row is None:
                raise UnknownTask
            async with self._open(row) as entry.resources:
                entry.opened.set()
                while entry.users or trio.current_time() - entry.used_at < IDLE_SECONDS:
                    await trio.sleep(IDLE_SECONDS / 4)
                del self._entries[key]
        except Exception as error:
            expected = isinstance(error, UnknownTask | StorageError | ConfigError)
            entry.resources = error if expected else ConfigError(f"{type(error).__name__}: {error}")
            entry.opened.set()
            if self._entries.get(key) is entry:
                del self._entries[key]

    @asynccontextmanager
    async def _open(self, row: TaskRow) -> AsyncIterator[TaskResources]:
        options = Options()
        task, budgets, _ = await options.threads.run(read_spec, row, options)
        env = {**task.env, **{name: value for name, value in read_env(Path()).items() if value}}
        # Planning is the coordinator's, so its model needs no key here.
        file = task.file.model_copy(update={"planner": "none", "output_schema": None, "goals": []})
        task = replace(task, env=env, file=file)
        events = Events(row.id, lambda event: self._say(f"{row.id}: {event['message']}"), options.now)
        answered = await options.threads.run(retry_db, rows.find_answered, self._db, row.id)
        async with (
            prepare_task(task, budgets, options, self._db, events.warn) as (compiled, _),
            connect_models(compiled, options, events, answered) as sessions,
        ):
            yield TaskResources(compiled, sessions, options, row.pool)
