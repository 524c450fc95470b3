"""A task's writes: gathered on the event loop, and committed in groups off it."""

from __future__ import annotations

import os
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from datetime import datetime, timedelta
from typing import Any, TypeVar

import trio

from orchestrator.store.batch import KEYS, Batch
from orchestrator.store.database import Database, utc_now
from orchestrator.store.faults import Fenced, driver_error, explain, pauses, will_pass
from orchestrator.store.locks import Lock
from orchestrator.store.records import INSERTED, UPDATED, new_row
from orchestrator.store.schema import metadata
from orchestrator.store.writer import Fence, Writer
from orchestrator.threads import Threads
from workers.runtime.records import Record, Row, StorageError

__all__ = ["Fence", "Fenced", "SqlJournal", "open_journal"]

LOCK_CHECK_SECONDS = 2.0
# Writes that nobody waits for are kept this long, so that a reply can share a commit with the request that follows it.
GATHER_SECONDS = 0.025
_EPOCH, _TICK = datetime(2020, 1, 1), timedelta(microseconds=1)

T = TypeVar("T")


class _Commit:
    """A batch, and what its writers wait on."""

    def __init__(self) -> None:
        self.batch = Batch()
        self.wanted = trio.Event()  # someone waits for it
        self.ended = trio.Event()
        self.saved = False


class SqlJournal:
    """The Journal that writes to the database. While one batch commits, the next one gathers."""

    def __init__(
        self,
        db: Database,
        task_id: str,
        *,
        fence: Fence | None,
        pool: str | None,
        lease_id: str | None,
        lock: Lock | None,
        inline: bool,
        now: Callable[[], datetime],
    ) -> None:
        self.task_id = task_id
        self.failure: StorageError | None = None
        self._db = db
        self._inline = inline
        self._now = now
        fences = [fence] if fence else []
        self._writer = Writer(db, [*fences, Fence.lease(lease_id)] if lease_id else fences)
        self._lock = None if db.path else lock  # a file lock cannot be lost
        self._lock_checked = time.monotonic()
        self._commit_thread = Threads(inline, trio.CapacityLimiter(1))
        self._other_threads = Threads(inline, trio.CapacityLimiter(4))

        ours = {"task_id": task_id, "pool": pool, "lease_id": lease_id}
        self._added = {name: {c: ours[c] for c in ours if c in table.c} for name, table in metadata.tables.items()}
        self._key = {name: {"task_id": task_id} if "task_id" in key else {} for name, key in KEYS.items()}
        self._key["tasks"] = {"id": task_id}
        self._last_tick = 0
        self._id_suffix = os.urandom(3).hex()  # other processes may write to the same task

        self._next = _Commit()
        self._current: _Commit | None = None  # being committed, or failed
        self._wake = trio.Event()
        self._closing = False
        self._closed = trio.Event()
        self._failure_raised = False

    def write(self, record: Record) -> None:
        if table := INSERTED.get(type(record)):
            self.insert(table, vars(record))
        elif table := UPDATED.get(type(record)):
            self.update(table, {}, vars(record))
        else:
            self.insert(*new_row(record, self._now()))

    @contextmanager
    def atomic(self) -> Iterator[None]:
        commit = self._next
        yield
        if self._next is not commit:
            raise RuntimeError("Writes that must commit together were split: do not await inside journal.atomic().")

    def insert(self, table: str, row: Row) -> None:
        self._next.batch.insert(table, self._added[table] | row)
        self._wake.set()

    def update(self, table: str, key: Row, values: Row) -> None:
        if values:
            self._next.batch.update(table, self._key[table] | key | values)
            self._wake.set()

    async def flush(self) -> None:
        commit = self._next if self._next.batch else self._current
        if self._closed.is_set():
            self.failure = self.failure or StorageError("The journal is closed.")
        if commit is None or self.failure:
            await trio.lowlevel.checkpoint()
        else:
            commit.wanted.set()
            await commit.ended.wait()
        if self.failure and not (commit and commit.saved):
            raise self._raised(self.failure)

    def now(self) -> datetime:
        return self._now()

    def new_id(self) -> str:
        self._last_tick = max(self._last_tick + 1, (self._now() - _EPOCH) // _TICK)
        return f"{self._last_tick:013x}{self._id_suffix}"

    async def run(self, function: Callable[..., T], *args: Any) -> T:
        """Call a blocking function that is safe to repeat, with a commit's patience for database faults."""
        try:
            return await self._retry_db(self._other_threads, function, *args)
        except Exception as error:
            if driver_error(error) is None:
                raise
            raise self._raised(self._fail(error)) from error

    async def _retry_db(self, threads: Threads, function: Callable[..., T], *args: Any) -> T:
        waits = pauses(trio.current_time)
        while True:
            try:
                return await threads.run(function, *args)
            except Exception as error:
                if not will_pass(error) or (pause := next(waits, None)) is None:
                    raise
            self._lock_checked = float("-inf")
            await trio.sleep(pause)

    def _fail(self, error: Exception) -> StorageError:
        if self.failure is None:
            reason = f"Cannot write to the database {self._db.label}: {explain(error)}."
            self.failure = error if isinstance(error, StorageError) else StorageError(reason)
        return self.failure

    def _raised(self, failure: StorageError) -> StorageError:
        """Copy the failure for one caller, as an exception that many tasks raise gathers all their tracebacks."""
        self._failure_raised = True
        return type(failure)(*failure.args)

    async def _serve(self) -> None:
        try:
            await self._commit_until_closed()
        except Exception as error:
            self._fail(error)
        for commit in (self._current, self._next):
            if commit:
                commit.ended.set()
        while not self._closing:
            await self._wait()
        await self._commit_thread.run(self._finish)
        self._closed.set()

    async def _commit_until_closed(self) -> None:
        while not self.failure and (self._next.batch or not self._closing):
            if not self._next.batch:
                await self._wait()
                continue
            if not (self._next.wanted.is_set() or self._closing):
                with trio.move_on_after(GATHER_SECONDS):
                    await self._next.wanted.wait()
            commit = self._current = self._next
            self._next = _Commit()
            await self._retry_db(self._commit_thread, self._commit, commit.batch)
            self._current, commit.saved = None, True
            commit.ended.set()

    async def _wait(self) -> None:
        """Sleep until something is queued, looking after the lock meanwhile."""
        wake = self._wake = trio.Event()
        if self._lock is None or self._inline:
            await wake.wait()
            return
        with trio.move_on_after(LOCK_CHECK_SECONDS) as idle:
            await wake.wait()
        if idle.cancelled_caught:
            await self._commit_thread.run(self._keep_lock)

    def _commit(self, batch: Batch) -> None:
        if time.monotonic() - self._lock_checked > LOCK_CHECK_SECONDS:
            self._keep_lock()
        self._writer.commit(batch)

    def _keep_lock(self) -> None:
        """Take the task's lock again if it was lost. A failure is ignored, since the fence detects a real rival."""
        self._lock_checked = time.monotonic()
        if self._lock:
            with suppress(Exception):
                self._lock.take()

    def _finish(self) -> None:
        """After a failure, give paid replies one more chance: there may be room by now."""
        with suppress(Exception):
            for commit in (self._current, self._next):
                if commit and commit.batch:
                    self._writer.commit(commit.batch)
        with suppress(Exception):
            self._writer.close()

    async def _close(self) -> None:
        self._closing = True
        self._wake.set()
        self._next.wanted.set()
        with trio.CancelScope(shield=True):
            await self._closed.wait()


@asynccontextmanager
async def open_journal(
    db: Database,
    task_id: str,
    *,
    fence: Fence | None = None,
    pool: str | None = None,
    lease_id: str | None = None,
    lock: Lock | None = None,
    inline: bool = False,
    now: Callable[[], datetime] | None = None,
) -> AsyncIterator[SqlJournal]:
    """Open a journal. Leaving it flushes, and raises a failure that no call has raised yet."""
    journal = SqlJournal(
        db, task_id, fence=fence, pool=pool, lease_id=lease_id, lock=lock, inline=inline, now=now or utc_now
    )
    # Not in a nursery: it must outlast the body's cancellation, and leave the body's exceptions unwrapped.
    trio.lowlevel.spawn_system_task(journal._serve, name=f"journal of {task_id}")
    try:
        yield journal
    finally:
        await journal._close()
    if journal.failure and not journal._failure_raised:
        raise journal.failure
