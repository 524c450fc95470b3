"""What is known of each endpoint's health, and the line in which its requests wait for their turn."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

import trio

from workers.metering.pacing import MINUTE, Pace, Permit
from workers.models.base import Model, ModelError
from workers.models.messages import Reply

FAILURES_THAT_MEAN_AN_OUTAGE = 3  # sent one after another, by any callers
SLOW_FAILURE_SECONDS = 10.0  # one failure that took this long is enough
FIRST_WAIT = 0.5
LONGEST_WAIT = 60.0
LONG_PAUSE = 3.0  # seconds of refusals, past or announced, after which a fallback takes over
STALE_SECONDS = 120.0  # with no request for this long, an earlier failure is not the same trouble
UNLIKELY = 0.001  # a run of refusals that chance would bring more often than this starts no pause
OVERLOADED = (503, 529)
RAMP = 0.8  # after an outage, each gap between requests is this much of the one before

WaitState = Literal["throttled", "down", "over"]


@dataclass(slots=True)
class Outage:
    """A time in which only probes are sent."""

    next_probe_at: float
    last_probe_at: float = -math.inf


class Throttles:
    """One process's throttles for a task: one for each endpoint, account and model."""

    def __init__(self) -> None:
        self._by_endpoint: dict[object, Throttle] = {}
        self._changed = trio.Event()
        self._workers = 0

    def of(self, model: Model) -> Throttle:
        key = model.base_url, model.api_key_env, model.name, model.dialect.fields.get("service_tier")
        if key not in self._by_endpoint:
            self._by_endpoint[key] = Throttle(self)
        throttle = self._by_endpoint[key]
        throttle.pace.limit_to(model.requests_per_minute, model.tokens_per_minute)
        return throttle

    @contextmanager
    def one_worker_of(self, concurrency: int) -> Iterator[None]:
        """On a fleet, a process has the share of each `rate_limit` that it has of the task's workers."""
        self._share(1, concurrency)
        try:
            yield
        finally:
            self._share(-1, concurrency)

    def _share(self, change: int, concurrency: int) -> None:
        self._workers += change
        for throttle in self._by_endpoint.values():
            throttle.pace.share = min(max(self._workers, 1) / concurrency, 1)

    def wake(self) -> None:
        self._changed.set()
        self._changed = trio.Event()

    async def wait_for_change(self, until: float) -> None:
        with trio.move_on_at(until):
            await self._changed.wait()


class Throttle:
    """Paces all requests to one endpoint and model, pauses them after refusals, and stops them in an outage."""

    def __init__(self, throttles: Throttles) -> None:
        self.throttles, self.pace = throttles, Pace()
        self.has_answered = False
        self.replied_at = -math.inf  # to a real request, since a probe is too small to prove much
        self.failing_since: float | None = None
        self.error: ModelError | None = None  # the last that was the endpoint's or the account's
        self.outage: Outage | None = None
        self.probing, self.failed_probes = False, 0
        self.takes_probes = True  # False once it has rejected one, as it may for so low an output cap
        self.stated_until = -math.inf  # the server asked for no request before this
        self.announced: WaitState = "over"  # by the last `waiting` event
        self.has_stand_in = False  # a fallback has been given a request that this refused
        self.announced_try = 0.0  # and the time of the try that it named
        self._failed_at = self._recovered_at = self._paused_until = self._out_until = -math.inf
        self._pause, self._ramp_gap, self._ramp_until = 0.0, 0.0, -math.inf
        self._line = trio.Lock()

    @property
    def available(self) -> bool:
        """False in an outage or a long pause."""
        return self.outage is None and trio.current_time() >= self._out_until

    @property
    def account_failed(self) -> bool:
        """Whether the last error was one that waiting is unlikely to mend, such as spent credit."""
        return self.error is not None and self.error.kind == "fatal"

    @property
    def next_try_at(self) -> float:
        return max(self.outage.next_probe_at if self.outage else -math.inf, self._paused_until, self.stated_until)

    @property
    def probe_is_due(self) -> bool:
        return self.outage is not None and not self.probing and trio.current_time() >= self.next_try_at

    def admit_now(self, input_bound: int) -> Permit | None:
        """Let a request through if it need not wait."""
        return None if self._line.locked() else self._admit_if_ready(input_bound)

    async def admit(self, input_bound: int) -> Permit | None:
        """Wait in line for a turn. Returns None as soon as the endpoint is not available."""
        async with self._line:
            while self.available:
                if permit := self._admit_if_ready(input_bound):
                    return permit
                await self.throttles.wait_for_change(self._ready_at(input_bound))
        return None

    def admit_probe(self, input_bound: int) -> Permit:
        """Let a request past the line, to see whether an outage is over."""
        return self.pace.take(input_bound, trio.current_time())

    def try_again_by(self, deadline: float) -> None:
        """Bring the next probe forward, so that nobody gives up on the word of an old one."""
        if (outage := self.outage) and outage.last_probe_at < deadline:
            outage.next_probe_at = min(outage.next_probe_at, deadline)

    def schedule_probe(self, sparingly: bool = False) -> None:
        if outage := self.outage:
            outage.last_probe_at = now = trio.current_time()
            outage.next_probe_at = now + self._until_next_probe(now) * (3 if sparingly else 1)

    def replied(self, permit: Permit, reply: Reply) -> None:
        self.has_answered, self.replied_at = True, trio.current_time()
        self.pace.read_headers(permit, reply.rate_limits)
        self.pace.replied(permit, reply.usage.input_tokens + reply.usage.output_tokens if reply.usage else None)
        if self.failing_since is None or permit.sent_at >= self.failing_since:  # else it was under way before
            self.failing_since = None
            self.recovered()
        if self._line.locked():
            self.throttles.wake()

    def failed(self, permit: Permit, error: ModelError) -> None:
        """Take in a failure that is the endpoint's or the account's."""
        now, run = trio.current_time(), self.pace.failed(permit)
        self.pace.read_headers(permit, error.rate_limits)
        if error.cause == "throttled" or error.status in OVERLOADED:
            self.pace.refused(permit, now)
        if wait := _stated_wait(error):
            self.stated_until = max(self.stated_until, now + wait)
        if permit.sent_at >= self._recovered_at:  # else it belongs to an outage that is over
            self._note_failure(permit, error, run)
        if self.stated_until > now + LONG_PAUSE:
            self.error, self._out_until = error, max(self._out_until, self.stated_until)
        self.throttles.wake()

    def suspect(self) -> None:
        """Stop all requests until a probe has been answered."""
        if self.outage is None:
            now = trio.current_time()
            self.outage = Outage(now + self._until_next_probe(now))
            self.throttles.wake()

    def recovered(self) -> None:
        """Let requests go again, the first few slowly, in case the endpoint is not as well as it seems."""
        if self.outage:
            self.outage = None
            self._recovered_at, self._ramp_gap = trio.current_time(), FIRST_WAIT / 2
            self.throttles.wake()

    def _note_failure(self, permit: Permit, error: ModelError, run: list[Permit]) -> None:
        """`run` is of the requests that failed one after another, this one among them."""
        now, self.error = trio.current_time(), error
        if self.failing_since is None or permit.sent_at > max(self._failed_at, self.next_try_at) + STALE_SECONDS:
            self.failing_since = now
        self._failed_at = now
        if error.cause != "throttled":
            slow = now - permit.sent_at > SLOW_FAILURE_SECONDS and self.replied_at < permit.sent_at
            failures = sum(other.sent_at >= self._recovered_at for other in run)
            if error.cause != "down" or slow or failures >= FAILURES_THAT_MEAN_AN_OUTAGE:
                self.suspect()
        elif len(run) > 2 and self.pace.chance ** len(run) < UNLIKELY and permit.sent_at >= self._paused_until:
            again = run[0].sent_at < self._paused_until
            self._pause = min(2 * self._pause, LONGEST_WAIT / 2) if again else FIRST_WAIT / 2
            self._paused_until, self._ramp_gap = now + self._pause, FIRST_WAIT / 2
            if self._pause > LONG_PAUSE / 2:
                self._out_until = max(self._paused_until, self.stated_until)

    def _until_next_probe(self, now: float) -> float:
        """The wait is in proportion to how long the trouble has lasted, so a long outage takes few probes."""
        lasted = 0 if self.failing_since is None else now - self.failing_since
        return min(max(lasted / 2, FIRST_WAIT), LONGEST_WAIT)

    def _ready_at(self, input_bound: int) -> float:
        return max(self.pace.ready_at(input_bound), self._ramp_until, self._paused_until, self.stated_until)

    def _admit_if_ready(self, input_bound: int) -> Permit | None:
        now = trio.current_time()
        if self.outage or now < self._ready_at(input_bound):
            return None
        if self._ramp_gap:
            self._ramp_until = now + self._ramp_gap
            self._ramp_gap = self._ramp_gap * RAMP if self._ramp_gap > FIRST_WAIT / 100 else 0
        return self.pace.take(input_bound, now)


def _stated_wait(error: ModelError) -> float | None:
    """The wait that a refusal asks for, or else the time until the quota that it says is spent has refilled."""
    if error.retry_after is not None or error.cause != "throttled":
        return error.retry_after
    resets = [quota.reset_seconds or 0 for quota in error.rate_limits if quota and quota.remaining == 0]
    return min(max(resets), MINUTE) if resets else None
