"""Sends a table's packs as batches, and follows each until its lines are settled."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from datetime import timedelta
from functools import cached_property
from typing import NamedTuple, cast

import trio

from budgets.account import Hold
from budgets.amounts import Amount
from budgets.ledger import Meter
from orchestrator.rows.open_batch import BatchLine, OpenBatch
from orchestrator.rows.table import Pack, RowTable
from planner.dispatch import shared_amount
from workers.conversation.stored import Marks, write_message
from workers.metering.call import CallHold, MeteredCall
from workers.metering.model_session import ModelSession
from workers.models.base import ModelError
from workers.models.batches import BatchClient, BatchingClient, RemoteBatch, in_batches
from workers.models.messages import Reply
from workers.runtime.records import BatchChanged, BatchOpened, BatchStatus
from workers.runtime.stopping import Halt, StopSignal

# Far below what providers take. One batch is in memory at a time, and its rows are one commit.
MOST_LINES, MOST_BYTES = 2500, 16 << 20
LINES_A_COMMIT = 250
LOOKS = 10  # at the provider's list, which may lag, before a batch is taken never to have been made
LIST_LAG = timedelta(seconds=30)  # that is allowed for, however quickly those looks are made
READS = 3  # of results that lack a billed line, before it is bought again
CANCELLING_POLL_SECONDS = 2.0
RESULTS_KEPT = timedelta(days=29)


class PlannedLine(NamedTuple):
    input_bound: int
    output_cap: int
    hold: Amount


class BatchDesk:
    """One run's batches. Packs leave `todo` as they are sent, and those to ask for again come back to it."""

    def __init__(self, table: RowTable, stop_signal: StopSignal, todo: deque[Pack], poll_seconds: float) -> None:
        self._table, self._stop_signal, self._todo, self._poll_seconds = table, stop_signal, todo, poll_seconds
        self._context, self._live = table.agent.context, table.agent.session
        self._api: BatchClient = cast(BatchingClient, self._live.client).batches
        self.open: list[OpenBatch] = []
        self.lines_run = 0  # of the batches that the provider took
        self.refusal: ModelError | None = None  # the last of a whole batch

    @cached_property
    def session(self) -> ModelSession:
        live = self._live
        return ModelSession(in_batches(live.model), live.client, live.throttle)

    def learn_from_live_calls(self) -> None:
        """Widen the lines' holds as far as any live call's bill has widened its own."""
        self.session.bounds = copy(self._live.bounds)
        self.session.bounds.price = self.session.model.price

    async def send(self, plan: deque[PlannedLine], meter: Meter, funds: Hold) -> None:
        """Send the first packs, as planned, out of `funds`. It stops at a batch that is not known to have started."""
        while plan and not self._stop_signal.reason:
            ids, lines = self._encode(plan)
            try:
                file_id = await self._api.upload(lines)
            except ModelError as error:
                self.refusal = error
                return
            if self._stop_signal.reason:
                return await self._delete(file_id)
            batch = self._open(ids, plan, meter, funds, file_id)
            await self._context.journal.flush()  # so that whoever comes next knows to look for it
            try:
                self._submitted(batch, await self._api.create(batch.id, file_id, lines))
            except ModelError as error:
                if error.billed:
                    self._wait_notice(f"{error}. Looking for the batch at the provider before any more is sent.")
                else:
                    await self._turned_away(batch, error)
                return

    async def collect(self) -> None:
        """Wait for the open batches and read them. After a stop they are cancelled first, and after a halt left."""
        signal, is_troubled = self._stop_signal, False
        while self.open and not self._leaves:
            was_cancelling, trouble, out_of_reach = bool(signal.reason), None, 0
            for batch in list(self.open):
                try:
                    out_of_reach += not await self._look_at(batch)
                except ModelError as error:
                    if error.kind == "fatal":
                        raise
                    trouble, out_of_reach = error, out_of_reach + 1
                if self._leaves:
                    return
            if trouble and not is_troubled:
                self._wait_notice(f"{trouble}. The batch goes on at the provider, and is asked after again.")
            is_troubled = trouble is not None
            if out_of_reach == len(self.open) and (was_cancelling or not self.open):
                return
            if was_cancelling:
                await trio.sleep(min(self._poll_seconds, CANCELLING_POLL_SECONDS))
            else:
                await self.pause()

    async def pause(self) -> None:
        with self._stop_signal.until_stopped():
            await trio.sleep(self._poll_seconds)

    @property
    def _leaves(self) -> bool:
        """Whether the task stops so as to be resumed, which is when its batches are best left to run."""
        return self._stop_signal.halted and self._stop_signal.reason is not Halt.FINISHED

    def _encode(self, plan: deque[PlannedLine]) -> tuple[list[str], list[bytes]]:
        ids, lines, size = list[str](), list[bytes](), 0
        for rows, planned in zip(self._todo, plan, strict=False):
            ids.append(self._context.journal.new_id())
            lines.append(self._api.line(ids[-1], self._table.request(rows, planned.output_cap)))
            if (size := size + len(lines[-1])) >= MOST_BYTES or len(lines) == MOST_LINES:
                break
        return ids, lines

    def _open(
        self, ids: Sequence[str], plan: deque[PlannedLine], meter: Meter, funds: Hold, file_id: str | None
    ) -> OpenBatch:
        """Give each line its hold and its pending row."""
        journal, table = self._context.journal, self._table
        self.open.append(batch := OpenBatch(journal.new_id(), meter, len(ids), journal.now(), file_id))
        journal.write(BatchOpened(batch.id, batch.size, file_id, batch.created_at))
        for id in ids:
            rows, planned = self._todo.popleft(), plan.popleft()
            hold = meter.carve(funds, shared_amount(planned.hold))
            line = batch.lines[id] = BatchLine(rows, hold, planned.input_bound, planned.output_cap)
            write_message(journal, (id, 0, rows[0].id), table.message(rows), Marks())
            self._call(batch, id, line).start(id, batch.created_at)
        return batch

    def _call(self, batch: OpenBatch, id: str, line: BatchLine) -> MeteredCall:
        held = CallHold(self.session, batch.meter, line.hold, line.input_bound, line.output_cap)
        return MeteredCall(self._context, held, self._table.origin(line.rows, id, batch.id))

    def _submitted(self, batch: OpenBatch, remote: RemoteBatch) -> None:
        batch.remote_id = remote.id
        self._context.journal.write(BatchChanged(batch.id, BatchStatus.SUBMITTED, remote.id))
        self._announce(batch, "submitted")

    async def _look_at(self, batch: OpenBatch) -> bool:
        """Take a batch one step on. Returns False if it cannot yet be told from others, and so not cancelled."""
        if batch.remote_id is None and not await self._find(batch):
            return batch not in self.open
        assert batch.remote_id is not None
        try:
            remote = await self._api.get(batch.remote_id)
            if remote.has_ended:
                await self._read(batch, remote)
        except ModelError as error:
            if error.status != 404 or self._context.journal.now() - batch.created_at < RESULTS_KEPT:
                raise
            await self._end(batch, ModelError("The provider no longer has its result.", kind="transient", billed=True))
        if self._stop_signal.reason and batch in self.open and not (batch.is_cancelled or self._leaves):
            with suppress(ModelError):  # it may have just ended; if not, this is tried again
                await self._api.cancel(batch.remote_id)
                batch.is_cancelled = True
                self._announce(batch, "cancelling")
        return True

    async def _find(self, batch: OpenBatch) -> bool:
        """Look for a batch whose id never came back."""
        undecided, known = False, batch.not_ours | {other.remote_id for other in self.open}
        for remote in await self._api.look_for(batch.id, batch.file_id, batch.size, batch.created_at):
            if remote.id in known:
                continue
            if remote.is_proved or (remote.has_ended and await self._has_lines_of(remote, batch)):
                self._submitted(batch, remote)
                return True
            undecided |= not remote.has_ended
        batch.misses += not (undecided or self._stop_signal.reason)
        if batch.misses >= LOOKS and (age := self._context.journal.now() - batch.created_at) >= LIST_LAG:
            if age < RESULTS_KEPT:
                await self._turned_away(batch, ModelError("The batch never arrived.", kind="transient", billed=False))
            else:
                await self._end(batch, ModelError("The batch was never found.", kind="transient", billed=True))
        return False

    async def _has_lines_of(self, remote: RemoteBatch, batch: OpenBatch) -> bool:
        try:
            if await self._api.has_one_of(remote, batch.lines):
                return True
        except ModelError as error:
            if error.status != 404:  # its owner has deleted it
                raise
        batch.not_ours.add(remote.id)
        return False

    async def _read(self, batch: OpenBatch, remote: RemoteBatch) -> None:
        succeeded, fatal = 0, None

        async def take(id: str, outcome: Reply | ModelError) -> None:
            nonlocal succeeded, fatal
            succeeded += isinstance(outcome, Reply) or outcome.billed
            if id in batch.lines:  # else an earlier reading has settled it
                self._settle(batch, id, outcome)
                fatal = outcome if isinstance(outcome, ModelError) and outcome.kind == "fatal" else fatal
                if len(batch.lines) % LINES_A_COMMIT == 0:
                    await self._context.journal.flush()

        await self._api.read(remote, take)
        if remote.failure and not (succeeded or remote.succeeded):
            return await self._turned_away(batch, remote.failure)
        if batch.lines and succeeded < (remote.succeeded or 0) and not fatal:
            batch.short_reads += 1
            if batch.short_reads < READS:
                raise ModelError("A batch's results came incomplete", kind="transient", billed=False)
        # A line with no result is free only if all that the provider counts as billed were found.
        may_be_billed = remote.succeeded is None or succeeded < remote.succeeded
        await self._end(
            batch, ModelError("The batch ended with no result for it.", kind="transient", billed=may_be_billed)
        )
        self.lines_run += batch.size
        if fatal:
            raise fatal

    async def _turned_away(self, batch: OpenBatch, error: ModelError) -> None:
        """None of its lines ran, and no row is to blame."""
        self.refusal = error
        await self._end(batch, ModelError(str(error), kind="transient", billed=False), counts=False)

    async def _end(self, batch: OpenBatch, of_the_rest: ModelError, counts: bool = True) -> None:
        journal = self._context.journal
        for id in list(batch.lines):
            self._settle(batch, id, of_the_rest, counts)
        self.open.remove(batch)
        journal.write(BatchChanged(batch.id, BatchStatus.ENDED, batch.remote_id, journal.now()))
        self._announce(batch, "ended")
        await journal.flush()
        await self._delete(batch.file_id)

    def _settle(self, batch: OpenBatch, id: str, outcome: Reply | ModelError, counts: bool = True) -> None:
        """`counts` says whether a failure uses up one of its rows' tries."""
        table, todo, line, before = self._table, self._todo, batch.lines.pop(id), batch.meter.spent
        usage = self._call(batch, id, line).finish(id, batch.created_at, outcome)
        table.charge(line.rows, batch.meter.spent - before)
        if isinstance(outcome, Reply):
            assert usage is not None
            self._live.bounds.learn(line.input_bound, line.output_cap, usage)  # the next wave's are copied from these
            marks = Marks(output=usage.output_tokens, stop=outcome.stop)
            write_message(self._context.journal, (id, 1, line.rows[0].id), outcome.message, marks)
            table.take_reply(line.rows, outcome, usage, line.output_cap, self._live, todo)
        elif outcome.kind in ("rejected", "overflow"):
            table.take_error(line.rows, outcome, todo)
        elif counts and outcome.kind != "fatal" and not batch.is_cancelled:
            table.take_no_reply(line.rows, str(outcome), todo)
        else:
            todo.append(line.rows)

    async def _delete(self, file_id: str | None) -> None:
        """The provider would keep the rows' text for as long as nobody deletes it."""
        if file_id:
            with suppress(ModelError):
                await self._api.delete_file(file_id)

    def _announce(self, batch: OpenBatch, status: str) -> None:
        about = {"role": self._table.agent.plan.role, "batch_id": batch.id, "remote_id": batch.remote_id}
        self._context.emit("batch", **about, status=status, lines=batch.size)

    def _wait_notice(self, message: str) -> None:
        self._context.emit("warning", message=self._context.redact(message))
