"""The gateway's HTTP side: the providers' endpoints for one intent, behind that intent's token."""

from __future__ import annotations

import hmac
import math
import socket
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import trio
from hypercorn.config import Config
from hypercorn.trio import serve
from hypercorn.typing import ASGIReceiveCallable, ASGISendCallable, HTTPScope, Scope

from workers.gateway.calls import AgentCalls
from workers.gateway.downstream import Downstream, Remainder
from workers.gateway.refusal import Refusal
from workers.gateway.request import AgentRequest, EmbeddingRequest, parse_body
from workers.models.base import Wire
from workers.models.wire.jsontext import encode
from workers.runtime.nurseries import background

LONGEST_BODY = 32 << 20
BACKLOG = 1024
PATIENCE_SHARE = 0.8  # of the client's own timeout, for which its request may wait to be sent

# Clients differ on whether the base address has the /v1, so paths are looked up without it.
_CALLS: Mapping[str, Wire] = {
    "/chat/completions": "openai-chat",
    "/responses": "openai-responses",
    "/messages": "anthropic",
    "/embeddings": "openai-chat",
    "/moderations": "openai-chat",
}
_COUNTS: Mapping[str, Wire] = {"/messages/count_tokens": "anthropic", "/responses/input_tokens": "openai-responses"}
_FORWARDED_HEADERS = (b"anthropic-beta", b"openai-beta")
_KEY_HEADERS = (b"authorization", b"x-api-key", b"api-key")
_TIMEOUT_HEADERS = (b"x-stainless-read-timeout", b"x-stainless-timeout")
_ID_HEADERS = (b"x-request-id", b"request-id")
_JSON, _EVENTS = b"application/json", b"text/event-stream"

Headers = dict[bytes, bytes]


class Gateway:
    """An ASGI application that hands each request to an intent's AgentCalls."""

    def __init__(self, calls: AgentCalls, keys: Iterable[str], models: list[str]) -> None:
        self._calls, self._keys, self._models = calls, [key.encode() for key in keys], models
        self.error: Exception | None = None  # a fault of our own, which Hypercorn would only log

    async def run(self, listener: socket.socket) -> None:
        """Serve on a listening socket, which this takes over, until cancelled."""
        config = Config()
        config.bind = [f"fd://{listener.detach()}"]
        config.backlog, config.errorlog = BACKLOG, None
        config.include_server_header = config.include_date_header = False
        config.keep_alive_timeout = config.keep_alive_max_requests = 1 << 30  # a close could cross the next request
        await serve(self, config, mode="asgi")

    async def __call__(self, scope: Scope, receive: ASGIReceiveCallable, send: ASGISendCallable) -> None:
        if scope["type"] == "lifespan":
            await receive()
            await send({"type": "lifespan.startup.complete"})
            await trio.sleep_forever()
        elif scope["type"] == "websocket":  # a client that tries one falls back to HTTP
            await send({"type": "websocket.close", "code": 1003, "reason": None})
        else:
            path = scope["path"].rstrip("/").removeprefix("/v1").removeprefix("/v1")
            wire = _CALLS.get(path) or _COUNTS.get(path)
            try:
                await self._answer(scope, path, wire, receive, send)
            except Refusal as refusal:
                retry = [(b"retry-after", b"1")] if refusal.status == 429 else []
                await _respond(send, refusal.status, refusal.body(wire), _JSON, retry)
            except Exception as error:
                self.error = self.error or error
                raise

    async def _answer(
        self, scope: HTTPScope, path: str, wire: Wire | None, receive: ASGIReceiveCallable, send: ASGISendCallable
    ) -> None:
        headers = dict(scope["headers"])
        keys = (headers.get(name, b"").removeprefix(b"Bearer ") for name in _KEY_HEADERS)
        if not any(hmac.compare_digest(key, known) for key in keys for known in self._keys):
            raise Refusal("the API key must be the one in OPENAI_API_KEY or ANTHROPIC_API_KEY.", "invalid_api_key", 401)
        if scope["method"] == "GET" and path == "/models":
            listed = {"object": "list", "data": [*map(_model, self._models)], "has_more": False}
            return await _respond(send, 200, encode(listed), _JSON)
        if scope["method"] == "GET" and path.startswith("/models/"):
            return await _respond(send, 200, encode(_model(path.removeprefix("/models/"))), _JSON)
        if wire is None or scope["method"] != "POST":
            served = f"the gateway serves POST to {', '.join(_CALLS)} under /v1, and no other call."
            raise Refusal(served, "not_served", 404)
        if (payload := await _read_body(headers, receive)) is None:
            return None
        if path == "/moderations":
            return await _respond(send, 200, await self._calls.moderate(parse_body(payload)), _JSON)
        forwarded = {  # each may be given once for each of its values
            name.decode(): b",".join(value for given, value in scope["headers"] if given == name).decode("latin-1")
            for name in _FORWARDED_HEADERS
            if name in headers
        }
        request = (EmbeddingRequest if path == "/embeddings" else AgentRequest).parse(wire, payload, forwarded)
        if path in _COUNTS:
            return await _respond(send, 200, encode({"input_tokens": await self._calls.count(request)}), _JSON)
        return await _Relay(send, request, _patience(headers)).run(self._calls, receive)


class _Relay:
    """Passes one reply on as it comes. A client that reads slowly never holds up the provider's stream."""

    def __init__(self, send: ASGISendCallable, request: AgentRequest, patience: float) -> None:
        self._send, self._request = send, request
        self._pieces: list[bytes] = []
        self._writing: trio.Event | None = None  # set once all the pieces so far have been written
        self._has_started = False
        self._downstream = Downstream(self._take, patience)
        self._nursery: trio.Nursery

    async def run(self, calls: AgentCalls, receive: ASGIReceiveCallable) -> None:
        outcome: Remainder | Refusal
        async with background() as self._nursery:
            self._nursery.start_soon(self._notice_hang_up, receive)
            try:
                outcome = await calls.serve(self._request, self._downstream)
            except Refusal as refusal:
                outcome = refusal
            if self._writing is not None:
                await self._writing.wait()
            if isinstance(outcome, Refusal) and self._request.streams and (self._has_started or outcome.came_in_stream):
                outcome = Remainder(outcome.events(self._request.wire), None)
            if isinstance(outcome, Remainder):
                await (self._send(_body(outcome.body)) if self._has_started else self._send_whole(outcome))
        if isinstance(outcome, Refusal):
            raise outcome

    async def _send_whole(self, answer: Remainder) -> None:
        ids = [(name, answer.request_id.encode()) for name in _ID_HEADERS] if answer.request_id else []
        is_events = self._request.streams and not answer.body.startswith(b"{")
        await _respond(self._send, 200, answer.body, _EVENTS if is_events else _JSON, ids)

    def _take(self, piece: bytes) -> None:
        self._pieces.append(piece)
        if self._writing is None:
            self._writing = trio.Event()
            self._nursery.start_soon(self._write, self._writing)

    async def _write(self, written: trio.Event) -> None:
        if not self._has_started:
            self._has_started = True
            await self._send(_start(200, [(b"content-type", _EVENTS), (b"cache-control", b"no-cache")]))
        while self._pieces:
            pieces, self._pieces = self._pieces, []
            await self._send(_body(b"".join(pieces), more=True))
        self._writing = None
        written.set()

    async def _notice_hang_up(self, receive: ASGIReceiveCallable) -> None:
        await receive()
        self._downstream.hang_up()


def _model(name: str) -> dict[str, object]:
    """With the fields that OpenAI's SDK expects, and Anthropic's."""
    openai = {"object": "model", "created": 0, "owned_by": "orchestrate"}
    return {"id": name, **openai, "type": "model", "display_name": name, "created_at": "1970-01-01T00:00:00Z"}


async def _read_body(headers: Headers, receive: ASGIReceiveCallable) -> bytes | None:
    """The body, or None if the client went before its end."""
    too_large = Refusal(f"a request may have at most {LONGEST_BODY >> 20} MiB.", "request_too_large", 413)
    if int(headers.get(b"content-length", 0)) > LONGEST_BODY:
        raise too_large
    if headers.get(b"content-encoding", b"identity") != b"identity":
        raise Refusal("the gateway does not read compressed requests. Turn compression off.", "invalid_request")
    pieces, size = [], 0
    while (message := await receive())["type"] == "http.request":
        pieces.append(message["body"])
        if (size := size + len(message["body"])) > LONGEST_BODY:
            raise too_large
        if not message["more_body"]:
            return b"".join(pieces)
    return None


def _patience(headers: Headers) -> float:
    for name in _TIMEOUT_HEADERS:
        with suppress(KeyError, ValueError):
            if (seconds := float(headers[name])) > 0:
                return seconds * PATIENCE_SHARE
    return math.inf


async def _respond(
    send: ASGISendCallable, status: int, body: bytes, content_type: bytes, more: list[tuple[bytes, bytes]] | None = None
) -> None:
    await send(_start(status, [(b"content-type", content_type), (b"content-length", b"%d" % len(body)), *(more or ())]))
    await send(_body(body))


def _start(status: int, headers: list[tuple[bytes, bytes]]) -> Any:
    return {"type": "http.response.start", "status": status, "headers": headers}


def _body(body: bytes, more: bool = False) -> Any:
    return {"type": "http.response.body", "body": body, "more_body": more}
