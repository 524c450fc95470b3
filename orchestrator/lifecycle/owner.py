"""Gives a task that this process has locked its models, its lease and its journal, ready to run."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import partial

import trio

from budgets.ledger import Ledger
from budgets.policy.admission import Admission, Obstacle
from budgets.policy.sizing import BudgetSizing
from orchestrator.compile.prepare import PreparedTask
from orchestrator.compile.sizing import least_cap, pool_refusal
from orchestrator.events import Events
from orchestrator.lifecycle.run import TaskRun
from orchestrator.options import Options
from orchestrator.pools.balances import chain_balances
from orchestrator.pools.definitions import left_of, pool_chain
from orchestrator.pools.lease_keeper import LeaseKeeper
from orchestrator.pools.leases import Lease, open_lease
from orchestrator.pools.take_over import adopt_batch_lines, release_workers
from orchestrator.rows.take_up import hold_open_batches, require_batch_apis
from orchestrator.runner.local_runner import LocalRunner, connect_models
from orchestrator.store.database import Database
from orchestrator.store.faults import retry_db
from orchestrator.store.journal import Fence, SqlJournal, open_journal
from orchestrator.store.locks import Lock
from orchestrator.store.restore import Stored
from planner.dispatch import Runner
from workers.runtime.records import StorageError


@dataclass(frozen=True)
class Owner:
    """This process, as the holder of a task's lock."""

    db: Database
    task_id: str
    lock: Lock
    options: Options
    events: Events
    token: str = field(default_factory=lambda: os.urandom(8).hex())  # in the task's row, it fences off all others


@asynccontextmanager
async def open_run(
    owner: Owner,
    prepared: PreparedTask,
    ledger: Ledger,
    stored: Stored,
    first_writes: Callable[[SqlJournal], Awaitable[None]],
) -> AsyncIterator[TaskRun]:
    """Open all that a run needs. `first_writes` is called once nothing more can refuse the task."""
    (compiled, sizing), spends = prepared, stored.ending is None
    db, options, events, pool = owner.db, owner.options, owner.events, compiled.task.file.budget.pool
    async with AsyncExitStack() as stack:
        temporal = None
        if options.temporal and spends:
            from orchestrator.fleet import coordinator

            temporal = await stack.enter_async_context(coordinator.reach_fleet(options, compiled, db))
            options = coordinator.for_planning_only(options, compiled)
        elif stored.histories:
            await options.threads.run(release_workers, db, owner.task_id, pool)
        sessions = await stack.enter_async_context(connect_models(compiled, options, events, stored.answered))
        batches = []
        if spends:
            await require_batch_apis(compiled.task, sessions)
            batches = await options.threads.run(hold_open_batches, db, owner.task_id, stored.intents, ledger)
        lease = await stack.enter_async_context(_leased(owner, pool)) if temporal or (pool and spends) else None
        if lease and batches:
            await options.threads.run(adopt_batch_lines, lease)
        journal = await stack.enter_async_context(
            open_journal(
                db,
                owner.task_id,
                fence=Fence.owner(owner.task_id, owner.token),
                pool=pool,
                lease_id=lease.id if lease else None,
                lock=owner.lock,
                inline=options.inline_storage,
                now=options.now,
            )
        )
        local_runner = LocalRunner(compiled, sessions, ledger, journal, events, options)
        keeper = LeaseKeeper(lease, ledger, local_runner.context.queue, journal) if lease else None
        if keeper and pool:
            await _admit(owner, pool, keeper, sizing, ledger, bool(batches))
        await first_writes(journal)
        stack.enter_context(events.stored_in(journal))
        runner: Runner = local_runner
        if temporal and keeper:
            from orchestrator.fleet.runner import FleetRunner

            fleet = FleetRunner(temporal, db, owner.token, pool, journal, local_runner.context, keeper)
            runner = await stack.enter_async_context(fleet.listening())
        yield TaskRun(prepared, local_runner, runner, stored, events, keeper, db, journal, owner.options, batches)


async def _admit(
    owner: Owner, pool: str, keeper: LeaseKeeper, sizing: BudgetSizing, ledger: Ledger, collects: bool
) -> None:
    """Draw the reserve, or raise ConfigError if the pool cannot pay for a run. One that collects a batch is paid."""
    threads, now = owner.options.threads, owner.options.now()
    chain = await threads.run(retry_db, pool_chain, owner.db, pool)
    ceiling = least_cap([level.ceiling for level in chain])
    ledger.want_reserve(sizing.wrap_up, ceiling)
    if await keeper.admit(needed := sizing.admit(ceiling).needed) or collects:
        return
    refusal = Admission(Obstacle.TOO_LITTLE, needed, keeper.room)
    levels = await threads.run(retry_db, chain_balances, owner.db, chain, now)
    emptiest = min(levels, key=lambda level: left_of(level.pool.ceiling, level.spent + level.held)[refusal.dimension])
    raise pool_refusal(emptiest, refusal)


@asynccontextmanager
async def _leased(owner: Owner, pool: str | None) -> AsyncIterator[Lease]:
    threads, now = owner.options.threads, owner.options.now()
    opening = partial(open_lease, owner.db, id=owner.token, task_id=owner.task_id, pool=pool, now=now)
    lease = await threads.run(retry_db, opening)
    try:
        yield lease
    finally:
        with trio.CancelScope(shield=True), suppress(StorageError):  # else the next process to draw closes it
            await threads.run(retry_db, lease.close)
