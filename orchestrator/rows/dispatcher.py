"""Dispatch for the rows of tables: a repeat is not bought again, and rows that share a call start as one run."""

from __future__ import annotations

from collections import deque
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import trio

from budgets.amounts import NOTHING, Budget
from budgets.ledger import Meter
from budgets.policy.deadline import time_reserve
from orchestrator.rows.batching import BatchDesk
from orchestrator.rows.live import LiveRows
from orchestrator.rows.open_batch import OpenBatch
from orchestrator.rows.table import Pack, RowTable
from orchestrator.rows.twins import Twins
from orchestrator.rows.waves import Waves
from orchestrator.text.wording import counted
from planner.board import Board, CostClass, Intent, IntentStatus
from planner.dispatch import Dispatcher, Run, Runner
from planner.roles import Role
from workers.agent.agent import Agent
from workers.metering.task_context import TaskContext
from workers.runtime.assignment import Assignment, Outcome
from workers.runtime.intent_clock import intent_deadline
from workers.runtime.stopping import IntentStop, StopSignal

CANCELLING_SECONDS = 600.0  # that a provider may take to end a batch


@dataclass(eq=False, slots=True)
class _RowsRun(Run):
    """A run that has several rows. `intent` is the first of them."""

    table: RowTable
    todo: deque[Pack] = field(default_factory=deque)


class RowDispatcher(Dispatcher):
    """A Dispatcher that keeps to each row's terms."""

    def __init__(
        self,
        context: TaskContext,
        board: Board,
        runner: Runner,
        roles: Mapping[str, Role],
        concurrency: int,
        agents: Mapping[str, Agent],
        batches: Sequence[OpenBatch],
        poll_seconds: float,
    ) -> None:
        """`batches` are those that an earlier process left open."""
        super().__init__(context, board, runner, roles, concurrency)
        self._agents, self._twins = agents, Twins(board)
        self._tables: dict[object, RowTable] = {}
        self._waves: dict[RowTable, Waves] = {}  # those that are running
        self._left_open, self._poll_seconds = list(batches), poll_seconds
        self._sent = {row for batch in batches for line in batch.lines.values() for row in line.rows}
        self._unread = 0  # lines that this process leaves pending
        self._has_warned, self._given_reserve = False, context.ledger.reserve_seconds
        board.divert = self._divert

    def restore(self) -> None:
        """Queue the rows that the last process had in hand. They have no conversation to go on with."""
        self._board.enqueue([row for row in self._board.intents if row.status == "running" and _is_grouped(row)])
        self._sent.clear()

    def close(self) -> None:
        """Nothing more will run."""
        self._twins.clear()
        self._leave(self._left_open)
        if self._unread:
            self._context.emit(
                "warning",
                message=f"{counted(self._unread, 'request')} of a batch may still be running at the provider. The rows "
                f"count the worst case until `orchestrate resume {self._context.journal.task_id}` reads the results"
                f"{', which needs --add-seconds if the deadline has passed' if self._ledger.task.seconds else ''}.",
            )

    def next(self) -> Run | None:
        self._end_twins()
        if self._left_open:  # they are paid for, so nothing holds them back
            return self._start_waves(_first_row(self._left_open[0]), [])
        return super().next()

    def _divert(self, row: Intent) -> bool:
        if row in self._sent:
            self._twins.lead(row)
        elif not self._twins.holds_back(row):
            if not (self._waves and _is_grouped(row) and (waves := self._waves.get(self._table(row)))):
                return False
            waves.arrived.append(row)
        return True

    def _ready(self) -> list[Intent]:
        return [intent for intent in super()._ready() if not self._gathers(intent)]

    def _gathers(self, row: Intent) -> bool:
        """Whether a row waits for more of its like, which an earlier step is still making."""
        if not (row.terms and row.terms.arrives_late and _is_grouped(row)):
            return False
        is_short = row.terms.batch or self._board.waiting(row.cost_class) < row.terms.pack
        return is_short and any((run.intent.seed or 0) < (row.seed or 0) for run in self.running.values())

    def take_on(self, intent: Intent, resumed: Callable[[Assignment], Assignment] = lambda fresh: fresh) -> Run:
        if not _is_grouped(intent):
            if intent.terms and intent.terms.batch and not self._has_warned:
                self._has_warned = True
                self._context.emit("warning", message="Rows with pictures are sent one by one, at the usual price.")
            return super().take_on(intent, resumed)
        self._announce(intent)
        if intent.terms and intent.terms.batch:
            return self._start_waves(intent, [intent])
        run = self._new_run(intent)
        run.todo.append([intent, *self._take_like(intent.cost_class, _table_key(intent), run.table.pack_size - 1)])
        run.work = partial(self._ask, LiveRows(run.table, run.meter, run.stop_signal, run.todo, self._begin), intent)
        return run

    def settle(self, run: Run, outcome: Outcome, if_halted: tuple[IntentStatus, IntentStop] | None) -> None:
        if isinstance(run, _RowsRun):
            self._settle_rows(run, outcome)
        else:
            super().settle(run, outcome, if_halted)
        self._end_twins()

    def _start_waves(self, first: Intent, begun: list[Intent]) -> Run:
        """One run has all of a table's batches, and takes each of its rows that is ready or becomes so."""
        run, key = self._new_run(first), _table_key(first)
        live = LiveRows(run.table, run.meter, run.stop_signal, run.todo, self._begin)
        waves = self._waves[run.table] = Waves(
            live, BatchDesk(run.table, run.stop_signal, run.todo, self._poll_seconds)
        )
        waves.desk.open += [batch for batch in self._left_open if _table_key(_first_row(batch)) == key]
        self._left_open = [batch for batch in self._left_open if batch not in waves.desk.open]
        self._keep_time_to_cancel()
        waves.arrived += begun
        for head in self._board.ready():
            if head.terms is first.terms:
                waves.arrived += self._take_like(head.cost_class, key, self._board.waiting(head.cost_class))
        run.work = waves.run
        return run

    def _keep_time_to_cancel(self) -> None:
        """While batches run, a deadline's wind-down starts early enough to cancel and read them."""
        if (deadline := self._ledger.task.seconds) and not self._given_reserve:
            needed = max(min(CANCELLING_SECONDS, deadline / 4), time_reserve(deadline, self._context.latency.typical))
            self._ledger.reserve_seconds = needed if self._waves else self._given_reserve

    def _leave(self, batches: list[OpenBatch]) -> None:
        while batches:
            self._unread += len(batches[-1].lines)
            batches.pop().leave()

    def _new_run(self, first: Intent) -> _RowsRun:
        meter: Meter = self._ledger.start_intent(Budget(), first.role)
        if len(self.running) == 1:
            next(iter(self.running.values())).alone = False
        work: Callable[[], Awaitable[Outcome]] = NotImplemented
        times = trio.current_time(), not self.running, 0, NOTHING, 0.0
        run = self.running[meter] = _RowsRun(first, meter, StopSignal(), work, *times, table=self._table(first))
        self._context.queue.join(meter)
        return run

    async def _ask(self, live: LiveRows, first: Intent) -> Outcome:
        if (seconds := self._budget(first).seconds) is None:
            return await live.run()
        outcome = Outcome("halted")
        async with intent_deadline(seconds, live.stop_signal, self._context.latency):
            outcome = await live.run()
        if outcome.status == "halted" and live.stop_signal.reason in (None, IntentStop.INTENT_DEADLINE):
            return Outcome("failed", IntentStop.INTENT_DEADLINE, "Its time ran out before its result came.")
        return outcome

    def _settle_rows(self, run: _RowsRun, outcome: Outcome) -> None:
        del self.running[run.meter]
        if waves := self._waves.pop(run.table, None):
            self._keep_time_to_cancel()
            self._leave(waves.desk.open)
            run.todo.append(list(waves.arrived))
        left = run.table.give_up(run.todo)
        if outcome.status == "failed":
            for row in left:
                self._end(row, "failed", outcome.reason, outcome.text)
        else:
            begun = [row for row in left if row.status == "running"]
            self._board.enqueue(left)
            for row in begun:
                self._announce_end(row)
        if outcome.status == "unstarted":
            run.spent_before = run.meter.spent  # what is left now is what was too little
            self._set_back(run, *{row.cost_class for row in left})
        elif outcome.status == "done" and not waves:
            run.meter.finish()
        run.meter.release_all()
        self._context.queue.leave(run.meter)

    def _table(self, row: Intent) -> RowTable:
        if (key := _table_key(row)) not in self._tables:
            results = [text for id, text in self._background(row) if not id.startswith("notes of")]
            agent, cap = self._agents[row.role], self._budget(row).ceiling()
            self._tables[key] = RowTable(agent, row, "\n\n".join(results), cap, self._end)
        return self._tables[key]

    def _take_like(self, cost_class: CostClass, key: object, most: int) -> list[Intent]:
        """Those of the next so many rows of a class that are of this table."""
        like, others = list[Intent](), list[Intent]()
        for row in self._board.take(cost_class, most):
            (like if _is_grouped(row) and _table_key(row) == key else others).append(row)
        self._board.enqueue(others)
        return like

    def _begin(self, row: Intent) -> None:
        if row.status != "running":
            self._board.begin(row)
            self._announce(row)

    def _end(self, row: Intent, status: IntentStatus, reason: IntentStop | None, text: str) -> None:
        self._begin(row)
        self._board.end(row, status, reason, text)
        self._announce_end(row)

    def _end_twins(self) -> None:
        for twin in self._twins.hand_out():
            self._announce(twin)
            self._announce_end(twin)


def _is_grouped(row: Intent) -> bool:
    """A row with a picture, or whose inputs must be folded first, needs a worker of its own."""
    return bool(row.terms and row.terms.grouped and not row.files)


def _table_key(row: Intent) -> object:
    return row.terms, row.role, id(row.output_schema), row.depends_on


def _first_row(batch: OpenBatch) -> Intent:
    return next(iter(batch.lines.values())).rows[0]
