"""Turns what the planner asks for into intents, or refuses the whole request."""

from __future__ import annotations

import graphlib
from collections.abc import Mapping, Sequence

from budgets.amounts import Budget
from budgets.ledger import DEFAULT_ROLE
from planner.board import Board, Intent
from planner.roles import Role
from workers.messages import Json
from workers.tools.base import ToolError

MOST_INTENTS = 100_000


def new_intents(board: Board, roles: Mapping[str, Role], requests: Sequence[Json]) -> list[Intent]:
    first = len(board.intents) + 1
    if first + len(requests) > MOST_INTENTS:
        raise ToolError(f"Nothing was added: a task can have at most {MOST_INTENTS} intents.")
    new_names = [request["name"] for request in requests if request.get("name")]
    if len(set(new_names)) < len(new_names):
        raise ToolError("Nothing was added: two of these intents have the same name.")
    names = {intent.name: intent.number for intent in board.intents if intent.name}
    names |= {request["name"]: number for number, request in enumerate(requests, first) if request.get("name")}

    def number_of(reference: str | int) -> int:
        text = str(reference).strip()
        digits = text.removeprefix(f"{board.journal.task_id}-").removeprefix("i")
        if text in names:
            return names[text]
        if digits.isdecimal() and len(digits) < 10 and 0 < int(digits) < first:
            return int(digits)
        raise ToolError(f"Nothing was added: {text[:80]!r} is neither an existing intent's id nor a name given here.")

    intents = []
    for number, request in enumerate(requests, first):
        if not request["description"].strip():
            raise ToolError("Nothing was added: an intent has an empty description.")
        continues = number_of(request["continues"]) if request.get("continues") else None
        if continues and (continues >= first or board.intents[continues - 1].status in ("queued", "running")):
            raise ToolError("Nothing was added: `continues` must name an intent that has ended.")
        role = request.get("role") or (board.intents[continues - 1].role if continues else DEFAULT_ROLE)
        if role not in roles:
            raise ToolError(f"Nothing was added: there is no role {role[:80]!r}. Use {', '.join(roles)}.")
        intent = Intent(number, board.intent_id(number), request["description"], role, request.get("name"))
        intent.priority = max(min(int(request.get("priority") or 0), 10**6), -(10**6))
        intent.depends_on = tuple(dict.fromkeys(map(number_of, request.get("depends_on") or ())))
        intent.continues, intent.budget = continues, _budget(request.get("budget") or {})
        intent.output_schema = board.intents[continues - 1].output_schema if continues else None
        intents.append(intent)
    try:
        graphlib.TopologicalSorter({intent.number: intent.depends_on for intent in intents}).prepare()
    except graphlib.CycleError:
        raise ToolError("Nothing was added: these intents depend on each other in a circle.") from None
    return intents


def _budget(asked: Json) -> Budget | None:
    tokens, turns, usd = (
        value if 0 < (value := asked.get(name) or 0) < 10**9 else 0 for name in ("tokens", "turns", "usd")
    )
    budget = Budget(int(tokens) or None, int(turns) or None, usd or None)
    return None if budget.unlimited else budget
