"""Pools: budgets above the task, which nest and may refill each UTC day or month."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from datetime import datetime, timedelta

from sqlalchemy import Connection, insert, select, update

from budgets.amounts import UNLIMITED, UNLIMITED_FROM, Amount
from budgets.errors import ConfigError
from orchestrator.store.database import Database
from orchestrator.store.schema import pools
from orchestrator.store.values import clean_text

PERIODS = ("day", "month", "total")
_NAME = re.compile(r"\w[\w .:@/+-]{0,99}(?<! )")


@dataclass(frozen=True)
class Pool:
    """A row of `pools`. A cap of None is unlimited."""

    name: str
    parent: str | None = None
    tokens: int | None = None
    nanousd: int | None = None
    per: str | None = None
    warn_at: float | None = None  # a percentage of its caps
    warned_for: str | None = None  # the last period in which a task warned of that

    @property
    def capped(self) -> bool:
        return self.tokens is not None or self.nanousd is not None

    @property
    def ceiling(self) -> Amount:
        return ceiling_of(self.tokens, None, self.nanousd)


def ceiling_of(*caps: int | None) -> Amount:
    return Amount(*(UNLIMITED if cap is None else cap for cap in caps))


def left_of(ceiling: Amount, used: Amount) -> Amount:
    pairs = zip(ceiling, used, strict=True)
    return Amount(*(UNLIMITED if cap >= UNLIMITED_FROM else max(cap - taken, 0) for cap, taken in pairs))


def period_start(pool: Pool, now: datetime) -> datetime | None:
    """When the current period began, or None for a pool that never refills."""
    if pool.per is None:
        return None
    return datetime(now.year, now.month, now.day if pool.per == "day" else 1)


def refills_at(pool: Pool, now: datetime) -> datetime | None:
    start = period_start(pool, now)
    return start and period_start(pool, start + timedelta(days=1 if pool.per == "day" else 31))


def all_pools(connection: Connection) -> dict[str, Pool]:
    return {row.name: Pool(*row) for row in sorted(connection.execute(select(pools)), key=lambda row: row.name)}


def read_chain(connection: Connection, name: str | None, *, lock: bool = False) -> list[Pool]:
    """The pool, then those above it. Everyone locks in this order, so no two can deadlock."""
    chain: list[Pool] = []
    while name is not None and all(pool.name != name for pool in chain):
        query = select(pools).where(pools.c.name == clean_text(name))
        row = connection.execute(query.with_for_update() if lock else query).first()
        if row is None:
            raise unknown_pool(name, all_pools(connection))
        chain.append(Pool(*row))
        name = row.parent
    return chain


def pool_chain(db: Database, name: str) -> list[Pool]:
    """The pool, then those above it."""
    with db.read() as connection:
        return read_chain(connection, name)


def unknown_pool(name: str, known: Iterable[str]) -> ConfigError:
    near = difflib.get_close_matches(name, list(known), n=1)
    hint = f" Did you mean {near[0]!r}?" if near else ""
    return ConfigError(f"There is no pool named {name!r}.{hint} `orchestrate pool set NAME --usd X` creates one.")


def family(name: str, known: dict[str, Pool]) -> set[str]:
    """The pool and all those inside it."""
    found = newest = {name}
    while newest := {pool.name for pool in known.values() if pool.parent in newest} - found:
        found = found | newest
    return found


def pool_family(db: Database, name: str) -> set[str]:
    """The names of the pool and all those inside it."""
    with db.read() as connection:
        known = all_pools(connection)
    if name not in known:
        raise unknown_pool(name, known)
    return family(name, known)


def set_pool(
    db: Database,
    name: str,
    *,
    tokens: int | None = None,
    nanousd: int | None = None,
    per: str | None = None,
    parent: str | None = None,
    warn_at: float | None = None,
) -> Pool:
    """Create or change a pool. None keeps a value; 0, `per="total"` and `parent=""` remove one."""
    if not _NAME.fullmatch(name):
        raise ConfigError(f"{name!r} cannot name a pool. Use up to 100 letters, digits, spaces and _ . : @ / + -.")
    if per is not None and per not in PERIODS:
        raise ConfigError(f"--per must be day, month or total, not {per!r}.")
    for flag, cap in (("--tokens", tokens), ("--usd", nanousd)):
        if cap is not None and not 0 <= cap < UNLIMITED_FROM:
            raise ConfigError(f"{flag} is out of range. Give a smaller cap, or 0 for unlimited.")
    with db.write() as connection:
        if not db.path:
            connection.exec_driver_sql("LOCK TABLE pools IN EXCLUSIVE MODE")  # two changes could form a cycle
        known = all_pools(connection)
        if parent and parent in family(name, known):
            raise ConfigError(f"Pool {name!r} cannot go inside {parent!r}: it would be inside itself.")
        if parent and parent not in known:
            raise unknown_pool(parent, known)
        old = known.get(name, Pool(name))
        pool = replace(
            old,
            tokens=old.tokens if tokens is None else tokens or None,
            nanousd=old.nanousd if nanousd is None else nanousd or None,
            per=None if per == "total" else per or old.per,
            parent=old.parent if parent is None else parent or None,
            warn_at=old.warn_at if warn_at is None else warn_at or None,
        )
        if warn_at and not pool.capped:
            raise ConfigError("--warn-at is a percentage of the pool's cap, and it has none. Add --usd or --tokens.")
        if replace(pool, parent=old.parent) != old:  # the mark has moved, so it can be crossed again
            pool = replace(pool, warned_for=None)
        change = update(pools).where(pools.c.name == name) if name in known else insert(pools)
        connection.execute(change.values(asdict(pool)))
    return pool
