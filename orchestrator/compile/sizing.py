"""Sizes a task's reserve and first estimate, and refuses a budget that could buy nothing."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from budgets.amounts import NOTHING, UNLIMITED, Amount, format_usd, to_nanousd
from budgets.bounds import Bounds
from budgets.errors import ConfigError
from budgets.ledger import DEFAULT_ROLE
from budgets.policy.sizing import BudgetSizing
from budgets.rules import (
    CAUTION,
    FIRST_ESTIMATE,
    RESERVE_FLOOR,
    RESERVE_PERCENT,
    affordable_estimate,
    where_capped,
    wrapup_margin,
)
from orchestrator.compile.compiled_task import LAST_ROUND, PLANNER, CompiledTask
from orchestrator.compile.prompts import load_texts
from orchestrator.pools.balances import Balance
from orchestrator.task.schema import Amounts
from planner.rounds import shortest_answer
from workers.agent.capabilities import instructions_of
from workers.agent.conversation import Preamble
from workers.agent.worker_holds import reads, write_back_margin
from workers.metering.model_session import NOTES_TOKENS

NO_CAP = Amount(UNLIMITED, UNLIMITED, UNLIMITED)
UNITS = ("tokens", "turns", "usd")
FIRST_MESSAGE_TOKENS = 150
HIDDEN_TOOL_TOKENS = 500


def show(index: int, value: int) -> str:
    """One dimension of an Amount, in words."""
    return format_usd(value) if UNITS[index] == "usd" else f"{value:,} {UNITS[index]}"


def size_budget(compiled: CompiledTask, pool: Amount = NO_CAP) -> BudgetSizing:
    """`pool` is the least cap among the pools above the task."""
    section, task = compiled.task.file.budget, compiled.budgets.task
    _require_cappable(compiled, pool)
    ceiling, floor, wrap_up = task.ceiling().at_most(pool), NOTHING, NOTHING
    if LAST_ROUND in compiled.plans:
        floor = _given(section.reserve, RESERVE_FLOOR)
        wrap_up = _call(compiled, LAST_ROUND, shortest_answer(compiled.plans[LAST_ROUND].model))
    # With no planner there is no wrap-up to pay for.
    reserve = wrapup_margin(task, floor).at_least(where_capped(floor, ceiling)) if wrap_up.turns else NOTHING

    roles = {intent.role or DEFAULT_ROLE for intent in compiled.task.file.intents} or set(compiled.roles)
    work = min((_first_hold(compiled, role) for role in roles), key=lambda hold: (hold.nanousd, hold.tokens))
    if PLANNER in compiled.plans and not compiled.task.file.intents:
        work += _call(compiled, PLANNER, FIRST_MESSAGE_TOKENS)
    share = RESERVE_PERCENT if wrap_up.turns else 0
    minimum = (work + floor.at_least(wrap_up)).at_least(Amount(*(-(-n * 100 // (100 - share)) for n in work)))

    minimum = _rounded_up(minimum)

    price = compiled.plans[DEFAULT_ROLE].model.price
    estimate = _given(section.estimate, FIRST_ESTIMATE)
    if section.estimate.usd is None and price:
        estimate = estimate._replace(nanousd=price.uncached(estimate.tokens))
    spendable = ceiling - reserve.at_least(wrap_up)
    with_fees = {
        role: affordable_estimate(estimate + Amount(nanousd=fee * estimate.turns), spendable)
        for role, tools in compiled.toolbox.by_role.items()
        if section.estimate.usd is None
        and (fee := max((t.price_nanousd for t in tools if not t.write_back), default=0))
    }
    caution = 1 if section.estimate.model_fields_set else CAUTION
    estimate = affordable_estimate(estimate, spendable)
    return BudgetSizing(reserve, estimate, with_fees, wrap_up, work, minimum, caution, section.reserve.seconds)


def require_workable(compiled: CompiledTask, sizing: BudgetSizing) -> None:
    origins, deadline = compiled.budgets.origins, compiled.budgets.task.seconds
    if deadline and (sizing.reserve_seconds or 0) >= deadline:
        raise ConfigError(
            f"{compiled.task.where('budget', 'reserve', 'seconds')}: a reserve of {sizing.reserve_seconds:g} s leaves "
            f"no time for work before the deadline of {deadline:g} s. Lower the reserve, or allow more time."
        )
    for index, cap in enumerate(compiled.budgets.task.ceiling()):
        if cap < sizing.minimum[index]:
            kept = sizing.reserve[index]
            lower = f", or lower the reserve with `budget.reserve: {{{UNITS[index]}: ...}}`" if kept else ""
            if UNITS[index] == "usd":
                lower = ", or lower max_output_tokens or any `budget.reserve`"
            raise ConfigError(
                f"{origins.get(f'task.{UNITS[index]}', 'budget.task')}: a budget of {show(index, cap)} cannot pay for "
                f"one worker{' and the wrap-up reserve' if LAST_ROUND in compiled.plans else ''}. "
                f"The minimum is {show(index, sizing.minimum[index])}. Raise the budget{lower}."
            )
    for name, role in compiled.roles.items():
        call = _rounded_up(_call(compiled, name, compiled.plans[name].model.output_floor))
        for index, cap in enumerate(role.budget.ceiling()):
            if cap < call[index]:
                inherited = cap == compiled.budgets.intent.ceiling()[index]
                place = origins.get(f"intent.{UNITS[index]}") if inherited else None
                raise ConfigError(
                    f"{place or compiled.task.where('roles', name, 'budget')}: an intent budget of "
                    f"{show(index, cap)} cannot hold one call. The minimum is {show(index, call[index])}. "
                    "Raise it, or lower max_output_tokens."
                )


def pool_refusal(level: Balance, index: int, left: int, needed: int) -> ConfigError:
    name = level.pool.name
    when = f"refills at {level.refills_at:%Y-%m-%d %H:%M} UTC" if level.refills_at else "never refills"
    return ConfigError(
        f"Pool {name!r} cannot admit the task: it has {show(index, max(left, 0))} left, and one worker and the wrap-up "
        f"need {show(index, needed)}. It {when}. See `orchestrate pool show {name}`, and raise it with "
        "`orchestrate pool set`."
    )


def least_cap(ceilings: Sequence[Amount]) -> Amount:
    return Amount(*map(min, zip(NO_CAP, *ceilings, strict=True)))


def _require_cappable(compiled: CompiledTask, pool: Amount) -> None:
    shared = compiled.budgets.task.ceiling().at_most(pool)
    for name, plan in compiled.plans.items():
        cap = shared.at_most(compiled.roles[name].budget.ceiling()) if name in compiled.roles else shared
        for model in plan.model.chain:
            if why := model.why_uncappable(cap):
                raise ConfigError(f"{compiled.task.where('model')}: {why}")


def _rounded_up(amount: Amount) -> Amount:
    """To the digits that are shown, so that a minimum which is named is accepted."""
    step = 100_000 if amount.nanousd >= 10**7 else 1_000
    return amount._replace(nanousd=-(-amount.nanousd // step) * step)


def _given(section: Amounts, default: Amount) -> Amount:
    usd = None if section.usd is None else to_nanousd(section.usd)
    given = (section.tokens, section.turns, usd)
    return Amount(*(usual if value is None else value for value, usual in zip(given, default, strict=True)))


def _opening_tokens(compiled: CompiledTask, name: str) -> int:
    """A generous estimate. The hold that is really placed is a bound, which the provider's counting tightens."""
    plan = compiled.plans[name]
    preamble = Preamble(instructions_of(plan.prompt), tuple(tool.spec for tool in plan.tools))
    estimate = compiled.estimators[name](preamble.text) * 3 // 2 + HIDDEN_TOOL_TOKENS * bool(plan.tools)
    return min(estimate, preamble.bound) + FIRST_MESSAGE_TOKENS


def _call(compiled: CompiledTask, name: str, output: int, added: int = 0) -> Amount:
    """The hold of a role's first call, on the dearest of its models."""
    tokens = _opening_tokens(compiled, name) + added
    holds = (Bounds(m.price, m.input_margin).worst(tokens, output) for m in compiled.plans[name].model.chain)
    return reduce(Amount.at_least, holds)


def _first_hold(compiled: CompiledTask, role: str) -> Amount:
    floor = compiled.plans[role].model.output_floor
    call = _call(compiled, role, floor)
    if not reads(compiled.toolbox.by_role[role]):
        return call
    return call + _call(
        compiled, role, min(floor, NOTES_TOKENS), floor + write_back_margin(load_texts()["budget-reached"])
    )
