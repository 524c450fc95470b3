"""Answers every tool call of a reply, and decides in code which of them run."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import NamedTuple

import trio

from budgets.account import Hold
from budgets.amounts import NOTHING, Amount
from workers.agent.copies import find_copies
from workers.conversation.entries import Conversation
from workers.conversation.stored import Marks
from workers.metering.placer import HoldPlacer
from workers.metering.task_context import TaskContext
from workers.models.base import Model
from workers.models.messages import Json, Message, ToolCall
from workers.models.schemas import Invalid, Schema, parse_json
from workers.runtime.records import StorageError, ToolCalled, ToolEnded, ToolStatus
from workers.runtime.stopping import StopSignal
from workers.tools.base import InternalTool, Tool, ToolError, ToolRefused
from workers.tools.catalog import DEFAULT_TOOLS
from workers.tools.viewing import current_viewer, viewing

SETTLE_SECONDS = 3.0  # what a running tool is given after a halt
WAIT_SECONDS = 1.0  # a call that takes this long may be waiting for something outside
LOST = "The run was interrupted during this call. It may or may not have taken effect: check before repeating it."
COPY = "This repeats an earlier call of the same reply, so it was not run again. That call gave:"
_LONGEST_QUOTED_RESULT = 300


class _Answer(NamedTuple):
    status: ToolStatus
    text: str
    is_error: bool
    sources: Sequence[str] = ()  # the arguments by which a note might cite this result


@dataclass(slots=True)
class ToolRunner:
    """Runs the tool calls of one conversation: it checks permissions and arguments, and holds each tool's price."""

    context: TaskContext
    conversation: Conversation
    placer: HoldPlacer
    stop_signal: StopSignal
    tools: Mapping[str, Tool]
    schemas: Mapping[str, Schema]  # a tool with none checks its own arguments
    needs_approval: Collection[str] = ()
    lost: Collection[str] = ()  # ids of calls that an earlier process started and never saw the end of
    model: Model | None = None  # to which results may show pictures
    unpaid_fee: int = 0  # the price of a call that the budget refused
    waited: bool = False  # whether a call of the last reply did

    async def answer(self, write_back_only: bool = False) -> list[ToolStatus]:
        """Answer the last reply's open calls in order. After a halt, those with effects stay open for a resume."""
        conversation, statuses = self.conversation, []
        self.waited = False
        if (reply := conversation.last_reply) is None:
            return []
        copies = find_copies(reply.message.calls, self.tools, self._meaning)
        for index, call in conversation.unanswered_calls():
            id = f"{conversation.id}/{reply.position}/{index}"
            cut_off = reply.marks.stop == "cut" and index == len(reply.message.calls) - 1
            started = trio.current_time()
            with viewing(self.model) as viewer:
                if index in copies:
                    answer = self._answer_copy(id, call, copies[index])
                else:
                    answer = await self._answer(id, call, cut_off, write_back_only)
            if answer is None:
                continue
            pictures = () if answer.is_error else tuple(viewer.pictures)
            message = Message("tool", answer.text or "(no output)", (), call.id, answer.is_error, pictures=pictures)
            result = conversation.add(message, Marks(sources=answer.sources, unread=viewer.unread))
            self.context.emit(
                "tool",
                intent_id=conversation.intent_id,
                conversation=conversation.id,
                position=result.position,
                call_id=call.id,
                name=call.name[:200],
                status=answer.status,
                seconds=round(trio.current_time() - started, 6),
            )
            statuses.append(answer.status)
        return statuses

    def _answer_copy(self, id: str, call: ToolCall, original: ToolCall) -> _Answer | None:
        """Answer a copy as its original was answered. It stays open for as long as that does."""
        results = (entry.message for entry in self.conversation.since_reply())
        if (result := next((message for message in results if message.call_id == original.id), None)) is None:
            return None
        self._record(id, call.name, "duplicate", self.context.journal.now())
        quoted = result.text if len(result.text) <= _LONGEST_QUOTED_RESULT else "the long result above."
        return _Answer("duplicate", f"{COPY} {quoted}", result.is_error)

    def _meaning(self, call: ToolCall) -> str:
        try:
            return json.dumps(self._arguments(call, cut_off=False), sort_keys=True)
        except ToolError:
            return call.arguments

    async def _answer(self, id: str, call: ToolCall, cut_off: bool, write_back_only: bool) -> _Answer | None:
        if id in self.lost:
            return _Answer("unknown", LOST, is_error=True)
        tool = self.tools.get(call.name)
        if self.stop_signal.halted and not isinstance(tool, InternalTool):
            return None
        try:
            tool = self._permitted(call, write_back_only)
            arguments = self._arguments(call, cut_off)
            if call.name in self.needs_approval:
                await self._approved(tool, arguments)
            hold = await self._hold_price(tool, write_back_only) if tool.price_nanousd else None
        except ToolError as error:
            if self.stop_signal.halted and not cut_off:
                return None
            status: ToolStatus = "refused" if isinstance(error, ToolRefused) else "error"
            self._record(id, call.name, status, self.context.journal.now())
            return _Answer(status, str(error), is_error=True)
        if (ended := await self._run_recorded(id, tool, arguments, hold)) is None:
            return None
        status, text = ended
        sources = [value for value in arguments.values() if isinstance(value, str) and 0 < len(value) < 2000]
        return _Answer(status, text, status != "ok", sources if len(text) > 100 or current_viewer().pictures else ())

    def _permitted(self, call: ToolCall, write_back_only: bool) -> Tool:
        tool = self.tools.get(call.name)
        if (write_back_only or self.stop_signal.reason) and not (tool and tool.write_back):
            allowed = ", ".join(name for name, tool in self.tools.items() if tool.write_back)
            raise ToolRefused(f"Refused. Only these work now: {allowed}.")
        if tool is None:
            raise ToolError(f"There is no tool {call.name[:80]!r}. Use one of: {', '.join(self.tools)}.")
        return tool

    def _arguments(self, call: ToolCall, cut_off: bool) -> Json:
        if cut_off:
            raise ToolError("Not run: your reply was cut off at its length limit. Send a shorter call.")
        try:
            arguments = parse_json(call.arguments or "{}")
            if not isinstance(arguments, dict):
                raise Invalid("the arguments must be a JSON object")
            if schema := self.schemas.get(call.name):
                # Models often write null for an argument that they mean to leave out.
                required = schema.definition.get("required", ())
                arguments = {name: value for name, value in arguments.items() if value is not None or name in required}
                arguments = dict(schema.fit(arguments))
        except Invalid as error:
            raise ToolError(f"Not run: {error}") from None
        return arguments

    async def _approved(self, tool: Tool, arguments: Json) -> None:
        with self.stop_signal.until_halted() if tool.write_back else self.stop_signal.until_stopped():
            if self.context.approve and await self.context.approve(tool.name, arguments):
                return
        raise ToolRefused("Refused: this tool needs a person's approval, which was not given.")

    async def _hold_price(self, tool: Tool, from_prepaid: bool) -> Hold:
        meter, price = self.placer.meter, Amount(nanousd=tool.price_nanousd)
        # A write-back's own fees were prepaid with it.
        prepayment = self.placer.prepayment if from_prepaid else Hold(is_prepayment=True)
        keep = (prepayment.amount - price).at_least(NOTHING)
        place = partial(meter.draw_on, prepayment, price, keep)
        with self.stop_signal.until_halted() if tool.write_back else self.stop_signal.until_stopped():
            if hold := await self.context.queue.acquire(meter, price + keep, place, prepayment):
                return hold
        self.unpaid_fee = tool.price_nanousd
        raise ToolRefused("Refused: the budget cannot pay for this call.")

    async def _run_recorded(
        self, id: str, tool: Tool, arguments: Json, hold: Hold | None
    ) -> tuple[ToolStatus, str] | None:
        """Run a tool. One that costs money or has effects is stored as running first, so that a crash is noticed."""
        journal = self.context.journal
        started_at = journal.now()
        if tool.repeatable and hold is None:
            if ended := await self._run(tool, arguments):
                self._record(id, tool.name, ended[0], started_at)
            return ended
        intent_id = self.conversation.intent_id
        journal.write(ToolCalled(id, intent_id, tool.name[:200], "running", tool.price_nanousd, started_at, None))
        status: ToolStatus = "unknown"
        try:
            await journal.flush()
            ended = await self._run(tool, arguments)
            status = ended[0] if ended else status
            return ended
        finally:
            cost = 0 if status == "refused" else tool.price_nanousd
            journal.write(ToolEnded(id, status, cost, journal.now()))
            if hold:
                self.placer.meter.settle(hold, Amount(nanousd=cost))

    async def _run(self, tool: Tool, arguments: Json) -> tuple[ToolStatus, str] | None:
        """None if a halt cut it short."""
        try:
            if isinstance(tool, InternalTool):
                return "ok", await tool.run(arguments)
            limit = self.stop_signal.until_halted if tool.write_back else self.stop_signal.until_stopped
            with limit(SETTLE_SECONDS) as scope:
                scope.deadline = trio.current_time() + tool.timeout
                return "ok", self.context.redact(await self._timed(tool, arguments))
        except StorageError:
            raise
        except ToolError as error:
            return "refused" if isinstance(error, ToolRefused) else "error", self.context.redact(str(error))
        except Exception as error:
            return "error", self.context.redact(f"{type(error).__name__}: {error}")
        if self.stop_signal.halted:
            return None
        stopped_early = trio.current_time() < scope.deadline
        return "error", "Stopped: the budget ran out." if stopped_early else f"Timed out after {tool.timeout:g} s."

    async def _timed(self, tool: Tool, arguments: Json) -> str:
        """Note whether the call waits. One that hangs until its timeout does not, nor does a slow look at files."""
        started = trio.current_time()
        try:
            return await tool.run(arguments)
        finally:
            in_time = started + WAIT_SECONDS <= trio.current_time() < trio.current_effective_deadline()
            self.waited |= in_time and tool.name not in DEFAULT_TOOLS

    def _record(self, id: str, name: str, status: ToolStatus, started_at: datetime) -> None:
        """Store a call that has ended and cost nothing."""
        journal = self.context.journal
        journal.write(ToolCalled(id, self.conversation.intent_id, name[:200], status, 0, started_at, journal.now()))
