"""All that is stored of one task but its messages, as of one moment."""

from __future__ import annotations

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Table, func, select

from budgets.errors import ConfigError
from orchestrator.store import schema
from orchestrator.store.database import Database, utc_now
from orchestrator.store.locks import is_locked
from orchestrator.store.records import read_goal, read_intent
from orchestrator.store.restore import read_notes
from orchestrator.store.tasks import TaskRow, find_task
from orchestrator.views.audit.scope import AuditScope
from orchestrator.views.audit.usage import Figures, read_audit
from orchestrator.views.report.charges import PLANNER, Charge, grouped, read_charges, tally
from planner.board import Goal, Intent
from workers.models.messages import Json
from workers.runtime.records import Note, NoteKind

SHARED_CHARS = 40  # how much is shown of what the descriptions of one for_each all start with


class Event(NamedTuple):
    """A row of `events`."""

    kind: str
    intent_id: str | None
    at: datetime
    data: Json


class StoredReceipt(NamedTuple):
    """What went into one compiled prompt."""

    intent_id: str | None
    conversation: str | None  # None for a role's system prompt
    role: str
    digest: str
    total_tokens: int
    limit_tokens: int | None
    admitted: list[str]
    dropped: dict[str, str]  # why, by contribution
    degraded: dict[str, str]
    text: str | None  # of a system prompt

    @property
    def cuts(self) -> list[tuple[str, str, str]]:
        """What happened, to which contribution, and why."""
        kinds = {"dropped": self.dropped, "degraded": self.degraded}
        return [(kind, id, why) for kind, reasons in kinds.items() for id, why in reasons.items()]


class Relative(NamedTuple):
    """A task that `ask` links to this one."""

    task_id: str
    goal: str
    status: str


@dataclass(frozen=True)
class TaskRecord:
    """One task as the database had it at `read_at`, without its messages."""

    task: TaskRow
    live: bool  # a process holds its lock
    read_at: datetime
    goals: list[Goal]
    intents: list[Intent]
    notes: list[Note]
    charges: list[Charge]
    events: list[Event]
    top_ups: list[Any]
    receipts: list[StoredReceipt]
    labels: dict[str, str]
    parent: Relative | None  # the task that this one asks about
    follow_ups: list[Relative]
    total: Figures
    skipped: dict[str, int]  # how many rows or files got no intent, by reason

    @property
    def status(self) -> str:
        return "owner_died" if self.task.status == "running" and not self.live else str(self.task.status)

    @cached_property
    def ending(self) -> Json:
        """The last task_ended event's data, unless the task has gone on since."""
        endings = [event.data for event in self.events if event.kind == "task_ended"]
        return endings[-1] if endings and self.task.status != "running" else {}

    @cached_property
    def charges_by_intent(self) -> dict[str | None, list[Charge]]:
        shares = (share for charge in self.charges for share in charge.shares(self.task.id))
        return grouped(shares, lambda charge: charge.spender)

    @cached_property
    def _shared_lengths(self) -> dict[int | None, int]:
        """For each for_each, how many characters to leave off the start of its descriptions."""
        descriptions: dict[int | None, set[str]] = defaultdict(set)
        for intent in self.intents:
            if intent.seed is not None:
                descriptions[intent.seed].add(intent.description)
        return {seed: _length_to_drop(list(texts)) for seed, texts in descriptions.items() if len(texts) > 1}

    def own_text(self, intent: Intent) -> str:
        """An intent's description, less a long start that it shares with the other items of its for_each."""
        shared = self._shared_lengths.get(intent.seed)
        return f"… {intent.description[shared:]}" if shared else intent.description

    def figures_of(self, intent: Intent | None) -> Figures:
        """What an intent spent, or the planner if it is None."""
        return tally(self.charges_by_intent.get(intent.id if intent else None, ()))

    def pack_of(self, intent: Intent) -> list[str]:
        """The labels of the rows in the last request that this one shared. The first of them has the transcript."""
        packs = [charge.shared_by for charge in self.charges_by_intent.get(intent.id, ()) if charge.shared_by]
        return [f"i{number}" for number, _ in json.loads(packs[-1])] if packs else []

    def notes_of(self, kind: NoteKind) -> list[Note]:
        notes = [note for note in self.notes if note.kind == kind]
        if kind == "artifact":  # saving one again replaces it
            return list({(note.intent_id, note.title): note for note in notes}.values())
        return notes

    def system_prompts(self, intent: Intent | None) -> list[StoredReceipt]:
        role = intent.role if intent else PLANNER
        # An outside agent's is empty here, and opens its conversation.
        return [r for r in self.receipts if r.conversation is None and r.role == role and r.total_tokens]

    @cached_property
    def agent_roles(self) -> set[str]:
        """The roles that outside agents played."""
        return {r.role for r in self.receipts if r.conversation is None and not r.total_tokens}

    @cached_property
    def exits(self) -> dict[str | None, Json]:
        """For each intent of an outside agent, how its latest run's program ended."""
        return {event.intent_id: event.data for event in self.events if event.kind == "agent_exited"}

    def find_intent(self, reference: str) -> Intent | None:
        """The intent with this label, number, id or name, or None for `planner`."""
        text = reference.strip()
        if text.casefold() == PLANNER:
            return None
        label = f"i{int(number[1])}" if (number := re.fullmatch(r"[iI]?([0-9]{1,9})", text)) else None
        found = [intent for intent in self.intents if intent.label == label or intent.id == text]
        found = found or [intent for intent in self.intents if intent.name == text]
        if len(found) > 1:
            labels = ", ".join(intent.label for intent in found[:10])
            raise ConfigError(f"Several intents are named {text!r}, such as {labels}. Give one of those.")
        if not found:
            choices = f"i1 to i{len(self.intents)}, an intent's name, or " if self.intents else ""
            raise ConfigError(f"Task {self.task.id} has no intent {text!r}. Give {choices}`{PLANNER}`.")
        return found[0]


def _length_to_drop(texts: list[str]) -> int:
    shared = os.path.commonprefix(texts)  # noqa: RUF071 (these are not paths)
    if len(shared) <= SHARED_CHARS:
        return 0
    # What is kept begins at a line or else at a word, if it can.
    start = len(shared) - SHARED_CHARS
    return shared.rfind("\n", start) + 1 or shared.find(" ", start) + 1 or start


@contextmanager
def reading(db: Database, prefix: str | None) -> Iterator[tuple[TaskRecord, Connection]]:
    """The record, and a connection that sees the same moment, from which to read its messages."""
    task_id = find_task(db, prefix).id
    live = is_locked(db, task_id)
    with db.read() as connection:
        task = connection.execute(select(schema.tasks).where(schema.tasks.c.id == task_id)).one()
        # Probed before and after, so that a task that ends or starts meanwhile is not taken for dead.
        live = task.status == "running" and (live or is_locked(db, task_id))
        yield _read(connection, task, live), connection


def _read(connection: Connection, task: TaskRow, live: bool) -> TaskRecord:
    def rows(table: Table, order: str = "id") -> list[Any]:
        return list(connection.execute(select(table).where(table.c.task_id == task.id).order_by(table.c[order])))

    def relatives(where: ColumnElement[bool]) -> list[Relative]:
        query = select(tasks.c.id, tasks.c.goal, tasks.c.status).where(where).order_by(tasks.c.created_at)
        return [Relative(*row) for row in connection.execute(query)]

    tasks, skipped = schema.tasks, schema.skipped_items.c
    intents = {row.id: read_intent(row._mapping) for row in rows(schema.intents, "number")}
    skips = select(skipped.reason, func.count()).where(skipped.task_id == task.id).group_by(skipped.reason)
    notes = read_notes(connection, task.id)
    for note in notes:
        if note.intent_id in intents:
            intents[note.intent_id].notes += (note,)
    # Each resume stores the system prompts again.
    receipts = {(row.conversation, row.role, row.digest): _receipt(row) for row in rows(schema.prompt_receipts)}
    return TaskRecord(
        task=task,
        live=live,
        read_at=utc_now(),
        goals=[read_goal(row) for row in rows(schema.goals, "number")],
        intents=list(intents.values()),
        notes=notes,
        charges=read_charges(connection, task.id),
        events=[Event(row.kind, row.intent_id, row.at, json.loads(row.data)) for row in rows(schema.events)],
        top_ups=rows(schema.top_ups),
        receipts=list(receipts.values()),
        labels={row.name: row.value for row in rows(schema.labels, "name")},
        parent=next(iter(relatives(tasks.c.id == task.parent_id)), None),
        follow_ups=relatives(tasks.c.parent_id == task.id),
        total=read_audit(connection, [], AuditScope(task.id)).total,
        skipped={row[0]: row[1] for row in connection.execute(skips.order_by(func.count().desc()))},
    )


def _receipt(row: Any) -> StoredReceipt:
    parsed = {name: json.loads(getattr(row, name)) for name in ("admitted", "dropped", "degraded")}
    return StoredReceipt(*(parsed.get(name, getattr(row, name)) for name in StoredReceipt._fields))
