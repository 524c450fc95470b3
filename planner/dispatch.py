"""Starts the intents that the task can afford, and records how they end."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Protocol

import trio

from budgets.amounts import NOTHING, Amount, Budget
from budgets.ledger import Meter
from budgets.policy.admission import admits
from budgets.rules import effective_budget
from planner.board import Board, CostClass, Intent, Status
from planner.roles import Role
from workers.assignment import Assignment, Outcome
from workers.records import Note
from workers.stopping import IntentStop, StopSignal
from workers.task_context import TaskContext

PUT_ASIDE: tuple[Status, str] = "queued", IntentStop.PROVIDER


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
    endings_before: int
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
        self._starved: set[CostClass | Intent] = set()  # those whose first call could not be held
        self._too_little: dict[CostClass | Intent, Amount] = {}  # what a run had all to itself, and got nowhere with
        self._endings = 0
        self._put_back: dict[Intent, tuple[int, int]] = {}  # how many times, and the endings before the last try
        self._paused: dict[Intent, bool] = {}  # whether each is still owed its one turn ahead of new intents

    @property
    def has_free_workers(self) -> bool:
        return len(self.running) < self._concurrency

    def next(self) -> Run | None:
        """Start the most urgent intent that may start now."""
        if self.has_free_workers and not (self._context.queue.waiting and self.running):
            self._requeue_paused()
            ready = self._board.ready()
            if len(self._roles) > 1:  # the free workers are left to the roles whose models are up
                stalled = {run.intent.role for run in self.running.values() if run.stop_signal.waits.in_outage}
                ready = [intent for intent in ready if intent.role not in stalled]
            if self._put_back:
                ready.sort(key=self._tried_lately)
            for intent in ready:
                if not (self.running and self._tried_lately(intent)) and self.affordable(intent):
                    self._board.start(intent)
                    return self.take_on(intent)
        return None

    def _tried_lately(self, intent: Intent) -> bool:
        """Each try stores its opening again, so one that cannot be paid for is tried ever less often."""
        times, endings = self._put_back.get(intent, (0, 0))
        return times > 1 and self._endings < endings + (1 << times)

    def _requeue_paused(self) -> None:
        """Finish few rather than start many: work that the task's budget cut short goes on first, but only once."""
        for intent, owed in self._paused.items():
            if owed and intent.paused and self.affordable(intent):
                self._paused[intent] = False
                self._board.enqueue([intent])
                return

    def affordable(self, intent: Intent) -> bool:
        for like in (intent, intent.cost_class) if self._too_little else ():
            if like in self._too_little and self._too_little[like].covers(self._ledger.spendable):
                return False
        headroom = self._context.queue.largest_hold
        return self._starved.isdisjoint((intent, intent.cost_class)) and admits(
            self._ledger, self.running, intent.role, self._budget(intent), headroom
        )

    def funds_came_back(self) -> None:
        self._endings += 1
        self._starved.clear()

    def take_on(self, intent: Intent, resumed: Callable[[Assignment], Assignment] = lambda fresh: fresh) -> Run:
        assert intent.conversation is not None
        if intent.stop_reason:
            self._board.take_up(intent)
        budget, stop_signal = self._budget(intent), StopSignal()
        meter = self._ledger.start_intent(budget, intent.role, intent.spent)
        seconds = None if budget.seconds is None else max(budget.seconds - intent.seconds_used, 0)
        assignment = Assignment(intent.id, intent.conversation, intent.role, intent.description)
        assignment = replace(
            assignment, background=self._background(intent), output_schema=intent.output_schema, seconds=seconds
        )
        assignment = replace(assignment, files=intent.files, noted_files=self._board.noted_files(intent))
        work = self._runner.prepare(resumed(assignment), meter, stop_signal, self._take_note)
        run = self.running[meter] = Run(
            intent,
            meter,
            stop_signal,
            work,
            trio.current_time(),
            self._endings,
            len(intent.notes),
            intent.spent,
            intent.seconds_used,
        )
        self._context.queue.join(meter)
        description = intent.description[:200]
        self._context.emit("intent_started", intent_id=intent.id, role=intent.role, description=description)
        return run

    def settle(self, run: Run, outcome: Outcome, if_halted: tuple[Status, str] | None) -> None:
        """A halted run is ended as `if_halted` says, or else left as running for a resume."""
        intent, meter = run.intent, run.meter
        del self.running[meter]
        run.count_time()
        intent.spent = _shared(meter.spent)
        times, _ = self._put_back.pop(intent, (0, 0))
        if outcome.reason == IntentStop.INTENT_BUDGET and meter.spent == run.spent_before != NOTHING:
            outcome = Outcome("partial", outcome.reason)  # its earlier runs used up its budget, which is no failure
        if outcome.status == "unstarted":
            self._put_back[intent] = times + 1, run.endings_before
            ran_before = bool(intent.notes or intent.result)  # then its notes make it dearer than others of its class
            if run.endings_before == self._endings:
                self._starved.add(intent if ran_before else intent.cost_class)
            if ran_before:
                self._board.end(intent, "partial", outcome.reason, "")
            else:
                self._board.enqueue([intent])
        elif outcome.status != "halted":
            got_further = len(intent.notes) > run.notes_before or outcome.text.strip() not in ("", intent.result)
            if not (intent.output_schema and outcome.status == "done"):
                self._keep_earlier_text(intent, outcome.text.strip())
            self._board.end(intent, outcome.status, outcome.reason, outcome.text.strip())
            if got_further or not intent.paused:
                self.funds_came_back()
            elif run.endings_before == self._endings:  # on the same money, its like would get no further either
                self._starved |= {intent, intent.cost_class}
            if intent.paused and not (got_further or self.running):
                had = self._ledger.spendable + meter.spent - run.spent_before
                self._too_little |= {intent: had, intent.cost_class: had}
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
        spent = {"tokens": meter.spent.tokens, "turns": meter.spent.turns, "cost_nanousd": meter.spent.nanousd}
        ending = {"status": intent.status, "reason": intent.stop_reason, "result": intent.result[:200]}
        self._context.emit("intent_ended", intent_id=intent.id, **ending, **spent)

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

    def _background(self, intent: Intent) -> list[tuple[str, str]]:
        intents, earlier = self._board.intents, [intent]
        while earlier[-1].continues:
            earlier.append(intents[earlier[-1].continues - 1])
        parts, continuing = [], self._context.texts["continuing-output" if intent.output_schema else "continuing"]
        for run in reversed(earlier):
            lines = _knowledge(run) if run is intent else [f"Its intent was: {run.description}", *_knowledge(run)]
            parts.append((f"notes of {run.label}", continuing, lines))
        for other in self._board.inputs(intent):
            heading = f"Result ({other.status}) of: {other.description[:200]}"
            parts.append((f"result of {other.label}", heading, _knowledge(other)))
        return [(id, "\n".join([heading, *lines])) for id, heading, lines in parts if lines]


@lru_cache(maxsize=4096)
def _shared(amount: Amount) -> Amount:
    """The rows of a large table cost a few amounts between them, and need not each keep a copy."""
    return amount


def _knowledge(intent: Intent) -> list[str]:
    notes = [
        f"- {note.title + ': ' if note.title else ''}{note.text}{f' ({note.source})' if note.source else ''}"
        for note in intent.notes
    ]
    return [*notes, intent.learned] if intent.learned else notes
