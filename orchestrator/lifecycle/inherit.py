"""The board that a follow-up question starts from: a copy of an earlier task's, with its answer."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from budgets.ledger import DEFAULT_ROLE
from orchestrator.store.database import Database
from orchestrator.store.restore import Stored, restore_task
from orchestrator.store.tasks import TaskRow, find_task
from orchestrator.trees.own_trees import named
from planner.board import Intent
from planner.board_text import shorten
from planner.ending import Phase
from planner.fallback_answer import undone
from planner.follow_up import ANSWER_NAME
from workers.runtime.changes import ChangeStatus
from workers.runtime.stopping import IntentStop

LISTED_UNDONE = 20
LISTED_BYTES = 200


def inherited_state(db: Database, parent_id: str, task_id: str) -> Stored:
    """Copy each intent that learned something, with its notes. None is left open: it was work for another goal."""
    parent, earlier = find_task(db, parent_id), restore_task(db, parent_id)
    noted = {note.intent_id for note in earlier.notes}
    learned = [intent for intent in earlier.intents if intent.learned or intent.id in noted]
    copies = {intent.id: _copy(intent, task_id, number) for number, intent in enumerate(learned, 1)}
    for intent in learned:
        if intent.continues and (continued := copies.get(earlier.intents[intent.continues - 1].id)):
            copies[intent.id].continues = continued.number
    untouched = [intent for intent in undone(earlier.intents) if intent.id not in copies]
    answer = _answer_as_intent(parent, untouched, earlier.intents, task_id, len(copies) + 1)
    notes = [replace(note, intent_id=copies[note.intent_id].id) for note in earlier.notes]
    return Stored([], [*copies.values(), answer], notes)


def _copy(intent: Intent, task_id: str, number: int) -> Intent:
    done = intent.status == "done"
    return Intent(
        number,
        f"{task_id}-{number}",
        intent.description,
        intent.role,
        intent.name,
        item_json=intent.item_json,
        files=intent.files,
        status="done" if done else "partial",
        stop_reason=None if done else IntentStop.EARLIER_TASK,
        result=intent.learned,
        reused_from=intent.id,
    )


def _changes(intents: Sequence[Intent]) -> Iterator[str]:
    """A worker's result may speak of changes that the workspace does not have."""
    words = {ChangeStatus.LANDED: "It changed", ChangeStatus.KEPT: "The workspace lacks its unfinished changes to"}
    for status, start in words.items():
        changes = (intent.changes for intent in intents if intent.changes and intent.changes.status is status)
        if files := sorted({path for each in changes for path in each.files}):
            yield f"{start}: {named(files)}"


def _answer_as_intent(
    parent: TaskRow, untouched: Sequence[Intent], intents: Sequence[Intent], task_id: str, number: int
) -> Intent:
    """On the board, the answer is fenced as a model's text, cut to fit, and there for workers to depend on."""
    # An answer that code built is only the board again.
    lines = [f"Its answer: {parent.answer}"] if parent.phase == Phase.ANSWERED else []
    lines += _changes(intents)
    if untouched:
        lines.append(f"Nothing came of {len(untouched)} of its intents:")
        lines += [f"- {shorten(intent.description, LISTED_BYTES)}" for intent in untouched[:LISTED_UNDONE]]
    return Intent(
        number,
        f"{task_id}-{number}",
        f"The earlier goal, which the present one follows up: {parent.goal}",
        DEFAULT_ROLE,
        ANSWER_NAME,
        status="done",
        result="\n".join(lines),
        reused_from=parent.id,
    )
