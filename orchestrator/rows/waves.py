"""Runs a table through the batch API: a few rows live, and then waves of as many lines as the money can hold."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from itertools import islice

import trio

from budgets.account import Hold
from budgets.amounts import NOTHING, Amount
from budgets.bounds import largest_fit
from budgets.policy.rows import is_trickle, is_worth_counting, wave_funds, wave_output_factor
from budgets.policy.tuning import WELL_SIZED_ROWS
from orchestrator.rows.batching import MOST_LINES, BatchDesk, PlannedLine
from orchestrator.rows.live import LiveRows
from orchestrator.rows.table import Pack
from planner.board import Intent
from planner.dispatch import shared_amount
from workers.models.base import ModelError
from workers.runtime.assignment import Outcome
from workers.runtime.stopping import IntentStop

MOST_PILOT_ROWS = 40  # by then, a task whose first rows all fail alike has been stopped
MOST_REFUSALS = 8  # of whole batches, in a row
COUNTS_AT_ONCE = 16


class Waves:
    """One run of a table's rows. More of them may be added to `arrived` while it runs."""

    def __init__(self, live: LiveRows, desk: BatchDesk) -> None:
        self._live, self.desk = live, desk
        self._table, self._meter, self._todo, self._stop_signal = live.table, live.meter, live.todo, live.stop_signal
        self.arrived: deque[Intent] = deque()
        self._most_lines: int | None = None  # that the provider will queue
        self._refusals = 0

    async def run(self) -> Outcome:
        while True:
            await self.desk.collect()
            self._heed_refusal()
            if self._refusals:
                await self.desk.pause()
            if outcome := await self._pilot():
                return outcome
            if self._stop_signal.reason:
                return Outcome("halted")
            if not (self._todo or self.arrived):
                return Outcome("done")
            if not await self._send_wave():
                return Outcome("halted") if self._stop_signal.reason else Outcome("unstarted", IntentStop.TASK_BUDGET)

    async def _pilot(self) -> Outcome | None:
        """Live calls show in seconds that the task works, which dialect the server takes, and what a row costs."""
        table = self._table
        while self._todo or self.arrived:
            is_sized = table.sizes.known or not self._meter.ledger.capped
            if table.was_asked_live and (table.rows_ended >= MOST_PILOT_ROWS or (table.has_worked and is_sized)):
                break
            if not self._todo:
                self._pack_next()
            before = self._meter.spent
            if outcome := await self._live.ask():
                return outcome
            table.was_asked_live |= self._meter.spent != before
        return None

    def _pack_next(self) -> None:
        self._todo.append(tuple(self.arrived.popleft() for _ in range(min(self._table.pack_size, len(self.arrived)))))

    def _heed_refusal(self) -> None:
        """A provider that would not queue so much is sent less. Any other refusal is only tried again."""
        desk = self.desk
        refusal, taken, desk.refusal, desk.lines_run = desk.refusal, desk.lines_run, None, 0
        self._refusals = self._refusals + 1 if refusal and not taken else 0
        if refusal is None:
            return
        is_too_much = refusal.cause == "throttled" or refusal.status == 413
        if is_too_much:
            self._most_lines = taken or max(
                min(self._most_lines or len(self._todo), len(self._todo), MOST_LINES) // 2, 1
            )
        if self._refusals >= MOST_REFUSALS or (refusal.kind in ("fatal", "rejected") and not is_too_much):
            raise ModelError(f"The provider takes no batch: {refusal}", kind="fatal", billed=False)

    async def _send_wave(self) -> bool:
        """Returns False if the money would buy no wave that is worth waiting for."""
        self.desk.learn_from_live_calls()
        while self.arrived:
            self._pack_next()
        funds, plan = Hold(is_prepayment=True), None
        with self._stop_signal.until_stopped():
            plan = await self._fund(await self._plan(), funds)
        try:
            if plan:
                waiting = sum(map(len, self._todo))
                await self.desk.send(plan, self._meter, funds)
                self._table.rows_sent += waiting - sum(map(len, self._todo)) if self.desk.open else 0
        finally:
            self._meter.prepay(funds, NOTHING)
        return plan is not None or not self._todo

    async def _plan(self) -> list[PlannedLine]:
        """A line for each pack. They get roomy caps if the money allows. If it is short, a count and snug caps."""
        table, todo, ledger = self._table, self._todo, self._meter.ledger
        fitting: list[Pack] = []
        plan: list[PlannedLine] = []
        while todo:
            rows = todo[0]
            bound = table.input_bound(rows)
            if isinstance(line := self._line(rows, bound), IntentStop):  # by its bytes; its tokens may be far fewer
                with trio.CancelScope(shield=True):  # it takes seconds at most
                    line = self._line(rows, await self._counted(rows, bound))
            todo.popleft()
            if isinstance(line, IntentStop):
                table.too_large(rows, line, todo)
            else:
                fitting.append(rows)
                plan.append(line)
                if len(plan) % MOST_LINES == 0:
                    await trio.lowlevel.cancel_shielded_checkpoint()
        todo += fitting
        total, funds = sum((line.hold for line in plan), NOTHING), ledger.share_of(1) - ledger.held
        if (factor := wave_output_factor(total, funds, ledger.capped)) != 1:
            for index, (rows, line) in enumerate(zip(todo, plan, strict=True)):
                plan[index] = self._resized(rows, line, line.input_bound, factor)
        elif is_worth_counting(total, funds):
            await self._count(fitting, plan, funds)
        is_well_sized = table.terms.pack == 1 and table.sizes.rows >= WELL_SIZED_ROWS  # a pack shows only a mean
        if is_well_sized and not funds.covers(sum((line.hold for line in plan), NOTHING).with_turns(0)):
            for index, (rows, line) in enumerate(zip(todo, plan, strict=True)):
                plan[index] = self._resized(rows, line, line.input_bound, snug=True)
        return plan

    def _line(
        self, rows: Pack, input_bound: int, factor: int | None = 1, snug: bool = False
    ) -> PlannedLine | IntentStop:
        """A pack's line, or the limit that it would pass. With no `factor`, its output cap is the model's own."""
        table, session = self._table, self._table.agent.session
        most = session.output_room(input_bound)
        floor = session.unseen.least_cap if session.model.reasoning else 0
        least = min(max(table.least_output(rows, snug), floor), session.output_cap)
        if most < min(least, session.caps.last_resort) or (most < least and len(rows) > 1):
            return IntentStop.CONTEXT_WINDOW
        worst, room = self.desk.session.bounds.worst, table.room(rows)
        wanted = most if factor is None else min(least * factor, most)
        cap = largest_fit(min(least, most), wanted, lambda cap: room.covers(worst(input_bound, cap)))
        return (
            PlannedLine(input_bound, cap, shared_amount(worst(input_bound, cap))) if cap else IntentStop.INTENT_BUDGET
        )

    def _resized(
        self, rows: Pack, line: PlannedLine, input_bound: int, factor: int | None = 1, snug: bool = False
    ) -> PlannedLine:
        resized = self._line(rows, input_bound, factor, snug)
        return line if isinstance(resized, IntentStop) else resized

    async def _counted(self, rows: Pack, bound: int) -> int:
        session = self._table.agent.session
        return min(await session.client.count(self._table.request(rows, session.output_floor)) or bound, bound)

    async def _count(self, packs: Sequence[Pack], plan: list[PlannedLine], funds: Amount) -> None:
        """Have long rows counted, as far as the money reaches: a byte is held as a token, and is a quarter of one."""
        indexes = iter(range(len(plan)))

        async def count_some() -> None:
            nonlocal funds
            for index in indexes:
                rows, line = packs[index], plan[index]
                if line.input_bound > self._table.preamble(len(rows)).bound * 4 // 3:
                    line = plan[index] = self._resized(rows, line, await self._counted(rows, line.input_bound))
                if not funds.covers(line.hold):
                    return
                funds -= line.hold

        async with trio.open_nursery() as nursery:
            for _ in range(COUNTS_AT_ONCE):
                nursery.start_soon(count_some)

    async def _fund(self, plan: Sequence[PlannedLine], funds: Hold) -> deque[PlannedLine] | None:
        """Set aside the holds of as many lines as can be had, at once or when others' holds come back."""
        meter, ledger, queue = self._meter, self._meter.ledger, self._table.agent.context.queue
        waiting, spent = sum(map(len, self._todo)), None
        while spent != ledger.spent:  # what came back was less than was hoped for
            spent = ledger.spent
            for room in wave_funds(meter):
                count = _affordable(plan, room)
                if is_trickle(sum(map(len, islice(self._todo, count))), waiting, self._table.rows_sent):
                    continue
                wave = deque(plan[: min(count, self._most_lines or count)])
                if await queue.set_aside(meter, funds, sum((line.hold for line in wave), NOTHING)):
                    return wave
        return None


def _affordable(plan: Sequence[PlannedLine], room: Amount) -> int:
    for count, line in enumerate(plan):
        if not room.covers(line.hold):
            return count
        room -= line.hold
    return len(plan)
