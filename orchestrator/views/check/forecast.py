"""What a task can cost at most, will cost at least, and is likely to cost."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from budgets.amounts import NOTHING, UNLIMITED, UNLIMITED_FROM, Amount
from budgets.sizing import BudgetSizing
from orchestrator.compile.compiled_task import PLANNER, CompiledTask
from orchestrator.task.seeds import Seed
from orchestrator.views.check.history import EarlierRun
from workers.agent.capabilities import instructions_of
from workers.agent.conversation import Preamble


@dataclass(frozen=True)
class Forecast:
    ceiling: Amount  # UNLIMITED where nothing bounds it
    minimum: Amount
    runs: int
    # Each is the lowest and the highest that the earlier runs suggest.
    cost: tuple[Amount, Amount] | None  # of all the work, whatever the budget
    per_intent: tuple[Amount, Amount] | None
    intents_bought: tuple[int, int] | None  # None also where no cap limits them


def forecast(
    compiled: CompiledTask,
    sizing: BudgetSizing,
    pool_left: Amount,
    seeds: Sequence[Seed],
    history: Sequence[EarlierRun],
) -> Forecast:
    budget = compiled.budgets.task.ceiling().at_most(pool_left)
    with_intents = [run for run in history if run.finished]
    bought = [count for run in with_intents if (count := _intents_bought(run, budget, sizing)) is not None]
    return Forecast(
        _ceiling(compiled, budget, seeds),
        _minimum(compiled, seeds),
        len(history),
        _span([run.planning + run.cost_of(len(seeds) + run.added) for run in history if run.finished or not seeds]),
        _span([run.cost_of(1) for run in with_intents]),
        (min(bought), max(bought)) if bought else None,
    )


def _span(amounts: Sequence[Amount]) -> tuple[Amount, Amount] | None:
    return (reduce(Amount.at_most, amounts), reduce(Amount.at_least, amounts)) if amounts else None


def _intents_bought(run: EarlierRun, budget: Amount, sizing: BudgetSizing) -> int | None:
    for_work = budget - sizing.reserve.at_least(sizing.wrap_up).at_least(run.planning)
    pairs = zip(for_work, run.on_finished, strict=True)
    return min(
        (max(left, 0) * run.finished // cost for left, cost in pairs if cost and left < UNLIMITED_FROM), default=None
    )


def _ceiling(compiled: CompiledTask, budget: Amount, seeds: Sequence[Seed]) -> Amount:
    if PLANNER not in compiled.plans:  # then no intent is added, and their own caps bound the whole
        budget = budget.at_most(sum((compiled.roles[seed.role].budget.ceiling() for seed in seeds), NOTHING))
    return budget._replace(nanousd=min(budget.nanousd, _dearest(compiled, budget.tokens)))


def _dearest(compiled: CompiledTask, tokens: int) -> int:
    """The price of so many tokens, all at the highest rate. Fees for a request or a tool are not bound by tokens."""
    prices = [plan.model.price for plan in compiled.plans.values()]
    if any(tool.price_nanousd for tools in compiled.toolbox.by_role.values() for tool in tools):
        return UNLIMITED
    worst = 0
    for price in prices:
        if price is None or price.ceiling(0, 0) or (tokens >= UNLIMITED_FROM and price.ceiling(1, 1)):
            return UNLIMITED
        as_input = price.ceiling(tokens, 0)
        worst = max(worst, as_input, price.ceiling(tokens, tokens) - as_input)  # long input can make output dearer
    return worst


def _minimum(compiled: CompiledTask, seeds: Sequence[Seed]) -> Amount:
    """The input of one call for each seeded intent, and of one for the planner."""
    preambles = {
        name: compiled.estimators[name](Preamble(instructions_of(plan.prompt), tuple(t.spec for t in plan.tools)).text)
        for name, plan in compiled.plans.items()
    }
    openings = [(seed.role, seed.description) for seed in seeds]
    if PLANNER in compiled.plans:
        openings.append((PLANNER, compiled.task.file.goal))
    total = NOTHING
    for role, text in openings:
        tokens, price = preambles[role] + compiled.estimators[role](text), compiled.plans[role].model.price
        total += Amount(tokens, 1, price.uncached(tokens) if price else 0)
    return total
