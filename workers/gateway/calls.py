"""Meters the requests of one run of an agent, and ends them in good order when the budget or the time is gone."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial

import trio

from budgets.amounts import Usage
from budgets.ledger import Meter
from budgets.policy.tuning import AGENT_PATIENCE
from workers.gateway.conversations import AgentConversation, Conversations
from workers.gateway.downstream import Downstream, Remainder, without_usage
from workers.gateway.holds import AgentHolds, AgentTurn
from workers.gateway.input_bounds import Exchange, InputBounds
from workers.gateway.last_turn import LastTurn, typed_answer
from workers.gateway.media import MUST_BE_COUNTED
from workers.gateway.refusal import Refusal, passed_on
from workers.gateway.request import AgentRequest, EmbeddingRequest
from workers.gateway.routes import Routes, forwarder
from workers.gateway.unbounded import RequestCheck
from workers.gateway.unclaimed import Unclaimed
from workers.metering.attempts import Attempts, PlaceHold
from workers.metering.call import CallHold, CallOrigin, MeteredCall
from workers.metering.model_session import ModelSession
from workers.metering.task_context import TaskContext
from workers.models.base import ModelError
from workers.models.messages import Json, Reply
from workers.runtime.assignment import Assignment
from workers.runtime.records import CallPhase, StorageError
from workers.runtime.stopping import IntentStop, StopSignal

_FREE_MODERATION = re.compile(r"(omni|text)-moderation-[\w-]+")  # other vendors charge for theirs


@dataclass(frozen=True)
class GatewayRole:
    """What the runs of one role's agent share."""

    name: str
    routes: Routes
    max_turns: int | None = None
    max_output_tokens: int | None = None  # only if the task file sets it
    bounds: InputBounds = field(default_factory=InputBounds)
    allowed: Collection[str] = ()  # fields and types that the gateway does not know


class AgentCalls:
    """The gateway without its socket: it takes an agent's requests, and gives each a Remainder or a Refusal."""

    def __init__(
        self, context: TaskContext, role: GatewayRole, assignment: Assignment, meter: Meter, stop_signal: StopSignal
    ) -> None:
        self._context, self._role, self._intent_id, self._meter = context, role, assignment.intent_id, meter
        self._stop_signal, notice = stop_signal, context.texts["agent-last-turn"]
        self.conversations = Conversations(context.journal, assignment, context.redact)
        self._check = RequestCheck(self.conversations.reasoning_ids, role.allowed, meter.capped)
        self.holds = AgentHolds(
            meter, context.queue, role.bounds, self._check, self.conversations, notice, role.max_output_tokens
        )
        self._unclaimed, self._embeddings_id = Unclaimed(), context.journal.new_id()
        self.requests = self.replies = 0
        self.reason: IntentStop | None = None  # why the agent is being ended
        self.was_curtailed = False  # that has cost it a request, or made one its last turn
        self.failure: str | None = None  # why the latest request of its own work got no reply
        self.was_cut = False  # or got one that the output cap cut
        # Why requests of its own work are still without a whole reply through our doing, by the hash of their items.
        self._shortfalls: dict[int, IntentStop] = {}
        self._refused_questions: set[int] = set()  # likewise, those with no tools that the gateway does not serve
        self.fatal: ModelError | StorageError | None = None
        self._turns = self._active = 0
        self._changed = trio.Event()
        self._ending, self._refusing_new = trio.Event(), trio.Event()
        self._closed = self._is_parallel = False
        self._first_to_end: AgentConversation | None = None  # the first that was given a last turn
        self._warnings: set[str] = set()

    async def serve(self, request: AgentRequest, downstream: Downstream) -> Remainder:
        """Hold, forward and settle one request. Raises Refusal."""
        self.requests += 1
        follows_answer = self.conversations.is_answered
        try:
            with downstream.waiting:
                if paid_for := await self._unclaimed.claim(request, downstream):
                    return paid_for
                with self._unclaimed.delivering(request, downstream) as delivery:
                    delivery.remainder = remainder = await self._serve(request, downstream)
                return remainder
            raise Refusal("the request could not be sent in time. Try again.", "not_sent", 429)
        except (ModelError, StorageError, Refusal) as error:
            raise self._failed(request, error, follows_answer) from None

    async def count(self, request: AgentRequest) -> int:
        """The provider's count of a request, which is free, or else an estimate."""
        session = (await self._role.routes.find(request, self._meter))[0]
        body = {**request.body, "model": session.model.name}
        counted = await forwarder(session).count_forwarded(body, request.wire, request.headers)
        return counted or self._role.bounds.size(request, session.model.name, None, 0).likely % MUST_BE_COUNTED

    async def moderate(self, body: Json) -> bytes:
        """Pass on a request for moderation. It is free, so it has no hold and no row. Raises Refusal."""
        if not _FREE_MODERATION.fullmatch(model := body.get("model") or "omni-moderation-latest"):
            raise Refusal("only OpenAI's moderation models, which are free, are served.", "unbounded_request")
        try:
            return await forwarder(await self._role.routes.any_for("openai-chat", model)).moderate(
                body | {"model": model}
            )
        except ModelError as error:
            raise passed_on(error, self._context.redact(str(error))) from None

    @property
    def shortfall(self) -> IntentStop | None:
        """Why some of its work was left undone. Beside a conversation with tools, a lone question is a side call."""
        was_refused = self._refused_questions and self.conversations.main is None
        return next(iter(self._shortfalls.values()), IntentStop.PROVIDER if was_refused else None)

    def end_for(self, reason: IntentStop) -> None:
        """Start no new conversation. Those under way go on while they can be paid for, and then have a last turn."""
        self.reason = self.reason or reason
        self._ending.set()

    async def until_over(self, quiet: float, saving: float) -> None:
        """Return once the agent is being ended, and has made no request that could be served for these seconds."""
        await self._ending.wait()
        await self._until_quiet(quiet)
        self._refusing_new.set()
        await self._until_quiet(saving)

    async def close(self, has_finished: bool) -> None:
        """Refuse all that follows, let what is in flight settle, and take the last turns that the agent did not."""
        if has_finished and not self.was_curtailed:  # it got to its end before the wind-down could touch it
            self.reason = None
        self._closed = True
        self._refusing_new.set()
        await self._until_quiet(0)
        if self.reason and not (self.fatal or self._stop_signal.halted):
            async with trio.open_nursery() as nursery:
                for conversation in self.conversations.all:
                    if conversation.is_open and conversation.request.has_history and conversation.results:
                        nursery.start_soon(self._take_last_turn_alone, conversation)

    async def _serve(self, request: AgentRequest, downstream: Downstream) -> Remainder:
        if self._closed or self.fatal or self._stop_signal.halted:
            raise self._refusal()
        sessions = await self._role.routes.find(request, self._meter)
        if isinstance(request, EmbeddingRequest):
            return await self._embed(request, sessions[0], downstream)
        self._check.hidden(request, sessions[0].model)
        conversation = self.conversations.enter(request)
        if conversation.had_last_turn:
            raise self._refusal()
        turn = AgentTurn(conversation, request)
        if self._is_under_way(conversation) or not self.reason:
            with self._working_on(conversation):
                if answer := await self._take_turn(turn, sessions, downstream):
                    return answer
                if not (self._closed or self._stop_signal.halted):
                    self.end_for(self._why_no_turn())
                    self.was_curtailed = True
                    is_owed = self._is_under_way(conversation)
                    if is_owed and (answer := await self._take_last_turn(turn, sessions, downstream)):
                        return answer
        else:
            self.was_curtailed = True
        await self._wait_for_others(conversation)
        raise self._refusal()

    async def _embed(self, request: EmbeddingRequest, session: ModelSession, downstream: Downstream) -> Remainder:
        self._check.check_embedding(request.body)
        origin, content = CallOrigin(self._role.name, "normal", self._intent_id, self._embeddings_id, None), b""

        async def place_hold(session: ModelSession) -> CallHold | None:
            with self._stop_signal.until_stopped():
                return await self.holds.hold_embedding(request, session)
            return None

        async def send() -> Reply:
            nonlocal content
            reply, content = await forwarder(session).embed(request.body | {"model": session.model.name})
            return reply

        async def attempt(held: CallHold) -> Reply:
            with downstream.sending():
                return await MeteredCall(self._context, held, origin).run(send, lambda *_: None)

        attempts = Attempts(self._context, [session], self._stop_signal, self._role.name, "normal", origin.conversation)
        if not (self.reason or self._stop_signal.reason):
            with self._working_on(None):
                if reply := await attempts.run(place_hold, attempt):
                    self.replies += 1
                    self._made_good(request)
                    if self.conversations.main is None:
                        self.failure = None
                    return Remainder(content, reply.request_id)
        if not (self._closed or self._stop_signal.halted):
            self.end_for(self._stop_signal.wound_down or self.holds.whose_budget)
            self.was_curtailed = True
        await self._wait_for_others(None)
        raise self._refusal()

    async def _take_turn(
        self, turn: AgentTurn, sessions: list[ModelSession], downstream: Downstream
    ) -> Remainder | None:
        def may_go() -> bool:
            return not self._closed and (self._is_under_way(turn.conversation) or not self.reason)

        async def place_hold(session: ModelSession) -> CallHold | None:
            with self._stop_signal.until_stopped():
                return await self.holds.hold_turn(turn, session, may_go)
            return None

        # Under max_turns the last one is kept back, unless it is the only one.
        kept_back = int(self._role.max_turns != 1)
        if self._stop_signal.reason or self._turns_left <= kept_back:
            return None
        return await self._forward(turn, sessions, downstream, place_hold)

    async def _take_last_turn(
        self, turn: AgentTurn, sessions: list[ModelSession], downstream: Downstream
    ) -> Remainder | None:
        if self._turns_left <= 0:
            return None
        conversation, previous = turn.conversation, turn.conversation.previous
        # Where only one more request can be made, it must be the one that is sure to bring an answer.
        has_second = min(self._turns_left, self._meter.spendable_with(conversation.prepayment).turns) > 1
        keeps_choice = bool(previous and previous.is_cached_by_choice and has_second)
        last = turn.last = LastTurn.of(turn.request, self._context.texts, keeps_choice)
        self._first_to_end = self._first_to_end or conversation
        self.conversations.add_notice(conversation, last.notice, self.reason)
        place_hold = partial(self.holds.hold_last_turn, turn, may_wait=not self._stop_signal.reason)
        answer = await self._forward(turn, sessions, downstream, place_hold)
        if answer and not conversation.had_last_turn:  # it called a tool all the same
            turn.last = replace(last, keeps_choice=False)
            answer = await self._forward(turn, sessions, downstream, place_hold)
        conversation.had_last_turn = True
        self.holds.release(conversation)
        return answer

    async def _take_last_turn_alone(self, conversation: AgentConversation) -> None:
        """The agent is gone, so its latest request stands in for the one that it would have made."""
        request = conversation.request
        with suppress(ModelError, Refusal):
            turn = AgentTurn(conversation, request)
            await self._take_last_turn(turn, await self._role.routes.find(request, self._meter), Downstream())

    async def _forward(
        self, turn: AgentTurn, sessions: list[ModelSession], downstream: Downstream, place_hold: PlaceHold
    ) -> Remainder | None:
        """Get one reply, through the throttle. It counts toward max_turns from its start, unless none comes."""
        phase: CallPhase = "normal" if turn.last is None else "write_back"
        attempts = Attempts(self._context, sessions, self._stop_signal, self._role.name, phase, turn.conversation.id)
        answers: list[Remainder] = []
        self._turns += 1
        try:
            attempt = partial(self._attempt, turn, downstream, phase, answers)
            await attempts.run(place_hold, attempt, may_retry=lambda: not downstream.relayed)
        finally:
            self._turns -= not answers
        return answers[0] if answers else None

    async def _attempt(
        self, turn: AgentTurn, downstream: Downstream, phase: CallPhase, answers: list[Remainder], held: CallHold
    ) -> Reply:
        if downstream.waiting.cancel_called:  # the client went just as the hold was placed
            held.settle(to_be_retried=turn.last is not None)
            await trio.lowlevel.checkpoint()
        request, conversation, session = turn.request, turn.conversation, held.session
        body, rest = request.for_provider(session.model, held.output_cap), b""
        if turn.last:
            body = turn.last.applied_to(body, request, session.model)
        relays = request.streams and not (turn.last and turn.last.keeps_choice)  # or it could not be asked again

        def as_asked(events: bytes) -> bytes:
            return without_usage(events) if request.streams and not request.asks_usage else events

        def relay(events: bytes) -> None:
            downstream.relay(as_asked(events))

        async def send() -> Reply:
            nonlocal rest
            reply, rest = await forwarder(session).forward(
                body, request.headers, wire=request.wire, relay=relay if relays else None
            )
            return reply

        origin = CallOrigin(self._role.name, phase, self._intent_id, conversation.id, conversation.position)
        with downstream.sending():
            try:
                reply = await MeteredCall(self._context, held, origin).run(send, partial(self._store, turn, held))
            except ModelError as error:
                conversation.paid_in_vain |= error.billed
                raise
            answers.append(Remainder(as_asked(rest), reply.request_id))
        return reply

    def _store(self, turn: AgentTurn, held: CallHold, reply: Reply, usage: Usage) -> None:
        conversation, session = turn.conversation, held.session
        answer = turn.last.answer_in(reply) if turn.last else typed_answer(reply)
        conversation.had_last_turn = bool(turn.last and (answer.strip() or not turn.last.keeps_choice))
        if self.conversations.is_own_work(turn.request, conversation.follows_answer):
            self.failure, self.was_cut = None, reply.stop == "cut"
            self._note_cut(turn, held.output_cap)
        exchange = Exchange(turn.request, reply, session.model.name, usage)
        self.conversations.add_reply(conversation, exchange, answer if reply.message.calls else "")
        self.holds.settled(turn, held, exchange)
        self.replies += 1

    def _note_cut(self, turn: AgentTurn, cap: int) -> None:
        """A cut at a cap of ours stands until the agent asks again, or goes on with that conversation."""
        request, previous = turn.request, turn.conversation.previous
        for answered in (request, previous.request) if previous else (request,):
            self._made_good(answered)
        if self.was_cut and cap != request.output_cap and turn.last is None:
            self._shortfalls[request.prefixes[-1]] = turn.lowered_by or IntentStop.OUTPUT_CAP
            remedy = "the budget had no room for more" if turn.lowered_by else "`model.max_output_tokens` raises it"
            self._warn(f"A reply to the agent was cut at an output cap that the gateway set: {remedy}.")

    def _made_good(self, request: AgentRequest) -> None:
        self._shortfalls.pop(request.prefixes[-1], None)
        self._refused_questions.discard(request.prefixes[-1])

    async def _wait_for_others(self, refused: AgentConversation | None) -> None:
        """A refusal makes many agents exit, so it is kept until they have read their other replies and last turns."""
        others = (c for c in self.conversations.all if c is not refused)
        if self.reason and (self._is_parallel or self._active or any(c.is_open for c in others)):
            with trio.move_on_after(AGENT_PATIENCE):
                await self._refusing_new.wait()

    async def _until_quiet(self, seconds: float) -> None:
        while True:
            with trio.move_on_after(seconds if not self._active else float("inf")) as quiet:
                await self._changed.wait()
            if quiet.cancelled_caught and not self._active:
                return

    @contextmanager
    def _working_on(self, conversation: AgentConversation | None) -> Iterator[None]:
        if conversation:
            self.holds.begin(conversation)
        self._is_parallel |= self._active > 0
        self._active += 1
        try:
            yield
        finally:
            if conversation:
                self.holds.end(conversation)
            self._active -= 1
            self._changed.set()
            self._changed = trio.Event()

    @property
    def _turns_left(self) -> float:
        return (self._role.max_turns or float("inf")) - self._turns

    def _why_no_turn(self) -> IntentStop:
        if self._stop_signal.wound_down:
            return self._stop_signal.wound_down
        return IntentStop.MAX_TURNS if self._turns_left <= 1 else self.holds.whose_budget

    def _is_under_way(self, conversation: AgentConversation) -> bool:
        """A history that is new here counts only before any last turn. After one, it may be that one rewritten."""
        is_known = conversation.previous is not None
        return conversation.request.has_history and (is_known or self._first_to_end in (None, conversation))

    def _refusal(self) -> Refusal:
        if self.fatal:
            return Refusal(f"this run was stopped: {self._context.redact(str(self.fatal))}", "stopped")
        why = f" ({self.reason})" if self.reason else ""
        return Refusal(f"[Budget reached] This run may make no more requests{why}.", "budget_reached")

    def _failed(
        self, request: AgentRequest, error: ModelError | StorageError | Refusal, follows_answer: bool
    ) -> Refusal:
        message = self._context.redact(str(error))
        if isinstance(error, Refusal):
            refusal = error
            if error.code in ("budget_reached", "stopped"):
                return error
            if error.status == 400:
                self._warn(f"A request of the agent was refused: {message}")
                if not (request.tools or request.has_history):
                    self._refused_questions.add(request.prefixes[-1])
        elif isinstance(error, StorageError) or self._stops_the_task(request, error):
            self.fatal = self.fatal or error
            self._ending.set()
            refusal = (
                passed_on(error, message)
                if isinstance(error, ModelError) and error.body
                else Refusal(message, "stopped")
            )
        else:
            refusal = passed_on(error, message)
        if self.conversations.is_own_work(request, follows_answer):
            self.failure = message
            if refusal.code in ("not_sent", "budget_busy"):
                self._shortfalls[request.prefixes[-1]] = IntentStop.PROVIDER
        return refusal

    def _warn(self, message: str) -> None:
        if message not in self._warnings and len(self._warnings) < 10:
            self._warnings.add(message)
            self._context.emit("warning", message=message)

    def _stops_the_task(self, request: AgentRequest, error: ModelError) -> bool:
        """That the provider lacks some other model, which only the agent named, is no reason to stop."""
        return error.kind == "fatal" and (error.cause == "credit" or self._role.routes.is_own(request))
