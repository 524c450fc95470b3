"""Gets one reply from a model or its fallbacks, by as many metered calls as that takes."""

from __future__ import annotations

import random
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

import trio

from workers.metering import announcements
from workers.metering.call import CallHold
from workers.metering.chooser import ModelChooser
from workers.metering.model_session import ModelSession
from workers.metering.pacing import Permit
from workers.metering.task_context import TaskContext
from workers.metering.throttle import OVERLOADED
from workers.models.base import ModelError
from workers.models.messages import Reply
from workers.runtime.records import CallPhase
from workers.runtime.stopping import StopSignal

PlaceHold = Callable[[ModelSession], Awaitable[CallHold | None]]
SendUnder = Callable[[CallHold], Awaitable[Reply]]

ATTEMPTS = 6
ATTEMPTS_WHEN_BUSY = 12  # while others get through
LOST_ATTEMPTS = 3  # each of these may have been billed
LONGEST_BACKOFF = 8.0
LONGEST_WRITE_BACK_WAIT = 15.0  # for its turn, once the task is winding down
MOST_LOST_ITEMS = 16  # in a row, since each is charged its holds
MOST_REJECTED_ITEMS = 100  # before any reply


@dataclass(slots=True)
class _Failures:
    """One request's failures on one model that may be the request's own fault."""

    error: ModelError
    failed_probes: int  # of the endpoint, when they began
    since: float
    count: int = 0
    lost: int = 0


class Attempts:
    """One request's way through throttles, outages and fallbacks. It knows nothing of conversations."""

    def __init__(
        self,
        context: TaskContext,
        sessions: Sequence[ModelSession],
        stop_signal: StopSignal,
        role: str,
        phase: CallPhase,
        conversation: str,
        lost_limit: int = LOST_ATTEMPTS,
        last_round: bool = False,
    ) -> None:
        """`sessions` are in order of preference."""
        self._context, self._sessions, self._stop_signal = context, sessions, stop_signal
        self._is_write_back, self._lost_limit, self._last_round = phase == "write_back", lost_limit, last_round
        self._chooser = ModelChooser(context, sessions, stop_signal, role, conversation, last_round)
        self.paid_in_vain = False  # a request may have been billed and brought no reply, whatever the cause
        self._failures: dict[ModelSession, _Failures] = {}
        self._stood_in: list[ModelSession] = []

    @property
    def lost(self) -> int:
        """The requests that may have been billed and brought no reply, less those that an outage explains."""
        return sum(failures.lost for failures in self._failures.values())

    async def run(
        self, place_hold: PlaceHold, attempt: SendUnder, may_retry: Callable[[], bool] = lambda: True
    ) -> Reply | None:
        """Returns None if no hold could be placed, or after a stop. A ModelError that is fatal must stop the task."""
        hurried = self._is_write_back or self._last_round
        stand_in = None
        while not self._stop_signal.halted and (session := stand_in or await self._chooser.choose(hurried)):
            stands_in, stand_in = session is stand_in, None
            as_probe = not session.throttle.available
            if self._failures and self._is_own_fault(session):
                raise self._item_failed(session, self._failures[session].error)
            if (held := await place_hold(session)) is None:
                if stands_in:
                    continue
                break
            if (permit := await self._admit(held, as_probe)) is None:
                if self._stop_signal.reason and (not self._is_write_back or session.throttle.available):
                    break
                continue
            try:
                reply = await attempt(held)
            except ModelError as error:
                self.paid_in_vain |= error.billed
                if stands_in and error.cause == "item" and not error.billed and may_retry():
                    continue  # the first model may well take it
                self._take_failure(session, permit, error, as_probe)
                if not may_retry():
                    raise
                if (stand_in := None if hurried else self._stand_in(session, error)) is None:
                    await self._back_off(session, error)
                continue
            session.throttle.replied(permit, reply)
            announcements.announce_recovery(self._context, session)
            return reply
        return None

    def _stand_in(self, session: ModelSession, error: ModelError) -> ModelSession | None:
        """Another model for a request that was refused by one which keeps refusing. Each is tried so only once."""
        pace = session.throttle.pace
        if error.cause != "throttled" or not (pace.learned_rate or pace.chance) or not session.throttle.available:
            return None
        others = (s for s in self._sessions if s not in self._failures and s not in self._stood_in)
        if other := next((s for s in others if s.throttle.available), None):
            self._stood_in.append(other)
            announcements.announce_stand_in(self._context, session, other)
        return other

    async def _admit(self, held: CallHold, as_probe: bool) -> Permit | None:
        """Wait for the request's turn. If it does not come, the hold is given back."""
        throttle, permit = held.session.throttle, None
        try:
            if self._stop_signal.halted:
                return None
            permit = throttle.admit_probe(held.input_bound) if as_probe else throttle.admit_now(held.input_bound)
            if permit is None:
                with self._stop_signal.until_stopped(), self._stop_signal.waits.running():
                    permit = await throttle.admit(held.input_bound)
            if permit is None and self._stop_signal.reason and self._is_write_back:
                with self._stop_signal.until_halted(), trio.move_on_after(LONGEST_WRITE_BACK_WAIT):
                    permit = await throttle.admit(held.input_bound)
            return permit
        finally:
            if permit is None:
                held.settle(to_be_retried=self._is_write_back)

    def _take_failure(self, session: ModelSession, permit: Permit, error: ModelError, as_probe: bool) -> None:
        """Tell the throttle, and count the failure. Raises it if no other attempt could do better."""
        throttle = session.throttle
        if error.cause == "item":
            throttle.recovered()
            if error.kind != "transient":
                raise self._item_failed(session, error)
        elif error.cause == "setup" and session is session.chain[0] and not throttle.has_answered:
            raise error  # a mistake in the task, which a fallback would only hide
        else:
            throttle.failed(permit, error)
            throttle.failed_probes += as_probe and not self._last_round
            announcements.announce_failure(self._context, session, error)
        self._forgive_outage(session)
        failures = self._failures.setdefault(session, _Failures(error, throttle.failed_probes, trio.current_time()))
        failures.error = error
        failures.count += 1
        failures.lost += error.billed
        if self._last_round and self.lost >= self._lost_limit and not self._pass_over(session):
            raise error
        if error.cause == "down" and self._is_own_fault(session) and throttle.replied_at < permit.sent_at:
            throttle.suspect()  # a probe is to tell whether it is this request or the endpoint

    def _pass_over(self, session: ModelSession) -> bool:
        """Treat this model as down if another is yet to be tried. Returns whether there is one."""
        others = [other for other in self._sessions if other not in self._failures and other.throttle.available]
        if others:
            session.throttle.suspect()
        return bool(others)

    def _forgive_outage(self, session: ModelSession) -> None:
        """Failures were not the request's own if a probe has failed since."""
        if (failures := self._failures.get(session)) and failures.failed_probes < session.throttle.failed_probes:
            del self._failures[session]

    def _is_own_fault(self, session: ModelSession) -> bool:
        """Whether the request has used up its attempts on a model that is not down."""
        self._forgive_outage(session)
        if (failures := self._failures.get(session)) is None:
            return False
        if failures.lost >= self._lost_limit:
            return True
        if _is_busy(failures.error):
            if session.throttle.replied_at < failures.since:
                failures.count = 0
            return failures.count >= ATTEMPTS_WHEN_BUSY
        return failures.count >= ATTEMPTS

    async def _back_off(self, session: ModelSession, error: ModelError) -> None:
        """Wait before asking the same model again, unless the throttle has taken over."""
        throttle, now = session.throttle, trio.current_time()
        if error.cause == "item" or not throttle.available:
            return
        if _is_busy(error) and now > self._chooser.deadline([session]):
            if not self._pass_over(session):
                raise self._chooser.out_of_patience(session)
            return
        step = min(0.5 * 2.0 ** max(self._failures[session].count - 1, 0), LONGEST_BACKOFF)
        until = now + step * random.uniform(0.5, 1)
        scope = self._stop_signal.until_halted() if self._is_write_back else self._stop_signal.until_stopped()
        with scope, self._stop_signal.waits.running():
            while throttle.available and trio.current_time() < until:
                await throttle.throttles.wait_for_change(until)

    def _item_failed(self, session: ModelSession, error: ModelError) -> ModelError:
        """Many failures in a row stop the task if each costs money, or if the model has never taken a request."""
        throttle = session.throttle
        if error.cause != "item":
            throttle.failing_since = None  # they were one item's, so the next trouble starts with short waits again
        never_valid = error.kind == "rejected" and not (error.billed or error.status == 403 or throttle.has_answered)
        if never_valid or (error.billed and error.cause == "down"):
            session.failures_in_a_row += 1
            if session.failures_in_a_row >= (MOST_REJECTED_ITEMS if never_valid else MOST_LOST_ITEMS):
                error.kind = "fatal"
        return error


def _is_busy(error: ModelError) -> bool:
    """Whether the error, by its nature, says nothing against the request."""
    return error.cause == "throttled" or error.kind == "unreachable" or error.status in OVERLOADED
