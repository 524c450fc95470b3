"""Gets a conversation its next reply, and asks again where a change to the request will help."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial

from budgets.amounts import Usage
from budgets.policy.holds import Economy, cap_after_cut, quote
from workers.conversation.next_request import NextRequest
from workers.metering.attempts import LOST_ATTEMPTS, Attempts
from workers.metering.call import CallHold, CallOrigin, MeteredCall
from workers.metering.model_session import ModelSession
from workers.metering.task_context import TaskContext
from workers.models.base import ModelError
from workers.models.messages import Reply
from workers.runtime.records import CallPhase
from workers.runtime.stopping import StopSignal

HoldNext = Callable[[], Awaitable[CallHold | None]]

OVERFLOWS = 12


@dataclass(slots=True)
class ModelCaller:
    """Asks the model on behalf of one conversation, and decides what to try again."""

    context: TaskContext
    request: NextRequest
    stop_signal: StopSignal
    role: str
    cache_history: bool = True
    last_round: bool = False
    lost: int = 0  # requests that may have been billed and brought no reply, less those that an outage explains
    paid_in_vain: bool = False  # whether there was any, explained or not
    discarded_text: str = ""  # of a cut reply that was tried again, in case nothing better comes

    async def ask(self, phase: CallPhase, place_hold: HoldNext, lost_limit: int = LOST_ATTEMPTS) -> Reply | None:
        """Add one reply to the conversation. Returns None if no hold could be placed, or after a halt."""
        conversation, lost_before = self.request.conversation, self.lost
        replies, overflows, self.request.least_output = conversation.replies, 0, 0
        sessions, may_wait = self._sessions(phase), phase == "normal" and conversation.intent_id is not None
        while True:
            limit = lost_limit - (self.lost - lost_before)
            whose = self.stop_signal, self.role, phase, conversation.id
            attempts = Attempts(self.context, sessions, *whose, limit, self.last_round)
            try:
                reply = await attempts.run(partial(self._hold_on, place_hold, may_wait), partial(self._attempt, phase))
            except ModelError as error:
                overflows += error.kind == "overflow"
                if (error.kind == "overflow" and overflows < OVERFLOWS) or (error.unbind and conversation.unbind()):
                    continue
                if error.kind == "fatal" and len(sessions) < len(self._sessions(phase)):
                    sessions, may_wait = self._sessions(phase), False  # no other came back, so it fails alone
                elif may_wait and error.kind == "rejected" and not error.billed and self.request.session.rank:
                    sessions = self._all_but_this(sessions)
                else:
                    raise
                continue
            finally:
                self.lost += attempts.lost
                self.paid_in_vain |= attempts.paid_in_vain
            if reply is None or conversation.replies > replies:
                return reply

    def _all_but_this(self, sessions: Sequence[ModelSession]) -> Sequence[ModelSession]:
        """Leave out a fallback that cannot take a worker's request, which then waits as it would without one."""
        return [session for session in sessions if session is not self.request.session]

    def _sessions(self, phase: CallPhase) -> Sequence[ModelSession]:
        """The models to try. A write-back prefers the last that replied, for whose count of tokens it was prepaid."""
        chain, reply = self.request.session.chain, self.request.conversation.last_reply
        able = [s for s in chain if s.model.sight] if self.request.conversation.pictures() else chain
        if not able:
            raise ModelError(f"{chain[0].model.name} cannot be sent this run's pictures", kind="rejected", billed=False)
        if reply is None:
            return able
        last = chain[reply.marks.model]
        last.throttle.has_answered = True  # if not to this process, then to an earlier one
        return sorted(able, key=lambda session: session is not last) if phase == "write_back" else able

    async def _hold_on(self, place_hold: HoldNext, may_wait: bool, session: ModelSession) -> CallHold | None:
        self.request.go_to(session)
        if may_wait and session.rank and self._is_beyond_fallback():
            with self.stop_signal.until_stopped():
                await self.request.tighten()
                if self._is_beyond_fallback():  # known before any result is clipped for this model in vain
                    raise ModelError(f"{session.model.name} cannot take this request", kind="rejected", billed=False)
        return await place_hold()

    def _is_beyond_fallback(self) -> bool:
        """Whether the request is too long for this model or too dear on it alone, even with no tool result shown."""
        session, conversation, room = self.request.session, self.request.conversation, self.request.placer.spendable
        kept = sum(entry.size for entry in conversation.entries if entry.message.role != "tool")
        least = min(conversation.input_bound, conversation.preamble.bound_on(session.rank) + kept)
        here, on_first = (room.covers(s.bounds.worst(least, s.output_floor)) for s in (session, session.chain[0]))
        return session.output_room(least) < session.output_floor or (on_first and not here)

    async def _attempt(self, phase: CallPhase, held: CallHold) -> Reply:
        conversation = self.request.conversation
        origin = CallOrigin(self.role, phase, conversation.intent_id, conversation.id, len(conversation.entries))
        send = partial(held.session.client.send, conversation.request(held.output_cap, self.cache_history))
        try:
            return await MeteredCall(self.context, held, origin).run(send, partial(self._store, phase, held))
        except ModelError as error:
            if error.kind == "overflow":
                known, added = conversation.known_and_added()
                held.session.overflowed(held.input_bound, known + added // 3, held.output_cap)
            raise

    def _store(self, phase: CallPhase, held: CallHold, reply: Reply, usage: Usage) -> None:
        """Add the reply to the conversation, unless a lowered cap cut it and it is worth asking again."""
        conversation = self.request.conversation
        if reply.usage and reply.input_is_sound:
            conversation.preamble.was_within(usage.input_tokens, conversation.model)
        if reply.stop == "cut" and phase == "normal" and self._raise_cap(held):
            self.discarded_text = reply.message.text or self.discarded_text
            return
        if phase == "normal":
            self.discarded_text = ""
        conversation.add_reply(reply, usage)

    def _raise_cap(self, held: CallHold) -> bool:
        """Ask for a larger output cap next time. Returns False if it was not a lowered one, or cannot be paid for."""
        demand, placer = self.request.demand(), self.request.placer
        if (larger := cap_after_cut(demand, held.output_cap)) is None:
            return False
        # A write-back would have the longer reply to read.
        prepayment = placer.prepayment.amount + held.session.bounds.worst(larger - held.output_cap, 0).with_turns(0)
        if not placer.spendable.covers(quote(demand, Economy.NONE, larger).hold + prepayment):
            return False
        self.request.least_output = larger
        return True
