"""What a run gives back. `--json` prints the same fields."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from pydantic import BaseModel

from budgets.amounts import Amount, Budget
from orchestrator.text.wording import intent_error
from planner.board import Goal, Intent
from planner.fallback_answer import undone
from workers.models.messages import Json
from workers.runtime.records import Note

ResultStatus = Literal["completed", "wrapped_up", "interrupted", "failed"]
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
    """How a task ended, with its answer and its board. docs/reference/output.md describes the fields."""

    task_id: str
    status: ResultStatus
    stop_reason: str
    answer: str
    spent: Spent
    budget: Budget
    error: str | None = None
    output: Any = None  # the answer as a value, under an output_schema
    output_error: str | None = None  # why there is none
    undone: Sequence[Json] = field(default_factory=list, repr=False)
    goals: list[Json] = field(default_factory=list, repr=False)
    findings: list[Json] = field(default_factory=list, repr=False)
    artifacts: list[Json] = field(default_factory=list, repr=False)
    intents: Sequence[Json] = field(default_factory=list, repr=False)
    warnings: list[str] = field(default_factory=list)
    has_failures: bool = False  # a goal's check failed, or an intent of the task file did
    cheaper: list[Json] = field(default_factory=list, repr=False)  # what was measured, for each table that has it
    models: list[Json] = field(default_factory=list, repr=False)  # the scores of `orchestrate compare`

    def to_dict(self) -> Json:
        output = json.loads(self.answer) if isinstance(self.output, BaseModel) else self.output
        return vars(with_lists(self)) | {"spent": asdict(self.spent), "budget": asdict(self.budget), "output": output}


class _Described(Sequence[Json]):
    """Intents, each of which is turned into its JSON when it is read. A command prints them one by one."""

    def __init__(self, intents: Sequence[Intent], describe: Callable[[Intent], Json]) -> None:
        self._intents, self._describe = intents, describe

    def __len__(self) -> int:
        return len(self._intents)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __getitem__(self, index: Any) -> Any:
        found = self._intents[index]
        return list(map(self._describe, found)) if isinstance(index, slice) else self._describe(found)


def with_lists(result: Result) -> Result:
    """The result as a caller in Python gets it, with plain lists."""
    return replace(result, undone=list(result.undone), intents=list(result.intents))


def with_board(result: Result, intents: Sequence[Intent], notes: Sequence[Note], goals: Sequence[Goal]) -> Result:
    priced = result.spent.usd is not None
    latest_artifacts = {(note.intent_id, note.title): note for note in notes if note.kind == "artifact"}
    facts = defaultdict(list)
    for note in notes:
        if note.kind == "fact":
            facts[note.intent_id].append({"text": note.text, "source": note.source})
    return replace(
        result,
        has_failures=any(goal.status == "failed" for goal in goals) or _seed_failed(intents),
        undone=_Described(undone(intents), _about),
        goals=[{"goal": goal.text, "status": goal.status, "evidence": goal.evidence} for goal in goals],
        findings=[
            {"title": note.title, "evidence": note.text, "source": note.source, "intent_id": note.intent_id}
            for note in notes
            if note.kind == "finding"
        ],
        artifacts=[{"name": n.title, "content": n.text, "intent_id": n.intent_id} for n in latest_artifacts.values()],
        intents=_Described(intents, lambda intent: _outcome(intent, facts.get(intent.id, []), priced)),
    )


def _seed_failed(intents: Sequence[Intent]) -> bool:
    """Whether an intent of the task file failed and no other took its work over. What it blocks needs no look."""
    taken_over = set()
    for intent in reversed(intents):  # an intent continues only an earlier one
        if intent.number in taken_over or intent.status not in ("failed", "dropped"):
            taken_over.add(intent.continues)
        elif intent.status == "failed" and (intent.seed is not None or intent.part_of):
            return True
    return False


def _about(intent: Intent) -> Json:
    about = {"id": intent.id, "name": intent.name, "description": intent.description[:DESCRIPTION_CHARS]}
    reason = intent.stop_reason and str(intent.stop_reason)
    return about | {"item": intent.item, "files": list(intent.files), "status": intent.status, "stop_reason": reason}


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
        "model": intent.model,
        "facts": facts,
        "changes": intent.changes and json.loads(intent.changes.to_json()),
        "cost": {
            "tokens": intent.spent.tokens,
            "turns": intent.spent.turns,
            "usd": intent.spent.usd if priced else None,
        },
    }
