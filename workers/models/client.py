"""Sends one request to a model's server, and turns the response into a Reply or a ModelError."""

from __future__ import annotations

import re
import ssl
from collections.abc import Mapping
from dataclasses import replace
from urllib.parse import quote, urlsplit

import trio

from workers.messages import Json, Reply, Request
from workers.models.base import Dialect, Model, ModelError
from workers.models.counting import RemoteCounter
from workers.models.failures import adapt_dialect, classify
from workers.models.http.connection import ConnectionLost, Response, Unreachable
from workers.models.http.reply_pacer import ReplyPacer
from workers.models.http.transport import Transport, read_some
from workers.models.wire.anthropic import ANTHROPIC
from workers.models.wire.chat import CHAT
from workers.models.wire.jsontext import encode, fix_surrogates
from workers.models.wire.protocol import ReplyReader, ReportedError, short_id, to_reply
from workers.models.wire.responses import RESPONSES
from workers.models.wire.stream import BodyParser, MalformedReply

_PROTOCOLS = {"openai-chat": CHAT, "openai-responses": RESPONSES, "anthropic": ANTHROPIC}
_CONNECT_TIMEOUT = 15.0
_LINGER = 0.5  # seconds to wait, after a reply's last event, for the end of the body that frees the connection
_LONGEST_REPLY = 256 << 20
_LONGEST_ERROR = 1 << 16
_LONGEST_DETAIL = 500
_REQUEST_ID_HEADERS = ("x-request-id", "request-id", "x-generation-id", "apim-request-id")
_KEY_LIKE = re.compile(r"\b(?:sk-|gsk_|AIza)[\w*.-]{8,}")  # providers quote a bad key in part


class HttpClient:
    """The Client for a model served over HTTP. It adapts its dialect to the fields that the server rejects."""

    def __init__(self, model: Model, key: str | None, proxy: str | None) -> None:
        self._model = model
        self._key = key
        self._protocol = _PROTOCOLS[model.wire]
        self._server = urlsplit(model.base_url).netloc
        header = model.dialect.key_header
        headers = {header: key} if header and key else self._protocol.headers(key)
        # Connecting gives up first, so that a request which never left is not charged as one that timed out.
        self._transport = Transport(model.base_url, headers, proxy, min(_CONNECT_TIMEOUT, model.timeout / 2))
        self._counter = RemoteCounter(self._transport, self._protocol.counters if model.dialect.counts else ())
        self._pacer = ReplyPacer()

    async def aclose(self) -> None:
        await self._transport.aclose()

    async def count(self, request: Request) -> int | None:
        return await self._counter.count(self._model, request)

    async def send(self, request: Request) -> Reply:
        model = self._model
        body = self._protocol.body(model, request)
        reader = self._protocol.reader(model.dialect)
        request_id = None
        problem = f"sent no whole reply within {model.timeout:g} s"
        refusal: tuple[int, Mapping[str, str], bytes] | None = None
        try:
            with trio.move_on_after(model.timeout) as scope:
                async with self._transport.post(self._protocol.path, encode(body)) as response:
                    status, headers = response.status, response.headers
                    request_id = next(
                        (short_id(headers[name]) for name in _REQUEST_ID_HEADERS if name in headers), None
                    )
                    if status < 300:
                        await _read(response, reader, scope)
                        problem = "ended its reply early, or answered in another protocol"
                    else:
                        # The status stands even if its body never comes.
                        refusal = status, headers, b""
                        refusal = status, headers, await read_some(response, _LONGEST_ERROR)
        except ReportedError as error:
            refusal = 200, headers, encode(error.body)
        except Unreachable as error:
            raise self._unreachable(error) from None
        except ConnectionLost as error:
            problem = f"broke the connection ({error})"
        except MalformedReply:
            message = f"{self._server} sent a reply that is not {model.wire}"
            raise ModelError(message, kind="transient", billed=True, request_id=request_id) from None
        if refusal:
            raise self._refused(*refusal, sent=body, dialect=model.dialect, request_id=request_id)
        if raw := reader.raw_reply():
            await self._pacer.wait_turn()
            return to_reply(raw, model, request, request_id)
        raise ModelError(f"{self._server} {self._clean(problem)}", kind="transient", billed=True, request_id=request_id)

    def _unreachable(self, error: Exception) -> ModelError:
        causes = _causes(error)
        reason = next((str(cause) for cause in reversed(causes) if str(cause)), "timed out")
        is_untrusted = any(isinstance(cause, ssl.SSLCertVerificationError) for cause in causes)
        message = f"cannot connect to {self._server}: {self._clean(reason)}"
        return ModelError(message, kind="fatal" if is_untrusted else "unreachable", billed=False)

    def _refused(
        self,
        status: int,
        headers: Mapping[str, str],
        body: bytes,
        *,
        sent: Json,
        dialect: Dialect,
        request_id: str | None,
    ) -> ModelError:
        failure = classify(status, headers, body, dialect)
        if failure.unbind:
            self._model = replace(self._model, dialect=replace(self._model.dialect, binds_reasoning=True))
        elif (
            failure.kind == "rejected"
            and status in (400, 422)
            and adapt_dialect(dialect, sent, failure.detail) != dialect
        ):
            # The caller's retry is a new request, with its own hold, in the adapted dialect.
            self._model = replace(self._model, dialect=adapt_dialect(self._model.dialect, sent, failure.detail))
            failure = replace(failure, kind="transient", retry_after=0.0)
        opening = f"{self._server} " + ("reported an error" if status == 200 else f"answered {status}")
        detail = self._clean(failure.detail).rstrip(".")
        return ModelError(
            f"{opening}: {detail}. {failure.advice}".strip() if detail else f"{opening}. {failure.advice}".strip(),
            kind=failure.kind,
            billed=failure.billed,
            retry_after=failure.retry_after,
            request_id=request_id,
            unbind=failure.unbind,
        )

    def _clean(self, text: str) -> str:
        """Make a server's words fit to store and print: one short line, with no key."""
        if self._key and len(self._key) > 3:  # a shorter one is a placeholder, and would match ordinary words
            for form in (self._key, quote(self._key, safe=""), self._key.replace("/", r"\/")):
                text = text.replace(form, "[key]")
        text = " ".join(_KEY_LIKE.sub("[key]", fix_surrogates(text)).split())[:_LONGEST_DETAIL]
        return "".join(character if character.isprintable() else "?" for character in text)


async def _read(response: Response, reader: ReplyReader, scope: trio.CancelScope) -> None:
    parser, size = BodyParser(reader), 0
    while chunk := await response.read():
        size += len(chunk)
        if size > _LONGEST_REPLY:
            raise MalformedReply
        parser.add(chunk)
        if reader.ended:
            scope.deadline = min(scope.deadline, trio.current_time() + _LINGER)
    parser.close()


def _causes(error: BaseException) -> list[BaseException]:
    chain = [error]
    while True:
        last = chain[-1]
        cause = last.exceptions[0] if isinstance(last, BaseExceptionGroup) else last.__cause__ or last.__context__
        if cause is None or cause in chain or isinstance(cause, trio.Cancelled):
            return chain
        chain.append(cause)
