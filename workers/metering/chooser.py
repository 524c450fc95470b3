"""Chooses the model for a request, and waits, within `patience`, while none is available."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import trio

from workers.metering import announcements
from workers.metering.model_session import ModelSession
from workers.metering.probe import probe
from workers.metering.task_context import TaskContext
from workers.metering.throttle import Throttle
from workers.models.base import ModelError
from workers.runtime.stopping import StopSignal

BRIEF_PATIENCE = 15.0  # for an endpoint that has never answered, and for the last round
LONGEST_LAST_WAIT = 60.0  # that the last round accepts, if the server names it
FEW_TURNS = 200  # with fewer left, probes are spaced more widely


@dataclass(slots=True)
class ModelChooser:
    """Chooses for one request. Whichever request is waiting when a probe is due sends it."""

    context: TaskContext
    sessions: Sequence[ModelSession]  # in order of preference
    stop_signal: StopSignal
    role: str
    conversation: str  # for the rows of its probes
    last_round: bool  # code can answer in its place, so it waits only briefly
    _waiting_since: float = math.inf

    async def choose(self, hurried: bool) -> ModelSession | None:
        """The first model that is available, or one that the request is to try in place of a probe. None after a stop.

        A hurried request does not stop to probe an earlier model while a later one is available.
        """
        session: ModelSession | None = self.sessions[0]
        if not self.sessions[0].throttle.available:
            session = (self._first_available() if hurried else None) or await self._wait_for_any()
        if (
            session
            and session is not session.chain[0].announced
            and session.throttle.available
            and session is session.serving
        ):
            announcements.announce_fallback(self.context, session, self.role)
        return session

    def deadline(self, sessions: Sequence[ModelSession]) -> float:
        """When patience with these models ends. It runs from when the last of all began to fail."""
        throttles, patience = [session.throttle for session in sessions], self.sessions[0].chain[0].model.patience
        self._waiting_since = min(self._waiting_since, trio.current_time())
        start = max(session.throttle.failing_since or self._waiting_since for session in self.sessions)
        start = max(start, *(throttle.replied_at for throttle in throttles))
        brief = start + min(patience, BRIEF_PATIENCE)
        if not self.last_round:
            return start + patience if any(map(_is_there, throttles)) else brief
        named = min(throttle.stated_until for throttle in throttles)
        if named <= start + min(patience, LONGEST_LAST_WAIT):
            brief = max(brief, named)
        return max(brief, self._waiting_since)  # however old the outage, it gets one try

    def out_of_patience(self, session: ModelSession) -> ModelError:
        error = session.throttle.error
        assert error is not None
        message = announcements.why_given_up(session, self.last_round or _is_there(session.throttle))
        return _like(error, message, fatal=not self.last_round)

    def _first_available(self) -> ModelSession | None:
        return next((session for session in self.sessions if session.throttle.available), None)

    async def _wait_for_any(self) -> ModelSession | None:
        with self.stop_signal.until_stopped(), self.stop_signal.waits.running(outage=True):
            while not self.stop_signal.reason:
                due = next((s for s in self.sessions if s.throttle.available or s.throttle.probe_is_due), None)
                if due is None:
                    await self._wait()
                elif due.throttle.available:
                    return due
                elif not await self._probe(due):
                    return (self._first_available() if due.throttle.takes_probes else None) or due
        return None

    async def _probe(self, session: ModelSession) -> bool:
        """Returns False if no probe could tell, in which case the request itself has to."""
        sparingly = self.context.ledger.spendable.turns < FEW_TURNS
        session.throttle.schedule_probe(sparingly)
        if self.last_round or not await probe(self.context, session, self.role, self.conversation):
            return False
        session.throttle.schedule_probe(sparingly)  # again, since the probe may have taken long
        return True

    async def _wait(self) -> None:
        """Wait for the next probe or its outcome, or raise if that would take more patience than there is."""
        hopeful = [session for session in self.sessions if not session.throttle.account_failed]
        if not hopeful:
            error = self.sessions[0].throttle.error
            assert error is not None
            raise _like(error, str(error), fatal=True)
        deadline = self.deadline(hopeful)
        for session in hopeful:
            session.throttle.try_again_by(deadline)
        if all(not s.throttle.probing and s.throttle.next_try_at > deadline for s in hopeful):
            raise self.out_of_patience(hopeful[0])
        announcements.announce_wait(self.context, hopeful[0], deadline)
        next_try = min((s.throttle.next_try_at for s in self.sessions if not s.throttle.probing), default=math.inf)
        await self.sessions[0].throttle.throttles.wait_for_change(next_try)


def _is_there(throttle: Throttle) -> bool:
    """Whether the endpoint is known to be real. A rate limit shows that as well as a reply does."""
    return throttle.has_answered or (throttle.error is not None and throttle.error.cause == "throttled")


def _like(error: ModelError, message: str, fatal: bool) -> ModelError:
    """An error of this request's own, from one that all who wait have in common."""
    kind = "fatal" if fatal else error.kind
    return ModelError(message, kind=kind, billed=False, cause=error.cause, status=error.status, body=error.body)
