"""Dispatch for the rows of tables: a repeat is not bought again, and rows that share a call start as one run."""

from __future__ import annotations

from collections import deque
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

import trio

from budgets.amounts import NOTHING, Budget
from budgets.ledger import Meter
from orchestrator.rows.live import LiveRows
from orchestrator.rows.table import Pack, RowTable
from orchestrator.rows.twins import Twins
from planner.board import Board, Intent, IntentStatus
from planner.dispatch import Dispatcher, Run, Runner
from planner.roles import Role
from workers.agent.agent import Agent
from workers.metering.task_context import TaskContext
from workers.runtime.assignment import Assignment, Outcome
from workers.runtime.intent_clock import intent_deadline
from workers.runtime.stopping import IntentStop, StopSignal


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
    ) -> None:
        super().__init__(context, board, runner, roles, concurrency)
        self._agents, self._twins = agents, Twins(board)
        self._tables: dict[object, RowTable] = {}
        board.divert = self._twins.holds_back

    def restore(self) -> None:
        """Queue the rows that the last process had in hand. They have no conversation to go on with."""
        self._board.enqueue([row for row in self._board.intents if row.status == "running" and _is_grouped(row)])

    def close(self) -> None:
        self._twins.clear()

    def next(self) -> Run | None:
        self._end_twins()
        return super().next()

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
            return super().take_on(intent, resumed)
        self._announce(intent)
        run = self._new_run(intent)
        run.todo.append([intent, *self._take_like(intent, run.table.pack_size - 1)])
        run.work = partial(self._ask, LiveRows(run.table, run.meter, run.stop_signal, run.todo, self._begin), intent)
        return run

    def settle(self, run: Run, outcome: Outcome, if_halted: tuple[IntentStatus, IntentStop] | None) -> None:
        if isinstance(run, _RowsRun):
            self._settle_rows(run, outcome)
        else:
            super().settle(run, outcome, if_halted)
        self._end_twins()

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
        elif outcome.status == "done":
            run.meter.finish()
        run.meter.release_all()
        self._context.queue.leave(run.meter)

    def _table(self, row: Intent) -> RowTable:
        if (key := _table_key(row)) not in self._tables:
            results = [text for id, text in self._background(row) if not id.startswith("notes of")]
            agent, cap = self._agents[row.role], self._budget(row).ceiling()
            self._tables[key] = RowTable(agent, row, "\n\n".join(results), cap, self._end)
        return self._tables[key]

    def _take_like(self, first: Intent, most: int) -> list[Intent]:
        """Rows from the head of the queue that can share a call with this one."""
        taken, key = self._board.take(first.cost_class, most), _table_key(first)
        like = [row for row in taken if _is_grouped(row) and _table_key(row) == key]
        if len(like) < len(taken):
            self._board.enqueue([row for row in taken if row not in like])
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
