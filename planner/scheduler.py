"""Runs a task from its first intent to its answer."""

from __future__ import annotations

import math
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass

import trio

from budgets.policy.admission import Obstacle, refusal
from planner.board import Board, Intent, IntentStatus
from planner.deadline import TimePlan, plan_time
from planner.dispatch import PUT_ASIDE, Dispatcher, Run
from planner.ending import ABORT_REASONS, CAP_REASONS, WRAP_UP_REASONS, CheckInterrupted, Phase, Stop, StopReason
from planner.goals import GoalJudge
from planner.records import PhaseEntered
from planner.round_prompt import Kind
from planner.rounds import Planner
from planner.wakeups import Wakeups
from workers.metering.task_context import TaskContext
from workers.models.base import ModelError
from workers.runtime.assignment import Assignment, Outcome
from workers.runtime.nurseries import background
from workers.runtime.records import Note, StorageError
from workers.runtime.stopping import Halt, IntentStop, StopSignal

FAILURE_SECONDS = 30.0  # that calls in flight get to settle
FAILED_ROUNDS = 3  # in a row, with nothing else to do; the task then stops, to be resumed


@dataclass(frozen=True, slots=True)
class RoundResult:
    """Whether a planner round got a reply. With neither a reply nor a failure, it could not be paid for."""

    replied: bool = False
    failure: Stop | None = None


class Scheduler:
    """Dispatches intents and planner rounds until there is a reason to stop, and then gets the answer."""

    def __init__(
        self,
        context: TaskContext,
        board: Board,
        dispatcher: Dispatcher,
        judge: GoalJudge,
        planner: Planner | None,
        look_for_funds: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        """`look_for_funds` learns what other processes have given back to a shared budget."""
        self._context, self._ledger, self._board = context, context.ledger, board
        self._dispatcher, self._judge, self._planner = dispatcher, judge, planner
        self._wakeups = Wakeups(planner, board, context.ledger) if planner else None
        self.phase = Phase.WORKING
        self._stop: Stop | None = None
        self._changed = trio.Event()
        self._round: StopSignal | None = None  # of the planner round under way
        self._round_unpaid = False
        self._failed_rounds = 0
        self._limit = trio.CancelScope()  # cuts off whatever the current phase still has running
        self._started_at = trio.current_time() - context.ledger.seconds
        self._deadline = self._started_at + (context.ledger.task.seconds or math.inf)
        self._look_for_funds, self._one_count = look_for_funds, trio.Lock()
        board.watch(self._wake_for_finding)
        context.ledger.watch(self._wake_for_funds)
        context.queue.before_refusing(self._tighten_reserve)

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
            for review in self._board.reviews:
                await review.close()
            self._board.close_queue(dropped=self._stop.reason == StopReason.FINISHED)
            if self._stop.reason != StopReason.FINISHED:
                await self._conclude()
        self.count_time()
        return self._stop

    def wrap_up(self) -> None:
        """End as if the budget had run out: workers write back, and the wrap-up answers. A resume can go on."""
        if self._stop is None:
            self._end(StopReason.STOPPED)
            for stop_signal in self._stop_signals():
                stop_signal.wind_down(IntentStop.STOPPED)

    def abort(self, reason: StopReason, error: str | None = None, grace: float = FAILURE_SECONDS) -> None:
        """Stop with no write-back and no wrap-up, so that a resume can go on. Calls in flight get `grace` seconds."""
        if not (self._planner and self._planner.answer) and not (self._stop and self._stop.reason in ABORT_REASONS):
            self._stop = Stop(reason, error and self._context.redact(error))
        self._limit.deadline = min(self._limit.deadline, trio.current_time() + grace)
        for stop_signal in self._stop_signals():
            stop_signal.halt(Halt(reason))
        self._changed.set()

    def time_plan(self) -> TimePlan | None:
        """How the time before the deadline is divided, as things stand. None if there is no deadline."""
        if (seconds := self._ledger.task.seconds) is None:
            return None
        return plan_time(self._context, seconds, self._planner.likely_answer() if self._planner else None)

    def count_time(self) -> None:
        self._ledger.seconds = trio.current_time() - self._started_at

    async def _steer(self, nursery: trio.Nursery) -> None:
        dispatcher = self._dispatcher
        while self._stop is None:
            self._changed = trio.Event()
            for review in self._board.reviews:
                await review.catch_up()
            if self._stop:
                return
            while run := dispatcher.next():
                nursery.start_soon(self._work, run)
            ready = self._board.ready()
            if self._round is None and not dispatcher.running:
                await self._when_idle(nursery, ready)
                continue
            workers_idle = dispatcher.has_free_workers and not ready
            if self._round is None and self._worth_a_round(workers_idle):
                self._start_round(nursery)
            await self._changed.wait()

    def _wake_for_funds(self) -> None:
        """An intent that is kept back only by others' holds may be admitted when any call settles."""
        if self._dispatcher.has_free_workers:
            self._changed.set()

    def _wake_for_finding(self, item: Intent | Note) -> None:
        if isinstance(item, Note) and item.kind == "finding":
            self._changed.set()

    def _worth_a_round(self, workers_idle: bool) -> bool:
        wakeups = self._wakeups
        if not wakeups or self._round_unpaid or self._context.queue.waiting:
            return False
        return wakeups.due_while_working(workers_idle) and self._ledger.state().dispatch

    async def _when_idle(self, nursery: trio.Nursery, ready: list[Intent]) -> None:
        """Decide what to do when nothing runs and nothing could be started."""
        paused = [intent for intent in self._board.intents if intent.paused] if self._board.counts["partial"] else []
        if affordable := [intent for intent in paused if self._dispatcher.admission(intent)]:
            self._board.enqueue(affordable[:1])
        elif ready or paused or self._round_unpaid:
            before = self._ledger.spendable
            await self._tighten_reserve()
            if self._look_for_funds:
                await self._look_for_funds()
            if not before.covers(self._ledger.spendable):
                self._round_unpaid = False
            else:
                self._end(self._what_ran_out())
        elif self._wakeups and self._wakeups.has_news:
            self._start_round(nursery)
        else:
            self._end(StopReason.STALLED if self._wakeups and self._wakeups.stalled else StopReason.ALL_DONE)

    async def _tighten_reserve(self) -> None:
        """This opens a round's prompt, so a capability may fail it. The reserve then stays as it is."""
        try:
            if self._planner:
                async with self._one_count:  # whoever else is short of money waits for the same count
                    await self._planner.tighten_reserve()
        except Exception as error:
            self._context.emit("warning", message=self._context.redact(f"The wrap-up could not be sized: {error}"))

    def _what_ran_out(self) -> StopReason:
        index = refusal(Obstacle.TOO_LITTLE, self._ledger, self._context.queue.largest_hold).dimension
        return StopReason.POOL if self._ledger.limit[index] < self._ledger.cap[index] else CAP_REASONS[index]

    def _end(self, reason: StopReason) -> None:
        """Stop dispatching, for good."""
        if self._stop is None:
            self._stop = Stop(reason)
            self._changed.set()
            if reason in WRAP_UP_REASONS:
                self._ledger.begin_wrapup()
                self._enter(Phase.WRITE_BACK)

    def _enter(self, phase: Phase) -> None:
        assert self._stop is not None
        self.phase, reason = phase, self._stop.reason.value
        self._context.journal.write(PhaseEntered(phase.value, reason, *self._ledger.reserve))
        self._context.emit("phase", phase=phase.value, reason=reason)

    def _stop_signals(self) -> list[StopSignal]:
        workers = [run.stop_signal for run in self._dispatcher.running.values()]
        return [*workers, self._round] if self._round else workers

    async def _watch_deadline(self) -> None:
        while wait := self._wind_down_if_due():
            await trio.sleep(wait)

    def _wind_down_if_due(self) -> float:
        """Start the wind-down if the deadline is near. Returns the seconds until the next check, or 0 for none."""
        if (plan := self.time_plan()) is None:
            return 0
        if (wait := self._started_at + plan.work_until - trio.current_time()) > 1e-3:
            return min(wait, plan.write_back_until / 50)
        self._end(StopReason.DEADLINE)
        for stop_signal in self._stop_signals():
            stop_signal.wind_down(IntentStop.DEADLINE)
        self._limit.deadline = min(self._limit.deadline, self._started_at + plan.write_back_until)
        return 0

    async def _work(self, run: Run) -> None:
        outcome = Outcome("halted")
        try:
            outcome = await run.work()
        except (ModelError, StorageError) as error:
            self._fail(error)
        except Exception as error:  # one failing worker does not stop the others
            outcome = Outcome("failed", IntentStop.ERROR, self._context.redact(f"{type(error).__name__}: {error}"))
        finally:
            reason = self._stop.reason if self._stop else None
            endings: dict[StopReason | None, tuple[IntentStatus, IntentStop]] = {
                StopReason.FINISHED: ("dropped", IntentStop.FINISHED),
                StopReason.DEADLINE: ("partial", IntentStop.DEADLINE),
                StopReason.STOPPED: ("partial", IntentStop.STOPPED),
                StopReason.PROVIDER_ERROR: PUT_ASIDE,
            }
            self._dispatcher.settle(run, outcome, endings.get(reason))
            self._round_unpaid = False
            self._changed.set()

    def _fail(self, error: ModelError | StorageError) -> None:
        self.abort(
            StopReason.STORAGE_ERROR if isinstance(error, StorageError) else StopReason.PROVIDER_ERROR, str(error)
        )

    def _start_round(self, nursery: trio.Nursery) -> None:
        assert self._wakeups is not None
        self._wakeups.round_starts()
        self._round = StopSignal()
        nursery.start_soon(self._plan, self._round)

    async def _plan(self, stop_signal: StopSignal) -> None:
        assert self._planner is not None and self._wakeups is not None
        alone = not self._dispatcher.running
        try:
            result = await self._try_round("normal", stop_signal)
        finally:
            self._round = None
            self._changed.set()
        if self._planner.answer:
            self._stop, self.phase = Stop(StopReason.FINISHED), Phase.ANSWERED
            for other in self._stop_signals():
                other.halt(Halt.FINISHED)
        elif result.replied:
            self._failed_rounds = 0
            self._round_unpaid = False
        else:
            self._wakeups.round_unheard()
            # Either way there is no use in asking again until a worker has ended.
            self._round_unpaid = bool(self._dispatcher.running) or (alone and not result.failure)
            if result.failure and alone:
                self._failed_rounds += 1
            if result.failure and self._failed_rounds >= FAILED_ROUNDS and self._stop is None:
                self.abort(result.failure.reason, result.failure.error)

    async def _try_round(self, kind: Kind, stop_signal: StopSignal) -> RoundResult:
        """Run a round. Nothing that goes wrong in it, or on the way into it, may cost the work that was paid for."""
        assert self._planner is not None
        self.count_time()
        self._context.emit("round", round=kind)
        try:
            return RoundResult(replied=await self._planner.round(kind, stop_signal))
        except Exception as error:
            message = self._context.redact(f"The planner's round failed: {error}")
            if isinstance(error, StorageError) or (isinstance(error, ModelError) and error.kind == "fatal"):
                self._fail(error)
            else:
                self._context.emit("warning", message=message)
            reason = StopReason.PROVIDER_ERROR if isinstance(error, ModelError) else StopReason.ERROR
            return RoundResult(failure=Stop(reason, message))

    async def _conclude(self) -> None:
        """Run the goals' checks, and then the one round that must answer."""
        assert self._stop is not None
        stop, now = self._stop, trio.current_time()
        self._limit = trio.CancelScope(deadline=(now + self._deadline) / 2 if self._planner else self._deadline)
        with self._limit, suppress(CheckInterrupted):
            await self._judge.failing_checks()
        if self._planner is None or self._stop is not stop:
            return
        wraps_up = stop.reason in WRAP_UP_REASONS
        self._enter(Phase.WRAP_UP if wraps_up else Phase.CLOSING)
        self._ledger.release_reserve()
        self._limit, self._round = trio.CancelScope(deadline=self._deadline), StopSignal()
        result = RoundResult()
        with self._limit:
            result = await self._try_round("wrap-up" if wraps_up else "closing", self._round)
        if self._planner.answer:
            self._stop, self.phase = stop, Phase.ANSWERED
        elif self._stop is stop and trio.current_time() >= self._deadline:
            self._stop = stop if wraps_up else Stop(StopReason.DEADLINE)
        elif self._stop is stop and result.failure:
            self._stop = Stop(stop.reason, result.failure.error)
