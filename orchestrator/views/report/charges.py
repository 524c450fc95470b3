"""A task's bill, line by line, and its sums."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Any, NamedTuple, TypeVar

from sqlalchemy import Connection, select

from budgets.amounts import Amount
from orchestrator.store.schema import llm_usage, tool_calls
from orchestrator.store.shares import read_shares
from orchestrator.views.audit.usage import BUCKETS, OUTCOMES, Figures

K = TypeVar("K")
PLANNER = "planner"
NO_INTENT = "no-intent"  # in place of an intent's id, for workers' requests that count against the task alone
_DIVIDED = (
    *("turns", "cost_nanousd", "cache_saved_nanousd"),
    *("output_tokens", "cache_read_tokens", "cache_write_tokens", "reasoning_tokens"),
)


class Charge(NamedTuple):
    """A request to a model, or a call of a priced tool."""

    name: str  # the model's or the tool's
    intent_id: str | None
    status: str
    started_at: datetime
    ended_at: datetime | None
    cost_nanousd: int | None
    conversation: str | None = None  # None for a tool
    phase: str | None = None
    error: str | None = None
    cache_saved_nanousd: int | None = None
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    role: str | None = None
    batch_id: str | None = None
    shared_by: str | None = None
    turns: int = 1  # 0 in a share of a request whose turn is another row's

    @property
    def is_tool(self) -> bool:
        return self.conversation is None

    @property
    def spender(self) -> str | None:
        """An intent's id, NO_INTENT, or None for the planner."""
        return self.intent_id or (None if self.role in (PLANNER, None) else NO_INTENT)

    @property
    def amount(self) -> Amount:
        return Amount(self.input_tokens + self.output_tokens, 0 if self.is_tool else self.turns, self.cost_nanousd or 0)

    @property
    def at_its_hold(self) -> bool:
        return not self.is_tool and self.status not in ("ok", "error")

    def shares(self, task_id: str) -> list[Charge]:
        """A charge for each row of a pack, with that row's part of every figure."""
        if not (self.shared_by and self.intent_id):
            return [self]
        parts: dict[str, dict[str, Any]] = defaultdict(dict)
        for name in _DIVIDED:
            if whole := getattr(self, name):
                for intent_id, part in read_shares(task_id, self.intent_id, self.shared_by, Amount(whole)):
                    parts[intent_id][name] = part.tokens
        for intent_id, part in read_shares(task_id, self.intent_id, self.shared_by, self.amount):
            parts[intent_id]["input_tokens"] = part.tokens - parts[intent_id].get("output_tokens", 0)
        return [self._replace(intent_id=intent_id, **figures) for intent_id, figures in parts.items()]


def read_charges(connection: Connection, task_id: str) -> list[Charge]:
    """A task's charges, in the order in which they started."""
    usage, tool = llm_usage.c, tool_calls.c
    requests = select(usage.model, *(usage[name] for name in Charge._fields[1:-1])).where(usage.task_id == task_id)
    tools = select(tool.name, tool.intent_id, tool.status, tool.started_at, tool.ended_at, tool.cost_nanousd)
    tools = tools.where(tool.task_id == task_id, tool.cost_nanousd != 0)
    charges = [Charge(*row) for query in (requests.order_by(usage.id), tools) for row in connection.execute(query)]
    return sorted(charges, key=lambda charge: charge.started_at)


def grouped(charges: Iterable[Charge], key: Callable[[Charge], K]) -> dict[K, list[Charge]]:
    groups: dict[K, list[Charge]] = defaultdict(list)
    for charge in charges:
        groups[key(charge)].append(charge)
    return dict(groups)


def tally(charges: Iterable[Charge]) -> Figures:
    """The audit's figures for a part of the task, without waste and reuse."""
    figures = Figures()
    for charge in charges:
        amount = charge.amount
        if charge.is_tool:
            figures.tool_nanousd += amount.nanousd
            continue
        figures.outcomes[OUTCOMES.get(charge.status, "unknown")] += amount
        figures.unpriced_turns += charge.cost_nanousd is None and amount.tokens > 0
        if charge.status == "ok":
            figures.cache_saved_nanousd += charge.cache_saved_nanousd or 0
            for name in BUCKETS:
                figures.buckets[name] += getattr(charge, name)
    return figures


def unconfirmed(figures: Figures) -> Amount:
    """What is charged at its hold, because it was lost or is still in flight."""
    return figures.outcomes["unknown"] + figures.outcomes["pending"]
