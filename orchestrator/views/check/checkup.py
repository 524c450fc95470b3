"""Does all that `run` does before it spends, and keeps nothing."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from sqlalchemy import inspect
from sqlalchemy.exc import SQLAlchemyError

from budgets.amounts import Amount
from budgets.errors import ConfigError
from budgets.policy.sizing import BudgetSizing
from orchestrator.compile.checks_can_start import require_startable_checks
from orchestrator.compile.compiled_task import CompiledTask
from orchestrator.compile.prepare import TaskSource, prepare_task, read_task
from orchestrator.compile.sizing import NO_CAP, least_cap, pool_refusal, require_workable
from orchestrator.lifecycle.start import complete_first_state, first_state
from orchestrator.options import Options
from orchestrator.pools.balances import chain_balances
from orchestrator.pools.definitions import left_of, pool_chain
from orchestrator.store.database import Database, database_url, open_database
from orchestrator.store.faults import explain
from orchestrator.store.urls import parse_url
from orchestrator.views.check.advice import lean_suggestions, size_warnings
from orchestrator.views.check.forecast import Forecast, forecast
from orchestrator.views.check.history import earlier_runs
from orchestrator.views.check.later_steps import foreseen_steps
from orchestrator.views.check.openings import Openings, Sample
from orchestrator.views.check.outside_agents import agent_advice
from orchestrator.views.check.prices import TablePrices
from orchestrator.views.check.start import Start, start_of
from planner.board import Intent


@dataclass(frozen=True)
class Checkup:
    compiled: CompiledTask  # its tools are closed
    sizing: BudgetSizing
    pool_left: Amount
    intents: Sequence[Intent]  # those that the file seeds, the reused ones too
    skipped: int
    sample: Sample | None
    forecast: Forecast
    start: Start
    warnings: list[str]
    suggestions: list[str]
    prices: TablePrices


async def check_task(source: TaskSource, options: Options) -> Checkup:
    task, budgets = read_task(source, options)
    state = first_state(task, "check")
    url, pool = database_url(options.database, task.env), task.file.budget.pool
    warnings: list[str] = []
    with _existing_database(url) as db:
        if pool and db is None:
            raise ConfigError(
                f"{task.where('budget', 'pool')}: There is no pool named {pool!r}, and no database yet. "
                "`orchestrate pool set NAME --usd X` creates both."
            )
        async with prepare_task(task, budgets, options, db, warnings.append) as (compiled, sizing):
            # `run` only warns of these, and goes on without the server's tools.
            if unavailable := [message for message in warnings if message.startswith("MCP server ")]:
                raise ConfigError(f"{task.where('mcpServers')}: " + "\n".join(unavailable))
            require_workable(compiled, sizing)
            warnings += agent_advice(compiled)
            await _try_clients(compiled, options, warnings)
            await require_startable_checks(compiled, warnings.append)
            await complete_first_state(state, compiled, options, db, warnings.append)
            to_buy = sorted((intent for intent in state.intents if not intent.reused_from), key=lambda i: -i.priority)
            to_buy += foreseen_steps(compiled, options, state, warnings.append)
            openings = Openings(compiled, options.now())
            sizes = [await openings.measure(intent) for intent in to_buy]
            ours = [intent for intent in to_buy if intent.role not in compiled.agents]  # an agent writes its own
            shown = next((intent for intent in ours if intent.item_json or intent.files), ours[0] if ours else None)
            sample = await openings.sample(shown) if shown else None
        left = _pool_left(db, pool, sizing, options) if db and pool else NO_CAP
        history = earlier_runs(db, compiled.digest) if db else []
    budget = budgets.task.ceiling().at_most(left)
    prices = TablePrices(compiled, to_buy, sizes, options.now())
    costs = forecast(compiled, sizing, budget, prices.as_written(), history)
    warnings += size_warnings(openings, costs, budget)
    suggestions = list(lean_suggestions(compiled, set(state.items.columns)))
    start, skipped = start_of(compiled, sizing, left, to_buy), len(state.items.skipped)
    return Checkup(compiled, sizing, left, state.intents, skipped, sample, costs, start, warnings, suggestions, prices)


@contextmanager
def _existing_database(url: str | None) -> Iterator[Database | None]:
    """None where `run` would create it."""
    try:
        db = open_database(url, create=False)
    except ConfigError:
        if not _is_blank(url):
            raise
        db = None
    if db is None:
        yield None
        return
    with db:
        try:
            yield db
        except SQLAlchemyError as error:
            raise ConfigError(f"The database {db.label} failed: {explain(error)}.") from None


def _is_blank(url: str | None) -> bool:
    with Database(parse_url(url)) as db:
        try:
            if db.path and not db.path.exists():
                folder = next(parent for parent in db.path.parents if parent.exists())
                return folder.is_dir() and os.access(folder, os.W_OK)
            return not inspect(db.engine).get_table_names()
        except (SQLAlchemyError, OSError):
            return False


async def _try_clients(compiled: CompiledTask, options: Options, warnings: list[str]) -> None:
    """Opening a client sends nothing, and shows a proxy that cannot be used. A local model's would download it."""
    for model in {plan.model.base_url: plan.model for plan in compiled.plans.values()}.values():
        if model.provider != "local":
            async with options.connect(model, compiled.task.env, warnings.append):
                pass


def _pool_left(db: Database, name: str, sizing: BudgetSizing, options: Options) -> Amount:
    """What others only hold counts as left, since `run` would wait for it."""
    levels = chain_balances(db, pool_chain(db, name), options.now())
    for level in levels:
        if not (admission := sizing.admit(left_of(level.pool.ceiling, level.spent))):
            raise pool_refusal(level, admission)
    return least_cap([left_of(level.pool.ceiling, level.spent) for level in levels])
