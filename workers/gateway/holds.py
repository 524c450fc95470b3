"""The hold rules of an outside agent.

Each request has a strict hold. Beside it, a last turn is prepaid by a forecast for each conversation that is under way.
A cut reply makes most agents fail, so a request waits for room for its whole output cap. Where there will be none the
cap stays high, and the agent ends early instead.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import trio

from budgets.amounts import NOTHING, Amount
from budgets.bounds import PER_MESSAGE, largest_fit, utf8_size
from budgets.ledger import Meter
from workers.gateway.conversations import AgentConversation, Conversations
from workers.gateway.input_bounds import InputBounds
from workers.gateway.items import clipped, is_from_model
from workers.gateway.refusal import Refusal
from workers.gateway.request import LEAST_OUTPUT, AgentRequest
from workers.gateway.routes import forwarder
from workers.gateway.unbounded import is_edited_by_server
from workers.metering.call import CallHold
from workers.metering.model_session import NOTES_TOKENS, ModelSession
from workers.metering.placer import LAST_RESORT_OUTPUT
from workers.metering.queue import HoldQueue
from workers.stopping import IntentStop

DEFAULT_OUTPUT = 16_384  # the cap where neither the agent nor the task file sets one
OUTPUT_FLOOR = 4096
LONGEST_WAIT = 100.0  # seconds; the least patient agent sends its request again after 120
WHOLE_CAP_WAIT = 60.0  # of those, for the whole output cap; then the floor will do, if replies have sized it
STUB_TOKENS = 300  # room for the results of a few tool calls, clipped to nothing
MOST_ROUNDS = 3  # of calls, that sub-agents queue for when money is short; the others take their last turn at once
IDLE_REQUESTS = 4  # for each request at once: after so many, a silent conversation is taken to be over


@dataclass(slots=True)
class Turn:
    """A request on its way through the gateway."""

    conversation: AgentConversation
    request: AgentRequest  # a last turn may have its newest results clipped
    hidden_tokens: int
    notice: str | None = None  # what makes it a last turn
    counted_for: str | None = None  # the model whose provider has been asked to count it
    lowered_by: IntentStop | None = None  # the budget that had no room for its whole output cap


class _OutputRange(NamedTuple):
    """Output caps for one request, from the smallest up."""

    accepted: int  # the least that the provider takes
    last_turn: int  # what a last turn is likely to need
    floor: int  # the least for an ordinary turn
    most: int


class _Sizes(NamedTuple):
    """What one turn holds."""

    input_bound: int
    least_output: int
    most_output: int
    least_hold: Amount
    last_turn: Amount = NOTHING  # to be prepaid for its conversation
    likely_cost: Amount = NOTHING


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
        self._all_prepaid = NOTHING  # the meter has less only where there was no room for more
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
        if conversation.previous is None:
            self.release(conversation)

    async def hold_turn(self, turn: Turn, session: ModelSession, may_go: Callable[[], bool]) -> CallHold | None:
        """Hold an ordinary turn and prepay the last one, waiting while only others' holds are in the way."""
        sizes, until = self._sizes(turn, session), trio.current_time() + WHOLE_CAP_WAIT
        whole = self._needed_whole(turn, session, sizes)
        if not self._one_waiter.locked() and may_go() and self._meter.room.covers(whole):
            return await self._queue.acquire(self._meter, whole, partial(self._place, turn, session, sizes))
        with trio.move_on_after(LONGEST_WAIT):
            async with self._one_waiter:
                return await self._wait_for_hold(turn, session, until) if may_go() else None
        raise Refusal("other requests have the rest of the budget on hold. Try again.", "budget_busy", 429)

    async def hold_last_turn(self, turn: Turn, session: ModelSession, may_wait: bool) -> CallHold | None:
        """Show all that was read if funds allow, else clip the newest results to the money that there is."""
        if held := self._place(turn, session, self._sizes(turn, session)):
            return held
        await self._count(turn, session)
        sizes = self._sizes(turn, session)
        with trio.move_on_after(LONGEST_WAIT if may_wait else 0):
            place = partial(self._place, turn, session, sizes)
            if held := await self._queue.acquire(self._meter, self._needed(turn, sizes), place, gives_way=True):
                return held
        request = turn.request
        newest = max(n for n, item in enumerate(request.items) if is_from_model(item)) + 1

        def fits(longest: int) -> bool:
            turn.request = request.with_items(request.items[:newest] + clipped(request.items[newest:], longest))
            return self._meter.room.covers(self._needed(turn, self._sizes(turn, session)))

        fits(largest_fit(0, max(map(len, request.encoded[newest:]), default=0), fits) or 0)
        sizes = self._sizes(turn, session)
        last_resort = max(min(sizes.least_output, LAST_RESORT_OUTPUT), self._output_range(turn, session).accepted)
        return self._place(turn, session, sizes._replace(least_output=last_resort))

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
            tokens = (input_tokens or self._sizes(turn, session).input_bound) + output_tokens
            self._set_prepaid(conversation, self._last_turn_cost(session, tokens, self._output_range(turn, session)))
            self._meter.prepay(self._all_prepaid)

    def release(self, conversation: AgentConversation) -> None:
        if conversation in self._prepaid:
            self._set_prepaid(conversation, NOTHING)
            self._meter.prepay(self._all_prepaid.at_most(self._meter.prepaid))

    def whose_budget(self, wanted: Amount) -> IntentStop:
        return IntentStop.TASK_BUDGET if self._meter.own_room.covers(wanted) else IntentStop.INTENT_BUDGET

    async def _wait_for_hold(self, turn: Turn, session: ModelSession, until: float) -> CallHold | None:
        while True:
            sizes = self._sizes(turn, session)
            needed, whole = self._needed(turn, sizes), self._needed_whole(turn, session, sizes)
            if not self._meter.room.covers(needed) and self._release_idle():
                continue
            if not self._meter.room.covers(whole) and await self._count(turn, session):
                continue
            self.wanted = needed
            if not self._meter.room.covers(needed) and self._are_too_many(sizes):
                self.wanted = self._all_prepaid + sizes.likely_cost.times(self._at_once)
                return None
            place = partial(self._place, turn, session, sizes)
            with trio.move_on_at(until if self._longest_reply else math.inf):
                if held := await self._queue.acquire(self._meter, whole, place, gives_way=True):
                    return held
            if self._longest_reply and trio.current_time() >= until:
                place = partial(self._place, turn, session, self._sizes(turn, session), at_floor=True)
            held = await self._queue.acquire(self._meter, needed, place)
            if held or self._needed(turn, sizes) == needed:  # else a reply has changed what is prepaid
                return held

    def _are_too_many(self, sizes: _Sizes) -> bool:
        """Whether the waiting requests cannot all be paid for, and would take many rounds to find that out."""
        free, waiting = self._meter.eventual_room - self._all_prepaid, self._at_once - self._meter.in_flight
        in_one_round = sizes.least_hold.times(waiting // MOST_ROUNDS)
        return not (free.covers(sizes.likely_cost.times(waiting)) or free.covers(in_one_round))

    def _needed(self, turn: Turn, sizes: _Sizes) -> Amount:
        return sizes.least_hold + self._prepaid_beside(turn, sizes)

    def _needed_whole(self, turn: Turn, session: ModelSession, sizes: _Sizes) -> Amount:
        return session.bounds.worst(sizes.input_bound, sizes.most_output) + self._prepaid_beside(turn, sizes)

    def _prepaid_beside(self, turn: Turn, sizes: _Sizes) -> Amount:
        """What is to stay prepaid while this turn is in flight. A last turn need not make up what others lack."""
        others = self._all_prepaid - turn.conversation.last_turn_cost
        return others + sizes.last_turn if turn.notice is None else others.at_most(self._meter.prepaid)

    def _place(self, turn: Turn, session: ModelSession, sizes: _Sizes, at_floor: bool = False) -> CallHold | None:
        """Hold the turn with the largest output cap that there is room for at this moment."""
        meter, worst = self._meter, partial(session.bounds.worst, sizes.input_bound)
        prepaid, most = self._prepaid_beside(turn, sizes), sizes.most_output
        room = meter.room - prepaid
        cap = largest_fit(
            sizes.least_output, sizes.least_output if at_floor else most, lambda cap: room.covers(worst(cap))
        )
        if cap is None or not (hold := meter.place(worst(cap), prepaid)):
            return None
        turn.lowered_by = self.whose_budget(worst(most) + prepaid) if cap < most else None
        self._set_prepaid(turn.conversation, sizes.last_turn)
        return CallHold(session, meter, hold, sizes.input_bound, cap)

    def _sizes(self, turn: Turn, session: ModelSession) -> _Sizes:
        previous, reasoning = turn.conversation.previous, self._conversations.reasoning_tokens
        bound, likely = self._bounds.size(turn.request, session.model.name, previous, reasoning)
        bound, likely = bound + turn.hidden_tokens, likely + turn.hidden_tokens
        output = self._output_range(turn, session, likely)
        if turn.notice is not None:
            bound += self._notice_tokens
            return _Sizes(bound, output.last_turn, output.floor, session.bounds.worst(bound, output.last_turn))
        last_turn = NOTHING
        # A first request with no tools is a side call or a question, which leaves nothing to report.
        if self._meter.capped and (turn.request.tools or turn.conversation.has_history):
            last_turn = self._last_turn_cost(session, likely + output.last_turn // 2, output)
        worst = session.bounds.worst
        return _Sizes(bound, output.floor, output.most, worst(bound, output.floor), last_turn, worst(likely, 0))

    def _last_turn_cost(self, session: ModelSession, tokens: int, output: _OutputRange) -> Amount:
        return session.worst_on_any(tokens + STUB_TOKENS + self._notice_tokens, output.last_turn)

    def _output_range(self, turn: Turn, session: ModelSession, likely_input: int = 0) -> _OutputRange:
        request, model = turn.request, session.model
        most = request.output_cap
        if most is None:
            most = model.max_output_tokens if self._most_output else max(model.max_output_tokens, DEFAULT_OUTPUT)
            if model.context_window:  # some servers refuse a cap that the window has no room for
                room = min(model.context_window // 4, model.context_window - likely_input)
                most = min(most, max(room, model.output_floor))
        accepted = max(min(request.least_output, most), LEAST_OUTPUT if request.wire == "openai-responses" else 1)
        most = max(min(most, self._most_output or most), accepted)
        floor = min(max(OUTPUT_FLOOR, 2 * model.output_floor, 2 * self._longest_reply, accepted), most)
        return _OutputRange(accepted, min(max(session.write_back_output, NOTES_TOKENS, accepted), floor), floor, most)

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
        self._all_prepaid += cost - conversation.last_turn_cost
        conversation.last_turn_cost = cost
        if cost == NOTHING:
            self._prepaid.pop(conversation, None)
        else:
            self._prepaid[conversation] = None
