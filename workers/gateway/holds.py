"""The hold rules of an outside agent.

Each request has a strict hold. Beside it, a last turn is prepaid by a forecast for each conversation that is under way.
A cut reply makes most agents fail, so the output cap stays high, and the agent ends early instead.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import trio

from budgets.amounts import NOTHING, Amount
from budgets.bounds import PER_MESSAGE, largest_fit, utf8_size
from budgets.ledger import Meter
from workers.gateway.conversations import AgentConversation, Conversations
from workers.gateway.input_bounds import InputBounds, InputSize
from workers.gateway.items import clipped, is_from_model
from workers.gateway.refusal import Refusal
from workers.gateway.request import LEAST_OUTPUT, AgentRequest
from workers.gateway.routes import forwarder
from workers.gateway.unbounded import is_edited_by_server
from workers.metering.call import CallHold
from workers.metering.holds import LAST_RESORT_OUTPUT
from workers.metering.model_session import NOTES_TOKENS, ModelSession
from workers.metering.queue import HoldQueue
from workers.stopping import IntentStop

DEFAULT_OUTPUT = 16_384  # the cap where neither the agent nor the task file sets one
OUTPUT_FLOOR = 4096
LONGEST_WAIT = 100.0  # seconds; the least patient agent sends its request again after 120
STUB_TOKENS = 300  # room for the results of a few tool calls, clipped to nothing
IDLE_REQUESTS = 8  # for each request at once: after so many, a silent conversation is taken to be over


@dataclass(slots=True)
class Turn:
    """A request on its way through the gateway."""

    conversation: AgentConversation
    request: AgentRequest  # a last turn may have its newest results clipped
    hidden_tokens: int
    notice: str | None = None  # what makes it a last turn
    counted_for: str | None = None  # the model whose provider has been asked to count it


class AgentHolds:
    """Places the holds of one run of an agent. Any number may be in flight on its meter."""

    def __init__(
        self,
        meter: Meter,
        queue: HoldQueue,
        bounds: InputBounds,
        conversations: Conversations,
        notice: str,
        most_output: int | None,
    ) -> None:
        self._meter, self._queue, self._bounds, self._conversations = meter, queue, bounds, conversations
        self._notice_tokens, self._most_output = utf8_size(notice) + 2 * PER_MESSAGE, most_output
        self._prepaid: dict[AgentConversation, None] = {}
        self._one_waiter = trio.Lock()  # what a waiter needs includes all that is prepaid, which others would change
        self._requests = self._at_once = self._most_at_once = self._longest_reply = 0
        self.wanted = NOTHING  # by the last request that could not be held

    def begin(self, conversation: AgentConversation) -> None:
        self._requests, self._at_once = self._requests + 1, self._at_once + 1
        self._most_at_once = max(self._most_at_once, self._at_once)
        conversation.busy = True

    def end(self, conversation: AgentConversation) -> None:
        self._at_once -= 1
        conversation.busy, conversation.last_active = False, self._requests

    async def hold_turn(self, turn: Turn, session: ModelSession, may_go: Callable[[], bool]) -> CallHold | None:
        """Hold an ordinary turn and prepay the last one, waiting while only others' holds are in the way."""
        with trio.move_on_after(LONGEST_WAIT):
            async with self._one_waiter:
                return await self._hold_in_turn(turn, session) if may_go() else None
        raise Refusal("other requests have the rest of the budget on hold. Try again.", "budget_busy", 429)

    async def hold_last_turn(self, turn: Turn, session: ModelSession, may_wait: bool) -> CallHold | None:
        """Show all that was read if funds allow, else clip the newest results to the money that there is."""
        request, likely = turn.request, self._last_output(turn, session)
        place = partial(self._place_last_turn, turn, session)
        if held := place(likely):
            return held
        await self._count(turn, session)
        if may_wait:
            with trio.move_on_after(LONGEST_WAIT):
                needed = self._last_turn_quote(turn, session, likely)
                if held := await self._queue.acquire(self._meter, needed, partial(place, likely), gives_way=True):
                    return held
        newest = max(n for n, item in enumerate(request.items) if is_from_model(item)) + 1

        def fits(longest: int) -> bool:
            turn.request = request.with_items(request.items[:newest] + clipped(request.items[newest:], longest))
            return self._meter.room.covers(self._last_turn_quote(turn, session, likely))

        fits(largest_fit(0, max(map(len, request.encoded[newest:]), default=0), fits) or 0)
        return place(likely) or place(max(min(likely, LAST_RESORT_OUTPUT), self._output_range(turn, session)[0]))

    def settled(self, turn: Turn, session: ModelSession, input_tokens: int | None, output_tokens: int) -> None:
        """Learn from a reply, and prepay what the conversation's last turn would now cost."""
        conversation = turn.conversation
        self._longest_reply = max(self._longest_reply, output_tokens)
        if input_tokens and turn.notice is None and not is_edited_by_server(turn.request):
            self._bounds.learn(turn.request, session.model.name, input_tokens)
        goes_on = conversation.is_open or (conversation.has_history and not turn.request.tools)
        if turn.notice is not None or not goes_on:
            self.release(conversation)
        elif self._meter.capped:
            tokens = (input_tokens or self._size(turn, session).bound) + output_tokens
            self._set_prepaid(conversation, self._last_turn_cost(turn, session, tokens))
            self._meter.prepay(self._all_prepaid())

    def release(self, conversation: AgentConversation) -> None:
        if conversation in self._prepaid:
            self._set_prepaid(conversation, NOTHING)
            self._meter.prepay(self._all_prepaid().at_most(self._meter.prepaid))

    def whose_budget(self) -> IntentStop:
        return IntentStop.TASK_BUDGET if self._meter.own_room.covers(self.wanted) else IntentStop.INTENT_BUDGET

    async def _hold_in_turn(self, turn: Turn, session: ModelSession) -> CallHold | None:
        while True:
            size = self._size(turn, session)
            needed = self._turn_quote(turn, session, size)
            if not self._meter.room.covers(needed) and (self._release_idle() or await self._count(turn, session)):
                continue
            if held := await self._queue.acquire(self._meter, needed, partial(self._place_turn, turn, session, size)):
                return held
            if self._turn_quote(turn, session, size) == needed:  # else a reply has changed what is prepaid
                self.wanted = needed
                return None

    def _turn_quote(self, turn: Turn, session: ModelSession, size: InputSize) -> Amount:
        _, floor, _ = self._output_range(turn, session, size.likely)
        prepaid = self._all_prepaid(but=turn.conversation) + self._prepay_for(turn, session, size)
        return session.bounds.worst(size.bound, floor) + prepaid

    def _place_turn(self, turn: Turn, session: ModelSession, size: InputSize) -> CallHold | None:
        meter, worst = self._meter, partial(session.bounds.worst, size.bound)
        _, floor, most = self._output_range(turn, session, size.likely)
        own = self._prepay_for(turn, session, size)
        prepaid = self._all_prepaid(but=turn.conversation) + own
        # The full cap, unless money is too short for everyone to hold it with as much again to spare.
        callers = self._queue.members + self._most_at_once - 1
        if callers > 1 and not meter.ledger.fair_share.covers(worst(most)._replace(turns=0).times(2 * callers)):
            most = floor
        room = meter.room
        cap = largest_fit(floor, most, lambda cap: room.covers(worst(cap) + prepaid))
        if cap is None or not (hold := meter.place(worst(cap), prepaid)):
            return None
        self._set_prepaid(turn.conversation, own)
        return CallHold(session, meter, hold, size.bound, cap)

    def _last_turn_quote(self, turn: Turn, session: ModelSession, output_cap: int) -> Amount:
        others = self._all_prepaid(but=turn.conversation).at_most(self._meter.prepaid)
        return session.bounds.worst(self._size(turn, session).bound, output_cap) + others

    def _place_last_turn(self, turn: Turn, session: ModelSession, least: int) -> CallHold | None:
        meter, size = self._meter, self._size(turn, session)
        others, room = self._all_prepaid(but=turn.conversation).at_most(meter.prepaid), meter.room
        worst = partial(session.bounds.worst, size.bound)
        most = max(self._output_range(turn, session, size.likely)[1], least)
        cap = largest_fit(least, most, lambda cap: room.covers(worst(cap) + others))
        if cap is None or not (hold := meter.place(worst(cap), others)):
            return None
        self._set_prepaid(turn.conversation, NOTHING)
        return CallHold(session, meter, hold, size.bound, cap)

    def _prepay_for(self, turn: Turn, session: ModelSession, size: InputSize) -> Amount:
        """A first request with no tools is a side call or a question, which leaves nothing to report."""
        if not (self._meter.capped and (turn.request.tools or turn.conversation.has_history)):
            return NOTHING
        return self._last_turn_cost(turn, session, size.likely + session.write_back_output // 2)

    def _last_turn_cost(self, turn: Turn, session: ModelSession, tokens: int) -> Amount:
        return session.bounds.worst(tokens + STUB_TOKENS + self._notice_tokens, self._last_output(turn, session))

    def _last_output(self, turn: Turn, session: ModelSession) -> int:
        least, floor, _ = self._output_range(turn, session)
        return min(max(session.write_back_output, NOTES_TOKENS, least), floor)

    def _output_range(self, turn: Turn, session: ModelSession, likely_input: int = 0) -> tuple[int, int, int]:
        """The output cap: the least that the provider takes, the least for an ordinary turn, and the most."""
        request, model = turn.request, session.model
        most = request.output_cap
        if most is None:
            most = model.max_output_tokens if self._most_output else max(model.max_output_tokens, DEFAULT_OUTPUT)
            if model.context_window:  # some servers refuse a cap that the window has no room for
                room = min(model.context_window // 4, model.context_window - likely_input)
                most = min(most, max(room, model.output_floor))
        least = max(min(request.least_output, most), LEAST_OUTPUT * (request.wire == "openai-responses"))
        most = max(min(most, self._most_output or most), least)
        floor = max(OUTPUT_FLOOR, 2 * model.output_floor, 2 * self._longest_reply, least)
        return least, min(floor, most), most

    def _size(self, turn: Turn, session: ModelSession) -> InputSize:
        previous, reasoning = turn.conversation.previous, self._conversations.reasoning_tokens
        bound, likely = self._bounds.size(turn.request, session.model.name, previous, reasoning)
        added = turn.hidden_tokens + (0 if turn.notice is None else self._notice_tokens)
        return InputSize(bound + added, likely + added)

    async def _count(self, turn: Turn, session: ModelSession) -> bool:
        """Have the provider count the input, once. Returns whether it did."""
        request, model = turn.request, session.model
        if turn.counted_for == model.name or is_edited_by_server(request):
            return False
        turn.counted_for = model.name
        tokens = await forwarder(session).count_forwarded(request.for_provider(model, LEAST_OUTPUT), request.wire)
        if tokens:
            self._bounds.learn(request, model.name, tokens)
        return bool(tokens)

    def _release_idle(self) -> bool:
        """Take back what was prepaid for conversations that ended on a tool call, as typed output makes them do."""
        before = self._requests - IDLE_REQUESTS * self._most_at_once
        idle = [c for c in self._prepaid if not c.busy and c.last_active < before and c is not self._conversations.main]
        for conversation in idle:
            self.release(conversation)
        return bool(idle)

    def _set_prepaid(self, conversation: AgentConversation, cost: Amount) -> None:
        conversation.last_turn_cost = cost
        if cost == NOTHING:
            self._prepaid.pop(conversation, None)
        else:
            self._prepaid[conversation] = None

    def _all_prepaid(self, but: AgentConversation | None = None) -> Amount:
        return sum((c.last_turn_cost for c in self._prepaid if c is not but), NOTHING)
