"""Each row's part of a request that several shared. Its `llm_usage` row names only the first as its intent."""

from __future__ import annotations

import json
from collections.abc import Iterator

from sqlalchemy import ColumnElement, Connection, select

from budgets.amounts import Amount
from budgets.shares import split_cost
from orchestrator.store.schema import llm_usage


def read_shares(task_id: str, intent_id: str, shared_by: str | None, cost: Amount) -> list[tuple[str, Amount]]:
    """The id and the part of each intent that a request was made for."""
    if not shared_by:
        return [(intent_id, cost)]
    numbers, weights = zip(*json.loads(shared_by), strict=True)
    return [(f"{task_id}-{number}", part) for number, part in zip(numbers, split_cost(cost, weights), strict=True)]


def share_corrections(connection: Connection, where: ColumnElement[bool]) -> Iterator[tuple[str, str, Amount]]:
    """(task, intent, amount): what to add to these requests' sums by `intent_id`. The amounts sum to nothing."""
    usage = llm_usage.c
    query = select(
        usage.task_id, usage.intent_id, usage.shared_by, usage.input_tokens + usage.output_tokens, usage.cost_nanousd
    ).where(where, usage.shared_by.is_not(None), usage.intent_id.is_not(None))
    for task_id, first, shared_by, tokens, nanousd in connection.execute(query, execution_options={"yield_per": 1000}):
        cost = Amount(tokens, 1, nanousd or 0)
        for intent_id, part in read_shares(task_id, first, shared_by, cost):
            yield task_id, intent_id, part - cost if intent_id == first else part
