"""What `orchestrate check` says of the roles that an outside agent plays."""

from __future__ import annotations

from collections.abc import Iterator

from budgets.amounts import format_usd
from budgets.bounds import Bounds
from budgets.policy.tuning import AGENT_OUTPUT_FLOOR, NOTES_TOKENS
from orchestrator.compile.compiled_task import CompiledTask

FIRST_REQUEST_BYTES = 50_000  # Codex's, which is the largest of the recipes'
LIKELY_FIRST_TOKENS = 15_000


def agent_advice(compiled: CompiledTask) -> Iterator[str]:
    """An agent's prompt is its own, so the minimum budget that `check` shows does not know it."""
    for role, agent in compiled.agents.items():
        bounds = Bounds(compiled.plans[role].model.price)
        start = bounds.worst(FIRST_REQUEST_BYTES, AGENT_OUTPUT_FLOOR) + bounds.worst(LIKELY_FIRST_TOKENS, NOTES_TOKENS)
        cost = f", or {format_usd(round(start.nanousd, -7))}," if start.nanousd >= 10**7 else ""
        yield (
            f"{role} is the outside agent {agent.name}. Such agents suit caps of dollars, not cents: one that opens "
            f"with a 50 kB prompt needs about {round(start.tokens, -3):,} tokens{cost} free to start."
        )
        if agent.program and not agent.program.is_sandboxed:
            yield f"{agent.name} has no sandbox, so the cap holds only while it sends its requests to the gateway."
