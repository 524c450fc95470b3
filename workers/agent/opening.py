"""A worker's first message."""

from __future__ import annotations

import json

from budgets.prompt import Contribution, Layer, Trust
from workers.agent.agent import Agent
from workers.agent.capabilities import Turn
from workers.assignment import Assignment

FALLBACK_CHARS = 600


async def opening_message(agent: Agent, assignment: Assignment, turn: Turn, budget_line: str | None) -> str:
    parts = [Contribution("intent", assignment.description, layer=Layer.TASK, pinned=True)]
    if assignment.output_schema:
        rule = f"{agent.context.texts['output-schema']}\n{json.dumps(assignment.output_schema, ensure_ascii=False)}"
        parts.append(Contribution("output_schema", rule, layer=Layer.TASK, pinned=True))
    for id, text in assignment.background:
        short = text[:FALLBACK_CHARS] + " […]" if len(text) > 2 * FALLBACK_CHARS else None
        parts.append(Contribution(id, text, layer=Layer.DATA, trust=Trust.MODEL, fallback=short))
    if budget_line:
        parts.append(Contribution("budget", budget_line, layer=Layer.VOLATILE, trust=Trust.SYSTEM, pinned=True))

    limit = None
    if lines := agent.counter.lines:
        # A long intent may take more than its line of the window, but then nothing optional comes with it.
        limit = max(lines.history, sum(agent.counter.count(part.text) + 4 for part in parts if part.pinned))
    prompt = (await agent.compiler_for(turn))(parts, limit)
    agent.store_receipt(prompt, assignment.conversation, assignment.intent_id)
    return prompt.text
