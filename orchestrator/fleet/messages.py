"""What a coordinator and its workers tell each other."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Literal

from budgets.amounts import NOTHING, Amount, Budget
from workers.models.messages import Json

REPORT_SECONDS = 2.0  # an attempt is never silent for longer, to its coordinator or to Temporal
LOST_AFTER_SECONDS = 8.0

# How an attempt ended. With the ticket and the worker's name, it is all that Temporal is told.
Verdict = Literal["ended", "handed_back", "not_on_offer", "other_database", "no_database", "unfit"]
# alive: no more than where its meter stands. refusal: a worker cannot serve the task. fatal: no worker could.
ReportKind = Literal["alive", "event", "note", "ended", "fatal", "refusal"]


@dataclass(frozen=True)
class Ticket:
    """Names one offer of work. An owner offers a conversation only once, so it is never used for other work."""

    task_id: str
    intent_id: str
    conversation: str
    owner: str

    @property
    def id(self) -> str:
        return f"{self.intent_id}/{self.conversation}/{self.owner}"


@dataclass(frozen=True)
class Terms:
    """The work that is on offer, and its budget."""

    role: str
    description: str
    background: Sequence[tuple[str, str]]
    output_schema: Json | None
    seconds: float | None
    budget: Budget
    spent: Amount  # by the intent, before this offer
    files: Sequence[str] = ()
    noted_files: Sequence[str] = ()
    check: str | None = None

    def to_json(self) -> str:
        return json.dumps(asdict(self) | {"spent": [*self.spent]})

    @classmethod
    def from_json(cls, text: str) -> Terms:
        data = json.loads(text)
        return cls(**data | {"budget": Budget(**data["budget"]), "spent": Amount(*data["spent"])})


@dataclass(frozen=True)
class Report:
    """A worker's message to its coordinator. It commits together with the rows that it tells of."""

    kind: ReportKind
    data: Json
    spent: Amount = NOTHING  # the intent's total
    held: Amount = NOTHING
    largest_hold: Amount = NOTHING

    def to_json(self) -> str:
        return json.dumps([self.kind, self.data, [*self.spent], [*self.held], [*self.largest_hold]])

    @classmethod
    def from_json(cls, text: str) -> Report:
        kind, data, *amounts = json.loads(text)
        return cls(kind, data, *(Amount(*amount) for amount in amounts))
