"""A model's server on virtual time, with no HTTP: a scripted provider behind a rate limit, outages and a tokenizer."""

import json
import math
import random
from dataclasses import dataclass, field, replace

import trio

from budgets import Usage
from tests.support.billing import message_tokens, prefixes
from tests.support.dialects import DIALECTS
from tests.support.provider import Provider, Request
from workers.models.base import Dialect, ModelError
from workers.models.failures import classify
from workers.models.messages import Message, Quota, RateLimits, Reply, ToolCall

CHAT = DIALECTS["openai"]


@dataclass
class Bucket:
    """A rate limit that refills steadily."""

    a_second: float
    size: float
    of_tokens: bool = False
    headers: bool = False  # whether responses say what is left
    retry_after: bool = False

    def __post_init__(self):
        self.left, self._at, self.wait = self.size, None, None

    def take(self, tokens, now):
        cost = min(tokens, self.size) if self.of_tokens else 1
        self.left = min(self.left + (now - (self._at or now)) * self.a_second, self.size)
        self._at, allowed = now, self.left >= cost
        self.left -= cost if allowed else 0
        self.wait = (cost - self.left) / self.a_second if self.retry_after and not allowed else None
        return allowed

    def stated(self):
        quota = Quota(int(self.size), int(self.left), (self.size - self.left) / self.a_second) if self.headers else None
        return RateLimits(tokens=quota) if self.of_tokens else RateLimits(requests=quota)


def is_probe(request):
    return not request.tools and not request.system


def _replayed(request):
    return [message.native for message in request.messages if message.native]


@dataclass(eq=False)
class Endpoint:
    """A model client. Its times count from its first request, and its provider's `faults` apply while it is well."""

    provider: Provider
    name: str = "scripted"
    latency: float = 1.0
    outages: tuple = ()  # of (start, end, fault): a fault of the provider's, or "unreachable"
    limit: Bucket | None = None
    retry_after: float | None = None  # that the refusals of an outage ask for
    denser: float = 0.0  # the share by which its tokenizer counts more
    rng: random.Random = field(default_factory=lambda: random.Random(0))
    epoch: float | None = None

    def __post_init__(self):
        self.probes_in_flight = self.most_probes_in_flight = 0
        self._throttled = self.refused_a_count = False
        self._usual_faults, self.provider.faults = replace(self.provider), self._fault

    def settings(self, **changes):
        """A task file's `model`."""
        model = {"provider": "openai", "name": self.name, "base_url": "http://127.0.0.1/v1"}
        return model | {"context_window": self.provider.window, "price": self.provider.price} | changes

    @property
    def bill(self):
        return self.provider.bill

    def now(self):
        self.epoch = trio.current_time() if self.epoch is None else self.epoch
        return trio.current_time() - self.epoch

    def outage(self):
        return next((fault for start, end, fault in self.outages if start <= self.now() < end), None)

    def recover(self):
        self.outages, self.limit, self._throttled, self._usual_faults.faults = (), None, False, {}

    async def count(self, request):
        return await self._count(Request.of(request), _replayed(request))

    async def count_forwarded(self, body, wire, headers):
        return await self._count(CHAT.read(body), [])

    async def send(self, request):
        return (await self._answer(Request.of(request), _replayed(request)))[0]

    async def forward(self, body, headers=None, path=None, *, wire=None, relay=None):
        reply, entry = await self._answer(CHAT.read(body), [])
        return reply, json.dumps(CHAT.whole(entry.id, body, entry.reply, entry.charge)).encode()

    async def _count(self, request, replayed):
        await trio.sleep(self.latency / 10)
        works = self.provider.counting and not self.outage()
        self.refused_a_count |= not works
        return prefixes(request)[-1][1] + self._extra_input(request, replayed) if works else None

    async def _answer(self, request, replayed):
        await trio.lowlevel.checkpoint()
        outage, entry = self.outage(), self.provider.answer(request)
        entry.at, limits = self.now(), self.limit.stated() if self.limit else RateLimits()
        entry.of_endpoint = bool(outage or self._throttled)  # its fault, if it has one, is not the request's own
        wait = self.retry_after if outage else self.limit and self.limit.wait
        if entry.charge.tokens:
            entry.charge = entry.charge._replace(input=entry.charge.input + self._extra_input(request, replayed))
        if any(reasoning["by"] != self.name for reasoning in replayed):
            entry.rejected = "another model's reasoning"
        entry.came_back = False  # and so it stays if its caller dies, or runs out of time
        await self._take_time(entry)
        if not entry.delivered:
            raise self._error(entry, outage, wait, limits)
        entry.came_back = True
        reply, charge = entry.reply, entry.charge
        calls = tuple(ToolCall(made.id, made.name, made.arguments) for made in reply.calls)
        reasoning = {"by": self.name, "tokens": charge.reasoning} if charge.reasoning else None
        message = Message("assistant", reply.text, calls, native=reasoning)
        usage = None if entry.fault == "no-usage" else Usage(*charge)
        return Reply(message, "cut" if reply.cut else "done", usage, {}, entry.id, rate_limits=limits), entry

    async def _take_time(self, entry):
        probing = is_probe(entry.request)
        self.probes_in_flight += probing
        self.most_probes_in_flight = max(self.most_probes_in_flight, self.probes_in_flight)
        seconds = self.latency * self.rng.uniform(0.1, 2) if entry.delivered else min(self.latency, 0.05)
        try:
            await trio.sleep(
                math.inf if entry.fault == "stall" and probing else 60 if entry.fault == "stall" else seconds
            )
        finally:
            self.probes_in_flight -= probing

    def _fault(self, request):
        if fault := self.outage():
            return 503 if fault == "unreachable" else fault
        self._throttled = self.limit and not self.limit.take(prefixes(request)[-1][1], self.now())
        if self._throttled:
            return 429
        return self._usual_faults._draw_fault(request)

    def _extra_input(self, request, replayed):
        """Reasoning that is sent back is billed again. A reply costs what it did when it was written."""
        others = sum(message_tokens(turn) for turn in request.turns if turn.role != "assistant") if self.denser else 0
        return sum(reasoning["tokens"] for reasoning in replayed) + int(self.denser * others)

    def _error(self, entry, outage, wait, limits):
        fault = entry.fault
        if entry.rejected or fault == "overflow":
            return ModelError(str(entry.rejected or fault), kind="rejected" if entry.rejected else fault, billed=False)
        if outage == "unreachable":
            return ModelError("cannot connect", kind="unreachable", billed=False)
        if fault in ("drop", "stall"):
            return ModelError("the connection broke", kind="transient", billed=True)
        status = 402 if fault == "quota" else fault
        failure = classify(status, {}, json.dumps({"error": {"message": "Not now."}}).encode(), Dialect())
        return ModelError(
            f"{self.name} answered {status}. {failure.advice}".strip(),
            kind=failure.kind,
            billed=failure.billed,
            cause=failure.cause,
            status=status,
            retry_after=wait,
            rate_limits=limits,
        )
