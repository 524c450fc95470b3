"""The hold rules of a worker. With each call it prepays one write-back, for the conversation as it will stand."""

from __future__ import annotations

from collections.abc import Sequence

from budgets.amounts import NOTHING, Amount, format_usd
from budgets.bounds import PER_MESSAGE, utf8_size
from workers.agent.trimming import ResultTrimmer
from workers.metering.call import CallHold
from workers.metering.holds import LAST_RESORT_OUTPUT, HoldPlacer
from workers.metering.model_session import ModelSession
from workers.stopping import IntentStop, StopSignal
from workers.tools.base import Tool

STUBS_BYTES = 300  # room for the stubs that answer a few calls whose results cannot be paid for


def write_back_margin(notice: str) -> int:
    """What a write-back adds to the conversation that it follows."""
    return utf8_size(notice) + PER_MESSAGE + STUBS_BYTES


def reads(tools: Sequence[Tool]) -> bool:
    """Whether a worker with these tools can learn anything that it would have to write back."""
    return any(not tool.write_back for tool in tools)


class WorkerHolds:
    """Decides what one worker holds for its next turn or its write-back, and says why when it cannot."""

    def __init__(
        self, placer: HoldPlacer, trimmer: ResultTrimmer, stop_signal: StopSignal, tools: Sequence[Tool], notice: str
    ) -> None:
        self._placer, self._trimmer, self._stop_signal = placer, trimmer, stop_signal
        self._meter, self._conversation = placer.meter, placer.conversation
        self.reads = reads(tools)
        self._margin = write_back_margin(notice)
        self._write_back_fees = Amount(nanousd=sum(tool.price_nanousd for tool in tools if tool.write_back))
        self._told: Amount | None = None
        self._window_is_full = False

    @property
    def _session(self) -> ModelSession:
        return self._placer.session

    def restore_write_back_hold(self) -> None:
        """On a resume, take back the write-back that the last process had paid for, before anyone else spends."""
        if self._conversation.replies:
            self._meter.prepay(self._write_back_hold(self._conversation.input_bound))

    async def hold_turn(self) -> CallHold | None:
        with self._stop_signal.until_stopped():
            if self._stop_signal.reason:
                return None
            if self._conversation.replies and (line := self.budget_line()):
                self._conversation.add_notice("budget", line)
            self._window_is_full = not await self._trimmer.make_room()
            if not self._window_is_full:
                # The last reply was shorter than its cap, so part of what was prepaid is no longer needed.
                self._meter.prepay(self._meter.prepaid.at_most(self._write_back_hold(self._conversation.input_bound)))
                return await self._placer.hold(self._least_output(), self._output_cap(), self._write_back_hold)
        return None

    async def hold_write_back(self) -> CallHold | None:
        """Show all that was read if funds allow, else clip the newest results to what was paid for in advance."""
        placer, floor, most = self._placer, self._session.output_floor, self._output_cap()

        def fees(_: int) -> Amount:
            return self._write_back_fees

        with self._stop_signal.until_halted():
            self._trimmer.fit_window()
            hurried = self._stop_signal.reason and self._meter.held.turns  # time is short, so no waiting for others
            hold = None if hurried else await placer.hold(self._least_output(), most, fees, has_prepaid=True)
            if hold := hold or placer.hold_now(floor, most, fees):
                return hold
            self._trimmer.clip_unseen(lambda bound: self._meter.room.covers(placer.quote(floor, fees, bound)))
            return placer.hold_now(floor, most, fees) or placer.hold_now(min(floor, LAST_RESORT_OUTPUT), floor)
        return None

    def why_no_turn(self, fee: int) -> str:
        """Why there is no next ordinary turn. `fee` is the price of a tool call that could not be paid, if any."""
        if self._stop_signal.reason:
            return self._stop_signal.reason
        if self._window_is_full:
            return IntentStop.CONTEXT_WINDOW
        needed = (
            self._meter.held + Amount(nanousd=fee)
            if fee
            else self._placer.quote(self._least_output(), self._write_back_hold)
        )
        return IntentStop.TASK_BUDGET if self._meter.own_room.covers(needed) else IntentStop.INTENT_BUDGET

    def why_cut(self, output_tokens: int) -> str:
        """Which limit cut a reply of this length."""
        if output_tokens >= self._session.output_cap * 0.9:
            return IntentStop.OUTPUT_CAP
        retry = self._placer.quote(min(2 * output_tokens, self._session.output_cap), self._write_back_hold)
        if self._meter.eventual_room.covers(retry):
            return IntentStop.OUTPUT_CAP
        return IntentStop.TASK_BUDGET if self._meter.own_room.covers(retry) else IntentStop.INTENT_BUDGET

    def budget_line(self, seconds: float | None = None) -> str | None:
        """What is left, in a few words: at the start, and again each time that it has halved."""
        meter, told = self._meter, self._told
        left = meter.own_room.at_most(meter.ledger.spendable)
        if not self.reads or min(left) <= 0:
            return None
        if told and all(2 * now > before for now, before in zip(left, told, strict=True)):
            return None
        self._told, budget = left, meter.remaining
        parts = [f"{n} {unit}" for n, unit in ((budget.tokens, "tokens"), (budget.turns, "turns")) if n]
        parts += [format_usd(budget.nanousd)] if budget.nanousd else []
        parts += [f"{seconds:.0f} seconds"] if seconds else []
        return f"[Budget] at most {', '.join(parts)} left" if parts else None

    def _write_back_hold(self, conversation_tokens: int) -> Amount:
        if not self.reads:
            return NOTHING
        floor, tokens = self._session.useful_output, conversation_tokens + self._margin
        if self._session.window is not None:
            tokens = min(tokens, self._session.window - floor)
        return self._session.bounds.worst(tokens, floor) + self._write_back_fees

    def _least_output(self) -> int:
        session = self._session
        return max(
            min(session.useful_output, session.output_room(self._conversation.input_bound)), session.output_floor
        )

    def _output_cap(self) -> int:
        """The full cap, unless money is too short for everyone to hold it with as much again to spare."""
        ledger, session = self._meter.ledger, self._session
        if not ledger.capped or session.lean_output_cap == session.output_cap:
            return session.output_cap
        full, times = self._placer.quote(session.output_cap, self._write_back_hold), 2 * self._placer.queue.members
        ample = ledger.spendable.covers(Amount(full.tokens * times, 0, full.nanousd * times))
        return session.output_cap if ample else session.lean_output_cap
