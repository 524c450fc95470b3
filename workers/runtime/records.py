"""What workers store, and the journal that they store it in. Only the root package knows the tables."""

from __future__ import annotations

from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Any, Literal, Protocol

Row = dict[str, Any]
CallPhase = Literal["normal", "write_back", "wrap_up"]
ToolStatus = Literal["running", "ok", "error", "refused", "unknown", "duplicate"]


class StorageError(Exception):
    """Writes can no longer be made durable, so nothing more may be spent."""


class Record:
    """Something that happened. Its fields are named as the columns that keep them."""

    __slots__ = ()


class Journal(Protocol):
    """One task's writes. They commit in order, and all that is written between two awaits commits together."""

    task_id: str

    def write(self, record: Record) -> None:
        """Queue a record."""

    def atomic(self) -> AbstractContextManager[None]:
        """A block whose writes must commit together. It raises if it awaited and a commit came between them."""

    async def flush(self) -> None:
        """Return once all that was queued is durable, or raise StorageError."""

    def now(self) -> datetime:
        """The time in UTC, without a zone, as rows store it."""

    def new_id(self) -> str:
        """A short id that is unique within the task and sorts by time."""


@dataclass
class CallStarted(Record):
    """A request that is about to be sent. Until it settles, it is charged its hold."""

    id: str
    intent_id: str | None
    conversation: str
    role: str
    phase: CallPhase
    provider: str
    model: str
    input_tokens: int
    output_tokens: int
    cost_nanousd: int | None
    held_tokens: int
    held_nanousd: int | None
    started_at: datetime
    status: Literal["pending"] = "pending"
    shared_by: str | None = None
    batch_id: str | None = None


class BatchStatus(StrEnum):
    SENDING = "sending"  # the provider may or may not have it
    SUBMITTED = "submitted"
    ENDED = "ended"


@dataclass
class BatchOpened(Record):
    """A batch that is about to be created. It commits with its lines' rows."""

    id: str
    lines: int
    file_id: str | None
    created_at: datetime
    status: BatchStatus = BatchStatus.SENDING


@dataclass
class BatchChanged(Record):
    id: str
    status: BatchStatus
    remote_id: str | None
    ended_at: datetime | None = None


@dataclass
class CallSettled(Record):
    id: str
    intent_id: str | None  # a request that its endpoint refused ends as the task's
    status: Literal["ok", "error", "unknown"]
    input_tokens: int
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    reasoning_tokens: int
    cost_nanousd: int | None
    request_id: str | None
    served_model: str | None
    error: str | None
    cache_saved_nanousd: int | None
    raw_usage: str | None
    ended_at: datetime


@dataclass
class ToolCalled(Record):
    id: str
    intent_id: str | None
    name: str
    status: ToolStatus
    cost_nanousd: int
    started_at: datetime
    ended_at: datetime | None


@dataclass
class ToolEnded(Record):
    """The end of a tool call that was stored as running."""

    id: str
    status: ToolStatus
    cost_nanousd: int
    ended_at: datetime


@dataclass
class MessageAdded(Record):
    conversation: str
    position: int
    intent_id: str | None
    role: str
    text: str
    calls: str | None
    extra: str | None
    at: datetime


@dataclass
class PictureAdded(Record):
    """A task keeps one row for a picture, however many messages have it."""

    digest: str
    media_type: str
    data: str


@dataclass
class MessageChanged(Record):
    conversation: str
    position: int
    extra: str | None
    shown: int | None


@dataclass
class PromptCompiled(Record):
    id: str
    intent_id: str | None
    conversation: str | None
    role: str
    digest: str
    total_tokens: int
    limit_tokens: int | None
    admitted: str
    dropped: str
    degraded: str
    text: str | None
    at: datetime


NoteKind = Literal["fact", "finding", "artifact"]


@dataclass(frozen=True)
class Note(Record):
    """Something that a worker wrote to the board."""

    id: str
    kind: NoteKind
    intent_id: str
    title: str
    text: str
    source: str | None
