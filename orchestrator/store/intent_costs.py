"""What each intent of a task has cost, in a form that is small enough for 100,000 of them."""

from __future__ import annotations

from array import array
from collections.abc import Iterable

from sqlalchemy import Connection, func, literal, select

from budgets.amounts import PARTS, Amount
from orchestrator.store.schema import intents, llm_usage, tool_calls
from orchestrator.store.shares import share_corrections


class IntentCosts:
    """The sums of a task's requests and priced tool calls, by the number of their intent."""

    def __init__(self, connection: Connection, task_id: str) -> None:
        last = connection.scalar(select(func.max(intents.c.number)).where(intents.c.task_id == task_id)) or 0
        self._sums = [array("q", [0]) * (last + 1) for _ in PARTS]
        usage, calls = llm_usage.c, tool_calls.c
        requests = select(usage.intent_id, usage.input_tokens + usage.output_tokens, literal(1), usage.cost_nanousd)
        fees = select(calls.intent_id, literal(0), literal(0), calls.cost_nanousd).where(calls.cost_nanousd != 0)
        for query, columns in ((requests, usage), (fees, calls)):
            of_intents = query.where(columns.task_id == task_id, columns.intent_id.is_not(None))
            for intent_id, *parts in connection.execute(of_intents, execution_options={"yield_per": 1000}):
                self._add(intent_id, parts)
        for _, intent_id, share in share_corrections(connection, usage.task_id == task_id):
            self._add(intent_id, share)

    def _add(self, intent_id: str, parts: Iterable[int | None]) -> None:
        if (number := int(intent_id.rpartition("-")[2])) < len(self._sums[0]):  # a running task may have added more
            for sums, part in zip(self._sums, parts, strict=True):
                sums[number] += part or 0

    def of(self, number: int) -> Amount:
        return Amount(*(sums[number] if number < len(sums) else 0 for sums in self._sums))
