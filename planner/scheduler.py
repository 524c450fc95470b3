"""Runs a task from its first intent to its answer."""

from __future__ import annotations

import math
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Literal

import trio

from budgets.amounts import UNLIMITED_FROM
from budgets.prompt import PromptTooLarge
from budgets.rules import time_reserve, wind_down_after
from planner.board import Board, Intent, Status
from planner.dispatch import Dispatcher, Run
from planner.goals import GoalJudge
from planner.round_prompt import Kind
from planner.rounds import Planner
from planner.wakeups import Wakeups
from workers.agent.agent import StageFailed
from workers.agent.notes import Note
from workers.assignment import Assignment, Outcome
from workers.models.base import ModelError
from workers.nurseries import background
from workers.records import StorageError
from workers.stopping import StopSignal
from workers.task_context import TaskContext

BUDGET_REASONS = ("token_budget", "turn_budget", "usd_budget", "pool", "deadline")
ABORT_REASONS = ("interrupted", "provider_error", "storage_error")
SETTLE_SECONDS = {"interrupted": 5.0, "provider_error": 30.0, "storage_error": 30.0}
FAILED_ROUNDS = 3  # in a row, with nothing else to do; the task then stops, to be resumed

Phase = Literal["working", "write_back", "wrap_up", "closing", "answered"]


@dataclass(frozen=True, slots=True)
class Stop:
    reason: str
    error: str | None = None


class Scheduler:
    def __init__(
        self, context: TaskContext, board: Board, dispatcher: Dispatcher, judge: GoalJudge, planner: Planner | None
    ):
        self._context, self._ledger, self._board = context, context.ledger, board
        self._dispatcher, self._judge, self._planner = dispatcher, judge, planner
        self._wakeups = Wakeups(planner, board, context.ledger) if planner else None
        self.phase: Phase = "working"
        self._stop: Stop | None = None
        self._changed = trio.Event()
        self._round: StopSignal | None = None  # of the planner round under way
        self._round_unpaid = False
        self._failed_rounds = 0
        self._limit = trio.CancelScope()  # cuts off whatever the current phase still has running
        self._started_at = trio.current_time() - context.ledger.seconds
        self._deadline = self._started_at + (context.ledger.task.seconds or math.inf)
        self.look_for_funds: Callable[[], Awaitable[None]] | None = None  # where others may have given some back
        dispatcher.on_note = self._take_note

    async def run(self, resumed: Mapping[Intent, Callable[[Assignment], Assignment]]) -> Stop:
        """`resumed` has the intents that were running when the last process ended."""
        runs = [self._dispatcher.take_on(intent, restore) for intent, restore in resumed.items()]
        if self._planner:
            self._planner.board_changed()
        self._wind_down_if_due()  # a resumed task may be out of time already
        async with background() as watchers:
            watchers.start_soon(self._watch_deadline)
            with self._limit:
                async with trio.open_nursery() as nursery:
                    for run in runs:
                        nursery.start_soon(self._work, run)
                    await self._steer(nursery)
        assert self._stop is not None
        if self._stop.reason not in ABORT_REASONS:
            self._board.close_queue(dropped=self._stop.reason == "finished")
            if self._stop.reason != "finished":
                await self._conclude()
        self.count_time()
        return self._stop

    def abort(self, reason: str, error: str | None = None) -> None:
        """Stop with no write-back and no wrap-up, so that a resume can go on. Calls in flight get time to settle."""
        if not (self._planner and self._planner.answer) and not (self._stop and self._stop.reason in ABORT_REASONS):
            self._stop = Stop(reason, error and self._context.redact(error))
        self._limit.deadline = min(self._limit.deadline, trio.current_time() + SETTLE_SECONDS[reason])
        for stop_signal in self._stop_signals():
            stop_signal.halt(reason)
        self._changed.set()

    def count_time(self) -> None:
        self._ledger.seconds = trio.current_time() - self._started_at

    async def _steer(self, nursery: trio.Nursery) -> None:
        dispatcher, queue = self._dispatcher, self._context.queue
        while self._stop is None:
            self._changed = trio.Event()
            while run := dispatcher.next():
                nursery.start_soon(self._work, run)
            ready = self._board.ready()
            if self._round is None and not dispatcher.running:
                await self._when_idle(nursery, ready)
                continue
            workers_idle = dispatcher.has_free_workers and not ready
            if self._round is None and self._worth_a_round(workers_idle):
                self._start_round(nursery)
            # An intent that is kept back only by others' holds may be admitted when any call settles.
            queue.on_change = self._changed.set if dispatcher.has_free_workers else lambda: None
            await self._changed.wait()

    def _worth_a_round(self, workers_idle: bool) -> bool:
        wakeups = self._wakeups
        if not wakeups or self._round_unpaid or self._context.queue.waiting:
            return False
        return wakeups.due_while_working(workers_idle) and self._ledger.state().dispatch

    async def _when_idle(self, nursery: trio.Nursery, ready: list[Intent]) -> None:
        """Nothing runs and nothing could be started."""
        paused = [intent for intent in self._board.intents if intent.paused] if self._board.counts["partial"] else []
        if affordable := [intent for intent in paused if self._dispatcher.affordable(intent)]:
            self._board.enqueue(affordable[:1])
        elif ready or paused or self._round_unpaid:
            before = self._ledger.spendable
            if self._planner:
                await self._planner.tighten_reserve()
            if self.look_for_funds:
                await self.look_for_funds()
            if not before.covers(self._ledger.spendable):
                self._funds_came_back()
            else:
                self._end(self._what_ran_out())
        elif self._wakeups and self._wakeups.has_news:
            self._start_round(nursery)
        else:
            self._end("stalled" if self._wakeups and self._wakeups.stalled else "all_done")

    def _funds_came_back(self) -> None:
        self._round_unpaid = False
        self._dispatcher.funds_came_back()

    def _what_ran_out(self) -> str:
        ledger = self._ledger
        need = ledger.estimate().at_least(self._context.queue.largest_hold)
        capped = [index for index in range(3) if ledger.limit[index] < UNLIMITED_FROM]
        tightest = min(capped, key=lambda index: ledger.spendable[index] / max(need[index], 1), default=0)
        return "pool" if ledger.limit[tightest] < ledger.cap[tightest] else BUDGET_REASONS[tightest]

    def _end(self, reason: str) -> None:
        """Dispatch stops, for good."""
        if self._stop is None:
            self._stop = Stop(reason)
            self._changed.set()
            if reason in BUDGET_REASONS:
                self._ledger.begin_wrapup()
                self._enter("write_back")

    def _enter(self, phase: Phase) -> None:
        assert self._stop is not None
        self.phase, journal = phase, self._context.journal
        reserve = {f"reserve_{name}": value for name, value in self._ledger.reserve._asdict().items()}
        journal.update("tasks", {}, {"phase": phase, "stop_reason": self._stop.reason} | reserve)
        self._context.emit("phase", phase=phase, reason=self._stop.reason)

    def _stop_signals(self) -> list[StopSignal]:
        return [run.stop_signal for run in self._dispatcher.running.values()] + ([self._round] if self._round else [])

    async def _watch_deadline(self) -> None:
        while wait := self._wind_down_if_due():
            await trio.sleep(wait)

    def _wind_down_if_due(self) -> float:
        """If it is not, gives the seconds after which to look again, since the pace of calls may change."""
        if (seconds := self._ledger.task.seconds) is None:
            return 0
        latency = self._context.latency
        if (wait := self._started_at + wind_down_after(seconds, latency.typical) - trio.current_time()) > 1e-3:
            return min(wait, seconds / 50)
        self._end("deadline")
        for stop_signal in self._stop_signals():
            stop_signal.wind_down("deadline")
        for_wrap_up = time_reserve(seconds, latency.typical) / 2 if self._planner else 0
        self._limit.deadline = min(self._limit.deadline, self._deadline - for_wrap_up)
        return 0

    async def _work(self, run: Run) -> None:
        outcome = Outcome("halted")
        try:
            outcome = await run.work()
        except (ModelError, StorageError) as error:
            self._fail(error)
        except Exception as error:  # one failing worker does not stop the others
            outcome = Outcome("failed", "error", self._context.redact(f"{type(error).__name__}: {error}"))
        finally:
            reason = self._stop.reason if self._stop else None
            endings: dict[str | None, tuple[Status, str]] = {
                "finished": ("dropped", "finished"),
                "deadline": ("partial", "deadline"),
            }
            self._dispatcher.settle(run, outcome, endings.get(reason))
            self._round_unpaid = False
            self._changed.set()

    def _take_note(self, note: Note) -> None:
        self._board.take_note(note)
        text = f"{note.title}: {note.text[:200]}" if note.kind == "finding" else note.title or note.text
        self._context.emit(note.kind, intent_id=note.intent_id, text=text[:300], source=note.source)
        if note.kind == "finding":
            self._changed.set()

    def _fail(self, error: ModelError | StorageError) -> None:
        self.abort("storage_error" if isinstance(error, StorageError) else "provider_error", str(error))

    def _start_round(self, nursery: trio.Nursery) -> None:
        assert self._wakeups is not None
        self._wakeups.round_starts()
        self._round = StopSignal()
        nursery.start_soon(self._plan, self._round)

    async def _plan(self, stop_signal: StopSignal) -> None:
        assert self._planner is not None and self._wakeups is not None
        alone = not self._dispatcher.running
        try:
            outcome = await self._try_round("normal", stop_signal)
        finally:
            self._round = None
            self._changed.set()
        if self._planner.answer:
            self._stop, self.phase = Stop("finished"), "answered"
            for other in self._stop_signals():
                other.halt("finished")
        elif outcome is True:
            self._failed_rounds = 0
            self._funds_came_back()
        else:
            self._wakeups.round_unheard()
            # Either way there is no use in asking again until a worker has ended.
            self._round_unpaid = bool(self._dispatcher.running) or (alone and outcome is False)
            self._failed_rounds += alone and outcome is not False
            if isinstance(outcome, str) and self._failed_rounds >= FAILED_ROUNDS and self._stop is None:
                self.abort("provider_error", outcome)

    async def _try_round(self, kind: Kind, stop_signal: StopSignal) -> bool | str:
        """Whether the round could be paid for, or else why it failed."""
        assert self._planner is not None
        self.count_time()
        self._context.emit("round", round=kind)
        try:
            return await self._planner.round(kind, stop_signal)
        except (StorageError, ModelError, StageFailed, PromptTooLarge) as error:
            message = self._context.redact(f"The planner's round failed: {error}")
            if isinstance(error, StorageError) or (isinstance(error, ModelError) and error.kind == "fatal"):
                self._fail(error)
            else:
                self._context.emit("warning", message=message)
            return message

    async def _conclude(self) -> None:
        """Run the goals' checks, and then the one round that must answer."""
        assert self._stop is not None
        stop, now = self._stop, trio.current_time()
        self._limit = trio.CancelScope(deadline=(now + self._deadline) / 2 if self._planner else self._deadline)
        with self._limit:
            await self._judge.failing_checks()
        if self._planner is None or self._stop is not stop:
            return
        for_budget = stop.reason in BUDGET_REASONS
        self._enter("wrap_up" if for_budget else "closing")
        self._ledger.release_reserve()
        self._limit, self._round = trio.CancelScope(deadline=self._deadline), StopSignal()
        outcome: bool | str = False
        with self._limit:
            outcome = await self._try_round("wrap-up" if for_budget else "closing", self._round)
        if self._planner.answer:
            self._stop, self.phase = stop, "answered"
        elif self._stop is stop and trio.current_time() >= self._deadline:
            self._stop = stop if for_budget else Stop("deadline")
        elif self._stop is stop and isinstance(outcome, str):
            self._stop = Stop(stop.reason, outcome)
