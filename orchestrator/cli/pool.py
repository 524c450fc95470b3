"""`orchestrate pool set|list|show`"""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated, Any

import typer

from budgets.amounts import Amount, Budget, Dimension, format_usd, to_nanousd
from budgets.errors import ConfigError
from orchestrator.cli import output
from orchestrator.cli.completion import pool_names
from orchestrator.cli.output import DatabaseOption, JsonOption

if TYPE_CHECKING:
    from orchestrator.pools.balances import Balance

PoolArgument = Annotated[
    str, typer.Argument(help="The name that task files give as budget.pool.", autocompletion=pool_names)
]


pool_command = typer.Typer(help="Budgets that tasks share.", no_args_is_help=True, rich_markup_mode=None)


@pool_command.command("set")
def set_command(
    name: PoolArgument,
    tokens: Annotated[str | None, typer.Option(metavar="N", help="Such as 5M. 0 is unlimited.")] = None,
    usd: Annotated[str | None, typer.Option(metavar="X", help="Such as 250. 0 is unlimited.")] = None,
    per: Annotated[str | None, typer.Option(help="day or month (UTC), or total, as a new pool is.")] = None,
    parent: Annotated[str | None, typer.Option(help="The pool that this one is inside. '' is none.")] = None,
    warn_at: Annotated[
        str | None, typer.Option(metavar="PERCENT", help="Warn once a period when this much is spent. 0 is never.")
    ] = None,
    as_json: JsonOption = False,
    database: DatabaseOption = None,
) -> None:
    """Create or change a pool. A flag left out keeps its value."""
    from orchestrator.pools.balances import balances
    from orchestrator.pools.definitions import set_pool
    from orchestrator.store.database import utc_now

    token_cap = None if tokens is None else int(_cap("tokens", tokens))
    nanousd = None if usd is None else to_nanousd(_cap("usd", usd))
    percent = None if warn_at is None else _percent(warn_at)
    with output.opened(database, create=True) as db:
        set_pool(db, name, tokens=token_cap, nanousd=nanousd, per=per, parent=parent, warn_at=percent)
        balance = balances(db, utc_now())[name]
    if as_json:
        output.print_json(_record(balance))
    else:
        _print_balances([balance])


def _cap(dimension: Dimension, text: str) -> float:
    from budgets.parsing import parse_limit

    try:
        return parse_limit(dimension, text)
    except ConfigError as error:
        raise ConfigError(f"--{dimension}: {error}") from None


def _percent(text: str) -> float:
    written = re.fullmatch(r"(\d+(?:\.\d+)?) ?(%?)", text.strip())
    # With no sign, 0.8 could mean 80%.
    if not written or float(written[1]) > 100 or (0 < float(written[1]) < 1 and not written[2]):
        raise ConfigError(f"--warn-at cannot read {text!r}. Write a percentage up to 100, such as 80, or 0 for never.")
    return float(written[1])


@pool_command.command("list")
def list_command(as_json: JsonOption = False, database: DatabaseOption = None) -> None:
    """Show every pool's balance in its current period."""
    from orchestrator.pools.balances import balances
    from orchestrator.store.database import utc_now

    with output.opened(database) as db:
        found = balances(db, utc_now())
    if as_json:
        output.print_json([_record(balance) for balance in found.values()])
    elif found:
        _print_balances(found.values())
    else:
        output.print_lines("There are no pools yet. `orchestrate pool set NAME --usd X` creates one.")


@pool_command.command("show")
def show_command(name: PoolArgument, as_json: JsonOption = False, database: DatabaseOption = None) -> None:
    """Show a pool's balance, the pools around it, and the tasks that drew on it in this period."""
    from orchestrator.pools.balances import balances, spend_by_task
    from orchestrator.pools.definitions import pool_chain
    from orchestrator.store.database import utc_now

    now = utc_now()
    with output.opened(database) as db:
        chain = {pool.name for pool in pool_chain(db, name)}
        found = balances(db, now)
        balance = found[name]
        tasks = spend_by_task(db, balance.pool, now)
    if as_json:
        listed = [{"task_id": id, "status": status, "pool": pool, **_pair(n)} for id, status, pool, n in tasks]
        output.print_json(_record(balance) | {"tasks": listed})
        return
    _print_balances(each for each in found.values() if each.pool.name in chain or each.pool.parent == name)
    if tasks:
        output.print_lines("")
        rows = [[id, status, pool, f"{n.tokens:,}", format_usd(n.nanousd)] for id, status, pool, n in tasks]
        output.print_table(["task", "status", "pool", "tokens", "cost"], rows, right=("tokens", "cost"))


def _pair(amount: Amount) -> dict[str, Any]:
    """An amount's tokens and dollars, with None for unlimited."""
    budget = Budget.of(amount)
    return {"tokens": budget.tokens, "usd": budget.usd}


def _amounts(balance: Balance) -> dict[str, Amount]:
    return {"cap": balance.pool.ceiling, "spent": balance.spent, "held": balance.held, "free": balance.free}


def _record(balance: Balance) -> dict[str, Any]:
    pool = balance.pool
    about = {"name": pool.name, "parent": pool.parent, "per": pool.per or "total", "refills_at": balance.refills_at}
    used = max(balance.percents_used.values(), default=None)
    marks = {"percent_used": used and round(used, 2), "warn_at": pool.warn_at}
    return about | {name: _pair(amount) for name, amount in _amounts(balance).items()} | marks


def _print_balances(balances: Iterable[Balance]) -> None:
    rows: list[list[str | None]] = []
    for balance in balances:
        pool, amounts = balance.pool, [Budget.of(amount) for amount in _amounts(balance).values()]
        refill = f"{balance.refills_at:%Y-%m-%d %H:%M} UTC, each {pool.per}" if balance.refills_at else "never"
        tokens = ["unlimited" if each.tokens is None else f"{each.tokens:,}" for each in amounts]
        dollars = ["unlimited" if each.nanousd is None else format_usd(each.nanousd) for each in amounts]
        used = {name: f"{math.floor(percent)}%" for name, percent in balance.percents_used.items()}
        mark = f"{pool.warn_at:g}%" if pool.warn_at else ""
        rows.append([pool.name, pool.parent, "tokens", *tokens, used.get("tokens"), mark, refill])
        rows.append(["", "", "dollars", *dollars, used.get("usd"), "", ""])
    figures = ["cap", "spent", "held", "free", "used", "warns at"]
    output.print_table(["pool", "inside", "", *figures, "refills"], rows, right=figures)
