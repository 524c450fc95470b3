"""How fast requests may go to one endpoint: by the user's limit, by its headers, and by what it has refused."""

from __future__ import annotations

import math
from collections import deque
from dataclasses import dataclass

from workers.models.messages import Quota, RateLimits

MINUTE = 60.0
MARGIN = 1.02  # on the gaps of a stated limit, since requests do not arrive as evenly as they leave
CATCH_UP_SECONDS = 0.05  # a request that left this late does not delay the next
RECENT = 20
REFUSALS_THAT_MATTER = 2  # among the recent requests; fewer are ignored
LEAST_FIRST_GUESS = 5.0  # requests a second; light use says little of the limit, and a high guess is soon corrected
SHORTEST_MEASURE = 0.25  # seconds, since the first requests all leave at once
SLOW_DOWN = 0.9
STEEPEST_FALL = 2  # from the best rate that was measured, since a pause spoils a measure
NEEDLESS_REFUSALS = 2  # at a pace that is known to be allowed, before refusals are put down to chance
SURPRISE = 3  # standard deviations by which refusals must pass what chance explains, to count as a limit again
MOST_CHANCE = 0.4
TOLERATED = 4  # refusals among the recent requests, at such a pace, before it is lowered all the same
SPEED_UP = 0.01  # for each reply, and more the longer there has been no refusal
FAST_SPEED_UP = 0.3  # while the rate is a first guess
REQUESTS_TO_FORGET = 50  # a learned rate is dropped once it has delayed none of so many


@dataclass(eq=False, slots=True)
class Permit:
    """One request that was let through."""

    sent_at: float
    input_bound: int
    tokens: float  # that it is expected to use
    number: int
    tokens_so_far: float  # of all requests, up to and including this one
    failed: bool = False


@dataclass(slots=True)
class _Bucket:
    """An allowance of requests or tokens that refills steadily. With no size, it spaces them evenly."""

    seconds_each: float = 0.0
    size: float = 0.0
    full_at: float = -math.inf

    def ready_at(self, units: float) -> float:
        return self.full_at - max(self.size - units, 0) * self.seconds_each

    def take(self, units: float, now: float) -> None:
        self.full_at = max(self.full_at, now - CATCH_UP_SECONDS) + units * self.seconds_each

    def match(self, quota: Quota | None, as_of: float, taken_since: float) -> None:
        """Take on the state that a response's headers gave."""
        if quota and quota.limit and quota.remaining is not None and quota.reset_seconds is not None:
            self.size = quota.limit
            self.seconds_each = quota.reset_seconds / max(quota.limit - quota.remaining, 1)
            self.full_at = as_of + quota.reset_seconds + taken_since * self.seconds_each


class Pace:
    """Says when the next request may go. It keeps no clock, and makes nobody wait."""

    def __init__(self) -> None:
        self.share = 1.0  # of the user's limit, where other processes use the rest
        self._requests, self._tokens = _Bucket(), _Bucket()  # by the user's `rate_limit`
        self._stated_requests, self._stated_tokens = _Bucket(), _Bucket()  # by the headers
        self._learned = _Bucket()
        self._sent: deque[Permit] = deque(maxlen=2048)
        self._last = Permit(-math.inf, 0, 0, 0, 0)
        self._stated_by = 0  # the number of the request whose headers were read last
        self._slowed_at = -math.inf
        self._recent: deque[bool] = deque(maxlen=RECENT)  # whether each outcome was a refusal
        self._replies_in_a_row = self._last_delayed = 0
        self._measured = self._proven = 0.0  # rates: the last, and the best for sure
        self.chance = 0.0  # the share of requests that is refused whatever the pace
        self._paced_from = self._unpaced_from = 0  # the number of the last request before each began
        self._needless, self._needless_allowed = 0, NEEDLESS_REFUSALS
        self._confirmed = False  # whether two estimates of the rate in a row have about agreed
        self._tokens_a_bound = 1.0  # what requests have lately used in all, over their input bounds

    @property
    def learned_rate(self) -> float | None:
        """Requests a second, if refusals have shown a limit."""
        return 1 / self._learned.seconds_each if self._learned.seconds_each else None

    def limit_to(self, requests_per_minute: int | None, tokens_per_minute: int | None) -> None:
        """Of several limits for one endpoint, the strictest holds."""
        for bucket, limit in ((self._requests, requests_per_minute), (self._tokens, tokens_per_minute)):
            if limit:
                bucket.seconds_each = max(bucket.seconds_each, MARGIN * MINUTE / limit)

    def ready_at(self, input_bound: int) -> float:
        stated = max(
            self._stated_requests.ready_at(1), self._stated_tokens.ready_at(input_bound * self._tokens_a_bound)
        )
        # A quota that is spent for hours is better heard from the server, whose refusal starts the clock of patience.
        stated = min(stated, self._last.sent_at + MINUTE)
        return max(self._requests.full_at, self._tokens.full_at, self._learned.full_at, stated)

    def take(self, input_bound: int, now: float) -> Permit:
        tokens, last = input_bound * self._tokens_a_bound, self._last
        self._requests.take(1 / self.share, now)
        self._tokens.take(tokens / self.share, now)
        self._stated_requests.take(1, now)
        self._stated_tokens.take(tokens, now)
        if now <= self._learned.full_at + min(self._learned.seconds_each, CATCH_UP_SECONDS):
            self._last_delayed = last.number
        self._learned.take(1, now)
        self._last = Permit(now, input_bound, tokens, last.number + 1, last.tokens_so_far + tokens)
        self._sent.append(self._last)
        return self._last

    def read_headers(self, permit: Permit, limits: RateLimits) -> None:
        if any(limits) and permit.number > self._stated_by:
            self._stated_by, last = permit.number, self._last
            self._stated_requests.match(limits.requests, permit.sent_at, last.number - permit.number)
            self._stated_tokens.match(limits.tokens, permit.sent_at, last.tokens_so_far - permit.tokens_so_far)

    def replied(self, permit: Permit, tokens: int | None) -> None:
        if tokens is not None:
            self._correct(permit, tokens)
            self._tokens_a_bound += (tokens / max(permit.input_bound, 1) - self._tokens_a_bound) / 4
        self._recent.append(False)
        if (gap := self._learned.seconds_each) and permit.sent_at > self._slowed_at:
            self._replies_in_a_row += 1
            gently = SPEED_UP * (1 + (self._replies_in_a_row / 8) ** 2)
            most = min(FAST_SPEED_UP, gap)  # adds at most one request a second, so that a refusal comes back in time
            self._learned.seconds_each /= 1 + (min(gently, most) if self._confirmed else most)
            if self._last.number - self._last_delayed >= REQUESTS_TO_FORGET:
                self._learned = _Bucket()

    def failed(self, permit: Permit) -> list[Permit]:
        """Returns the unbroken run of failed requests that this one is in, by the order in which they were sent."""
        permit.failed = True
        sent = list(self._sent)
        start = end = permit.number - sent[0].number
        if start < 0:
            return [permit]
        while start > 0 and sent[start - 1].failed:
            start -= 1
        while end + 1 < len(sent) and sent[end + 1].failed:
            end += 1
        return sent[start : end + 1]

    def refused(self, permit: Permit, now: float) -> None:
        """Slow down to just under the rate that was accepted, once for all the requests that were then in flight."""
        self._correct(permit, 0)
        self._recent.append(True)
        expected = self.chance * RECENT
        if sum(self._recent) < REFUSALS_THAT_MATTER + expected + SURPRISE * math.sqrt(expected * (1 - self.chance)):
            return
        if sum(self._recent) > len(self._recent) / 2:
            self._proven = 0.0  # it is no longer accepted, or was measured from requests that were yet to be refused
        before = self.learned_rate
        if permit.sent_at <= self._slowed_at or (before and before < self._proven and self._is_chance()):
            return
        if before is None:
            so_far = max(now - self._sent[0].sent_at, SHORTEST_MEASURE)
            used = (self._accepted(now - seconds, now) / min(seconds, so_far) for seconds in (1, 10, MINUTE))
            rate = max(LEAST_FIRST_GUESS, *used)
            if self.chance:  # a quick return of refusals means that it was no chance, so the next needs more proof
                was_wrong = self._last.number - self._unpaced_from < 3 * RECENT
                self._needless_allowed = 2 * self._needless_allowed if was_wrong else NEEDLESS_REFUSALS
            self._confirmed, self._measured, self._proven, self.chance = False, 0.0, 0.0, 0.0
            self._paced_from, self._needless = self._last.number, 0
        elif accepted := self._accepted(self._slowed_at, permit.sent_at):
            rate = self._measure(accepted, permit.sent_at - self._slowed_at, before)
        else:
            # Nothing is getting through even at this rate. A pause answers that, and the rate is then measured again.
            self._learned = _Bucket(1 / max(before, LEAST_FIRST_GUESS))
            return
        self._learned = _Bucket(1 / (rate * SLOW_DOWN), full_at=now + 1 / rate)
        self._slowed_at, self._replies_in_a_row, self._last_delayed = now, 0, self._last.number

    def _is_chance(self) -> bool:
        """Whether to ignore a refusal at a pace that was accepted before. After a few, pacing is given up."""
        self._needless += 1
        if self._needless >= self._needless_allowed:
            paced = [permit.failed for permit in self._sent if permit.number > self._paced_from]
            if sum(paced) <= MOST_CHANCE * len(paced):
                self.chance, self._learned, self._unpaced_from = sum(paced) / len(paced), _Bucket(), self._last.number
                return True
        if sum(self._recent) > TOLERATED:
            self._proven *= SLOW_DOWN  # the limit may have fallen
            return False
        return True

    def _measure(self, accepted: int, seconds: float, most: float) -> float:
        """The allowance was empty at two refusals, so what got through between them is its rate, give or take one."""
        rate = max(min(accepted / seconds, most), 1 / MINUTE)
        self._confirmed, self._measured = rate / 2 < self._measured < rate * 2, rate
        self._proven = max(self._proven, rate * accepted / (accepted + 1))
        return max(rate, self._proven / STEEPEST_FALL)

    def _correct(self, permit: Permit, tokens: int) -> None:
        self._tokens.full_at += (tokens - permit.tokens) * self._tokens.seconds_each / self.share

    def _accepted(self, start: float, end: float) -> int:
        return sum(start <= permit.sent_at <= end and not permit.failed for permit in self._sent)
