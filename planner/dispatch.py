"""Starts the intents that the task can afford, and records how they end."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Protocol

import trio

from budgets.amounts import NOTHING, Amount, Budget
from budgets.ledger import Meter
from budgets.policy.admission import Admission, Obstacle, Setback, admit, within_reach
from budgets.rules import effective_budget
from planner.board import Board, CostClass, Intent, IntentStatus
from planner.follow_up import earlier_tasks
from planner.roles import Role
from workers.metering.task_context import TaskContext
from workers.runtime.assignment import Assignment, Outcome
from workers.runtime.records import Note
from workers.runtime.stopping import IntentStop, StopSignal

PUT_ASIDE: tuple[IntentStatus, IntentStop] = "queued", IntentStop.PROVIDER


class Runner(Protocol):
    """Prepares workers, which may run in this process or on other machines."""

    def prepare(
        self, assignment: Assignment, meter: Meter, stop_signal: StopSignal, on_note: Callable[[Note], None]
    ) -> Callable[[], Awaitable[Outcome]]: ...


@dataclass(eq=False, slots=True)
class Run:
    """One intent while a worker has it."""

    intent: Intent
    meter: Meter
    stop_signal: StopSignal
    work: Callable[[], Awaitable[Outcome]]
    counted_until: float  # on trio's clock, less its waits: the time up to which `intent.seconds_used` is right
    alone: bool  # no other worker has run beside it
    notes_before: int
    spent_before: Amount
    seconds_before: float

    def count_time(self) -> None:
        now = trio.current_time() - self.stop_signal.waits.seconds
        self.intent.seconds_used += now - self.counted_until
        self.counted_until = now


class Dispatcher:
    """Chooses the next intent to start, gives it a meter and a worker, and puts its outcome on the board."""

    def __init__(
        self, context: TaskContext, board: Board, runner: Runner, roles: Mapping[str, Role], concurrency: int
    ) -> None:
        self._context, self._board, self._runner, self._roles = context, board, runner, roles
        self._ledger, self._concurrency = context.ledger, concurrency
        self.running: dict[Meter, Run] = {}
        self.held_back = Admission()  # the answer for the most urgent intent, while a free worker is not given one
        self._announced: set[Obstacle | None] = {None}
        self._setbacks: dict[CostClass | Intent, Setback] = {}
        self._paused: dict[Intent, bool] = {}  # whether each is still owed its one turn ahead of new intents

    @property
    def has_free_workers(self) -> bool:
        return len(self.running) < self._concurrency

    def next(self) -> Run | None:
        """Start the most urgent intent that may start now."""
        if not self.has_free_workers:
            self.held_back = Admission()
        elif not (self._context.queue.waiting and self.running):
            self._requeue_paused()
            ready, refusals = self._ready(), []
            if len(self._roles) > 1:  # the free workers are left to the roles whose models are up
                stalled = {run.intent.role for run in self.running.values() if run.stop_signal.waits.in_outage}
                ready = [intent for intent in ready if intent.role not in stalled]
            for intent in ready:
                if admission := self.admission(intent):
                    self._board.start(intent)
                    return self.take_on(intent)
                refusals.append(admission)
            self._hold_back(next(iter(refusals), Admission()))
        return None

    def _ready(self) -> list[Intent]:
        return self._board.ready()

    def _hold_back(self, admission: Admission) -> None:
        """Say, once for each obstacle, why fewer workers run than were asked for."""
        self.held_back = admission
        if self.running and admission.obstacle not in self._announced:
            self._announced.add(admission.obstacle)
            workers = {"running": len(self.running), "concurrency": self._concurrency}
            self._context.emit("held_back", **workers, **admission.as_data())

    def _requeue_paused(self) -> None:
        """Finish few rather than start many: work that the task's budget cut short goes on first, but only once."""
        for intent, owed in self._paused.items():
            if owed and intent.paused and self.admission(intent):
                self._paused[intent] = False
                self._board.enqueue([intent])
                return

    def admission(self, intent: Intent) -> Admission:
        likes = (intent, intent.cost_class) if self._setbacks else ()
        setbacks = [self._setbacks[like] for like in likes if like in self._setbacks]
        headroom = self._context.queue.largest_hold
        return admit(self._ledger, self.running, intent.role, self._budget(intent), headroom, setbacks)

    def take_on(self, intent: Intent, resumed: Callable[[Assignment], Assignment] = lambda fresh: fresh) -> Run:
        assert intent.conversation is not None
        if intent.stop_reason:
            self._board.take_up(intent)
        budget, stop_signal = self._budget(intent), StopSignal()
        meter = self._ledger.start_intent(budget, intent.role, intent.spent)
        seconds = None if budget.seconds is None else max(budget.seconds - intent.seconds_used, 0)
        assignment = Assignment(intent.id, intent.conversation, intent.role, intent.description, check=intent.check)
        assignment = replace(
            assignment, background=self._background(intent), output_schema=intent.output_schema, seconds=seconds
        )
        assignment = replace(assignment, files=intent.files, noted_files=self._board.noted_files(intent))
        work = self._runner.prepare(resumed(assignment), meter, stop_signal, self._take_note)
        if len(self.running) == 1:
            next(iter(self.running.values())).alone = False
        run = self.running[meter] = Run(
            intent,
            meter,
            stop_signal,
            work,
            trio.current_time(),
            not self.running,
            len(intent.notes),
            intent.spent,
            intent.seconds_used,
        )
        self._context.queue.join(meter)
        self._announce(intent)
        return run

    def settle(self, run: Run, outcome: Outcome, if_halted: tuple[IntentStatus, IntentStop] | None) -> None:
        """A halted run is ended as `if_halted` says, or else left as running for a resume."""
        intent, meter = run.intent, run.meter
        del self.running[meter]
        run.count_time()
        intent.spent = shared_amount(meter.spent)
        if outcome.reason == IntentStop.INTENT_BUDGET and meter.spent == run.spent_before != NOTHING:
            outcome = Outcome("partial", outcome.reason)  # its earlier runs used up its budget, which is no failure
        if outcome.status == "unstarted":
            ran_before = bool(intent.notes or intent.result)  # then its notes make it dearer than others of its class
            self._set_back(run, intent if ran_before else intent.cost_class)
            if ran_before:
                self._board.end(intent, "partial", outcome.reason, "")
            else:
                self._board.enqueue([intent])
        elif outcome.status != "halted":
            got_further = len(intent.notes) > run.notes_before or outcome.text.strip() not in ("", intent.result)
            if not (intent.output_schema and outcome.status == "done"):
                self._keep_earlier_text(intent, outcome.text.strip())
            self._board.end(intent, outcome.status, outcome.reason, outcome.text.strip())
            if intent.paused and not got_further:  # on the same money, its like would get no further either
                self._set_back(run, intent, intent.cost_class)
            elif self._setbacks and not intent.paused:
                self._setbacks.pop(intent.cost_class, None)
            if intent.paused:
                self._paused.setdefault(intent, True)
            if meter.spent.tokens:
                meter.finish(cut_short=intent.paused)
        elif if_halted == PUT_ASIDE:
            intent.seconds_used = run.seconds_before  # a fleet's waits are not known here
            self._board.put_aside(intent)
        elif if_halted:
            self._board.end(intent, *if_halted, "")
        meter.release_all()
        self._context.queue.leave(meter)
        self._announce_end(intent)

    def _announce(self, intent: Intent) -> None:
        description = intent.description[:200]
        self._context.emit("intent_started", intent_id=intent.id, role=intent.role, description=description)

    def _announce_end(self, intent: Intent) -> None:
        spent = {"tokens": intent.spent.tokens, "turns": intent.spent.turns, "cost_nanousd": intent.spent.nanousd}
        ending = {"status": intent.status, "reason": intent.stop_reason, "result": intent.result[:200]}
        self._context.emit("intent_ended", intent_id=intent.id, **ending, **spent)

    def _set_back(self, run: Run, *likes: CostClass | Intent) -> None:
        """Each try stores its opening again, so one that got nowhere is not repeated on the same money."""
        had = within_reach(self._ledger, run.meter.prepaid + run.meter.spent - run.spent_before)
        self._setbacks |= dict.fromkeys(likes, Setback(had, run.alone))

    def _keep_earlier_text(self, intent: Intent, new_text: str) -> None:
        """A later run was told not to repeat an earlier one's closing text, so that must outlive the new one."""
        if intent.result and new_text and intent.result not in new_text:
            text = f"{self._context.texts['earlier-run']} {intent.result}"
            note = Note(self._context.journal.new_id(), "fact", intent.id, "", text, None)
            self._context.journal.write(note)
            self._take_note(note)

    def _take_note(self, note: Note) -> None:
        self._board.take_note(note)
        text = f"{note.title}: {note.text[:200]}" if note.kind == "finding" else note.title or note.text
        self._context.emit(note.kind, intent_id=note.intent_id, text=text[:300], source=note.source)

    def _budget(self, intent: Intent) -> Budget:
        default = self._roles[intent.role].budget
        return effective_budget(intent.budget, default) if intent.budget else default

    @cached_property
    def _earlier_tasks(self) -> dict[Intent, str]:
        return earlier_tasks(self._board.intents)

    def _background(self, intent: Intent) -> list[tuple[str, str]]:
        intents, earlier = self._board.intents, [intent]
        while earlier[-1].continues:
            earlier.append(intents[earlier[-1].continues - 1])
        parts, continuing = [], self._context.texts["continuing-output" if intent.output_schema else "continuing"]
        for run in reversed(earlier):
            lines = knowledge(run) if run is intent else [f"Its intent was: {run.description}", *knowledge(run)]
            parts.append((f"notes of {run.label}", continuing, lines))
        gathered = self._board.gatherer.shown(intent) if intent.gathers or intent.part_of else []
        for other in () if gathered else self._board.inputs(intent):
            heading = f"Result ({other.status}) of: {other.description[:200]}"
            parts.append((f"result of {other.label}", heading, knowledge(other)))
        follows = [
            (f"earlier task {i.label}", text)
            for i, text in self._earlier_tasks.items()
            if i.number not in intent.depends_on
        ]
        return follows + [(id, "\n".join([heading, *lines])) for id, heading, lines in parts if lines] + gathered


@lru_cache(maxsize=4096)
def shared_amount(amount: Amount) -> Amount:
    """The rows of a large table cost a few amounts between them, and need not each keep a copy."""
    return amount


def knowledge(intent: Intent) -> list[str]:
    notes = [
        f"- {note.title + ': ' if note.title else ''}{note.text}{f' ({note.source})' if note.source else ''}"
        for note in intent.notes
    ]
    return [*notes, intent.learned] if intent.learned else notes
