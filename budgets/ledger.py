"""A task's account, and the accounts of its intents."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from budgets.account import Account, Hold
from budgets.amounts import NOTHING, UNLIMITED_FROM, Amount, Budget, Usage, format_usd
from budgets.estimates import Estimates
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


class Ledger(Account):
    """A task's account. It keeps back the wrap-up's reserve, and applies the base rules."""

    def __init__(
        self,
        task: Budget = UNCAPPED,
        intent: Budget = UNCAPPED,
        *,
        reserve: Amount | None = None,
        estimate: Amount = FIRST_ESTIMATE,
        role_estimates: Mapping[str, Amount] | None = None,
        caution: int = 1,
        reserve_seconds: float | None = None,
        spent: Amount = NOTHING,
    ) -> None:
        super().__init__(task.ceiling(), spent=spent)
        self.task, self.intent = task, intent
        self.seconds = 0.0  # kept up to date by whoever owns the clock
        self.reserve_seconds = reserve_seconds  # None leaves the time reserve to follow the calls' latency
        self.wrapping_up = False
        self.estimates = Estimates(estimate, role_estimates or {}, caution)
        self.base_reserve = wrapup_margin(task) if reserve is None else reserve
        self._reserve = self._wanted_reserve = self.base_reserve
        self._reserve_released = False
        # Under a budget that other processes share, `limit` is what the task could reach if they gave back all that
        # they only hold, and `granted` is what it has drawn. Otherwise both are the cap.
        self.limit = self._granted = self.cap
        self._shared_limit = UNCAPPED.ceiling()
        self.sharers = 1  # the tasks that are drawing on that budget, this one included
        self._watchers: list[Callable[[], None]] = []

    def record(self, usage: Usage) -> None:
        """Count a call that belongs to no intent."""
        self.charge(usage.amount)

    def start_intent(self, budget: Budget | None = None, role: str = DEFAULT_ROLE, spent: Amount = NOTHING) -> Meter:
        """`spent` is what earlier runs of the intent spent, which this ledger has counted already."""
        return Meter(self, self.intent if budget is None else budget, role, spent)

    def watch(self, watcher: Callable[[], None]) -> None:
        """Have this called whenever money may have become free."""
        self._watchers.append(watcher)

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
        return self.estimates.of(role).at_most((self.intent if budget is None else budget).ceiling())

    @property
    def reserve(self) -> Amount:
        return self._reserve

    @property
    def wanted_reserve(self) -> Amount:
        return self._wanted_reserve

    @property
    def capped(self) -> bool:
        return min(self.limit) < UNLIMITED_FROM

    @property
    def spendable(self) -> Amount:
        """What work could still get if every hold came back unspent."""
        return self.limit - self.spent - self.reserve

    def share_of(self, workers: int = 1) -> Amount:
        """An equal part of what is spendable, once a shared budget is divided among the tasks that draw on it."""
        shared = (self._shared_limit - self.spent - self.reserve) // max(self.sharers, 1)
        return self.spendable.at_most(shared) // max(workers, 1)

    def want_reserve(self, wrap_up_hold: Amount, ceiling: Amount | None = None) -> None:
        """Aim the reserve at the wrap-up call's hold. It grows out of free funds only, now or as they come back."""
        before = self._reserve
        self._wanted_reserve = self.base_reserve.at_least(where_capped(wrap_up_hold, ceiling or self.limit))
        self._top_up_reserve()
        if not self._reserve.covers(before):
            self._money_freed()

    def release_reserve(self) -> None:
        """Let the last round spend what was kept for it. It stays wanted, so that no shared budget takes it back."""
        self._reserve, self._reserve_released = NOTHING, True

    def take_grant(self, granted: Amount, limit: Amount, sharers: int = 1) -> None:
        """Take in what a shared budget has granted, and could at most, as totals of this task's spend."""
        self._granted, self._shared_limit, self.sharers = granted.at_most(self.cap), limit, sharers
        self.limit = limit.at_least(where_capped(granted, limit)).at_most(self.cap)
        self._money_freed()

    def _available(self, freed: Amount) -> Amount:
        # After an overrun, what was paid in advance may eat into the reserve, but not past the cap.
        free = self._granted - self._spent - self._held - self._reserve
        if freed is NOTHING:
            return free
        return free + freed if min(free) >= 0 else (free + freed).at_least(freed.at_most(free + freed + self._reserve))

    def _money_freed(self) -> None:
        self._top_up_reserve()
        for watcher in self._watchers:
            watcher()

    def _top_up_reserve(self) -> None:
        if self._reserve != self._wanted_reserve and not self._reserve_released:
            self._reserve = self._wanted_reserve.at_most(self._reserve + self.room.at_least(NOTHING))


class Meter(Account):
    """One worker run's account, inside its task's. The planner has one too, with no cap of its own."""

    def __init__(
        self, ledger: Ledger, budget: Budget = UNCAPPED, role: str = "planner", spent: Amount = NOTHING
    ) -> None:
        super().__init__(budget.ceiling(), ledger, spent)
        self.ledger, self.budget, self.role = ledger, budget, role
        self.held_elsewhere = NOTHING  # by a worker in another process, under a lease of its own
        self._finished = False

    @property
    def remaining(self) -> Budget:
        if self.ledger.wrapping_up:
            return Budget(0, 0, 0, 0)
        own = Budget.of(self.left, self.budget.seconds)
        return effective_budget(own, Budget.of(self.ledger.spendable))

    @property
    def exhausted(self) -> bool:
        left = self.remaining
        return 0 in (left.tokens, left.turns, left.usd)

    def turn_cap(self, max_turns: int) -> int:
        turns = self.remaining.turns
        return max_turns if turns is None else min(max_turns, turns)

    def record(self, usage: Usage) -> None:
        self.charge(usage.amount)

    def finish(self, cut_short: bool = False) -> None:
        """Give back what is held, and count this run toward the estimate."""
        if not self._finished:
            self._finished = True
            self.ledger.estimates.count_run(self.role, self.spent, cut_short)
        self.release_all()

    @property
    def capped(self) -> bool:
        return min(self.cap) < UNLIMITED_FROM or self.ledger.capped

    def spendable_with(self, prepayment: Hold | None) -> Amount:
        """The most that one request could hold once all others' holds came back, its own prepayment included."""
        kept = self.prepaid - prepayment.amount if prepayment else self.prepaid
        return (self.ledger.spendable.at_most(self.left) - kept).at_least(self.room_with(prepayment))
