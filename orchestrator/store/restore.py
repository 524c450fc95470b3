"""Reads a task's state back from its rows."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Connection, func, select

from budgets.amounts import NOTHING, Amount
from orchestrator.store import schema
from orchestrator.store.database import Database
from orchestrator.store.records import NOTE_COLUMNS, read_goal, read_intent, read_note
from orchestrator.store.shares import share_corrections
from orchestrator.store.spend import spend_by
from orchestrator.task.seeds import ItemReport
from planner.board import Goal, Intent
from planner.dispatch import PUT_ASIDE
from planner.ending import Phase, StopReason
from workers.conversation.stored import pictures_named
from workers.runtime.records import Note

MEASURED = ("cheaper", "models")  # fields of a result, which its `task_ended` event keeps


@dataclass(frozen=True)
class History:
    """A conversation that was under way."""

    messages: Sequence[Mapping[str, Any]]
    lost_calls: frozenset[str]
    side_messages: Sequence[Mapping[str, Any]] = ()  # of the conversations that its intent began beside it


@dataclass(frozen=True)
class StoredEnding:
    """An ending that has been paid for, so that a resume makes no further call."""

    reason: StopReason
    answer: str | None  # None if the wrap-up may have been billed and its reply was lost


@dataclass(frozen=True)
class Stored:
    """The state that a run starts from."""

    goals: list[Goal]
    intents: list[Intent]
    notes: list[Note] = field(default_factory=list)
    histories: Mapping[str, History] = field(default_factory=dict)  # by the id of each running intent
    spent: Amount = NOTHING
    planner_spent: Amount = NOTHING
    priced: bool = True
    answered: frozenset[str] = frozenset()  # the names of the models that have replied
    ending: StoredEnding | None = None
    earlier_answer: str | None = None  # the planner's, before a top-up
    items: ItemReport = field(default_factory=ItemReport)  # of a new task


def restore_task(db: Database, task_id: str) -> Stored:
    usage = schema.llm_usage
    with db.read() as connection:
        spent = spend_by(connection, lambda table: table.c.task_id == task_id, lambda table: table.c.intent_id)
        for _, intent_id, part in share_corrections(connection, usage.c.task_id == task_id):
            spent[intent_id,] = spent.get((intent_id,), NOTHING) + part
        of_task = schema.intents.c.task_id == task_id
        rows = connection.execute(select(schema.intents).where(of_task).order_by(schema.intents.c.number)).mappings()
        intents = [read_intent(row, spent.get((row["id"],), NOTHING)) for row in rows]
        goals = select(schema.goals).where(schema.goals.c.task_id == task_id).order_by(schema.goals.c.number)
        for intent in intents:
            if (intent.status, intent.stop_reason) == PUT_ASIDE:
                intent.status = "running"
        running = [intent for intent in intents if intent.status == "running"]
        calls = select(usage.c.id).where(usage.c.task_id == task_id).limit(1)
        return Stored(
            goals=[read_goal(row) for row in connection.execute(goals)],
            intents=intents,
            notes=read_notes(connection, task_id),
            histories={i.id: read_history(connection, task_id, i.conversation or "") for i in running},
            spent=sum(spent.values(), NOTHING),
            planner_spent=spent.get((None,), NOTHING),
            priced=connection.scalar(calls.where(usage.c.cost_nanousd.is_(None))) is None,
            answered=models_that_answered(connection, task_id),
            ending=_ending(connection, task_id),
            earlier_answer=_earlier_answer(connection, task_id),
        )


def models_that_answered(connection: Connection, task_id: str) -> frozenset[str]:
    usage = schema.llm_usage.c
    return frozenset(
        connection.scalars(select(usage.model).where(usage.task_id == task_id, usage.status == "ok").distinct())
    )


def _earlier_answer(connection: Connection, task_id: str) -> str | None:
    top_ups = schema.top_ups.c
    answers = select(top_ups.earlier_answer).where(top_ups.task_id == task_id, top_ups.earlier_answer.is_not(None))
    answer: str | None = connection.scalar(answers.order_by(top_ups.id.desc()).limit(1))
    return answer


def _ending(connection: Connection, task_id: str) -> StoredEnding | None:
    tasks = schema.tasks.c
    task = connection.execute(select(tasks.phase, tasks.answer).where(tasks.id == task_id)).one()
    usage, top_ups, events = schema.llm_usage.c, schema.top_ups.c, schema.events.c
    # The row's stop reason will not do: an interruption that came after the answer has replaced it.
    steps = select(events.data).where(events.task_id == task_id).order_by(events.id.desc()).limit(1)
    if task.phase == Phase.ANSWERED:
        last = connection.scalar(steps.where(events.kind.in_(("phase", "task_started"))))
        step = json.loads(last or "{}")
        last_round = step.get("phase") in (Phase.WRAP_UP, Phase.CLOSING)
        return StoredEnding(StopReason(step["reason"]) if last_round else StopReason.FINISHED, task.answer)
    reopened = connection.scalar(select(func.max(top_ups.id)).where(top_ups.task_id == task_id))
    billed = (usage.task_id == task_id) & (usage.phase == "wrap_up") & (usage.status != "error")
    if connection.scalar(select(usage.id).where(billed, usage.id > (reopened or "")).limit(1)) is None:
        return None
    phase = connection.execute(steps.where(events.kind == "phase")).scalar_one()
    return StoredEnding(StopReason(json.loads(phase)["reason"]), None)


def last_reported(db: Database, task_id: str) -> dict[str, Any]:
    """The fields of the result that only the run which ended a task could give."""
    events = schema.events.c
    endings = select(events.data).where(events.task_id == task_id, events.kind == "task_ended")
    with db.read() as connection:
        ending = json.loads(connection.scalar(endings.order_by(events.id.desc()).limit(1)) or "{}")
    return {name: ending.get(name, []) for name in ("warnings", *MEASURED)}


def read_notes(connection: Connection, task_id: str) -> list[Note]:
    notes = []
    for kind, (name, _, _) in NOTE_COLUMNS.items():
        table = schema.metadata.tables[name]
        rows = connection.execute(select(table).where(table.c.task_id == task_id)).mappings()
        notes += [read_note(kind, row) for row in rows]
    return sorted(notes, key=lambda note: note.id)


def read_pictures(connection: Connection, task_id: str, digests: Sequence[str]) -> dict[str, tuple[str, str]]:
    """The media type and the data of each of these pictures."""
    pictures = schema.pictures
    rows = connection.execute(select(pictures).where(pictures.c.task_id == task_id, pictures.c.digest.in_(digests)))
    return {row.digest: (row.media_type, row.data) for row in rows}


def read_history(connection: Connection, task_id: str, conversation: str) -> History:
    messages, calls = schema.messages, schema.tool_calls
    of_conversation = select(messages).where(messages.c.task_id == task_id, messages.c.conversation == conversation)
    lost = select(calls.c.id).where(calls.c.task_id == task_id, calls.c.status.in_(("unknown", "running")))
    rows = connection.execute(of_conversation.order_by(messages.c.position)).mappings()
    if not (stored := [dict(row) for row in rows]):
        return History([], frozenset())
    for row in stored:
        if digests := [digest for _, digest in pictures_named(row["extra"])]:
            row["pictures"] = read_pictures(connection, task_id, digests)
    of_intent = select(messages).where(messages.c.task_id == task_id, messages.c.intent_id == stored[0]["intent_id"])
    beside = of_intent.where(messages.c.conversation != conversation, messages.c.at >= stored[0]["at"])
    rows = connection.execute(beside.order_by(messages.c.conversation, messages.c.position)).mappings()
    side_messages = [dict(row) for row in rows]
    return History(stored, frozenset(connection.scalars(lost)), side_messages)
