"""Gets one reply from a model or its fallbacks, by as many metered calls as that takes."""

from __future__ import annotations

import math
import random
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field

import trio

from budgets.amounts import NOTHING
from workers.messages import Reply
from workers.metering import announcements
from workers.metering.call import CallHold
from workers.metering.model_session import ModelSession
from workers.metering.pacing import Permit
from workers.metering.probe import INPUT_BOUND, hold_probe, send_probe
from workers.metering.throttle import OVERLOADED, Throttle
from workers.models.base import ModelError
from workers.records import Phase
from workers.stopping import StopSignal
from workers.task_context import TaskContext

PlaceHold = Callable[[ModelSession], Awaitable[CallHold | None]]
Attempt = Callable[[CallHold], Awaitable[Reply]]

ATTEMPTS = 6
ATTEMPTS_WHEN_BUSY = 12  # while others get through
LOST_ATTEMPTS = 3  # each of these may have been billed
LONGEST_BACKOFF = 8.0
BRIEF_PATIENCE = 15.0  # for an endpoint that has never answered, and for the last round
LONGEST_LAST_WAIT = 60.0  # that the last round accepts, if the server names it
FEW_TURNS = 200  # with fewer left, probes are spaced more widely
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


@dataclass(slots=True)
class Attempts:
    """One request's way through throttles, outages and fallbacks. It knows nothing of conversations."""

    context: TaskContext
    sessions: Sequence[ModelSession]  # in order of preference
    stop_signal: StopSignal
    role: str
    phase: Phase
    conversation: str  # for the rows of its probes
    lost_limit: int = LOST_ATTEMPTS
    last_round: bool = False  # code can answer in its place, so it waits only briefly
    _failures: dict[ModelSession, _Failures] = field(default_factory=dict)
    _waiting_since: float = math.inf

    @property
    def lost(self) -> int:
        """The requests that may have been billed and brought no reply, less those that an outage explains."""
        return sum(failures.lost for failures in self._failures.values())

    async def run(
        self, place_hold: PlaceHold, attempt: Attempt, may_retry: Callable[[], bool] = lambda: True
    ) -> Reply | None:
        """Returns None if no hold could be placed, or after a stop. A ModelError that is fatal must stop the task."""
        while not self.stop_signal.halted and (session := await self._choose()):
            as_probe = not session.throttle.available
            if self._failures and self._is_own_fault(session):
                raise self._item_failed(session, self._failures[session].error)
            if (held := await place_hold(session)) is None:
                break
            if (permit := await self._admit(held, as_probe)) is None:
                if self.stop_signal.reason and (self.phase != "write_back" or session.throttle.available):
                    break
                continue
            try:
                reply = await attempt(held)
            except ModelError as error:
                self._take_failure(session, permit, error, as_probe)
                if not may_retry():
                    raise
                await self._back_off(session, error)
                continue
            session.throttle.replied(permit, reply)
            announcements.announce_recovery(self.context, session)
            return reply
        return None

    async def _choose(self) -> ModelSession | None:
        """The first model that is available, or one that this request is to try in place of a probe."""
        first = self.sessions[0]
        session = first if first.throttle.available else await self._wait_for_any()
        if session and session is not session.chain[0].announced and session is session.serving:
            announcements.announce_fallback(self.context, session, self.role)
        return session

    async def _wait_for_any(self) -> ModelSession | None:
        leaves_probing_to_others = self.phase != "normal" or self.last_round
        if leaves_probing_to_others and (session := self._first_available()):
            return session
        with self.stop_signal.until_stopped(), self.stop_signal.waits.running(outage=True):
            while not self.stop_signal.reason:
                due = next((s for s in self.sessions if s.throttle.available or s.throttle.probe_is_due), None)
                if due is None:
                    await self._wait()
                elif due.throttle.available:
                    return due
                elif not await self._probe(due):
                    return self._first_available() or due
        return None

    def _first_available(self) -> ModelSession | None:
        return next((session for session in self.sessions if session.throttle.available), None)

    async def _wait(self) -> None:
        """Wait for the next probe or its outcome, or raise if that would take more patience than there is."""
        hopeful = [s for s in self.sessions if not (s.throttle.error and s.throttle.error.kind == "fatal")]
        if not hopeful:
            error = self.sessions[0].throttle.error
            assert error is not None
            raise ModelError(str(error), kind="fatal", billed=False, cause=error.cause, status=error.status)
        deadline = self._deadline(hopeful)
        for session in hopeful:
            session.throttle.try_again_by(deadline)
        idle = [s.throttle for s in self.sessions if not (s.throttle.outage and s.throttle.outage.probing)]
        next_try = min((throttle.next_try_at for throttle in idle), default=math.inf)
        if all(s.throttle in idle and s.throttle.next_try_at > deadline for s in hopeful):
            raise self._out_of_patience(hopeful[0])
        announcements.announce_wait(self.context, hopeful[0], deadline)
        await self.sessions[0].throttle.throttles.wait_for_change(next_try)

    def _deadline(self, sessions: Sequence[ModelSession]) -> float:
        """When patience with these models ends. It runs from when the last of all began to fail."""
        throttles, patience = [session.throttle for session in sessions], self.sessions[0].chain[0].model.patience
        self._waiting_since = min(self._waiting_since, trio.current_time())
        start = max(session.throttle.failing_since or self._waiting_since for session in self.sessions)
        start = max(start, *(throttle.replied_at for throttle in throttles))
        if self.last_round or not any(map(_is_there, throttles)):
            deadline = start + min(patience, BRIEF_PATIENCE)
        else:
            deadline = start + patience
        if not self.last_round:
            return deadline
        named = min(throttle.stated_until for throttle in throttles)
        return max(deadline, self._waiting_since, named if named <= start + min(patience, LONGEST_LAST_WAIT) else 0)

    def _out_of_patience(self, session: ModelSession) -> ModelError:
        throttle = session.throttle
        assert throttle.error is not None
        message = announcements.why_given_up(session, self.last_round or _is_there(throttle))
        kind = throttle.error.kind if self.last_round else "fatal"
        return ModelError(message, kind=kind, billed=False, cause=throttle.error.cause, status=throttle.error.status)

    async def _probe(self, session: ModelSession) -> bool:
        """Send a probe. Returns False if none can be held, in which case the request itself has to serve."""
        throttle, outage = session.throttle, session.throttle.outage
        assert outage is not None
        sparingly = self.context.ledger.spendable.turns < FEW_TURNS
        throttle.schedule_probe(sparingly)
        if self.last_round or (held := hold_probe(self.context, session)) is None:
            return False
        permit, outage.probing = throttle.admit_probe(INPUT_BOUND), True
        try:
            await send_probe(self.context, held, self.role, self.conversation)
            throttle.recovered()
        except ModelError as error:
            if error.cause == "item":  # it is there to find fault
                throttle.recovered()
            else:
                throttle.failed(permit, error)
                throttle.failed_probes += 1
                throttle.schedule_probe(sparingly)
        finally:
            outage.probing = False
            throttle.throttles.wake()
        return True

    async def _admit(self, held: CallHold, as_probe: bool) -> Permit | None:
        """Wait for the request's turn. If it does not come, the hold is given back."""
        throttle, permit = held.session.throttle, None
        try:
            if self.stop_signal.halted:
                return None
            permit = throttle.admit_probe(held.input_bound) if as_probe else throttle.admit_now(held.input_bound)
            if permit is None:
                with self.stop_signal.until_stopped(), self.stop_signal.waits.running():
                    permit = await throttle.admit(held.input_bound)
            if permit is None and self.stop_signal.reason and self.phase == "write_back":
                with self.stop_signal.until_halted(), trio.move_on_after(BRIEF_PATIENCE):
                    permit = await throttle.admit(held.input_bound)
            return permit
        finally:
            if permit is None:
                prepaid = held.keeps_rest or self.phase == "write_back"
                held.meter.settle(held.hold, keep=held.hold.amount if prepaid else NOTHING)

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
            throttle.failed_probes += as_probe and not self.last_round
            announcements.announce_failure(self.context, session, error)
        self._forgive_outage(session)
        failures = self._failures.setdefault(session, _Failures(error, throttle.failed_probes, trio.current_time()))
        failures.error = error
        failures.count += 1
        failures.lost += error.billed
        if self.last_round and self.lost >= self.lost_limit and not self._has_other_than(session):
            raise error
        if error.cause == "down" and self._is_own_fault(session) and throttle.replied_at < permit.sent_at:
            throttle.suspect()  # a probe is to tell whether it is this request or the endpoint

    def _has_other_than(self, session: ModelSession) -> bool:
        others = [other for other in self.sessions if other not in self._failures and other.throttle.available]
        if others:
            session.throttle.suspect()
        return bool(others)

    def _forgive_outage(self, session: ModelSession) -> None:
        """Failures were not the request's own if a probe has failed since."""
        if (failures := self._failures.get(session)) and failures.failed_probes < session.throttle.failed_probes:
            del self._failures[session]

    def _is_own_fault(self, session: ModelSession) -> bool:
        self._forgive_outage(session)
        if (failures := self._failures.get(session)) is None:
            return False
        if failures.lost >= self.lost_limit:
            return True
        if _is_busy(failures.error):
            if session.throttle.replied_at < failures.since:
                failures.count = 0
            return failures.count >= ATTEMPTS_WHEN_BUSY
        return failures.count >= ATTEMPTS

    async def _back_off(self, session: ModelSession, error: ModelError) -> None:
        throttle, now = session.throttle, trio.current_time()
        if error.cause == "item" or not throttle.available:
            return
        if _is_busy(error) and now > self._deadline([session]):
            if not self._has_other_than(session):
                raise self._out_of_patience(session)
            return
        step = min(0.5 * 2.0 ** max(self._failures[session].count - 1, 0), LONGEST_BACKOFF)
        until = now + step * random.uniform(0.5, 1)
        scope = self.stop_signal.until_halted() if self.phase == "write_back" else self.stop_signal.until_stopped()
        with scope, self.stop_signal.waits.running():
            while throttle.available and trio.current_time() < until:
                await throttle.throttles.wait_for_change(until)

    def _item_failed(self, session: ModelSession, error: ModelError) -> ModelError:
        """Many failures in a row stop the task if each costs money, or if the model has never taken a request."""
        throttle = session.throttle
        if error.cause != "item":
            throttle.forget_failures()
        never_valid = error.kind == "rejected" and not (error.billed or error.status == 403 or throttle.has_answered)
        if never_valid or (error.billed and error.cause == "down"):
            session.failures_in_a_row += 1
            if session.failures_in_a_row >= (MOST_REJECTED_ITEMS if never_valid else MOST_LOST_ITEMS):
                error.kind = "fatal"
        return error


def _is_there(throttle: Throttle) -> bool:
    """Whether the endpoint is known to be real. A rate limit shows that as well as a reply does."""
    return throttle.has_answered or (throttle.error is not None and throttle.error.cause == "throttled")


def _is_busy(error: ModelError) -> bool:
    """Whether the error, by its nature, says nothing against the request."""
    return error.cause == "throttled" or error.kind == "unreachable" or error.status in OVERLOADED
