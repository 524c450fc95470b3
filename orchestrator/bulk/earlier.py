"""Reads what an earlier task finished, for `--reuse`."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from sqlalchemy import Connection, select

from budgets.amounts import NOTHING, Amount
from budgets.errors import ConfigError
from orchestrator.bulk.reuse_keys import KeyMaker, ReuseKey
from orchestrator.rows.take_up import has_open_batches
from orchestrator.store import schema
from orchestrator.store.database import Database
from orchestrator.store.intent_costs import IntentCosts
from orchestrator.store.restore import read_notes, restore_task
from orchestrator.store.shares import read_shares
from orchestrator.store.tasks import find_task, refuse_pruned
from planner.dispatch import shared_amount
from planner.drafts import RowDraft
from workers.conversation.stored import pictures_named
from workers.runtime.records import Note


class Lookup(NamedTuple):
    """A call of a tool, and what it gave."""

    tool: str
    arguments: str
    result: str
    pictures: list[str]  # their digests


@dataclass(slots=True)
class Finished:
    """The result of an intent that was done, or the draft of one that was not."""

    key: ReuseKey
    result: str
    paid_by: str  # the id of the intent that bought it, which may be of a task before this one
    cost: Amount
    draft: RowDraft | None = None  # under `cheaper`
    model: str | None = None  # that gave it, under `cheaper`. None beside a draft that never became a result
    notes: tuple[Note, ...] = ()
    models: frozenset[str] = frozenset()  # that replied to its worker
    tools: frozenset[str] = frozenset()  # that its worker called
    conversations: frozenset[str] = frozenset()  # in which it called them


def read_finished(db: Database, prefix: str) -> tuple[str, list[Finished]]:
    """Return the task's whole id, and the results of the intents that its file seeded."""
    task, columns = find_task(db, prefix), schema.intents.c
    refuse_pruned(task, "reused")
    if has_open_batches(db, task.id):
        raise ConfigError(
            f"task {task.id} has a batch whose results have not been read, so its rows would be bought twice. "
            f"Let `orchestrate resume {task.id}` read them first."
        )
    is_paid_for = (columns.status == "done") | columns.draft.is_not(None)
    done = select(
        *(columns.id, columns.number, columns.reuse_key, columns.status, columns.draft, columns.model),
        *(columns.result, columns.reused_from, columns.saved_tokens, columns.saved_nanousd),
    ).where(columns.task_id == task.id, is_paid_for, columns.seed.is_not(None))
    finished: list[Finished] = []
    late_keys: list[ReuseKey] = []
    with db.read() as connection:
        has_no_keys = connection.execute(done.where(columns.reuse_key.is_(None)).limit(1)).first()
    if has_no_keys:
        seeded = [intent for intent in restore_task(db, task.id).intents if intent.seed is not None]
        late_keys = list(KeyMaker(json.loads(task.spec), None).keys(seeded))
    with db.read() as connection:
        spent, notes = IntentCosts(connection, task.id), defaultdict(list)
        for note in read_notes(connection, task.id):
            notes[note.intent_id].append(note)
        for row in connection.execute(done.order_by(columns.number)):
            result, paid_by = row.result or "", row.reused_from or row.id
            key = ReuseKey.parse(row.reuse_key) if row.reuse_key else late_keys[row.number - 1]
            cost = shared_amount(spent.of(row.number) + Amount(row.saved_tokens or 0, 0, row.saved_nanousd or 0))
            draft = RowDraft.from_json(row.draft)
            if row.status == "done":
                finished.append(Finished(key, result, paid_by, cost, draft, row.model, tuple(notes.get(row.id, ()))))
            elif draft and draft.text is not None:
                finished.append(Finished(key, draft.text, paid_by, cost, draft._replace(replaced=False)))
        _add_models(connection, finished)
        _add_tool_calls(connection, finished)
    return task.id, finished


def _add_models(connection: Connection, finished: Collection[Finished]) -> None:
    usage, task_ids = schema.llm_usage.c, {_task_of(result) for result in finished}
    replies = select(usage.task_id, usage.intent_id, usage.shared_by, usage.model)
    replies = replies.where(usage.task_id.in_(task_ids), usage.status == "ok")
    with_model = cache(lambda models, model: models | {model})  # so that 100,000 results share a few sets
    by_intent = dict.fromkeys((result.paid_by for result in finished), frozenset[str]())
    for task_id, first, shared_by, model in connection.execute(replies, execution_options={"yield_per": 1000}):
        for intent_id, _ in read_shares(task_id, first, shared_by, NOTHING):
            if intent_id in by_intent:
                by_intent[intent_id] = with_model(by_intent[intent_id], model)
    for result in finished:
        result.models = by_intent[result.paid_by]
        if result.model or result.draft:  # two models were asked. One that only drafted is for `cheaper` to judge
            is_kept = result.draft and not result.draft.replaced
            result.models = frozenset() if is_kept else with_model(frozenset(), result.model)


def _add_tool_calls(connection: Connection, finished: Collection[Finished]) -> None:
    calls, by_intent = schema.tool_calls.c, defaultdict(list)
    task_ids = {_task_of(result) for result in finished}
    ran = select(calls.intent_id, calls.name, calls.id).where(calls.task_id.in_(task_ids), calls.status != "refused")
    for intent_id, name, id in connection.execute(ran):
        by_intent[intent_id].append((name, id.partition("/")[0]))
    for result in finished:
        if called := by_intent.get(result.paid_by):
            result.tools, result.conversations = map(frozenset, zip(*called, strict=True))


def read_lookups(db: Database, result: Finished, tools: Collection[str]) -> list[Lookup]:
    """Return the calls of these tools that led to a result. There are none if their text has been pruned."""
    messages, lookups = schema.messages.c, []
    query = select(messages.role, messages.text, messages.calls, messages.extra).where(
        messages.task_id == _task_of(result), messages.conversation.in_(result.conversations)
    )
    asked: dict[str, tuple[str, str]] = {}
    with db.read() as connection:
        for row in connection.execute(query.order_by(messages.conversation, messages.position)):
            asked |= {id: (name, arguments) for id, name, arguments in json.loads(row.calls or "[]")}
            call = asked.get(json.loads(row.extra or "{}").get("call_id")) if row.role == "tool" else None
            if call and call[0] in tools:
                lookups.append(Lookup(*call, row.text, [digest for _, digest in pictures_named(row.extra)]))
    return lookups


def _task_of(result: Finished) -> str:
    return result.paid_by.rpartition("-")[0]
