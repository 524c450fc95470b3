"""A worker process: it takes tickets from Temporal, and its orders from the database."""

from __future__ import annotations

import os
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeVar

import trio

from budgets.errors import ConfigError
from orchestrator.fleet import rows
from orchestrator.fleet.attempt import IntentAttempt
from orchestrator.fleet.messages import Ticket, Verdict
from orchestrator.fleet.task_resources import ResourceCache, TaskResources, UnknownTask
from orchestrator.fleet.temporal import connect_temporal
from orchestrator.runner.open_files import FOR_A_COMMAND, fit_concurrency
from orchestrator.store.database import Database, utc_now
from orchestrator.store.faults import Fenced, retry_db
from orchestrator.store.journal import Fence, open_journal
from orchestrator.store.processes import process_name
from orchestrator.threads import Threads
from workers.runtime.nurseries import background
from workers.runtime.records import StorageError
from workers.runtime.stopping import Halt, IntentStop, StopSignal

ORDERS_SECONDS = 0.2
FILES_AN_INTENT = 2 + FOR_A_COMMAND  # its connections to Postgres and to a model, and any task's tools
ORPHANED_SECONDS = 3.0  # a coordinator that has only lost its connection takes its lock again sooner

T = TypeVar("T")


async def serve(
    db: Database, address: str, concurrency: int, grace: float, stop: trio.Event, say: Callable[[str], None]
) -> None:
    """Serve intents until `stop` is set and each under way has ended or been handed back, within `grace` seconds."""
    concurrency = fit_concurrency(concurrency, FILES_AN_INTENT, say)
    async with connect_temporal(address) as temporal, background() as nursery:
        service = _Service(db, nursery, grace, say)
        nursery.start_soon(service.follow_orders)
        say(f"Worker {process_name()} serves up to {concurrency} intents at once from {address}, on {db.label}.")
        await temporal.serve(service.begin, concurrency, stop)


@dataclass(eq=False)
class _Job:
    """A ticket that this process is serving, and the means to stop it."""

    ticket: Ticket
    grace: float  # the seconds that a call in flight gets at a hand-back
    stop_signal: StopSignal = field(default_factory=StopSignal)
    limit: trio.CancelScope = field(default_factory=trio.CancelScope)
    led_at: float = field(default_factory=trio.current_time)  # when its coordinator was last known to live

    def hand_back(self) -> None:
        self.stop_signal.halt(Halt.HANDED_BACK)
        self._cut_off_after(self.grace)

    def obey(self, order: rows.Order) -> None:
        if order.brake and order.halted:
            self.stop_signal.halt(Halt(order.brake))
        elif order.brake:
            self.stop_signal.wind_down(IntentStop(order.brake))
        if order.grace_seconds is not None:
            self._cut_off_after(order.grace_seconds)

    def _cut_off_after(self, seconds: float) -> None:
        self.limit.deadline = min(self.limit.deadline, trio.current_time() + seconds)


class _Service:
    """Serves tickets, and passes their coordinators' orders on."""

    def __init__(self, db: Database, nursery: trio.Nursery, grace: float, say: Callable[[str], None]) -> None:
        self._db, self._nursery, self._grace, self._say = db, nursery, grace, say
        self._cache = ResourceCache(db, nursery, say)
        self._jobs: dict[str, _Job] = {}  # by lease
        self._threads = Threads(limiter=trio.CapacityLimiter(8))

    def begin(self, ticket: Ticket, ended: Future[Verdict]) -> Callable[[], None]:
        job = _Job(ticket, self._grace)

        async def run() -> None:
            ended.set_result(await self._serve(job))

        self._nursery.start_soon(run)
        return job.hand_back

    async def follow_orders(self) -> None:
        """Poll for the orders of all attempts at once, until cancelled."""
        while True:
            await trio.sleep(ORDERS_SECONDS)
            if not (jobs := dict(self._jobs)):
                continue
            try:
                orders, led = await self._ask(rows.read_orders, [job.ticket for job in jobs.values()])
            except StorageError:
                continue  # each attempt's journal fails by itself
            for lease_id, job in jobs.items():
                if lease_id not in orders:  # fenced: nothing that it does can be stored
                    job.hand_back()
                    job.limit.cancel()
                    continue
                job.obey(orders[lease_id])
                if job.ticket.task_id in led:
                    job.led_at = trio.current_time()
                elif trio.current_time() - job.led_at > ORPHANED_SECONDS:
                    job.hand_back()  # nobody keeps the deadline now

    async def _serve(self, job: _Job) -> Verdict:
        ticket = job.ticket
        try:
            async with self._cache.borrow(ticket) as resources:
                return await self._attempt(job, resources)
        except UnknownTask:
            self._say(f"{ticket.intent_id}: refused, as {self._db.label} has no such task. Use the run's --database.")
            return "other_database"
        except Fenced:
            self._say(f"{ticket.intent_id}: no longer this worker's.")
            return "handed_back"
        except StorageError as error:
            self._say(f"{ticket.intent_id}: {error}")
            return "no_database"
        except Exception as error:
            reason = str(error) if isinstance(error, ConfigError) else f"{type(error).__name__}: {error}"
            self._say(f"{ticket.intent_id}: refused: {reason}")
            with suppress(StorageError):
                await self._ask(rows.refuse, ticket, os.urandom(8).hex(), reason)
            return "unfit"

    async def _attempt(self, job: _Job, resources: TaskResources) -> Verdict:
        ticket = job.ticket
        async with resources.task_row_lock:
            if job.stop_signal.halted:
                return "handed_back"
            claim = await self._ask(rows.claim, ticket, resources.pool, process_name(), utc_now())
        if claim is None:
            return "not_on_offer"
        job.obey(claim.order)
        job.led_at, self._jobs[claim.lease_id] = trio.current_time(), job
        self._say(f"{ticket.intent_id}: {'continuing' if claim.history.messages else 'started'}.")
        fence = Fence.attempt(ticket.intent_id, claim.attempt)
        try:
            async with open_journal(
                self._db, ticket.task_id, fence=fence, pool=resources.pool, lease_id=claim.lease_id
            ) as journal:
                outcome = await IntentAttempt(self._db, resources, ticket, claim, journal, job.stop_signal).run(
                    job.limit
                )
        finally:
            del self._jobs[claim.lease_id]
        self._say(f"{ticket.intent_id}: {outcome.status if outcome else 'handed back'}.")
        return "ended" if outcome else "handed_back"

    async def _ask(self, transaction: Callable[..., T], *args: object) -> T:
        return await self._threads.run(retry_db, transaction, self._db, *args)
