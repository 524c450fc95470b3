"""Sends one request to a model's server, and turns the response into a Reply or a ModelError."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import UTC, datetime

from workers.models import embeddings
from workers.models.adaptation import adapt_dialect, in_dialect
from workers.models.addresses import proxy_for
from workers.models.base import CAP_FIELDS, Dialect, Model, ModelError, Wire
from workers.models.batch_api import AnthropicBatches, OpenAiBatches
from workers.models.batches import BatchClient
from workers.models.counting import RemoteCounter, TiktokenCounter
from workers.models.exchange import Exchanger, Received, Refused, whole_events
from workers.models.extras import expand_headers, header_values
from workers.models.failures import Failure
from workers.models.http.reply_pacer import ReplyPacer
from workers.models.http.transport import Transport
from workers.models.messages import Json, Reply, Request
from workers.models.overflow import OverflowWatch
from workers.models.pricing import as_served
from workers.models.wire.anthropic import ANTHROPIC
from workers.models.wire.chat import CHAT
from workers.models.wire.jsontext import encode
from workers.models.wire.output_schema import SchemaSupport
from workers.models.wire.protocol import WireProtocol, bearer, to_reply
from workers.models.wire.responses import RESPONSES

_PROTOCOLS: Mapping[Wire, WireProtocol] = {"openai-chat": CHAT, "openai-responses": RESPONSES, "anthropic": ANTHROPIC}
_CONNECT_TIMEOUT = 15.0
_ABOUT_A_SCHEMA = r"schema|response_format|output_config|text\.format|grammar|structured|requested parameters"


class HttpClient:
    """The Client for a model served over HTTP. It adapts to what the server turns out not to accept."""

    def __init__(self, model: Model, key: str | None, env: Mapping[str, str], notify: Callable[[str], None]) -> None:
        self._model, self._key, self._notify = model, key, notify
        self._protocol = _PROTOCOLS[model.wire]
        self._own_headers = expand_headers(model.headers, env)
        # Connecting gives up first, so that a request which never left is not charged as one that timed out.
        connect_timeout = min(_CONNECT_TIMEOUT, model.timeout / 2)
        self._transport = Transport(model.base_url, self._headers(), proxy_for(model.base_url, env), connect_timeout)
        secrets = [key or "", *(value for value, _ in header_values(model.headers, env))]
        self._exchanger = Exchanger(model, self._transport, secrets)
        self._remote_counters: dict[Wire, RemoteCounter] = {}
        self._local_counter = TiktokenCounter() if model.dialect.tiktoken_is_exact else None
        self._pacer = ReplyPacer()
        self._overflow = OverflowWatch(model)
        self._schemas = SchemaSupport()
        self._warnings: set[str] = set()

    async def aclose(self) -> None:
        await self._transport.aclose()

    @property
    def batches(self) -> BatchClient:
        def body(request: Request) -> Json:
            return self._protocol.body(self._model, self._schemas.adapt(request, self._model.dialect))

        api = AnthropicBatches if self._model.wire == "anthropic" else OpenAiBatches
        return api(self._model, self._protocol, body, self._transport, self._exchanger, self._warn)

    async def count(self, request: Request) -> int | None:
        request = self._schemas.adapt(request, self._model.dialect)
        counter = self._remote_counter(self._model.wire)
        tokens = await counter.count(self._protocol.body(self._model, request)) if counter.may_work else None
        if tokens is None and self._local_counter:
            tokens = await self._local_counter.count(request)
        return tokens and tokens + self._schemas.margin(request.output_schema, self._model.dialect)

    async def send(self, request: Request) -> Reply:
        model, started_at = self._model, datetime.now(UTC)
        request = self._schemas.adapt(request, model.dialect)
        body = self._protocol.body(model, request)
        payload, reader = encode(body), self._protocol.reader(model.dialect)
        text_size = len(payload) - sum(len(picture.data) for picture in request.pictures)
        try:
            received = await self._exchanger.post(self._protocol.path, payload, reader, request.max_output_tokens)
        except Refused as refused:
            failure = refused.failure
            if not (reader.has_output or failure.billed):
                failure = self._revised(failure, request, body, text_size, model.dialect)
            raise self._exchanger.error(refused, failure) from None
        await self._pacer.wait_turn()
        reply = self._priced(to_reply(received.raw, model, request, received.request_id), received, started_at)
        if received.raw.stop == "failed":
            reason = self._exchanger.clean(received.raw.reason[:80])
            self._warn(f"{model.name} ended a reply with the reason {reason!r}. Such a reply is not taken as a result.")
        if model.dialect.may_drop_history and self._overflow.was_truncated(request, reply):
            raise self._truncated(reply)
        self._overflow.accepted(text_size)
        self._schemas.accepted(request.output_schema)
        return reply

    async def forward(
        self,
        body: Json,
        headers: Mapping[str, str] | None = None,
        *,
        wire: Wire | None = None,
        relay: Callable[[bytes], None] | None = None,
    ) -> tuple[Reply, bytes]:
        dialect, started_at = self._model.dialect, datetime.now(UTC)
        wire = wire or self._model.wire
        protocol, reader = _PROTOCOLS[wire], _PROTOCOLS[wire].reader(dialect)
        cap = next((body[name] for name in CAP_FIELDS if body.get(name)), self._model.max_output_tokens)
        if is_own_chat := wire == self._model.wire == "openai-chat":
            body = in_dialect(body, dialect)
        kept: list[bytes] = []

        def take(chunk: bytes) -> None:
            """Nothing is relayed before the first output, so that a request that fails until then can be retried."""
            kept.append(chunk)
            if relay and reader.has_output and not reader.ended and b"\n" in chunk:
                events, rest = whole_events(b"".join(kept))
                kept[:] = [rest]
                relay(events)

        try:
            received = await self._exchanger.post(protocol.path, encode(body), reader, cap, headers, take)
        except Refused as refused:
            failure = refused.failure
            may_be_ours = is_own_chat and failure.kind == "rejected" and not failure.billed
            if failure.status == 401:  # only the key's header and the fields that we wrote are ours to adapt
                failure = self._adapted(failure, {}, dialect) or failure
            elif may_be_ours and in_dialect(body, adapt_dialect(dialect, body, failure.complaint)) != body:
                failure = self._adapted(failure, body, dialect) or failure
            raise self._exchanger.error(refused, failure) from None
        reply = to_reply(received.raw, replace(self._model, wire=wire), Request((), (), (), cap), received.request_id)
        return self._priced(reply, received, started_at), b"".join(kept)

    async def count_forwarded(self, body: Json, wire: Wire, headers: Mapping[str, str]) -> int | None:
        return await self._remote_counter(wire).count(body, headers)

    async def embed(self, body: Json) -> tuple[Reply, bytes]:
        size = len(embeddings.inputs_of(body)) * embeddings.VECTOR_AS_TOKENS
        received, content = await self._post_whole(embeddings.PATH, body, size)
        reply = to_reply(received.raw, self._model, Request((), (), (), 0), received.request_id)
        return replace(reply, rate_limits=received.rate_limits), content

    async def moderate(self, body: Json) -> bytes:
        return (await self._post_whole("/moderations", body, 0))[1]

    async def _post_whole(self, path: str, body: Json, cap: int) -> tuple[Received, bytes]:
        reader, pieces = embeddings.EmbeddingsReader(self._model.dialect), list[bytes]()
        try:
            return await self._exchanger.post(path, encode(body), reader, cap, None, pieces.append), b"".join(pieces)
        except Refused as refused:
            raise self._exchanger.error(refused, refused.failure) from None

    def _remote_counter(self, wire: Wire) -> RemoteCounter:
        if wire not in self._remote_counters:
            methods = _PROTOCOLS[wire].counters if self._model.dialect.counts else ()
            self._remote_counters[wire] = RemoteCounter(self._transport, methods, self._model.timeout)
        return self._remote_counters[wire]

    def _headers(self) -> dict[str, str]:
        header, key = self._model.dialect.key_header, self._key
        if header is None or key is None:
            return self._protocol.headers(key) | self._own_headers
        key_header = bearer(key) if header == "authorization" else {header: key}
        return self._protocol.headers(None) | key_header | self._own_headers

    def _priced(self, reply: Reply, received: Received, started_at: datetime) -> Reply:
        """Add what the response said of its price and of the rate limits."""
        raw, model = received.raw, self._model
        usage = reply.usage and as_served(reply.usage, model, raw.tier, raw.region, started_at, self._warn)
        if usage is reply.usage and not any(received.rate_limits):
            return reply
        return replace(reply, usage=usage, rate_limits=received.rate_limits)

    def _revised(self, failure: Failure, request: Request, sent: Json, size: int, dialect: Dialect) -> Failure:
        """Learn from a refusal. If the same request might now be accepted, the failure becomes one to retry."""
        if failure.unbind:
            self._model = replace(self._model, dialect=replace(self._model.dialect, binds_reasoning=True))
            return failure
        if failure.status not in (400, 401, 404, 422, 500, 501) or failure.cause == "credit":
            return failure
        if failure.kind != "overflow" and (adapted := self._adapted(failure, sent, dialect)):
            return adapted
        if failure.kind == "rejected" and self._overflow.explains(failure.complaint, request, size):
            return replace(failure, kind="overflow", billed=dialect.bills_overflow)
        names_schema = failure.kind != "overflow" and re.search(_ABOUT_A_SCHEMA, failure.complaint)
        if (failure.kind == "rejected" or names_schema) and self._schemas.blame(request.output_schema, failure.detail):
            return _to_retry(failure)
        return failure

    def _adapted(self, failure: Failure, sent: Json, dialect: Dialect) -> Failure | None:
        """`dialect` is the one that was sent. Another request may have adapted the model's since."""
        if adapt_dialect(dialect, sent, failure.complaint) == dialect:
            return None
        self._model = replace(self._model, dialect=adapt_dialect(self._model.dialect, sent, failure.complaint))
        self._transport.set_headers(self._headers())
        return _to_retry(failure)

    def _truncated(self, reply: Reply) -> ModelError:
        assert reply.usage is not None
        self._warn(
            f"{self._exchanger.server} drops part of a long prompt without saying so. Such replies are discarded and "
            "prompts are made shorter. Raise the server's context length, and set `context_window` to match it."
        )
        return ModelError(
            f"{self._exchanger.server} read only {reply.usage.input_tokens:,} tokens of a longer prompt",
            kind="overflow",
            billed=True,
            usage=reply.usage,
            raw_usage=reply.raw_usage,
            request_id=reply.request_id,
        )

    def _warn(self, message: str) -> None:
        if message not in self._warnings and len(self._warnings) < 20:
            self._warnings.add(message)
            self._notify(message)


def _to_retry(failure: Failure) -> Failure:
    """The caller's retry is a new request with its own hold, and is written in the adapted form."""
    return replace(failure, kind="transient", cause="item", retry_after=0.0, advice="")
