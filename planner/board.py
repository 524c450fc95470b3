"""The board: goals, intents and notes. It is all that the planner knows of the work."""

from __future__ import annotations

import heapq
import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from budgets.amounts import NOTHING, Amount, Budget
from budgets.bounds import utf8_size
from planner.drafts import RowDraft
from planner.records import GoalJudged, IntentEnded, IntentStarted, IntentStatusSet
from planner.row_terms import RowTerms
from workers.models.messages import Json
from workers.runtime.changes import Changes
from workers.runtime.records import Journal, Note, Record
from workers.runtime.stopping import TASK_REASONS, IntentStop

IntentStatus = Literal["queued", "running", "done", "partial", "failed", "blocked", "dropped"]
# Intents that cost alike, so that they wait behind the first of them: their role, the budget that the planner gave
# them, their size to within a factor of two, whether they are shown others' results, and their terms as rows.
CostClass = tuple[str, Budget | None, int, bool, RowTerms | None]
SMALLEST_CLASS_BYTES = 1024
_FRUITLESS = ("failed", "blocked", "dropped")


@dataclass(eq=False, slots=True)
class Intent(Record):
    """One piece of work, which one worker runs at a time."""

    number: int
    id: str
    description: str
    role: str
    name: str | None = None
    priority: int = 0
    depends_on: tuple[int, ...] = ()
    continues: int | None = None
    budget: Budget | None = None
    item_json: str | None = None  # as text, a row takes half the memory
    seed: int | None = None
    row_of: int | None = None  # of a later step: the `for_each` intent whose row it goes on with
    part_of: int | None = None  # the summary for which it takes notes on some of the rows
    gathers: frozenset[int] = frozenset()  # of a summary: the seeds whose rows need only end. It is not stored
    output_schema: Json | None = None
    terms: RowTerms | None = None  # of a row with no tools; like the schema, it is stored only in the task file
    files: tuple[str, ...] = ()  # paths in the workspace, whose text its worker is given
    file_bytes: int = 0  # their size on disk; measured by each process, and not stored
    status: IntentStatus = "queued"
    stop_reason: IntentStop | None = None
    result: str = ""
    conversation: str | None = None
    spent: Amount = NOTHING
    seconds_used: float = 0.0
    reused_from: str | None = None  # the id of what it took its result from, at no cost
    saved: Amount | None = None  # what that result had cost
    reuse_key: str | None = None
    notes: tuple[Note, ...] = ()
    check: str | None = None  # a shell command that must pass before it is done
    changes: Changes | None = None  # known only of an intent that had a tree of its own
    draft: RowDraft | None = None  # under `cheaper`
    model: str | None = None  # that gave its result, under `cheaper`

    @property
    def item(self) -> Any:
        """Its `for_each` item: a path, a row, or None."""
        return json.loads(self.item_json) if self.item_json else None

    @property
    def label(self) -> str:
        return f"i{self.number}"

    @property
    def cost_class(self) -> CostClass:
        size = ((utf8_size(self.description) + self.file_bytes) // SMALLEST_CLASS_BYTES).bit_length()
        return self.role, self.budget, size, bool(self.depends_on or self.continues), self.terms

    @property
    def paused(self) -> bool:
        """Cut short by the task's limits and not by its own, so it goes on if the task can pay."""
        return self.status == "partial" and self.stop_reason in TASK_REASONS

    @property
    def learned(self) -> str:
        """Its closing text without any error, which says nothing of the work. A provider's error is one line."""
        if self.status != "failed":
            return self.result
        return self.result.partition("\n")[2] if self.stop_reason == IntentStop.PROVIDER else ""

    @property
    def has_result(self) -> bool:
        return self.status == "done" or (self.status == "partial" and not self.paused)


@dataclass(eq=False, slots=True)
class Goal(Record):
    """A criterion that the result reports as proven or not."""

    number: int
    text: str
    check: str | None = None
    status: Literal["unproven", "proven", "failed"] = "unproven"
    evidence: str | None = None


class Gatherer(Protocol):
    """Decides for summaries, the intents that depend on a table's rows."""

    def awaited(self, summary: Intent) -> list[Intent] | None:
        """What it must wait for before this is asked again. None if it has nothing to work from."""

    def shown(self, intent: Intent) -> list[tuple[str, str]]:
        """The background of a summary, or of a part of one."""


class RowReview(Protocol):
    """Keeps some intents out of the queue, and decides when each runs and which of its results stands."""

    def holds(self, intent: Intent) -> bool:
        """Whether this ready intent must wait to be enqueued by the review."""

    def takes(self, intent: Intent, status: IntentStatus, reason: IntentStop | None, result: str) -> bool:
        """Whether this ending is the review's, and not the intent's."""

    async def catch_up(self) -> None:
        """Enqueue or end what it can, before more is dispatched."""

    async def close(self) -> None:
        """Nothing more will start."""


class Board:
    """A task's goals, intents and notes, with the queue of intents that are ready. Each change is stored."""

    gatherer: Gatherer  # needed only where an intent `gathers`

    def __init__(self, journal: Journal, goals: Sequence[Goal] = ()) -> None:
        self.journal, self.goals = journal, goals
        self.intents: list[Intent] = []  # number n is at n - 1
        self.notes: list[Note] = []
        self.counts: Counter[str] = Counter()
        self.news = 0  # rises with everything that the planner has not done itself
        self.alarms = 0  # findings and failures
        self.divert: Callable[[Intent], bool] = lambda _: False  # takes a ready intent in place of the queue, if true
        self.reviews: Sequence[RowReview] = ()
        self._watchers: list[Callable[[Intent | Note], None]] = []
        self._knowledge: set[int] = set()
        self._rows_done = 0
        self._by_cost_class: dict[CostClass, list[tuple[int, int]]] = defaultdict(list)
        self._waiting_on: dict[int, set[int]] = {}
        self._dependents: dict[int, list[Intent]] = defaultdict(list)
        self._continued_by: dict[int, list[Intent]] = {}

    @property
    def progress(self) -> int:
        """How many different facts, findings and results there are."""
        return len(self._knowledge) + self._rows_done

    def watch(self, watcher: Callable[[Intent | Note], None]) -> None:
        """Have this called with each new note, and with each intent that is new or has changed its status."""
        self._watchers.append(watcher)

    def intent_id(self, number: int) -> str:
        return f"{self.journal.task_id}-{number}"

    def add(self, intents: Sequence[Intent]) -> None:
        """Take new intents, numbered on from the last, whose dependencies have been checked."""
        for intent in intents:
            self.journal.write(intent)
        self.restore(intents, ())

    def restore(self, intents: Sequence[Intent], notes: Iterable[Note]) -> None:
        self.intents += intents
        self.counts.update(intent.status for intent in intents)
        for intent in intents:
            if intent.continues:
                self._continued_by.setdefault(intent.continues, []).append(intent)
            self._learn_from(intent)
            self._changed(intent)
        for note in notes:
            self.take_note(note)
        self.enqueue([intent for intent in intents if intent.status in ("queued", "blocked")])

    def enqueue(self, intents: Sequence[Intent]) -> None:
        """Open these intents. One that ran before will start again from its notes."""
        for intent in intents:
            if intent.status != "queued":
                self._set(intent, "queued", None)
        for intent in intents:
            if (unmet := self._unmet(intent)) is None:
                self.news += 1
                self._set(intent, "blocked", IntentStop.DEPENDENCY)
                self._block_dependents(intent)
            elif not unmet:
                if not (any(review.holds(intent) for review in self.reviews) or self.divert(intent)):
                    heapq.heappush(self._by_cost_class[intent.cost_class], (-intent.priority, intent.number))
            elif intent.status == "queued":
                self._waiting_on[intent.number] = {other.number for other in unmet}
                for other in unmet:
                    self._dependents[other.number].append(intent)
                for other in unmet:
                    if other.status in _FRUITLESS:
                        self._block_dependents(other)

    def reopen(self, intents: Sequence[Intent]) -> None:
        """Open intents that had ended, and with them whatever they had blocked."""
        intents = [intent for intent in intents if not self.delivered(intent)]  # by one that continued it
        for intent in intents:
            if intent.status == "failed":
                intent.result = intent.learned
                self.journal.write(IntentEnded(intent.id, intent.result, intent.seconds_used, self.journal.now()))
        self.enqueue([*intents, *self._blocked()] if intents else ())

    def ready(self) -> list[Intent]:
        """The next intent of each cost class, most urgent first."""
        return [
            self.intents[number - 1]
            for _, number in sorted(cost_class[0] for cost_class in self._by_cost_class.values() if cost_class)
        ]

    def start(self, intent: Intent) -> None:
        """Start one of those that `ready` gave."""
        self.begin(self.take(intent.cost_class, 1)[0])

    def take(self, cost_class: CostClass, most: int) -> list[Intent]:
        """Take the most urgent of a class off the queue. Each is then to be begun, or enqueued again."""
        queue = self._by_cost_class[cost_class]
        return [self.intents[heapq.heappop(queue)[1] - 1] for _ in range(min(most, len(queue)))]

    def waiting(self, cost_class: CostClass) -> int:
        return len(self._by_cost_class[cost_class])

    def begin(self, intent: Intent) -> None:
        intent.conversation = self.journal.new_id()
        self.journal.write(IntentStarted(intent.id, intent.conversation, self.journal.now()))
        self._set(intent, "running", None)

    def put_aside(self, intent: Intent) -> None:
        """Queue an intent whose provider has stopped the task. It keeps its conversation, for a resume."""
        self.journal.write(IntentEnded(intent.id, intent.result, intent.seconds_used, self.journal.now()))
        self._set(intent, "queued", IntentStop.PROVIDER)

    def take_up(self, intent: Intent) -> None:
        """Go on with an intent that was put aside."""
        self._set(intent, "running", None)

    def end(self, intent: Intent, status: IntentStatus, reason: IntentStop | None, result: str) -> None:
        if any(review.takes(intent, status, reason, result) for review in self.reviews):
            return
        intent.result = result or intent.result
        self.journal.write(IntentEnded(intent.id, intent.result, intent.seconds_used, self.journal.now()))
        self.news += 1
        self._set(intent, status, reason)
        if status == "failed":
            self.alarms += 1
            self._block_dependents(intent)
            return
        self._learn_from(intent)
        if status == "done":
            intent.conversation = None  # it will never go on
        if intent.has_result:
            self._release_dependents(intent)

    def inputs(self, intent: Intent) -> list[Intent]:
        """The intents whose results this one is shown: those that it depends on, and those that continued them."""
        found = [self.intents[number - 1] for number in intent.depends_on]
        for other in found:
            found += self._continued_by.get(other.number, ())
        return [other for other in dict.fromkeys(found) if other is not intent]

    def noted_files(self, intent: Intent) -> list[str]:
        """Those of the intent's files that its own notes cite, or the notes of the intent that it continues."""
        if not intent.files:
            return []
        notes = [*intent.notes, *(self.intents[intent.continues - 1].notes if intent.continues else ())]
        cited = {note.source for note in notes}  # a note on some of its lines does not speak for the whole file
        return [path for path in intent.files if path in cited]

    def take_note(self, note: Note) -> None:
        self.notes.append(note)
        self.intents[int(note.intent_id.rpartition("-")[2]) - 1].notes += (note,)
        self._learn(note.title + note.text)
        self.news += 1
        self.alarms += note.kind == "finding"
        self._changed(note)

    def judge(self, goal: Goal, status: Literal["unproven", "proven", "failed"], evidence: str) -> None:
        goal.status, goal.evidence = status, evidence
        self.journal.write(GoalJudged(goal.number, status, evidence))

    def close_queue(self, dropped: bool) -> None:
        """Nothing more will start. What is queued is dropped, or else left for a resume."""
        self._by_cost_class.clear()
        for intent in self.intents:
            if dropped and intent.status in ("queued", "running"):
                self._set(intent, "dropped", IntentStop.FINISHED)
            elif intent.status == "queued" and self._waiting_on.get(intent.number):
                self._set(intent, "blocked", IntentStop.DEPENDENCY)

    def delivered(self, intent: Intent) -> bool:
        """Whether it has a result, or else what continued it has: in every part, if that was split."""
        if intent.has_result or not (later := self._continued_by.get(intent.number)):
            return intent.has_result
        parts = {(other.description, other.files) for other in later if self.delivered(other)}
        lacking = {other.description for other in later if (other.description, other.files) not in parts}
        return any(description not in lacking for description, _ in parts)

    def _unmet(self, intent: Intent) -> list[Intent] | None:
        """What it must wait for. None for a summary that cannot run."""
        needed = (self.intents[number - 1] for number in intent.depends_on if number != intent.continues)
        unmet = [other for other in needed if other.seed not in intent.gathers and not self.delivered(other)]
        if not intent.gathers:
            return unmet
        self._waiting_on.pop(intent.number, None)
        awaited = unmet or self.gatherer.awaited(intent)
        return None if any(other.status in _FRUITLESS for other in awaited or ()) else awaited

    def _release_dependents(self, intent: Intent) -> None:
        """Open what waited for this intent, or for one that it continues."""
        for dependent in self._dependents.pop(intent.number, ()):
            waiting_on = self._waiting_on.get(dependent.number)
            if waiting_on is not None and intent.number in waiting_on:
                waiting_on.remove(intent.number)
                if not waiting_on:
                    self.enqueue([dependent])
        if intent.continues and self.delivered(earlier := self.intents[intent.continues - 1]):
            self._release_dependents(earlier)
        if not intent.has_result:  # it had blocked them. Those that have another cause are blocked again
            self.enqueue(self._blocked())

    def _blocked(self) -> list[Intent]:
        return [intent for intent in self.intents if intent.status == "blocked"] if self.counts["blocked"] else []

    def _block_dependents(self, intent: Intent) -> None:
        causes = [intent]
        while causes:
            for dependent in self._dependents.pop(cause := causes.pop().number, ()):
                if dependent.gathers:  # one row's failure need not block it
                    if dependent.status == "queued" and cause in self._waiting_on.get(dependent.number, ()):
                        self.enqueue([dependent])
                elif dependent.status == "queued":
                    self._waiting_on.pop(dependent.number, None)
                    self.news += 1
                    self._set(dependent, "blocked", IntentStop.DEPENDENCY)
                    causes.append(dependent)

    def _learn_from(self, intent: Intent) -> None:
        if intent.item_json and intent.status == "done":  # which happens once, so no record of it is needed
            self._rows_done += 1
        elif intent.status != "failed":
            self._learn(intent.result)

    def _learn(self, text: str) -> None:
        if text:
            self._knowledge.add(hash(text))

    def _set(self, intent: Intent, status: IntentStatus, reason: IntentStop | None) -> None:
        self.counts[intent.status] -= 1
        self.counts[status] += 1
        intent.status, intent.stop_reason = status, reason
        self.journal.write(IntentStatusSet(intent.id, status, reason))
        self._changed(intent)

    def _changed(self, item: Intent | Note) -> None:
        for watcher in self._watchers:
            watcher(item)
