"""The hold rules of a worker.

Only the request that is being sent has a strict bound. The write-back is prepaid by a forecast, places a strict hold of
its own when it is sent, and shows less if it must.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from enum import Flag, auto

from budgets.amounts import NOTHING, Amount
from budgets.bounds import PER_MESSAGE, utf8_size
from budgets.counting import likely_tokens
from workers.agent.agent import Agent
from workers.agent.trimming import ResultTrimmer
from workers.metering.call import CallHold
from workers.metering.model_session import ModelSession
from workers.metering.placer import LAST_RESORT_OUTPUT, HoldPlacer
from workers.stopping import IntentStop, StopSignal
from workers.tools.base import Tool

STUBS_BYTES = 300  # room for the stubs that answer a few calls whose results cannot be paid for
FAR_OFF = 16  # times what a worker has spent and needs now, for each worker
DENSITY_SAMPLE = 500  # tokens; less text than this says little of a model's tokenizer


def write_back_margin(notice: str) -> int:
    """What a write-back adds to the conversation that it follows."""
    return utf8_size(notice) + PER_MESSAGE + STUBS_BYTES


def reads(tools: Sequence[Tool]) -> bool:
    """Whether a worker with these tools can learn anything that it would have to write back."""
    return any(not tool.write_back for tool in tools)


class Economy(Flag):
    """What one turn gives up, for want of money. None of these lets a request pass its own strict hold."""

    NONE = 0
    NO_WRITE_BACK = auto()  # nothing is prepaid, since this turn is expected to leave everything noted
    TIGHT_OUTPUT = auto()  # the output cap may go under the floor
    OVERLAP = auto()  # the write-back is paid from what this turn is likely to leave of its hold


class WorkerHolds:
    """Decides what one worker holds for its next turn or its write-back, and says why when it cannot."""

    def __init__(
        self, agent: Agent, placer: HoldPlacer, trimmer: ResultTrimmer, stop_signal: StopSignal, structured: bool
    ) -> None:
        """`structured` says that the result must fit a schema, so that notes cannot stand in for a last reply."""
        self._placer, self._trimmer, self._stop_signal = placer, trimmer, stop_signal
        self._meter, self._conversation = placer.meter, placer.conversation
        self.reads = reads(agent.tools)
        self._note_taking = agent.note_taking
        # A result that a fee has bought must be shown, whatever else is given up.
        self._needs_write_back = structured or any(tool.price_nanousd for tool in agent.tools)
        self._margin = write_back_margin(agent.context.texts["budget-reached"])
        self._write_back_fees = Amount(nanousd=sum(tool.price_nanousd for tool in agent.tools if tool.write_back))
        self._economy = Economy.NONE
        self._spent, self._last_turn = self._meter.spent, NOTHING
        self._window_is_full = False
        self._tokens_a_byte = 1.0  # the forecast for text that has not been counted
        self._last_forecast = 0, 0, 0  # the replies so far, the tokens that were known, and the likely ones added

    @property
    def _session(self) -> ModelSession:
        return self._placer.session

    @property
    def _write_back_floor(self) -> int:
        """The output that a write-back keeps, even if its newest results must be clipped for that."""
        session = self._session
        return min(max(session.write_back_output, session.tight_output), session.output_floor)

    def restore_write_back_hold(self) -> None:
        """On a resume, take back the write-back that the last process had paid for, before anyone else spends."""
        if self._conversation.replies:
            self._meter.prepay(self._write_back_hold(self._trimmer.bound_without_unseen(), 0))

    async def hold_turn(self) -> CallHold | None:
        with self._stop_signal.until_stopped():
            if self._stop_signal.reason:
                return None
            self._window_is_full = not await self._trimmer.make_room()
            if self._window_is_full:
                return None
            if not (self.reads and self._meter.capped):
                return await self._placer.hold(self._least_output(), self.output_cap())
            self._economy = Economy.NONE
            if self._meter.spent != self._spent:
                self._last_turn, self._spent = self._meter.spent - self._spent, self._meter.spent
            if (reply := self._conversation.last_reply) and reply.marks.model != self._conversation.model:
                self._last_turn = NOTHING  # another model has other prices, and nothing in its cache
            if held := self._hold_with_money_to_spare():
                return held
            if self._trimmer.has_read:
                self._note_taking.observe(self._trimmer.all_noted)
            self._forecast_new_text()
            self.restore_write_back_hold()  # the last reply has settled, so its real size is known
            if not await self._stand_by():
                return None
            while not (held := await self._hold_turn_as_it_is()) and await self._need_less():
                pass
            known, added = self._conversation.known_and_added()
            self._last_forecast = self._conversation.replies, known, round(added * self._tokens_a_byte)
            return replace(held, keeps_rest=True) if held and Economy.OVERLAP in self._economy else held
        return None

    def _hold_with_money_to_spare(self) -> CallHold | None:
        """Hold the turn in full, with no forecast, while every cap is far off. That takes far less CPU."""
        session, meter, queue, bound = self._session, self._meter, self._placer.queue, self._conversation.input_bound
        if queue.waiting or self._placer.least_output or session.output_room(bound) < session.output_cap:
            return None
        self._tokens_a_byte = 1.0
        call = session.bounds.worst(bound, session.output_cap)
        write_back = self._write_back_hold(bound, session.bounds.most_output(session.output_cap))
        ample = (call + write_back + meter.spent).times(FAR_OFF)
        if not (meter.own_room.covers(ample) and meter.ledger.fair_share.covers(ample.times(queue.members))):
            return None
        hold = meter.place(call, write_back)
        return CallHold(session, meter, hold, bound, session.output_cap) if hold else None

    async def _stand_by(self) -> bool:
        """Let workers that are further on finish first. Returns False if they need this one's prepaid money too."""
        while not await self._placer.queue.stand_by(self._meter, gives_way=self._can_do_without_write_back):
            if self._meter.prepaid == NOTHING:
                break
            if not self._can_do_without_write_back:
                return False
            self._meter.prepay(NOTHING)
        return True

    @property
    def _can_do_without_write_back(self) -> bool:
        return self._trimmer.all_noted and not self._needs_write_back

    async def _hold_turn_as_it_is(self) -> CallHold | None:
        gives_way = self._meter.prepaid != NOTHING and self._can_do_without_write_back
        return await self._placer.hold(self._least_output(), self.output_cap(), self._write_back_hold, gives_way)

    async def _need_less(self) -> bool:
        """Lower what this worker needs, in the way that loses least. Returns False once only a write-back is left."""
        if self._trimmer.mask_cited():
            self._last_turn = NOTHING  # the cache is lost, so that turn's cost says nothing of this one's
            return True
        if economy := next((economy for economy in self._economies() if economy not in self._economy), None):
            self._economy |= economy
            if economy is Economy.NO_WRITE_BACK:
                self._meter.prepay(NOTHING)
            return True
        if self._turn_fits(self._conversation.input_bound):
            # Only others' prepaid write-backs are in the way. With nothing to write back, this one can wait for free.
            if self._meter.prepaid == NOTHING or not self._can_do_without_write_back:
                return False
            self._meter.prepay(NOTHING)
            return True
        return await self._trimmer.show_part(self._turn_fits)

    def _economies(self) -> Iterator[Economy]:
        if self._meter.ledger.sharers > 1 and self._turn_fits(self._conversation.input_bound):
            return  # it was asked to give way, and every task on the pool waits until it does
        if self._note_taking.reliable and self._can_do_without_write_back:
            yield Economy.NO_WRITE_BACK  # a result that it does not note after all goes on the board as it is
        yield Economy.TIGHT_OUTPUT
        if self._last_turn != NOTHING or not self._conversation.replies:
            yield Economy.OVERLAP

    def _turn_fits(self, input_bound: int) -> bool:
        needed = self._placer.quote(self._least_output(), self._write_back_hold, input_bound)
        return self._meter.eventual_room.covers(needed)

    def write_back_pays(self) -> bool:
        """False if all that the worker has seen is noted, and there is no money to show it more."""
        if not self._can_do_without_write_back:
            return True
        room, floor = self._meter.room, self._write_back_floor
        return self._trimmer.can_show_part(lambda bound: room.covers(self._placer.quote(floor, self._fees, bound)))

    async def hold_write_back(self) -> CallHold | None:
        """Show all that was read if funds allow, else clip the newest results to the money that there is."""
        placer, floor, most = self._placer, self._write_back_floor, self.output_cap()
        with self._stop_signal.until_halted():
            self._economy = Economy.NONE
            self._trimmer.fit_window()
            hurried = self._stop_signal.reason and self._meter.prepaid.turns  # time is short, so no waiting for others
            held = None if hurried else await placer.hold(self._least_output(), most, self._fees, gives_way=True)
            if held := held or placer.hold_now(floor, most, self._fees):
                return held
            self._trimmer.mask_cited()
            self._trimmer.clip_unseen(lambda bound: self._meter.room.covers(placer.quote(floor, self._fees, bound)))
            least = min(floor, LAST_RESORT_OUTPUT)
            if held := placer.hold_now(floor, most, self._fees) or placer.hold_now(least, floor):
                return held
            return None if hurried else await placer.hold(least, floor)  # the forecast fell short
        return None

    def why_no_turn(self, fee: int) -> str:
        """Why there is no next ordinary turn. `fee` is the price of a tool call that could not be paid, if any."""
        if self._stop_signal.reason:
            return self._stop_signal.reason
        if self._window_is_full:
            return IntentStop.CONTEXT_WINDOW
        if fee:
            return self._whose_budget(self._meter.held + Amount(nanousd=fee))
        return self._whose_budget(self._placer.quote(self._least_output(), self._write_back_hold))

    def why_cut(self, output_tokens: int) -> str:
        """Which limit cut a reply of this length."""
        retry = self._placer.quote(min(2 * output_tokens, self._session.output_cap), self._write_back_hold)
        if output_tokens >= self._session.output_cap * 0.9 or self._meter.eventual_room.covers(retry):
            return IntentStop.OUTPUT_CAP
        return self._whose_budget(retry)

    def output_cap(self) -> int:
        """The full cap, unless money is too short for everyone to hold it with as much again to spare."""
        ledger, session = self._meter.ledger, self._session
        if not ledger.capped or session.lean_output_cap == session.output_cap:
            return session.output_cap
        full = self._placer.quote(session.output_cap, self._write_back_hold)._replace(turns=0)
        ample = ledger.fair_share.covers(full.times(2 * self._placer.queue.members))
        return session.output_cap if ample else session.lean_output_cap

    def _whose_budget(self, needed: Amount) -> IntentStop:
        return IntentStop.TASK_BUDGET if self._meter.own_room.covers(needed) else IntentStop.INTENT_BUDGET

    def _forecast_new_text(self) -> None:
        """Estimate the text that follows the last reply, and learn from how the last estimate came out."""
        conversation, session = self._conversation, self._session
        replies, known, likely = self._last_forecast
        if (reply := conversation.last_reply) and conversation.replies == replies + 1 and likely > DENSITY_SAMPLE:
            really = (reply.marks.tokens or 0) - reply.marks.output - known
            session.text_density = min(session.text_density * max(really / likely, 1), 4.0)
        text = "".join(entry.view().text for entry in conversation.since_reply())
        self._tokens_a_byte = min(session.text_density * likely_tokens(text) / utf8_size(text), 1) if text else 1

    def _write_back_hold(self, input_bound: int, output_cap: int) -> Amount:
        """What to prepay beside a call of these sizes, for the write-back that may follow it."""
        if not self.reads or Economy.NO_WRITE_BACK in self._economy:
            return NOTHING
        session, known = self._session, min(self._conversation.known_and_added()[0], input_bound)
        likely_input = known + round((input_bound - known) * self._tokens_a_byte)
        tokens, output = likely_input + output_cap + self._margin, session.write_back_output
        if session.window is not None:
            tokens = min(tokens, session.window - output)
        write_back = session.worst_on_any(tokens, output) + self._write_back_fees
        if Economy.OVERLAP not in self._economy:
            return write_back
        # This turn is likely to cost what the last did, which shows how much is cached, and its new text besides.
        reply = self._conversation.last_reply
        new_text = max(likely_input - (reply.marks.tokens or 0 if reply else 0), 0)
        likely = self._last_turn + session.bounds.worst(new_text, 0)
        left_over = (session.bounds.worst(input_bound, output_cap) - likely).at_least(NOTHING)
        return (write_back - left_over).at_least(NOTHING)

    def _fees(self, input_bound: int, output_cap: int) -> Amount:
        return self._write_back_fees

    def _least_output(self) -> int:
        session = self._session
        if Economy.TIGHT_OUTPUT in self._economy:
            return session.tight_output
        return max(
            min(session.useful_output, session.output_room(self._conversation.input_bound)), session.output_floor
        )
