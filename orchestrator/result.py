"""What a run gives back. `--json` prints the same fields."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from pydantic import BaseModel

from budgets.amounts import Amount, Budget
from orchestrator.views.wording import intent_error
from planner.board import Goal, Intent
from planner.fallback_answer import undone
from workers.messages import Json
from workers.records import Note

Status = Literal["completed", "wrapped_up", "interrupted", "failed"]
DESCRIPTION_CHARS = 200


@dataclass(frozen=True)
class Spent:
    """What a task has spent, over all its runs."""

    tokens: int
    turns: int
    usd: float | None  # None if a model has no price
    seconds: float

    @classmethod
    def of(cls, amount: Amount, seconds: float, priced: bool) -> Spent:
        return cls(amount.tokens, amount.turns, amount.usd if priced else None, round(seconds, 3))

    def __getitem__(self, name: str) -> Any:
        """As in the JSON, so that code moves between the two unchanged."""
        return asdict(self)[name]


@dataclass(frozen=True)
class Result:
    """How a task ended, with its answer and its board. docs/budgets.md describes the fields."""

    task_id: str
    status: Status
    stop_reason: str
    answer: str
    spent: Spent
    budget: Budget
    error: str | None = None
    output: Any = None  # the answer as a value, under an output_schema
    output_error: str | None = None  # why there is none
    undone: list[Json] = field(default_factory=list, repr=False)
    goals: list[Json] = field(default_factory=list, repr=False)
    findings: list[Json] = field(default_factory=list, repr=False)
    artifacts: list[Json] = field(default_factory=list, repr=False)
    intents: list[Json] = field(default_factory=list, repr=False)
    warnings: list[str] = field(default_factory=list)

    def to_dict(self) -> Json:
        output = json.loads(self.answer) if isinstance(self.output, BaseModel) else self.output
        return vars(self) | {"spent": asdict(self.spent), "budget": asdict(self.budget), "output": output}


def with_board(result: Result, intents: Sequence[Intent], notes: Sequence[Note], goals: Sequence[Goal]) -> Result:
    priced = result.spent.usd is not None
    latest_artifacts = {(note.intent_id, note.title): note for note in notes if note.kind == "artifact"}
    facts = defaultdict(list)
    for note in notes:
        if note.kind == "fact":
            facts[note.intent_id].append({"text": note.text, "source": note.source})
    return replace(
        result,
        undone=[_about(intent) for intent in undone(intents)],
        goals=[{"goal": goal.text, "status": goal.status, "evidence": goal.evidence} for goal in goals],
        findings=[
            {"title": note.title, "evidence": note.text, "source": note.source, "intent_id": note.intent_id}
            for note in notes
            if note.kind == "finding"
        ],
        artifacts=[{"name": n.title, "content": n.text, "intent_id": n.intent_id} for n in latest_artifacts.values()],
        intents=[_outcome(intent, facts.get(intent.id, []), priced) for intent in intents],
    )


def _about(intent: Intent) -> Json:
    about = {"id": intent.id, "name": intent.name, "description": intent.description[:DESCRIPTION_CHARS]}
    return about | {"item": intent.item, "status": intent.status, "stop_reason": intent.stop_reason}


def _outcome(intent: Intent, facts: list[Json], priced: bool) -> Json:
    structured = intent.output_schema is not None and intent.status == "done"
    output = json.loads(intent.result) if structured else None
    return _about(intent) | {
        "role": intent.role,
        "result": output if structured else intent.result or None,
        # Unlike `result`, each of these three has one type whatever became of the intent.
        "output": output,
        "text": None if structured or intent.status == "failed" else intent.result or None,
        "error": intent_error(intent.status, intent.stop_reason, intent.result),
        "reused_from": intent.reused_from,
        "facts": facts,
        "cost": {
            "tokens": intent.spent.tokens,
            "turns": intent.spent.turns,
            "usd": intent.spent.usd if priced else None,
        },
    }
