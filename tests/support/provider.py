"""A model provider on loopback that plays a script and keeps its own bill.

    with Provider(steps(call("read_file", path="a.txt"), say("Done."))) as provider:
        settings = provider.settings("anthropic")  # a task file's `model`
        ...
    provider.tokens, provider.usd, provider.bill

A request is billed as it arrives, whether or not the caller waits for the reply. The script runs on the server's
thread and must not block; an exception in it is raised again when the `with` block ends.

| Fault | What the caller gets | Billed |
|---|---|---|
| a status, such as 429 | that error | only 408, 502, 504 and 524 |
| "quota" | the dialect's out-of-credit error | no |
| "drop" | a closed connection | yes |
| "cut" | a stream that ends cleanly, but early | yes |
| "stream-error" | an error event in a 200 | yes |
| "stall" | nothing, for ever | yes |
| "no-usage" | a reply with no usage | yes |
| "bad-arguments" | a first tool call whose JSON is broken | yes |
"""

import json
import random
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

from tests.support.billing import PRICE, Charge, PrefixCache, count_tokens, message_tokens, prefixes, within_cap
from tests.support.dialects import DIALECTS
from tests.support.loopback import Response, Server
from tests.support.script import Call, Reply, Request, call, say, steps, team

__all__ = ["PROTOCOLS", "Call", "Entry", "Provider", "Reply", "Request", "call", "count_tokens", "say", "steps", "team"]

PROTOCOLS = tuple(DIALECTS)
KEY_VARIABLE = "SCRIPTED_API_KEY"
API_KEY = "sk-scripted-not-a-real-key"

_BILLED_FAULTS = (408, 502, 504, 524, "drop", "cut", "stream-error", "stall", "no-usage", "bad-arguments")
_ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    404: "not_found_error",
    429: "rate_limit_error",
    529: "overloaded_error",
}
_ROUTES = {path: dialect for dialect in DIALECTS.values() for path in (dialect.path, dialect.counting_path)}


@dataclass
class Entry:
    """One request on the bill, even one that cost nothing."""

    number: int
    protocol: str
    at: float  # time.monotonic()
    request: Request | None = None
    reply: Reply | None = None
    charge: Charge = field(default_factory=Charge)
    fault: int | str | None = None  # injected, or "overflow"
    rejected: str | None = None  # why a real provider would have refused the request

    @property
    def id(self):
        return f"req_{self.number}"

    @property
    def delivered(self):
        """Whether the caller was sent a whole reply."""
        return self.reply is not None and self.fault in (None, "no-usage", "bad-arguments")


@dataclass(eq=False)
class Provider:
    model: Callable[[Request], Reply]
    latency: float | Callable[[Request], float] = 0  # seconds
    jitter: float = 0  # the share by which a latency varies either way
    window: int = 128_000
    faults: dict | Callable[[Request], int | str | None] = field(default_factory=dict)  # {fault: rate}, or a function
    retry_after: float = 0.01  # the seconds that a 429 asks for
    seed: int = 0
    signed: bool = False  # Anthropic only: thinking is bound to the history, and a tool cannot be forced
    obeys_cap: bool = True
    counting: bool = True  # whether the counting endpoints exist
    price: dict = field(default_factory=PRICE.copy)
    keep_requests: bool = True  # off, a long run's entries hold no request

    def __post_init__(self):
        self.bill = []
        self.counting_requests = 0
        self._cache, self._random = PrefixCache(), random.Random(self.seed)
        self._server, self._exit, self._crashes = Server(self._handle), ExitStack(), []

    def __enter__(self):
        self.url = self._exit.enter_context(self._server.running())
        return self

    def __exit__(self, *_):
        self._exit.close()
        if self._crashes:
            raise self._crashes[0]

    def settings(self, protocol="openai", **changes):
        """A task file's `model` for this provider. Its key, if one is sent, must be API_KEY."""
        return {
            "provider": protocol,
            "name": "scripted",
            "base_url": self.url if protocol == "anthropic" else f"{self.url}/v1",
            "api_key_env": KEY_VARIABLE,
            "context_window": self.window,
            "price": self.price,
            **changes,
        }

    @property
    def tokens(self):
        return sum(entry.charge.tokens for entry in self.bill)

    @property
    def nanousd(self):
        return sum(entry.charge.nanousd(self.price) for entry in self.bill)

    @property
    def usd(self):
        return self.nanousd / 1e9

    @property
    def requests(self):
        return [entry.request for entry in self.bill if entry.request]

    @property
    def in_flight(self):
        return len(self._server.waiting)

    @property
    def peak_concurrency(self):
        return self._server.peak

    def answer(self, request, protocol="openai"):
        """Bills one request and returns its entry. This needs no server."""
        entry = self._new_entry(protocol)
        request.number = entry.number
        entry.request = request if self.keep_requests else None
        sizes = prefixes(request)
        signed = self.signed and protocol == "anthropic"
        entry.rejected = _malformed(request) or (_unbound(request, sizes) if signed else None)
        if not entry.rejected:
            entry.fault = "overflow" if sizes[-1][1] > self.window else self._draw_fault(request)
        if not entry.rejected and entry.fault in (None, *_BILLED_FAULTS):
            reply = self._write(request, entry)
            entry.reply = replace(reply, signature=str(sizes[-1][0])) if signed else reply
            charge = self._cache.charge(request, sizes, marked=DIALECTS[protocol].marked_cache)
            reasoning = reply.reasoning_tokens
            entry.charge = charge._replace(output=reasoning + message_tokens(reply), reasoning=reasoning)
        self.bill.append(entry)  # last, so that another thread never sees half an entry
        return entry

    def _new_entry(self, protocol):
        return Entry(len(self.bill) + 1, protocol, time.monotonic())

    def _draw_fault(self, request):
        if callable(self.faults):
            fault = self.faults(request)
        else:
            rates = list(self.faults.values())
            fault = self._random.choices([*self.faults, None], [*rates, max(0, 1 - sum(rates))])[0]
        assert isinstance(fault, int) or fault in (None, "quota", *_BILLED_FAULTS), f"no such fault: {fault!r}"
        return fault

    def _write(self, request, entry):
        reply = self.model(request)
        calls = [made._replace(id=made.id or f"call_{entry.number}_{n}") for n, made in enumerate(reply.calls)]
        if calls and entry.fault == "bad-arguments":
            calls[0] = calls[0]._replace(arguments=calls[0].arguments[:-1])
        return within_cap(replace(reply, calls=tuple(calls)), request.max_output if self.obeys_cap else None)

    def _handle(self, path, headers, payload):
        dialect = _ROUTES.get(path)
        if dialect is None or (path == dialect.counting_path and not self.counting):
            return _error(dialect or DIALECTS["openai"], 404, f"Nothing is at {path}")
        try:
            return self._serve(dialect, path, headers, payload)
        except Exception as crash:
            self._crashes.append(crash)
            return _error(dialect, 400, f"The script failed: {crash!r}")

    def _serve(self, dialect, path, headers, payload):
        key = headers.get("x-api-key") or headers.get("authorization", API_KEY).removeprefix("Bearer ")
        try:
            body = json.loads(payload)
            request = dialect.read(body)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            self.bill.append(replace(self._new_entry(dialect.name), rejected=f"unreadable: {error!r}"))
            return _error(dialect, 400, self.bill[-1].rejected)
        if key != API_KEY:
            if path == dialect.path:
                self.bill.append(replace(self._new_entry(dialect.name), fault=401))
            return _error(dialect, 401, "Incorrect API key provided")
        if path == dialect.counting_path:
            self.counting_requests += 1
            return _json(200, {"input_tokens": prefixes(request)[-1][1]})
        entry = self.answer(request, dialect.name)
        response = self._response(dialect, entry, request, body)
        latency = self.latency(request) if callable(self.latency) else self.latency
        delay = latency * (1 + self.jitter * self._random.uniform(-1, 1))
        named = (*response.headers, ("request-id" if dialect.name == "anthropic" else "x-request-id", entry.id))
        return response._replace(headers=named, delay=float("inf") if entry.fault == "stall" else delay)

    def _response(self, dialect, entry, request, body):
        fault = entry.fault
        if entry.rejected:
            return _error(dialect, 400, entry.rejected)
        if fault == "overflow":
            return _json(400, dialect.overflow(prefixes(request)[-1][1], self.window))
        if fault == "quota":
            return _json(*dialect.out_of_credit())
        if isinstance(fault, int):
            wait = [("retry-after", str(self.retry_after))] if fault == 429 else []
            return _error(dialect, fault, "An injected fault", *wait)
        if fault in ("drop", "stall") or (fault in ("cut", "stream-error") and not body.get("stream")):
            return Response(None)
        charge = None if fault == "no-usage" else entry.charge
        if not body.get("stream"):
            return _json(200, dialect.whole(entry.id, body, entry.reply, charge))
        events = list(dialect.stream(entry.id, body, entry.reply, charge))
        if fault in ("cut", "stream-error"):
            events[max(1, len(events) - 3) :] = [dialect.stream_error()] if fault == "stream-error" else []
        return Response(200, "".join(events).encode(), (("content-type", "text/event-stream"),))


def _json(status, body, *headers):
    return Response(status, json.dumps(body).encode(), (("content-type", "application/json"), *headers))


def _error(dialect, status, message, *headers):
    return _json(status, dialect.error(_ERROR_TYPES.get(status, "api_error"), message), *headers)


def _malformed(request):
    if request.max_output is not None and request.max_output < 16:
        return "the output cap must be at least 16"
    if sum(turn.breakpoint for turn in request.turns) > 4:
        return "at most 4 blocks may have cache_control"
    if not request.turns or request.turns[-1].role == "assistant":
        return "the conversation must end with a user message or a tool result"
    unanswered = set()
    for turn in request.turns:
        if turn.role == "tool" and turn.call_id not in unanswered:
            return f"the result for {turn.call_id} does not follow its tool call"
        if turn.role != "tool" and unanswered:
            break
        unanswered = (unanswered - {turn.call_id}) | {made.id for made in turn.calls}
    return f"these tool calls have no result: {', '.join(sorted(unanswered))}" if unanswered else None


def _unbound(request, sizes):
    """A signature is the fingerprint of all that came before its turn."""
    if request.forces_tool:
        return "this model does not support a forced tool_choice"
    for turn, (before, _) in zip(request.turns, sizes, strict=False):
        if turn.signature and turn.signature != str(before):
            return "a thinking block is bound to a different conversation"
    return None
