"""Sizes a task's reserve and first estimate, and refuses a budget that could buy nothing."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce

from budgets.amounts import NOTHING, UNLIMITED, Amount, format_usd, to_nanousd
from budgets.bounds import Bounds, InputSize
from budgets.errors import ConfigError
from budgets.ledger import DEFAULT_ROLE
from budgets.policy.admission import Admission
from budgets.policy.holds import Demand, Economy, least_hold
from budgets.policy.last_call import LastCall, shortest_answer
from budgets.policy.output import ReplySizes, UnseenOutput, output_caps
from budgets.policy.sizing import BudgetSizing, affordable_estimate
from budgets.policy.tuning import CAUTION
from budgets.rules import FIRST_ESTIMATE, RESERVE_FLOOR, RESERVE_PERCENT, where_capped, wrapup_margin
from orchestrator.compile.compiled_task import LAST_ROUND, PLANNER, CompiledTask
from orchestrator.compile.prompts import load_texts
from orchestrator.pools.balances import Balance
from orchestrator.task.schema import Amounts
from workers.agent.capabilities import instructions_of
from workers.agent.worker_holds import reads
from workers.conversation.entries import Preamble
from workers.models.base import Model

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
        model = compiled.plans[LAST_ROUND].model
        wrap_up = _call(compiled, LAST_ROUND, shortest_answer(bool(model.reasoning), model.max_output_tokens))
    # With no planner there is no wrap-up to pay for.
    reserve = wrapup_margin(task, floor).at_least(where_capped(floor, ceiling)) if wrap_up.turns else NOTHING

    roles = {intent.role or DEFAULT_ROLE for intent in compiled.task.file.intents} or set(compiled.roles)
    work = min((least_hold(first_demand(compiled, role), Economy.NONE) for role in roles), key=_by_price)
    if PLANNER in compiled.plans and not compiled.task.file.intents:
        work += _call(compiled, PLANNER, FIRST_MESSAGE_TOKENS)
    share = RESERVE_PERCENT if wrap_up.turns else 0
    minimum = (work + floor.at_least(wrap_up)).at_least(Amount(*(-(-n * 100 // (100 - share)) for n in work)))

    minimum = _rounded_up(minimum)

    price = compiled.plans[DEFAULT_ROLE].model.price
    estimate = _given(section.estimate, FIRST_ESTIMATE)
    if section.estimate.usd is None and price:
        estimate = replace(estimate, nanousd=price.uncached(estimate.tokens))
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


def pool_refusal(level: Balance, refusal: Admission) -> ConfigError:
    name, index = level.pool.name, refusal.dimension
    left, needed = refusal.available[index], refusal.needed[index]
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
    return replace(amount, nanousd=-(-amount.nanousd // step) * step)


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


def _call(compiled: CompiledTask, name: str, output: int) -> Amount:
    """The hold of a role's first call."""
    return _on_dearest(compiled.plans[name].model, _opening_tokens(compiled, name), output)


def _on_dearest(model: Model, tokens: int, output: int) -> Amount:
    return reduce(Amount.at_least, (Bounds(m.price, m.input_margin).worst(tokens, output) for m in model.chain))


def _by_price(hold: Amount) -> tuple[int, int]:
    return hold.nanousd, hold.tokens


def first_demand(compiled: CompiledTask, role: str) -> Demand:
    """A worker's first request, to the dearest of its models."""
    model, tokens = compiled.plans[role].model, _opening_tokens(compiled, role)
    bounds = max((Bounds(m.price, m.input_margin) for m in model.chain), key=lambda b: _by_price(b.worst(tokens, 1000)))
    caps = output_caps(ReplySizes(), UnseenOutput(), model.output_floor, model.max_output_tokens)
    write_back = LastCall(partial(_on_dearest, model), load_texts()["budget-reached"], caps.last_call)
    size = InputSize(tokens, tokens, tokens)
    return Demand(bounds, size, caps, last_call=write_back if reads(compiled.toolbox.by_role.get(role, ())) else None)
