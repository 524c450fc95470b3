"""What a task can cost at most, will cost at least, and is likely to cost."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from budgets.amounts import NOTHING, UNLIMITED, UNLIMITED_FROM, Amount
from budgets.policy.admission import intents_bought
from budgets.policy.sizing import BudgetSizing
from orchestrator.compile.compiled_task import PLANNER, CompiledTask
from orchestrator.views.check.history import EarlierRun
from orchestrator.views.check.later_steps import adds_intents
from orchestrator.views.check.openings import OpeningSize
from workers.agent.capabilities import instructions_of
from workers.conversation.entries import Preamble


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
    budget: Amount,
    openings: Sequence[OpeningSize],
    history: Sequence[EarlierRun],
) -> Forecast:
    """`openings` are those of the intents that are still to be paid for, in the order in which they would start."""
    totals, means, bought = [], [], []
    for run in history:
        if run.finished:
            costs = _costs(compiled, run, openings) + [run.mean] * run.added
            work = sum(costs, NOTHING)
            totals.append(run.planning + work)
            means.append(work // len(costs) if costs else run.mean)
            for_work = budget - sizing.reserve.at_least(sizing.wrap_up).at_least(run.planning)
            if (count := intents_bought(costs, means[-1], for_work, sizing.work)) is not None:
                bought.append(count)
        elif not openings:
            totals.append(run.planning)
    return Forecast(
        _ceiling(compiled, budget, openings),
        sum((opening.least for opening in openings), _first_round(compiled)),
        len(history),
        _span(totals),
        _span(means),
        (min(bought), max(bought)) if bought else None,
    )


def _costs(compiled: CompiledTask, run: EarlierRun, openings: Sequence[OpeningSize]) -> list[Amount]:
    """Each intent costs that run's mean, corrected for the length of its own text, which every turn sends again."""
    tokens_a_char = sum(each.own_tokens for each in openings) / max(sum(each.own_chars for each in openings), 1)
    usual_tokens, turns = run.own_chars * tokens_a_char / run.finished, run.on_finished.turns / run.finished
    costs, mean = [], run.mean
    for opening in openings:
        more, price = (opening.own_tokens - usual_tokens) * turns, compiled.plans[opening.role].model.price
        a_token = price.uncached(10**6) / 10**6 if price else 0
        cost = (mean + Amount(round(more), 0, round(more * a_token))).at_least(opening.least)
        costs.append(NOTHING if opening.least == NOTHING else cost)  # a repeat
    return costs


def _span(amounts: Sequence[Amount]) -> tuple[Amount, Amount] | None:
    return (reduce(Amount.at_most, amounts), reduce(Amount.at_least, amounts)) if amounts else None


def _ceiling(compiled: CompiledTask, budget: Amount, openings: Sequence[OpeningSize]) -> Amount:
    if PLANNER not in compiled.plans and not adds_intents(compiled.task.file):  # their own caps bound the whole
        budget = budget.at_most(sum((compiled.roles[each.role].budget.ceiling() for each in openings), NOTHING))
    return budget.at_most(Amount(UNLIMITED, UNLIMITED, _dearest(compiled, budget.tokens)))


def _dearest(compiled: CompiledTask, tokens: int) -> int:
    """The price of so many tokens, all at the highest rate. Fees for a request or a tool are not bound by tokens."""
    prices = [plan.model.price for plan in compiled.plans.values()]
    if any(tool.price_nanousd for tool in compiled.toolbox.tools):
        return UNLIMITED
    worst = 0
    for price in prices:
        if price is None or price.ceiling(0, 0) or (tokens >= UNLIMITED_FROM and price.ceiling(1, 1)):
            return UNLIMITED
        as_input = price.ceiling(tokens, 0)
        worst = max(worst, as_input, price.ceiling(tokens, tokens) - as_input)  # long input can make output dearer
    return worst


def _first_round(compiled: CompiledTask) -> Amount:
    """The input of one call for the planner, if there is one."""
    if not (plan := compiled.plans.get(PLANNER)):
        return NOTHING
    preamble = Preamble(instructions_of(plan.prompt), tuple(tool.spec for tool in plan.tools))
    tokens, price = compiled.estimators[PLANNER](preamble.text + compiled.task.file.goal), plan.model.price
    return Amount(tokens, 1, price.uncached(tokens) if price else 0)
