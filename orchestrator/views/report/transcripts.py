"""Conversations as they were stored: whole, with how much of each message the model was shown."""

from __future__ import annotations

import json
import re
from collections import Counter, deque
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from datetime import datetime
from itertools import chain, takewhile
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Table, func, or_, select

from budgets.bounds import largest_fit
from orchestrator.store.restore import read_pictures
from orchestrator.store.schema import messages, tool_calls
from orchestrator.views.audit.usage import Figures
from orchestrator.views.report.charges import Charge, grouped, tally
from orchestrator.views.report.record import StoredReceipt, TaskRecord
from workers.conversation.stored import pictures_named
from workers.models.messages import Picture

MARKUP_CHARS = 300  # about what a page spends on a message besides its text
_TAGGED = re.compile(r"\A(?:\s*<([\w-]+)>.*?(?:</\1>|\Z))+", re.DOTALL)


class Excerpt(NamedTuple):
    text: str
    left_out: int  # characters

    @property
    def length(self) -> int:
        return len(self.text) + self.left_out

    @classmethod
    def of(cls, text: str, longest: int | None) -> Excerpt:
        return cls(text[:longest], len(text) - len(text[:longest]))


@dataclass(frozen=True)
class StoredTurn:
    """One stored message."""

    position: int
    role: str
    at: datetime
    body: Excerpt
    calls: list[tuple[str, Excerpt]]  # each tool's name and arguments
    tool: str | None  # of a result
    tool_status: str | None
    shown: int | None  # characters; None is all
    view: str  # whole, clipped, masked or held_back
    stop: str | None  # of a reply
    requests: list[Charge]  # what a reply took, failed attempts included
    pictures: list[tuple[str, str]]  # each one's label and digest


@dataclass
class Transcript:
    """One conversation: a worker's run, or a planner's round."""

    id: str
    receipt: StoredReceipt | None
    phase: str  # of its last request
    unanswered: deque[Charge]  # requests after the last reply
    figures: Figures
    turns: list[StoredTurn] = field(default_factory=list)

    @property
    def opening(self) -> str:
        """What it was asked. Agents put context of their own first, in other messages or between tags."""
        prompts = [t.body.text for t in takewhile(lambda t: t.role != "assistant", self.turns) if t.role == "user"]
        untagged = (_TAGGED.sub("", text).strip() for text in reversed(prompts))
        return next(filter(None, chain(untagged, reversed(prompts))), "")

    @property
    def conclusion(self) -> StoredTurn | None:
        """The last reply, if it was prose."""
        last = next((turn for turn in reversed(self.turns) if turn.role == "assistant"), None)
        return last if last and last.body.text.strip() and not last.calls else None


def read_transcripts(
    connection: Connection, record: TaskRecord, intent_ids: Collection[str | None], longest: int | None = None
) -> dict[str | None, list[Transcript]]:
    """The conversations of each intent, and under None the planner's. Each text is cut to `longest`."""
    row, task_id = messages.c, record.task.id
    receipts = {receipt.conversation: receipt for receipt in record.receipts}
    requests = grouped(record.charges, lambda charge: charge.conversation)
    calls = select(tool_calls.c.id, tool_calls.c.status).where(*_of_intents(tool_calls, task_id, intent_ids))
    statuses = {call.id: call.status for call in connection.execute(calls)}
    text = row.text if longest is None else func.substr(row.text, 1, longest)
    query = select(text.label("text"), func.length(row.text).label("length"), *(c for c in row if c is not row.text))
    query = query.where(*_of_intents(messages, task_id, intent_ids)).order_by(row.conversation, row.position)

    found: dict[str | None, list[Transcript]] = {id: [] for id in intent_ids}
    asked: dict[str, tuple[str, str | None]] = {}  # the tool and its status, by the id that the model gave its call
    for message in connection.execute(query):
        transcripts, id = found[message.intent_id], message.conversation
        if not transcripts or transcripts[-1].id != id:
            own = requests.get(id, [])
            phase = (own and own[-1].phase) or "normal"
            figures = tally(charge for charge in own if charge.intent_id == message.intent_id)
            transcripts.append(Transcript(id, receipts.get(id), phase, deque(own), figures))
        made = json.loads(message.calls or "[]")
        for index, (call_id, name, _) in enumerate(made):
            asked[call_id] = name, statuses.get(f"{id}/{message.position}/{index}")
        transcripts[-1].turns.append(_turn(message, made, asked, transcripts[-1].unanswered, longest))
    return found


def _turn(
    message: Any, calls: list[Any], asked: dict[str, Any], unanswered: deque[Charge], longest: int | None
) -> StoredTurn:
    marks = json.loads(message.extra or "{}")
    requests = []
    while message.role == "assistant" and unanswered and unanswered[0].started_at <= message.at:
        requests.append(unanswered.popleft())
    hidden = "held_back" if marks.get("unseen") else "masked"
    tool, tool_status = asked.get(marks.get("call_id"), (None, None))
    return StoredTurn(
        position=message.position,
        role=message.role,
        at=message.at,
        body=Excerpt(message.text, message.length - len(message.text)),
        calls=[(name, Excerpt.of(arguments, longest)) for _, name, arguments in calls],
        tool=tool,
        tool_status=tool_status,
        shown=message.shown,
        view="whole" if message.shown is None else "clipped" if message.shown else hidden,
        stop=marks.get("stop"),
        requests=requests,
        pictures=pictures_named(message.extra),
    )


def picture_urls(connection: Connection, task_id: str, transcripts: Iterable[Transcript], room: int) -> dict[str, str]:
    """As many of the first pictures as fit the room, by digest. One takes its room again wherever it is shown."""
    uses = Counter(digest for transcript in transcripts for turn in transcript.turns for _, digest in turn.pictures)
    urls = {}
    for digest, count in uses.items():
        url = Picture("", *read_pictures(connection, task_id, [digest])[digest]).url
        if (room := room - count * len(url)) < 0:
            break
        urls[digest] = url
    return urls


def _of_intents(table: Table, task_id: str, ids: Collection[str | None]) -> list[ColumnElement[bool]]:
    wanted = table.c.intent_id.in_([id for id in ids if id])
    return [table.c.task_id == task_id, or_(wanted, table.c.intent_id.is_(None)) if None in ids else wanted]


def fit_transcripts(
    connection: Connection, task_id: str, intent_ids: list[str | None], room: int, least: int, most: int
) -> tuple[list[str | None], int]:
    """As many of the first intents as fit the room, and the length to cut each of their texts to."""
    row, sizes = messages.c, {id: list[tuple[int, int]]() for id in intent_ids}
    query = select(row.intent_id, func.length(row.text), func.length(row.calls))
    for intent_id, text, calls in connection.execute(query.where(*_of_intents(messages, task_id, intent_ids))):
        sizes[intent_id].append((text, calls or 0))

    def fits(count: int, longest: int) -> bool:
        parts = (size for id in intent_ids[:count] for size in sizes[id])
        return sum(MARKUP_CHARS + min(text, longest) + min(calls, 2 * longest) for text, calls in parts) <= room

    count = largest_fit(0, len(intent_ids), lambda count: fits(count, least)) or 0
    return intent_ids[:count], largest_fit(least, most, lambda longest: fits(count, longest)) or least
