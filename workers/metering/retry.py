"""Gets a conversation its next reply, by as many metered calls as that takes."""

from __future__ import annotations

import random
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

import trio

from budgets.amounts import Usage
from workers.messages import Reply
from workers.metering.call import CallHold, CallOrigin, MeteredCall
from workers.metering.holds import HoldPlacer
from workers.models.base import ModelError
from workers.records import Phase
from workers.stopping import StopSignal
from workers.task_context import TaskContext

PlaceHold = Callable[[], Awaitable[CallHold | None]]

ATTEMPTS = 6
ATTEMPTS_WHEN_TOLD_TO_WAIT = 12
LOST_ATTEMPTS = 3  # each of these may have been billed
LONGEST_BACKOFF = 20.0
LONGEST_RETRY_AFTER = 900.0
FAILURES_THAT_MEAN_AN_OUTAGE = 16


@dataclass(slots=True)
class ModelCaller:
    """Asks the model on behalf of one conversation, and decides what to try again."""

    context: TaskContext
    placer: HoldPlacer
    stop_signal: StopSignal
    role: str
    cache_history: bool = True
    lost: int = 0  # requests that may have been billed and brought no reply
    discarded_text: str = ""  # of a cut reply that was tried again, in case nothing better comes
    _cut_at: int = 0  # the output cap that cut that reply

    async def ask(self, phase: Phase, place_hold: PlaceHold, lost_limit: int = LOST_ATTEMPTS) -> Reply | None:
        """Add one reply to the conversation. Returns None if no hold could be placed, or after a halt."""
        session, conversation = self.placer.session, self.placer.conversation
        lost_before, replies_before, entries_before = self.lost, session.replies, conversation.replies
        failures = self._cut_at = 0
        while not self.stop_signal.halted and (held := await place_hold()):
            if self.stop_signal.halted:
                held.meter.settle(held.hold)
                break
            try:
                reply = await self._attempt(phase, held)
            except ModelError as error:
                failures += 1
                self.lost += error.billed
                if error.kind == "overflow" and failures < ATTEMPTS_WHEN_TOLD_TO_WAIT:
                    known, added = conversation.known_and_added()
                    session.overflowed(held.input_bound, known + added // 3, held.output_cap)
                elif error.unbind and conversation.unbind():
                    pass
                elif _worth_retrying(error, failures) and self.lost - lost_before < lost_limit:
                    with self.stop_signal.until_halted():
                        await trio.sleep(_backoff(failures, error.retry_after))
                else:
                    raise self._given_up(error, others_got_through=session.replies > replies_before) from None
                continue
            if conversation.replies > entries_before:
                return reply
        return None

    async def _attempt(self, phase: Phase, held: CallHold) -> Reply:
        conversation = self.placer.conversation
        origin = CallOrigin(self.role, phase, conversation.intent_id, conversation.id, len(conversation.entries))
        send = partial(held.session.client.send, conversation.request(held.output_cap, self.cache_history))
        return await MeteredCall(self.context, held, origin).run(send, partial(self._store, phase, held))

    def _store(self, phase: Phase, held: CallHold, reply: Reply, usage: Usage) -> None:
        """Add the reply to the conversation, unless a lowered cap cut it and it is worth asking again."""
        conversation = self.placer.conversation
        if reply.usage:
            conversation.preamble.was_within(usage.input_tokens)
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

    def _given_up(self, error: ModelError, others_got_through: bool) -> ModelError:
        session = self.placer.session
        session.failures_in_a_row += 1
        down = error.kind == "unreachable" and not others_got_through
        if down or session.failures_in_a_row >= FAILURES_THAT_MEAN_AN_OUTAGE:
            error.kind = "fatal"
        return error


def _worth_retrying(error: ModelError, failures: int) -> bool:
    if error.kind not in ("transient", "unreachable"):
        return False
    if error.retry_after is None:
        return failures < ATTEMPTS
    return failures < ATTEMPTS_WHEN_TOLD_TO_WAIT and error.retry_after <= LONGEST_RETRY_AFTER


def _backoff(failures: int, retry_after: float | None) -> float:
    """Never sooner than the provider asked, and jittered so that workers do not all come back at once."""
    step = min(0.5 * 2.0 ** (failures - 1), LONGEST_BACKOFF)
    return step * random.uniform(0.5, 1) if retry_after is None else retry_after + step * random.uniform(0, 0.5)
