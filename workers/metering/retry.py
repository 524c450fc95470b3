"""Gets a conversation its next reply, and asks again where a change to the request will help."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial

from budgets.amounts import Usage
from workers.messages import Reply
from workers.metering.attempts import LOST_ATTEMPTS, Attempts
from workers.metering.call import CallHold, CallOrigin, MeteredCall
from workers.metering.holds import HoldPlacer
from workers.metering.model_session import ModelSession
from workers.models.base import ModelError
from workers.records import Phase
from workers.stopping import StopSignal
from workers.task_context import TaskContext

PlaceHold = Callable[[], Awaitable[CallHold | None]]

OVERFLOWS = 12


@dataclass(slots=True)
class ModelCaller:
    """Asks the model on behalf of one conversation, and decides what to try again."""

    context: TaskContext
    placer: HoldPlacer
    stop_signal: StopSignal
    role: str
    cache_history: bool = True
    last_round: bool = False
    lost: int = 0  # requests that may have been billed and brought no reply
    discarded_text: str = ""  # of a cut reply that was tried again, in case nothing better comes
    _cut_at: int = 0  # the output cap that cut that reply

    async def ask(self, phase: Phase, place_hold: PlaceHold, lost_limit: int = LOST_ATTEMPTS) -> Reply | None:
        """Add one reply to the conversation. Returns None if no hold could be placed, or after a halt."""
        conversation, lost_before = self.placer.conversation, self.lost
        replies, overflows, self._cut_at = conversation.replies, 0, 0
        while True:
            limit = lost_limit - (self.lost - lost_before)
            whose = self.stop_signal, self.role, phase, conversation.id
            attempts = Attempts(self.context, self._sessions(phase), *whose, limit, self.last_round)
            try:
                reply = await attempts.run(partial(self._hold_on, place_hold), partial(self._attempt, phase))
            except ModelError as error:
                overflows += error.kind == "overflow"
                if not (error.kind == "overflow" and overflows < OVERFLOWS) and not (
                    error.unbind and conversation.unbind()
                ):
                    raise
                continue
            finally:
                self.lost += attempts.lost
            if reply is None or conversation.replies > replies:
                return reply

    def _sessions(self, phase: Phase) -> Sequence[ModelSession]:
        """The models to try. A write-back prefers the last that replied, for whose count of tokens it was prepaid."""
        chain, reply = self.placer.session.chain, self.placer.conversation.last_reply
        if reply is None:
            return chain
        last = chain[reply.marks.model]
        last.throttle.has_answered = True  # if not to this process, then to an earlier one
        return sorted(chain, key=lambda session: session is not last) if phase == "write_back" else chain

    async def _hold_on(self, place_hold: PlaceHold, session: ModelSession) -> CallHold | None:
        self.placer.session = session
        self.placer.conversation.use_model(session.rank)
        return await place_hold()

    async def _attempt(self, phase: Phase, held: CallHold) -> Reply:
        conversation = self.placer.conversation
        origin = CallOrigin(self.role, phase, conversation.intent_id, conversation.id, len(conversation.entries))
        send = partial(held.session.client.send, conversation.request(held.output_cap, self.cache_history))
        try:
            return await MeteredCall(self.context, held, origin).run(send, partial(self._store, phase, held))
        except ModelError as error:
            if error.kind == "overflow":
                known, added = conversation.known_and_added()
                held.session.overflowed(held.input_bound, known + added // 3, held.output_cap)
            raise

    def _store(self, phase: Phase, held: CallHold, reply: Reply, usage: Usage) -> None:
        """Add the reply to the conversation, unless a lowered cap cut it and it is worth asking again."""
        conversation = self.placer.conversation
        if reply.usage and reply.input_is_sound:
            conversation.preamble.was_within(usage.input_tokens, conversation.model)
        if reply.stop == "cut" and phase == "normal" and held.output_cap > self._cut_at and self._raise_cap(held):
            self._cut_at = held.output_cap
            self.discarded_text = reply.message.text or self.discarded_text
            return
        if phase == "normal":
            self.discarded_text = ""
        conversation.add_reply(reply, usage.input_tokens, usage.output_tokens)

    def _raise_cap(self, held: CallHold) -> bool:
        """Ask for twice the output cap next time. Returns False if it was not a lowered one, or cannot be paid for."""
        placer = self.placer
        larger = min(2 * held.output_cap, placer.session.output_room(held.input_bound))
        if larger <= held.output_cap:
            return False
        needed = placer.quote(larger) + placer.meter.prepaid + placer.session.bounds.worst(larger - held.output_cap, 0)
        if not placer.meter.eventual_room.covers(needed):
            return False
        placer.least_output = larger
        return True
