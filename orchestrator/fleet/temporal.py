"""Temporal, from trio. Its SDK needs asyncio, which gets a thread of its own."""

from __future__ import annotations

import asyncio
import logging
import threading
from collections.abc import AsyncIterator, Callable, Coroutine
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from datetime import timedelta
from functools import cache
from typing import Any, TypeVar

import trio
from temporalio import activity, workflow
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client, WorkflowFailureError
from temporalio.common import RetryPolicy, WorkflowIDConflictPolicy
from temporalio.envconfig import ClientConfig
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.runtime import LoggingConfig, Runtime, TelemetryConfig
from temporalio.service import RPCError, RPCStatusCode
from temporalio.worker import PollerBehaviorSimpleMaximum, Worker

from budgets.errors import ConfigError
from orchestrator.fleet.messages import LOST_AFTER_SECONDS, REPORT_SECONDS, Ticket, Verdict
from orchestrator.store.processes import process_name
from workers.runtime.nurseries import background

TASK_QUEUE, WORKFLOW, ACTIVITY = "orchestrate", "orchestrate-intent", "orchestrate-attempt"
CONNECT_SECONDS = 10
WORKFLOW_TASK_TIMEOUT = timedelta(seconds=4)  # how long a worker that died or was paused while polling delays one

T = TypeVar("T")
# Starts an attempt, which sets the future to its verdict. What it gives asks that attempt to hand the work back.
Begin = Callable[[Ticket, "Future[Verdict]"], Callable[[], None]]


class TemporalDown(Exception):
    """The server cannot be reached, or has refused a request."""


class Withdrawn(Exception):
    """Someone has terminated or cancelled the workflow."""


@workflow.defn(name=WORKFLOW, sandboxed=False)
class IntentWorkflow:
    """The one workflow. It runs an attempt, and another whenever a worker vanishes or hands the work back."""

    @workflow.run
    async def run(self, ticket: Ticket) -> list[str]:
        """Gives the last attempt's verdict, and its worker."""
        ending: list[str] = await workflow.execute_activity(
            ACTIVITY,
            ticket,
            start_to_close_timeout=timedelta(days=365),  # the task's own deadlines apply
            heartbeat_timeout=timedelta(seconds=LOST_AFTER_SECONDS),
            retry_policy=RetryPolicy(timedelta(seconds=0.2), maximum_interval=timedelta(seconds=2)),
        )
        return ending


class Temporal:
    """A connection to a Temporal server, for use from trio."""

    def __init__(self, address: str, client: Client, loop: asyncio.AbstractEventLoop) -> None:
        self.address, self._client, self._loop = address, client, loop

    async def offer(self, ticket: Ticket) -> None:
        """Start the ticket's workflow, unless it is running."""
        await self._call(
            self._client.start_workflow(
                WORKFLOW,
                ticket,
                id=ticket.id,
                task_queue=TASK_QUEUE,
                task_timeout=WORKFLOW_TASK_TIMEOUT,
                id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
            )
        )

    async def verdict(self, ticket: Ticket) -> tuple[Verdict, str]:
        """Wait for the workflow to end. Also gives the worker that it ended on."""
        try:
            verdict, worker = await self._call(self._client.get_workflow_handle(ticket.id).result())
        except WorkflowFailureError:
            raise Withdrawn from None
        return verdict, worker

    async def withdraw(self, ticket: Ticket) -> None:
        """End the ticket's workflow, for tidiness only: a worker that got it would find it no longer on offer."""
        with suppress(TemporalDown):
            await self._call(self._client.get_workflow_handle(ticket.id).terminate())

    async def serve(self, begin: Begin, concurrency: int, stop: trio.Event) -> None:
        """Take tickets until `stop` is set, then have every attempt hand back, and return when all have ended."""
        token = trio.lowlevel.current_trio_token()
        stopping = asyncio.Event()

        @activity.defn(name=ACTIVITY)
        async def attempt(ticket: Ticket) -> list[str]:
            return [await _serve_ticket(ticket, begin, token), process_name()]

        async def work() -> None:
            worker = Worker(
                self._client,
                task_queue=TASK_QUEUE,
                workflows=[IntentWorkflow],
                activities=[attempt],
                max_concurrent_activities=concurrency,
                # Each poll that a paused worker has open swallows a task until that times out.
                activity_task_poller_behavior=PollerBehaviorSimpleMaximum(1),
                workflow_task_poller_behavior=PollerBehaviorSimpleMaximum(1),
                max_cached_workflows=0,  # a cached workflow would stick to a worker that has died
                max_heartbeat_throttle_interval=timedelta(seconds=REPORT_SECONDS),
                build_id=TASK_QUEUE,  # else it is a hash of every module, which is slow
                debug_mode=True,  # else a process that was paused is taken for a deadlocked workflow
            )
            running = asyncio.ensure_future(worker.run())
            running.add_done_callback(lambda _: stopping.set())
            await stopping.wait()
            if not running.done():
                await worker.shutdown()
            await running

        async def relay_stop() -> None:
            await stop.wait()
            self._loop.call_soon_threadsafe(stopping.set)

        async with background() as nursery:
            nursery.start_soon(relay_stop)
            try:
                await _on_asyncio(self._loop, work())
            except RuntimeError as error:  # such as a namespace that was deleted, or a key that was revoked
                reason = str(error.__cause__ or error)[:300]
                raise ConfigError(f"Temporal at {self.address} will not give this worker work: {reason}") from None

    async def _call(self, coroutine: Coroutine[Any, Any, T]) -> T:
        try:
            return await _on_asyncio(self._loop, coroutine)
        except RPCError as error:
            raise TemporalDown(f"Temporal at {self.address} failed: {error.message}") from None


async def _serve_ticket(ticket: Ticket, begin: Begin, token: trio.lowlevel.TrioToken) -> Verdict:
    """On asyncio: keep the activity alive for as long as its attempt runs on trio."""
    ended: Future[Verdict] = Future()
    hand_back: list[Callable[[], None]] = []
    token.run_sync_soon(lambda: hand_back.append(begin(ticket, ended)))
    waiting = asyncio.wrap_future(ended)
    while not waiting.done():
        try:
            if not (await asyncio.wait([waiting], timeout=REPORT_SECONDS))[0]:
                activity.heartbeat()
        except asyncio.CancelledError:  # the worker is stopping, or Temporal has given this attempt up
            token.run_sync_soon(lambda: hand_back[0]())
    if waiting.result() == "handed_back":
        raise ApplicationError("handed back", category=ApplicationErrorCategory.BENIGN)
    return waiting.result()


@asynccontextmanager
async def connect_temporal(address: str) -> AsyncIterator[Temporal]:
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=_run_loop, args=[loop], name="temporal", daemon=True)
    thread.start()
    try:
        yield Temporal(address, await _connected(address, loop), loop)
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join(1)


async def _connected(address: str, loop: asyncio.AbstractEventLoop) -> Client:
    async def connect() -> Client:
        # The namespace, TLS and an API key come from Temporal's own variables, such as TEMPORAL_NAMESPACE.
        settings: dict[str, Any] = {**ClientConfig.load_client_connect_config(disable_file=True)}
        settings.update(target_host=address, runtime=_runtime())
        client = await Client.connect(**settings)
        try:
            await client.workflow_service.describe_namespace(DescribeNamespaceRequest(namespace=client.namespace))
        except RPCError as error:
            if error.status == RPCStatusCode.NOT_FOUND:
                raise ConfigError(
                    f"Temporal at {address} has no namespace {client.namespace!r}. "
                    "Create it, or name another in TEMPORAL_NAMESPACE."
                ) from None
        return client

    reason = f"no answer in {CONNECT_SECONDS} s"
    with trio.move_on_after(CONNECT_SECONDS):
        try:
            return await _on_asyncio(loop, connect())
        except ConfigError:
            raise
        except (RuntimeError, ValueError, OSError) as error:
            reason = "connection refused" if "ConnectionRefused" in str(error) else str(error)[:300]
    raise ConfigError(
        f"Cannot reach Temporal at {address}: {reason}. Give --temporal as HOST:PORT of a running server; "
        "`temporal server start-dev` starts one at localhost:7233."
    )


@cache
def _runtime() -> Runtime:
    """Quiet, since the SDK warns of what is routine here, such as an attempt that was overtaken."""
    logging.getLogger("temporalio").setLevel(logging.ERROR)
    return Runtime(telemetry=TelemetryConfig(logging=LoggingConfig(filter="ERROR")))


def _run_loop(loop: asyncio.AbstractEventLoop) -> None:
    with asyncio.Runner(loop_factory=lambda: loop):  # which cancels what is left, and closes the loop
        loop.run_forever()


async def _on_asyncio(loop: asyncio.AbstractEventLoop, coroutine: Coroutine[Any, Any, T]) -> T:
    token, done = trio.lowlevel.current_trio_token(), trio.Event()

    def wake(_: object) -> None:
        with suppress(trio.RunFinishedError):
            token.run_sync_soon(done.set)

    future = asyncio.run_coroutine_threadsafe(coroutine, loop)
    future.add_done_callback(wake)
    try:
        await done.wait()
    finally:
        future.cancel()
    return future.result()
