"""What the board and the scheduler store."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime

from workers.runtime.records import Record
from workers.runtime.stopping import IntentStop


@dataclass
class IntentStatusSet(Record):
    id: str
    status: str
    stop_reason: IntentStop | None


@dataclass
class IntentStarted(Record):
    id: str
    conversation: str
    started_at: datetime


@dataclass
class IntentEnded(Record):
    id: str
    result: str
    seconds_used: float
    ended_at: datetime


@dataclass
class IntentKeyed(Record):
    id: str
    reuse_key: str


@dataclass
class IntentChangedFiles(Record):
    id: str
    changes: str | None


@dataclass
class ResultShared(Record):
    """An intent took the result of another that asked the same."""

    id: str
    reused_from: str
    saved_tokens: int
    saved_nanousd: int | None


@dataclass
class IntentDrafted(Record):
    id: str
    draft: str | None
    model: str | None


@dataclass
class GoalJudged(Record):
    number: int
    status: str
    evidence: str


@dataclass
class PhaseEntered(Record):
    phase: str
    stop_reason: str
    reserve_tokens: int
    reserve_turns: int
    reserve_nanousd: int


@dataclass
class TaskAnswered(Record):
    answer: str
    phase: str = "answered"


@dataclass
class StopReasonSet(Record):
    stop_reason: str
