"""Warns, once a period, when a pool's spend crosses its `warn_at`."""

from __future__ import annotations

import math
from contextlib import suppress
from datetime import datetime
from fractions import Fraction

import trio
from sqlalchemy import func, update

from budgets.amounts import NOTHING, UNLIMITED, Amount, Budget, format_usd
from budgets.ledger import Ledger
from orchestrator.events import Events
from orchestrator.pools.balances import Balance, chain_balances
from orchestrator.pools.definitions import Pool, period_start, pool_chain
from orchestrator.store.database import Database
from orchestrator.store.journal import SqlJournal
from orchestrator.store.schema import pools
from workers.runtime.records import StorageError

LOOK_EVERY_SECONDS = 0.25  # at the task's own spend, which is in memory
READ_EVERY_SECONDS = 5.0  # the pools' balances, which other tasks change too


class ThresholdWatcher:
    """Watches the marks of a task's pool, and of those above it, for as long as the task spends."""

    def __init__(self, db: Database, pool: str, ledger: Ledger, journal: SqlJournal, events: Events) -> None:
        self._db, self._pool, self._ledger, self._journal, self._events = db, pool, ledger, journal, events
        self._checked = ledger.spent  # the task's spend when the balances were last read
        self._to_mark = NOTHING  # how much was then left below the nearest mark

    async def keep_watch(self) -> None:
        """Runs until cancelled."""
        due = trio.current_time()
        while True:
            await trio.sleep(LOOK_EVERY_SECONDS)
            if _reaches(self._ledger.spent - self._checked, self._to_mark) or trio.current_time() >= due:
                await self.check()
                due = trio.current_time() + READ_EVERY_SECONDS

    async def check(self) -> None:
        """Warn of each mark that has been crossed, if this task has spent since it last looked."""
        if self._ledger.spent == self._checked:
            return
        self._checked = self._ledger.spent
        # Shielded, or a warning could be claimed and never given. A database that fails ends the task by other means.
        with trio.CancelScope(shield=True), suppress(StorageError):
            await self._journal.flush()
            crossed, self._to_mark = await self._journal.run(claim_crossings, self._db, self._pool, self._journal.now())
            for balance in crossed:
                self._announce(balance)

    def _announce(self, balance: Balance) -> None:
        pool, spent, percents = balance.pool, balance.spent, balance.percents_used
        fullest = max(percents, key=percents.__getitem__)
        self._events(
            "threshold",
            pool=pool.name,
            warn_at=pool.warn_at,
            percent=round(percents[fullest], 2),
            spent={"tokens": spent.tokens, "usd": spent.usd},
            cap={"tokens": pool.tokens, "usd": Budget.of(pool.ceiling).usd},
            refills_at=balance.refills_at and f"{balance.refills_at.isoformat()}Z",
        )
        if fullest == "usd":
            figures = f"{format_usd(spent.nanousd)} of {format_usd(pool.ceiling.nanousd)}"
        else:
            figures = f"{spent.tokens:,} of {pool.tokens:,} tokens"
        refill = f"refills at {balance.refills_at:%Y-%m-%d %H:%M} UTC" if balance.refills_at else "never refills"
        self._events.warn(f"Pool {pool.name} has reached {pool.warn_at:g}% of its cap: {figures} spent. It {refill}.")


def claim_crossings(db: Database, name: str, now: datetime) -> tuple[list[Balance], Amount]:
    """Return the pools that it falls to this process to warn of, and what is left below the nearest other mark."""
    chain = [pool for pool in pool_chain(db, name) if pool.warn_at and (pool.warned_for or "") < _period(pool, now)]
    crossed, to_mark = [], Budget().ceiling()
    for balance in chain_balances(db, chain, now) if chain else ():
        mark = _mark(balance.pool)
        if not _reaches(balance.spent, mark):
            to_mark = to_mark.at_most(mark - balance.spent)
        elif _claim(db, balance.pool, now):
            crossed.append(balance)
    return crossed, to_mark


def _claim(db: Database, pool: Pool, now: datetime) -> bool:
    """Of all the processes that try in one period, one gets True."""
    period = _period(pool, now)
    unwarned = update(pools).where(pools.c.name == pool.name, func.coalesce(pools.c.warned_for, "") < period)
    with db.write() as connection:
        return connection.execute(unwarned.values(warned_for=period)).rowcount == 1


def _period(pool: Pool, now: datetime) -> str:
    start = period_start(pool, now)
    return start.date().isoformat() if start else "total"


def _mark(pool: Pool) -> Amount:
    share = Fraction(str(pool.warn_at or 100)) / 100
    return Amount(*(UNLIMITED if cap is None else math.ceil(cap * share) for cap in (pool.tokens, None, pool.nanousd)))


def _reaches(amount: Amount, mark: Amount) -> bool:
    return amount.tokens >= mark.tokens or amount.nanousd >= mark.nanousd
