"""Runs a task from its stored state to its result."""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import cast

import trio

from budgets.amounts import PARTS
from orchestrator.bulk.cascade import cascades_of
from orchestrator.bulk.cheaper_text import cheaper_line
from orchestrator.bulk.comparison import comparison_text, score_models
from orchestrator.bulk.early_failure import EarlyFailureWatch
from orchestrator.bulk.later_work import begin_later_work
from orchestrator.bulk.rekeying import RekeyingRunner
from orchestrator.bulk.summaries import Summaries
from orchestrator.compile.compiled_task import LAST_ROUND, PLANNER
from orchestrator.compile.prepare import PreparedTask
from orchestrator.compile.row_terms import poll_seconds
from orchestrator.events import Events
from orchestrator.lifecycle.checks import CheckRunner
from orchestrator.lifecycle.no_work import no_work_warning
from orchestrator.lifecycle.snapshot import Snapshot, take_snapshot
from orchestrator.lifecycle.workspace_review import WorkspaceReview
from orchestrator.options import Options
from orchestrator.pools.lease_keeper import LeaseKeeper
from orchestrator.pools.thresholds import ThresholdWatcher
from orchestrator.result import Result, ResultStatus, Spent, with_board
from orchestrator.rows.dispatcher import RowDispatcher
from orchestrator.rows.open_batch import OpenBatch
from orchestrator.runner.local_runner import LocalRunner
from orchestrator.runner.open_files import files_a_worker, fit_concurrency
from orchestrator.store.database import Database
from orchestrator.store.journal import SqlJournal
from orchestrator.store.restore import MEASURED, History, Stored, StoredEnding
from orchestrator.store.tasks import stop_is_requested
from planner.board import Board
from planner.dispatch import Runner
from planner.ending import ENDED, Stop, StopReason, TaskStatus, status_after
from planner.fallback_answer import Answer, abridged, board_answer, sole_answer, with_caveats
from planner.goals import GoalJudge
from planner.rounds import Planner
from planner.scheduler import Scheduler
from workers.runtime.assignment import Assignment
from workers.runtime.nurseries import background
from workers.runtime.records import StorageError
from workers.runtime.stopping import IntentStop

HEARTBEAT_SECONDS = 1.0


@dataclass(frozen=True)
class Observer:
    """Something that watches a run, such as the live view."""

    on_start: Callable[[TaskRun], None]
    follow: Callable[[TaskRun], Awaitable[None]]  # runs beside the task, and is cancelled at its end


async def run_to_result(
    opening: AbstractAsyncContextManager[TaskRun], observers: Sequence[Observer], *, resumed: bool
) -> Result:
    """Open a run and see it through. Once it is open money may be spent, so no error escapes in place of a Result."""
    task_run = result = None
    try:
        async with opening as task_run:
            result = await task_run.run(observers, resumed)
    except Exception as error:  # of something that was open for the run, such as a tool's server
        if task_run is None:
            raise
        if result is None:
            result = task_run.result_for(Stop(StopReason.ERROR, task_run.describe(error)))
        else:
            task_run.events.warn(f"Tidying up after the task failed: {task_run.describe(error)}")
    assert task_run is not None and result is not None
    return replace(result, warnings=task_run.events.warnings)


class TaskRun:
    """One process's run of a task: its board, planner, dispatcher and scheduler, wired together."""

    def __init__(
        self,
        prepared: PreparedTask,
        local_runner: LocalRunner,
        runner: Runner,
        stored: Stored,
        events: Events,
        keeper: LeaseKeeper | None,
        db: Database,
        journal: SqlJournal,
        options: Options,
        batches: Sequence[OpenBatch] = (),
    ) -> None:
        self._prepared, compiled = prepared, prepared.compiled
        self.compiled, self.events, self.context = compiled, events, local_runner.context
        self.ledger, self.journal, self._stored = local_runner.context.ledger, journal, stored
        concurrency = compiled.task.file.workers.concurrency
        if runner is local_runner:
            concurrency = fit_concurrency(concurrency, files_a_worker(compiled), events.warn)
        self.board = Board(self.journal, stored.goals)
        self._checks = CheckRunner(compiled)
        judge = GoalJudge(self.board, self._checks.run)
        self.planner: Planner | None = None
        if PLANNER in local_runner.agents:
            agents = local_runner.agents[PLANNER], local_runner.agents[LAST_ROUND]
            self.planner = compiled.planner_class(
                *agents,
                self.board,
                judge,
                compiled.offered_roles,
                concurrency,
                compiled.output_schema,
                compiled.workspace_files,
                stored.planner_spent,
                stored.earlier_answer,
            )
        self.workspace = WorkspaceReview(compiled, journal.task_id, options, events.warn)
        runner = self.workspace.with_trees(runner, self.board, self.context)
        runner = RekeyingRunner(runner, self.board, compiled, db, options.threads)
        self.dispatcher = RowDispatcher(
            self.context,
            self.board,
            runner,
            compiled.roles,
            concurrency,
            local_runner.agents,
            batches,
            poll_seconds(compiled.task.env),
        )
        self.scheduler = Scheduler(
            self.context, self.board, self.dispatcher, judge, self.planner, keeper.refresh if keeper else None
        )
        summaries = Summaries(self.board, stored.intents, compiled, local_runner.agents, events.warn)
        self._begin_later_work = partial(begin_later_work, self.board, summaries, compiled, db, options.threads)
        sent = {row for batch in batches for line in batch.lines.values() for row in line.rows}
        self.board.reviews = self._cascades = cascades_of(self.board, compiled, stored.intents, sent, events.warn)
        self.board.restore(stored.intents, stored.notes)
        self.dispatcher.restore()
        stop_early = partial(self.scheduler.abort, StopReason.REPEATED_FAILURE)
        EarlyFailureWatch(self.board, compiled.task.file.intents, stop_early)
        for agent in local_runner.agents.values():
            agent.store_receipt(agent.plan.prompt, None, None)
        self._keeper, self.db = keeper, db

    @property
    def task_id(self) -> str:
        return self.journal.task_id

    def snapshot(self) -> Snapshot:
        return take_snapshot(self._prepared, self.context, self.board, self.planner, self.dispatcher, self.scheduler)

    def interrupt(self, grace: float) -> None:
        """Send no more requests, and give those in flight so many seconds."""
        self._checks.interrupt()
        self.scheduler.abort(StopReason.INTERRUPTED, grace=grace)

    async def run(self, observers: Sequence[Observer], resumed: bool) -> Result:
        try:
            await self.workspace.begin(resumed)
            if self.planner and not resumed:
                await self.compiled.workspace_files.note_start()
            if self._stored.ending:
                stop = self._end_as_stored(self._stored.ending)
            else:
                stop = await self._schedule(observers, resumed)
        except Exception as error:
            stop = Stop(StopReason.ERROR, self.describe(error))
        except BaseException as error:
            self._store_ending(self.result_for(Stop(StopReason.INTERRUPTED, type(error).__name__)))
            raise
        return await self._finish(stop)

    def describe(self, error: BaseException) -> str:
        """Word an error that nobody expected, in one line that is safe to store."""
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        return self.context.redact(f"{type(error).__name__}: {error}")

    async def _schedule(self, observers: Sequence[Observer], resumed: bool) -> Stop:
        for observer in observers:
            observer.on_start(self)
        budget = asdict(self.ledger.task)
        self.events("task_started", goal=self.context.goal[:300], budget=budget, resumed=resumed)
        await self._begin_later_work()
        running = {i: _resuming(self._stored.histories[i.id]) for i in self.board.intents if i.status == "running"}
        async with background() as beside:
            beside.start_soon(self._keep_time)
            beside.start_soon(self._watch_for_stop)
            if keeper := self._keeper:
                beside.start_soon(self._keep_supplied, keeper)
            for observer in observers:
                beside.start_soon(self._let_follow, observer)
            if not (pool := self.compiled.task.file.budget.pool):
                return await self.scheduler.run(running)
            thresholds = ThresholdWatcher(self.db, pool, self.ledger, self.journal, self.events)
            beside.start_soon(thresholds.keep_watch)
            stop = await self.scheduler.run(running)
        await thresholds.check()  # the last calls may have crossed a mark
        return stop

    async def _let_follow(self, observer: Observer) -> None:
        try:
            await observer.follow(self)
        except Exception as error:  # a broken view must not cost the calls in flight
            self.events.warn(f"A view of the task failed, and the task goes on without it: {self.describe(error)}")

    def _end_as_stored(self, ending: StoredEnding) -> Stop:
        """End with no call, because the last process had its answer, or had paid for the wrap-up."""
        if ending.answer and self.planner:
            self.planner.answer = Answer(ending.answer)
        for intent in self.board.intents:
            if intent.status == "running":
                self.board.end(intent, "dropped", IntentStop.FINISHED, "")
        self.board.close_queue(dropped=ending.reason is StopReason.FINISHED)
        return Stop(ending.reason)

    async def _finish(self, stop: Stop) -> Result:
        self.dispatcher.close()
        result = self.result_for(stop)
        if stop.reason is not StopReason.INTERRUPTED and (warning := no_work_warning(self.board.intents, stop.reason)):
            self.events.warn(warning)
        await self.workspace.end(result.answer, self.board)
        self._store_ending(result)
        try:
            await self.journal.flush()
        except StorageError as error:
            result = replace(result, status="failed", stop_reason=StopReason.STORAGE_ERROR.value, error=str(error))
        return result

    def result_for(self, stop: Stop) -> Result:
        board, ledger, planner = self.board, self.ledger, self.planner
        answered = planner.answer is not None if planner else any(intent.has_result for intent in board.intents)
        status, error = status_after(stop.reason, answered), stop.error
        if status is TaskStatus.FAILED and self._is_one_agent:
            error = error or board.intents[0].result.partition("\n")[0]
        if status is TaskStatus.FAILED and not error:
            error = "The planner gave no usable answer." if planner else "Every intent failed."
        priced = self._stored.priced and all(m.price for plan in self.compiled.plans.values() for m in plan.model.chain)
        if comparison := self.compiled.task.comparison:
            models = score_models(self.compiled, board.intents)
            text, output, output_error = (
                comparison_text(models, comparison, len(board.intents) // len(models)),
                None,
                None,
            )
        else:
            models, (text, output, output_error) = [], self._answer()
        result = Result(
            task_id=self.task_id,
            status=cast(ResultStatus, status.value),
            stop_reason=stop.reason.value,
            answer=text,
            spent=Spent.of(ledger.spent, ledger.seconds, priced),
            budget=self.compiled.budgets.task,
            error=error,
            output=output,
            output_error=output_error,
            cheaper=[cascade.measured() for cascade in self._cascades],
            models=models,
        )
        return with_board(result, board.intents, board.notes, board.goals)

    @property
    def _is_one_agent(self) -> bool:
        """Whether the task is one run of an outside agent, as under `orchestrate exec`."""
        intents = self.board.intents
        return self.planner is None and len(intents) == 1 and intents[0].role in self.compiled.agents

    def _answer(self) -> tuple[str, object, str | None]:
        """The answer's text and, under an output schema, its value or why there is none."""
        if self._is_one_agent:
            return sole_answer(self.board.intents[0]), None, None
        planner, schema = self.planner, self.compiled.output_schema
        if planner is None or (answer := planner.answer) is None:
            why = f" ({planner.invalid_output})" if planner and planner.invalid_output else ""
            output_error = f"No valid answer could be had{why}; this is the board." if schema else None
            measured = (cheaper_line(cascade.measured()) for cascade in self._cascades)
            return "\n\n".join([*measured, board_answer(self.board.intents, self.board.notes)]), None, output_error
        if not schema:
            return planner.final_text(answer), None, None
        if answer.shortened or answer.omitted:
            self.events.warn(with_caveats(replace(answer, text=""), (), ()))
        try:
            return answer.text, schema.value_of(json.loads(answer.text)), None
        except Exception as error:  # the validators of a pydantic class are the user's code
            return answer.text, None, f"The answer does not fit the schema: {self.describe(error)}"

    def _store_ending(self, result: Result) -> None:
        self._store_time()
        ending = {"status": result.status, "stop_reason": result.stop_reason}
        # A resume will build the result again from the planner's own answer, so that must stay as it was given.
        given = self.planner.answer if self.planner and result.status not in ENDED else None
        answer = given.text if given else result.answer
        if self.planner is None and not self._is_one_agent:
            answer = abridged(answer)
        self.journal.update("tasks", {}, ending | {"answer": answer, "ended_at": self.journal.now()})
        problems = {"error": result.error, "output_error": result.output_error, "warnings": self.events.warnings}
        measured = {name: value for name in MEASURED if (value := getattr(result, name))}
        self.events("task_ended", **ending, **problems, **measured, spent=asdict(result.spent))

    async def _keep_time(self) -> None:
        while True:
            self._store_time()
            await trio.sleep(HEARTBEAT_SECONDS)

    async def _watch_for_stop(self) -> None:
        """Wrap up when `orchestrate stop` asks for it."""
        while True:
            await trio.sleep(HEARTBEAT_SECONDS)
            with suppress(StorageError):  # the journal has failed too, and the next write ends the task
                if await self.journal.run(stop_is_requested, self.db, self.task_id):
                    return self.scheduler.wrap_up()

    def _store_time(self) -> None:
        """Store the time used so far. It counts only while the task has an owner, so it is stored as it passes."""
        self.scheduler.count_time()
        values: dict[str, float] = {"seconds_used": self.ledger.seconds}
        if any(self.ledger.reserve):  # once it is released, the row keeps what it had grown to
            values |= {f"reserve_{name}": value for name, value in zip(PARTS, self.ledger.reserve, strict=True)}
        self.journal.update("tasks", {}, values)
        for run in self.dispatcher.running.values():
            if run.meter.budget.seconds is not None:
                run.count_time()
                self.journal.update("intents", {"id": run.intent.id}, {"seconds_used": run.intent.seconds_used})

    async def _keep_supplied(self, keeper: LeaseKeeper) -> None:
        try:
            await keeper.keep_up()
        except StorageError as error:
            self.scheduler.abort(StopReason.STORAGE_ERROR, str(error))


def _resuming(history: History) -> Callable[[Assignment], Assignment]:
    return lambda fresh: replace(
        fresh, history=history.messages, lost_calls=history.lost_calls, side_history=history.side_messages
    )
