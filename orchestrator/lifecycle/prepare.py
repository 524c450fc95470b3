"""What starting and resuming have in common: a locked task gets its models, its funds and its journal, and runs."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass

from budgets.errors import ConfigError
from budgets.ledger import Ledger
from budgets.rules import where_capped
from budgets.sizing import BudgetSizing
from orchestrator.compile.compiled_task import CompiledTask
from orchestrator.compile.sizing import least_cap, pool_refusal, size_budget
from orchestrator.events import Events
from orchestrator.lifecycle.local_runner import LocalRunner, connect_models
from orchestrator.lifecycle.run import TaskRun
from orchestrator.options import Options
from orchestrator.pools.balances import chain_balances
from orchestrator.pools.definitions import left_of, pool_chain
from orchestrator.pools.lease_keeper import LeaseKeeper
from orchestrator.pools.leases import Lease, open_lease
from orchestrator.store.database import Database
from orchestrator.store.faults import retry_db
from orchestrator.store.journal import Fence, SqlJournal, open_journal
from orchestrator.store.locks import Lock
from orchestrator.store.restore import Stored
from orchestrator.store.tasks import release_workers
from planner.dispatch import Runner
from workers.records import StorageError


@dataclass(frozen=True)
class Owner:
    db: Database
    task_id: str
    token: str  # in the task's row, it fences off every other process
    lock: Lock
    options: Options
    events: Events


def sizing_for(compiled: CompiledTask, db: Database) -> BudgetSizing:
    name = compiled.task.file.budget.pool
    try:
        chain = pool_chain(db, name) if name else []
    except ConfigError as error:
        raise ConfigError(f"{compiled.task.where('budget', 'pool')}: {error}") from None
    return size_budget(compiled, least_cap([pool.ceiling for pool in chain]))


@asynccontextmanager
async def open_run(
    owner: Owner,
    compiled: CompiledTask,
    sizing: BudgetSizing,
    ledger: Ledger,
    stored: Stored,
    admitted: Callable[[SqlJournal], None],
    spends: bool = True,
) -> AsyncIterator[TaskRun]:
    """`admitted` makes the task's first writes, once nothing more can refuse it."""
    db, options, events, pool = owner.db, owner.options, owner.events, compiled.task.file.budget.pool
    async with AsyncExitStack() as stack:
        temporal = None
        if options.temporal and spends:
            from orchestrator.fleet import coordinator

            temporal = await stack.enter_async_context(coordinator.reach_fleet(options, compiled, db))
            options = coordinator.for_planning_only(options, compiled)
        elif stored.histories:
            release_workers(db, owner.task_id, pool)
        sessions = await stack.enter_async_context(connect_models(compiled, options, events))
        lease = stack.enter_context(_leased(owner, pool)) if temporal or (pool and spends) else None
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
            await _admit(owner, pool, keeper, sizing, ledger)
        admitted(journal)
        events.journal = journal
        runner: Runner = local_runner
        if temporal and keeper:
            fleet = coordinator.open_runner(temporal, db, owner.token, pool, journal, local_runner.context, keeper)
            runner = await stack.enter_async_context(fleet)
        yield TaskRun(compiled, local_runner, runner, stored, events, keeper, db, journal)


async def _admit(owner: Owner, pool: str, keeper: LeaseKeeper, sizing: BudgetSizing, ledger: Ledger) -> None:
    chain, now = pool_chain(owner.db, pool), owner.options.now()
    ceiling = least_cap([level.ceiling for level in chain])
    ledger.want_reserve(sizing.wrap_up, ceiling)
    needed = where_capped(sizing.needed(), ceiling)
    if await keeper.admit(needed):
        return
    index = next((i for i in range(3) if keeper.room[i] < needed[i]), 0)
    levels = chain_balances(owner.db, chain, now)
    emptiest = min(levels, key=lambda level: left_of(level.pool.ceiling, level.spent + level.held)[index])
    raise pool_refusal(emptiest, index, keeper.room[index], needed[index])


@contextmanager
def _leased(owner: Owner, pool: str | None) -> Iterator[Lease]:
    now = owner.options.now()
    lease = retry_db(lambda: open_lease(owner.db, id=owner.token, task_id=owner.task_id, pool=pool, now=now))
    try:
        yield lease
    finally:
        with suppress(StorageError):  # then the next process to draw closes it
            retry_db(lease.close)
