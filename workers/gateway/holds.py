"""An outside agent's requests, as the hold policy sees them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import trio

from budgets.amounts import NOTHING, Amount
from budgets.bounds import InputSize, largest_fit, utf8_size
from budgets.ledger import Meter
from budgets.policy import tuning
from budgets.policy.holds import Demand, Economy, in_a_crowd, least_hold, quote, too_many_to_queue
from budgets.policy.last_call import LastCall, cached_try
from budgets.policy.output import OutputCaps, agent_output_caps, default_agent_output
from workers.conversation.input_bound import framing
from workers.gateway import media
from workers.gateway.conversations import AgentConversation, Conversations
from workers.gateway.input_bounds import Exchange, InputBounds
from workers.gateway.items import clipped, is_from_model
from workers.gateway.last_turn import LastTurn
from workers.gateway.refusal import Refusal
from workers.gateway.request import LEAST_OUTPUT, AgentRequest, EmbeddingRequest
from workers.gateway.routes import forwarder
from workers.gateway.unbounded import RequestCheck, is_edited_by_server, unsized
from workers.metering.call import CallHold
from workers.metering.model_session import ModelSession
from workers.metering.placer import Fits, HoldPlacer, Unsent
from workers.metering.queue import HoldQueue
from workers.runtime.stopping import IntentStop

_SWEEP_EVERY = 16  # requests
_SILENT_SECONDS = 1.0  # for which a conversation that has read nothing yet may keep a new one from its money


@dataclass(slots=True)
class AgentTurn:
    """A request on its way through the gateway."""

    conversation: AgentConversation
    request: AgentRequest  # a last turn may have its newest results clipped
    last: LastTurn | None = None
    counted_for: str | None = None  # the model whose provider has been asked to count it
    lowered_by: IntentStop | None = None  # the budget that had no room for its whole output cap


@dataclass(slots=True)
class AgentHolds:
    """Gets one run of an agent its holds. Any number may be in flight, and each conversation has its prepayment."""

    meter: Meter
    queue: HoldQueue
    bounds: InputBounds
    check: RequestCheck
    conversations: Conversations
    notice: str
    most_output: int | None
    wanted: Amount = NOTHING  # by the last request that could not be held
    room: Amount = NOTHING  # that there was for it
    whose_budget: IntentStop = IntentStop.TASK_BUDGET  # stood in its way
    at_once: int = field(default=0, init=False)
    most_at_once: int = field(default=0, init=False)
    _requests: int = field(default=0, init=False)
    _next_sweep: int = field(default=0, init=False)
    _entrance: trio.StrictFIFOLock = field(default_factory=trio.StrictFIFOLock, init=False)
    _until_one_ends: trio.lowlevel.ParkingLot = field(default_factory=trio.lowlevel.ParkingLot, init=False)
    _waiting_under_way: int = field(default=0, init=False)

    def begin(self, conversation: AgentConversation) -> None:
        self._requests, self.at_once = self._requests + 1, self.at_once + 1
        self.most_at_once = max(self.most_at_once, self.at_once)
        conversation.busy = True

    def end(self, conversation: AgentConversation) -> None:
        self.at_once -= 1
        self._until_one_ends.unpark_all()
        conversation.busy, conversation.last_active = False, self._requests
        if conversation.previous is None:
            self.release(conversation)
        if self._requests >= self._next_sweep:
            self._next_sweep = self._requests + _SWEEP_EVERY
            for forgotten in self.conversations.forget([c for c in self._silent() if not c.had_last_turn]):
                self.release(forgotten)

    async def hold_turn(self, turn: AgentTurn, session: ModelSession, may_go: Callable[[], bool]) -> CallHold | None:
        request = _AgentTurn(self, turn, session, may_go)
        placer = request.placer
        await request.require_bound()
        with trio.move_on_after(tuning.AGENT_PATIENCE):
            is_new = turn.conversation.previous is None and self.meter.capped
            if (held := await (self._hold_first(request) if is_new else self._hold_next(request))) is None:
                if may_go():  # or it was not the money that refused it
                    self._note_refusal(placer)
            elif held.output_cap < request.most_output:
                whole = quote(request.demand(), Economy.NONE, request.most_output)
                turn.lowered_by = placer.whose_budget(whole.total)
            return held
        raise _busy()

    async def _hold_next(self, request: _AgentTurn) -> CallHold | None:
        self._waiting_under_way += 1
        try:
            return await request.placer.hold_turn(request)
        finally:
            self._waiting_under_way -= 1

    async def _hold_first(self, request: _AgentTurn) -> CallHold | None:
        """New conversations ask one at a time and after those under way, so that a crowd is served a few at a time."""
        placer, since = request.placer, trio.current_time()
        placer.prepay(NOTHING)  # what a failed try has left, for which the first in line would wait
        async with self._entrance:
            with trio.move_on_at(since + tuning.AGENT_PATIENCE * tuning.STAND_BY_SHARE):
                while self._waiting_under_way:
                    await self._until_one_ends.park()
            while request.may_go():
                request.patience = max(
                    tuning.AGENT_PATIENCE - (trio.current_time() - since) / tuning.WHOLE_CAP_SHARE, 0
                )
                if held := await placer.hold_turn(request):
                    return held
                if not await self._until_less_is_prepaid():
                    break
        return None

    async def _until_less_is_prepaid(self) -> bool:
        """A lone question with an example or a tool looks like a conversation, until it stays silent."""
        leading = self.conversations.leading
        if not (prepaid := [c for c in self.conversations.all if c is not leading and c.prepayment.amount != NOTHING]):
            return False
        with trio.move_on_after(_SILENT_SECONDS):
            await self._until_one_ends.park()
            return True
        return any(c.busy for c in prepaid) or self._release_all(c for c in prepaid if not c.results)

    async def hold_embedding(self, request: EmbeddingRequest, session: ModelSession) -> CallHold | None:
        placer, unsent = HoldPlacer(self.meter, self.queue), _Embedding(request, session)
        with trio.move_on_after(tuning.AGENT_PATIENCE):
            if held := await placer.hold(unsent) or (self.release_idle() and await placer.hold(unsent)):
                return held
            self._note_refusal(placer)
            return None
        raise _busy()

    async def hold_last_turn(self, turn: AgentTurn, session: ModelSession, may_wait: bool) -> CallHold | None:
        request = _AgentTurn(self, turn, session)
        await request.require_bound()
        return await request.placer.hold_last_call(request, tuning.AGENT_PATIENCE / 2 if may_wait else 0)

    def settled(self, turn: AgentTurn, held: CallHold, exchange: Exchange) -> None:
        """Learn from a reply, and prepay what the conversation's last turn would now cost."""
        conversation, session, reply, tokens = (
            turn.conversation,
            held.session,
            exchange.reply,
            exchange.usage.input_tokens,
        )
        is_whole = reply.usage and tokens and reply.input_is_sound and not is_edited_by_server(turn.request)
        if is_whole and (turn.last is None or turn.last.keeps_choice):
            self.bounds.learn(turn.request, session.model.name, tokens)
        self.bounds.learn_response(exchange, tokens if is_whole else held.input_bound)
        goes_on = conversation.is_open or (conversation.request.has_history and not turn.request.tools)
        if not conversation.had_last_turn and goes_on and self.meter.capped:
            self.meter.prepay(conversation.prepayment, _AgentTurn(self, turn, session).owed())
        else:
            self.release(conversation)

    def release(self, conversation: AgentConversation) -> None:
        self.meter.prepay(conversation.prepayment, NOTHING)

    def release_idle(self) -> bool:
        """Take back what was prepaid for conversations that ended on a tool call, as typed output makes them do."""
        return self._release_all(self._silent())

    def _release_all(self, conversations: Iterable[AgentConversation]) -> bool:
        prepaid = [conversation for conversation in conversations if conversation.prepayment.amount != NOTHING]
        for conversation in prepaid:
            self.release(conversation)
        return bool(prepaid)

    @property
    def waiting(self) -> int:
        """The requests that have no hold yet, less those in line behind a new conversation."""
        return self.at_once - len(self.meter.in_flight) - self._entrance.statistics().tasks_waiting

    def _note_refusal(self, placer: HoldPlacer) -> None:
        self.wanted, self.room, self.whose_budget = placer.wanted, placer.room, placer.whose_budget(placer.wanted)

    def _silent(self) -> list[AgentConversation]:
        before, main = self._requests - tuning.IDLE_REQUESTS * self.most_at_once, self.conversations.main
        return [c for c in self.conversations.all if not c.busy and c.last_active < before and c is not main]


def _busy() -> Refusal:
    return Refusal("other requests have the rest of the budget on hold. Try again.", "budget_busy", 429)


class _Embedding(Unsent):
    """A request that writes nothing, and is owed no last turn."""

    def __init__(self, request: EmbeddingRequest, session: ModelSession) -> None:
        self._session, bound = session, request.input_bound
        self._demand = Demand(session.bounds, InputSize(0, bound, bound), OutputCaps(0, 0, 0, 0, 0, 0))

    @property
    def session(self) -> ModelSession:
        return self._session

    def demand(self) -> Demand:
        return self._demand

    async def tighten(self) -> bool:
        return False


class _AgentTurn(Unsent):
    """A turn on its way to one model."""

    patience = tuning.AGENT_PATIENCE

    def __init__(
        self, holds: AgentHolds, turn: AgentTurn, session: ModelSession, may_go: Callable[[], bool] = lambda: True
    ) -> None:
        self._holds, self._turn, self._session, self._may_go = holds, turn, session, may_go
        self.placer = HoldPlacer(holds.meter, holds.queue, turn.conversation.prepayment)
        self.at_once, self.most_output = max(holds.most_at_once, 1), 0
        self._sized: tuple[AgentRequest, InputSize] | None = None

    @property
    def session(self) -> ModelSession:
        return self._session

    def demand(self) -> Demand:
        turn, holds, model = self._turn, self._holds, self._session.model.name
        previous, request, (known, likely, bound) = turn.conversation.previous, turn.request, self._size()
        added = utf8_size(turn.last.notice) + framing(2) if turn.last else 0
        size, caps = InputSize(known + added, likely + added, bound + added), self._caps(likely + added)
        if turn.last:
            return Demand(self._session.bounds, size, caps._replace(lean=caps.tight, most=caps.tight))
        self.most_output = caps.most
        # A first request with no tools is a side call or a question, which leaves nothing to report.
        is_owed = holds.meter.capped and (request.tools or turn.conversation.request.has_history)
        cached = previous.usage if previous and previous.is_extended_by(request, model) else None
        demand = Demand(self._session.bounds, size, caps, None, self._last_call(caps) if is_owed else None, cached)
        if request.output_cap or holds.at_once == 1:  # a cap of its own says that it may need as much
            return demand
        return in_a_crowd(demand, self._session.replies, holds.at_once, self.placer.spendable)

    async def require_bound(self) -> None:
        """Have the provider count what has no bound of its own, such as a PDF. Raises Refusal if it will not."""
        if self._size().bound >= media.MUST_BE_COUNTED and not await self._count():
            raise unsized(self._turn.request, self._session.model)

    async def tighten(self) -> bool:
        self._sized = None  # others may have been billed for its opening since
        is_counted = not is_edited_by_server(self._turn.request) and await self._count()
        if not self.placer.room.covers(least_hold(self.demand(), Economy.TIGHT_OUTPUT)):
            self._holds.release_idle()
        return is_counted

    async def _count(self) -> bool:
        turn, request, model = self._turn, self._turn.request, self._session.model
        # A count leaves out what the provider keeps, and that of a Chat server may be of the text alone.
        is_partial = request.root or (request.wire == "openai-chat" and any(map(media.is_in, request.items)))
        if is_partial or turn.counted_for == model.name:
            return False
        turn.counted_for, body = model.name, request.for_provider(model, LEAST_OUTPUT)
        if tokens := await forwarder(self._session).count_forwarded(body, request.wire, request.headers):
            self._holds.bounds.learn(request, model.name, tokens)
            self._sized = None
        return bool(tokens)

    def _size(self) -> InputSize:
        holds, request, model = self._holds, self._turn.request, self._session.model
        if self._sized is None or self._sized[0] is not request:
            previous, reasoning = self._turn.conversation.previous, holds.conversations.reasoning_tokens
            size = holds.bounds.size(request, model.name, previous, reasoning, holds.check.hidden(request, model))
            if not holds.meter.capped:  # no cap rests on what could not be sized
                size = InputSize(*(tokens % media.MUST_BE_COUNTED for tokens in size))
            self._sized = request, size
        return self._sized[1]

    def owed(self) -> Amount:
        previous = self._turn.conversation.previous
        if previous is None or not self._holds.meter.capped:
            return NOTHING
        tokens = previous.usage.amount.tokens + self._holds.check.hidden(previous.request, self._session.model).changing
        return self._last_call(self._caps(previous.usage.input_tokens)).after(tokens)

    def may_go(self) -> bool:
        return self._may_go()

    def may_wait(self, demand: Demand) -> bool:
        """Only a conversation under way gains by leaving a long queue. For a new one, that would just end the run."""
        if self._turn.last or self._turn.conversation.previous is None:
            return True
        waiting = self._holds.waiting
        if waiting <= 1 or self.placer.room.covers(least_hold(demand, Economy.TIGHT_OUTPUT)):
            return True
        return not too_many_to_queue(demand, waiting, self._holds.meter.spendable_with(None))

    def clip(self, fits: Fits) -> None:
        turn, request = self._turn, self._turn.request
        newest = max((n for n, item in enumerate(request.items) if is_from_model(item)), default=-1) + 1
        earlier, results = request.items[:newest], request.items[newest:]

        def fits_at(longest: int) -> bool:
            turn.request = request.with_items(earlier + clipped(results, longest))
            return fits(self.demand().input.bound)

        most = max(map(len, request.encoded[newest:]), default=0)
        if not fits_at(0):
            results = [media.without_media(item, request.wire) for item in results]
        fits_at(largest_fit(0, most, fits_at) or 0)

    def _last_call(self, caps: OutputCaps) -> LastCall:
        previous, fees = self._turn.conversation.previous, NOTHING
        if previous and previous.is_cached_by_choice and not self._turn.last:
            fees = cached_try(previous.usage)
        return LastCall(self._session.worst_on_any, self._holds.notice, caps.last_call, fees=fees)

    def _caps(self, likely_input: int) -> OutputCaps:
        request, session, given = self._turn.request, self._session, self._holds.most_output
        model = session.model
        most = request.output_cap or default_agent_output(
            given or max(model.max_output_tokens, tuning.AGENT_DEFAULT_OUTPUT),
            model.output_floor,
            model.context_window,
            likely_input,
        )
        accepted = max(min(request.least_output, most), LEAST_OUTPUT if request.wire == "openai-responses" else 1)
        most = max(min(most, given or most), accepted)
        alone = self.at_once == 1 and self._holds.queue.members <= 1
        return agent_output_caps(session.replies, session.unseen, model.output_floor, most, accepted, alone)
