"""A task's account. At every moment, spent + held <= cap."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce

from budgets.amounts import NOTHING, UNLIMITED_FROM, Amount, Budget, Usage, format_usd
from budgets.rules import FIRST_ESTIMATE, effective_budget, where_capped, wrapup_margin

UNCAPPED = Budget()
DEFAULT_ROLE = "worker"


@dataclass(frozen=True, slots=True)
class State:
    """The ledger at one moment, by settled spend."""

    task: Budget
    spent: Amount
    held: Amount
    reserve: Amount
    remaining: Budget
    estimate: Amount
    at_margin: bool
    dispatch: bool

    def line(self) -> str:
        """What the planner is told, which is nothing where there is no budget."""
        if self.task.unlimited:
            return ""
        task, left = self.task, self.remaining
        parts = [
            f"{name} unlimited" if cap is None else f"{name} {have} of {cap}"
            for name, have, cap in (("tokens", left.tokens, task.tokens), ("turns", left.turns, task.turns))
        ]
        reserve = f"{self.reserve.tokens} tokens, {self.reserve.turns} turns"
        if task.nanousd is not None:
            parts.append(f"usd {format_usd(left.nanousd or 0)} of {format_usd(task.nanousd)}")
            reserve += f", {format_usd(self.reserve.nanousd)}"
        if task.seconds is not None:
            parts.append(f"seconds {left.seconds:.0f} of {task.seconds:g}")
        return f"[Task budget] remaining: {', '.join(parts)} (wrap-up reserve: {reserve})"


class Ledger:
    """Counts what a task spends and holds, and says whether it can afford another worker."""

    def __init__(
        self,
        task: Budget = UNCAPPED,
        intent: Budget = UNCAPPED,
        *,
        reserve: Amount | None = None,
        estimate: Amount = FIRST_ESTIMATE,
        role_estimates: Mapping[str, Amount] | None = None,
    ) -> None:
        self.task, self.intent = task, intent
        self.spent = self.held = NOTHING
        self.seconds = 0.0  # kept up to date by whoever owns the clock
        self.wrapping_up = False
        self.first_estimate, self._role_estimates = estimate, role_estimates or {}
        self.base_reserve = wrapup_margin(task) if reserve is None else reserve
        self.reserve = self.wanted_reserve = self.base_reserve
        self._reserve_released = False
        self.cap = task.ceiling()
        # Under a budget that other processes share, `limit` is what the task could reach if they gave back all that
        # they only hold, and `granted` is what it has drawn. Otherwise both are the cap.
        self.limit = self.granted = self.cap
        self._shared_limit = UNCAPPED.ceiling()
        self.sharers = 1  # the tasks that are drawing on that budget, this one included
        self._runs: dict[str, tuple[int, Amount]] = {}

    def record(self, usage: Usage) -> None:
        """Count a call that belongs to no intent."""
        self.spent += usage.amount

    def start_intent(self, budget: Budget | None = None, role: str = DEFAULT_ROLE) -> Meter:
        return Meter(self, self.intent if budget is None else budget, role)

    def begin_wrapup(self) -> bool:
        first, self.wrapping_up = not self.wrapping_up, True
        return first

    def state(self, role: str = DEFAULT_ROLE, budget: Budget | None = None) -> State:
        left, estimate = self.limit - self.spent, self.estimate(role, budget)
        seconds = None if self.task.seconds is None else max(self.task.seconds - self.seconds, 0.0)
        at_margin = any(have <= kept for have, kept in zip(left, self.reserve, strict=True))
        return State(
            task=Budget.of(self.limit, self.task.seconds),
            spent=self.spent,
            held=self.held,
            reserve=self.reserve,
            remaining=Budget.of(left, seconds),
            estimate=estimate,
            at_margin=at_margin,
            dispatch=not self.wrapping_up and not at_margin and left.covers(estimate),
        )

    def estimate(self, role: str = DEFAULT_ROLE, budget: Budget | None = None) -> Amount:
        """What one worker of this role is expected to spend."""
        mean = self.observed(role) or self._role_estimates.get(role, self.first_estimate)
        return mean.at_most((self.intent if budget is None else budget).ceiling())

    @property
    def largest_estimate(self) -> Amount:
        observed = (self.observed(role) or NOTHING for role in self._runs)
        return reduce(Amount.at_least, (*observed, *self._role_estimates.values()), self.first_estimate)

    def observed(self, role: str) -> Amount | None:
        count, total = self._runs.get(role, (0, NOTHING))
        return Amount(*(value // count for value in total)) if count else None

    def count_run(self, role: str, spent: Amount) -> None:
        count, total = self._runs.get(role, (0, NOTHING))
        self._runs[role] = count + 1, total + spent

    @property
    def capped(self) -> bool:
        return min(self.limit) < UNLIMITED_FROM

    @property
    def spendable(self) -> Amount:
        """What work could still get if every hold came back unspent."""
        return self.limit - self.spent - self.reserve

    @property
    def fair_share(self) -> Amount:
        """What is spendable, with a shared budget divided among those who draw on it."""
        shared = Amount(*(left // self.sharers for left in self._shared_limit - self.spent - self.reserve))
        return self.spendable.at_most(shared)

    @property
    def free(self) -> Amount:
        return self.granted - self.spent - self.held - self.reserve

    def want_reserve(self, wrap_up_hold: Amount) -> None:
        """Aim the reserve at the wrap-up call's hold. It grows out of free funds only, now or as they come back."""
        self.wanted_reserve = self.base_reserve.at_least(where_capped(wrap_up_hold, self.limit))
        self.top_up_reserve()

    def top_up_reserve(self) -> None:
        if self.reserve != self.wanted_reserve and not self._reserve_released:
            self.reserve = self.wanted_reserve.at_most(self.reserve + self.free.at_least(NOTHING))

    def release_reserve(self) -> None:
        """Let the last round spend what was kept for it. It stays wanted, so that no shared budget takes it back."""
        self.reserve, self._reserve_released = NOTHING, True

    def share(self, granted: Amount, limit: Amount) -> None:
        """Take in what a shared budget has granted, and could at most, as totals of this task's spend."""
        self.granted, self._shared_limit = granted.at_most(self.cap), limit
        self.limit = limit.at_least(where_capped(granted, limit)).at_most(self.cap)
        self.top_up_reserve()


class Meter:
    """One worker run's account, clamped by its task's. A planner round has one too, with no cap of its own."""

    def __init__(self, ledger: Ledger, budget: Budget = UNCAPPED, role: str = "planner") -> None:
        self.ledger, self.budget, self.role = ledger, budget, role
        self.cap = budget.ceiling()
        self.spent = self.held = NOTHING
        self._finished = False

    @property
    def remaining(self) -> Budget:
        if self.ledger.wrapping_up:
            return Budget(0, 0, 0, 0)
        own = Budget.of(self.cap - self.spent, self.budget.seconds)
        return effective_budget(own, Budget.of(self.ledger.spendable))

    @property
    def exhausted(self) -> bool:
        left = self.remaining
        return 0 in (left.tokens, left.turns, left.usd)

    def turn_cap(self, max_turns: int) -> int:
        turns = self.remaining.turns
        return max_turns if turns is None else min(max_turns, turns)

    def record(self, usage: Usage) -> None:
        self.settle(usage.amount, keep=self.held)

    def finish(self) -> None:
        """Give back what is held, and count this run toward the estimate."""
        self.hold(NOTHING)
        if not self._finished:
            self._finished = True
            self.ledger.count_run(self.role, self.spent)

    @property
    def own_room(self) -> Amount:
        return self.cap - self.spent

    @property
    def room(self) -> Amount:
        """The most that this meter may hold right now, in place of what it holds."""
        free = self.ledger.free
        # After an overrun, what was paid in advance may eat into the reserve, but not past the cap.
        prepaid = self.held.at_most(free + self.held + self.ledger.reserve)
        return (free + self.held).at_least(prepaid).at_most(self.own_room)

    @property
    def eventual_room(self) -> Amount:
        """The most that it could hold once others' holds came back."""
        return self.ledger.spendable.at_most(self.own_room).at_least(self.room)

    def hold(self, amount: Amount) -> None:
        """Hold this in place of what is held. The caller has found it to fit `room`."""
        self.ledger.held += amount - self.held
        self.held = amount
        self.ledger.top_up_reserve()

    def settle(self, charge: Amount, keep: Amount = NOTHING) -> None:
        """Charge in full, even above the hold, and go on holding `keep`."""
        self.spent += charge
        self.ledger.spent += charge
        self.hold(keep)
