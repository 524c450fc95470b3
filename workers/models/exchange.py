"""One HTTP request to a model's server, read into a raw reply or else a ModelError."""

from __future__ import annotations

import re
import ssl
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import quote, urlsplit

import trio

from workers.models.base import Model, ModelError
from workers.models.failures import Failure, classify
from workers.models.http.connection import ConnectionLost, Response, Unreachable
from workers.models.http.transport import Transport, read_some
from workers.models.messages import RateLimits
from workers.models.rate_limits import read_rate_limits
from workers.models.receipt import hand_in
from workers.models.wire.jsontext import encode, fix_surrogates
from workers.models.wire.protocol import RawReply, ReplyReader, ReportedError, short_id
from workers.models.wire.stream import BodyParser, MalformedReply

OnChunk = Callable[[bytes], None]

_LINGER = 0.5  # seconds to wait, after a reply's last event, for the end of the body that frees the connection
_LONGEST_ERROR = 1 << 16
_LONGEST_DETAIL = 500
_REQUEST_ID_HEADERS = ("x-request-id", "request-id", "x-generation-id", "apim-request-id")
_KEY_LIKE = re.compile(r"\b(?:sk-|gsk_|AIza)[\w*.-]{8,}")  # providers quote a bad key in part

# Limits on a reply: a fixed part, and a part for each token of its output cap.
_BODY_BYTES = (8 << 20, 64)
_CONTENT_CHARACTERS = (1 << 20, 64)
_EVENT_BYTES = 1024  # a stream may also wrap each token in an event


class Received(NamedTuple):
    """A whole reply, with what its response's headers said."""

    raw: RawReply
    request_id: str | None
    rate_limits: RateLimits


@dataclass(eq=False)
class Refused(Exception):
    """The server answered with an error. The client may yet revise what that means."""

    failure: Failure
    headers: Mapping[str, str]
    body: bytes
    reader: ReplyReader
    in_stream: bool


class ErrorInReply(ModelError):
    """An error that came inside a 200."""


class _TooLarge(Exception):
    """The reply is far larger than its output cap could account for."""


class Exchanger:
    """Makes requests to one server, and words their failures without the secrets that were sent."""

    def __init__(self, model: Model, transport: Transport, secrets: Iterable[str]) -> None:
        self.server = urlsplit(model.base_url).netloc
        self._model, self._transport = model, transport
        # A shorter secret is a placeholder, and would match ordinary words.
        self._secrets = sorted((secret for secret in secrets if len(secret) > 3), key=len, reverse=True)

    async def post(
        self,
        path: str,
        body: bytes,
        reader: ReplyReader,
        output_cap: int,
        extra_headers: Mapping[str, str] | None = None,
        on_chunk: OnChunk | None = None,
    ) -> Received:
        """Raises Refused or ModelError. `on_chunk` gets each piece of a 200's body once it has been parsed."""
        model = self._model
        status = 0
        headers: Mapping[str, str] = {}
        error_body = b""
        problem = ""
        try:
            with trio.move_on_after(model.timeout) as scope:
                end = scope.deadline
                async with self._transport.post(path, body, extra_headers) as response:
                    status, headers = response.status, response.headers
                    if status < 300:
                        await self._read(response, reader, scope, output_cap, on_chunk)
                        problem = "ended its reply early, or answered in another protocol"
                    else:
                        error_body = await read_some(response, _LONGEST_ERROR)
            if scope.cancelled_caught:
                is_stalled = scope.deadline < end
                seconds = model.timeout / 2 if is_stalled else model.timeout
                problem = f"{'fell silent for' if is_stalled else 'sent no whole reply within'} {seconds:g} s"
        except ReportedError as error:
            error_body = encode(error.body)
            failure = classify(200, headers, error_body, reader.dialect, body, after_output=reader.has_output)
            raise Refused(failure, headers, error_body, reader, in_stream=True) from None
        except Unreachable as error:
            raise self._unreachable(error) from None
        except ConnectionLost as error:
            problem = f"broke the connection ({error})"
        except MalformedReply:
            raise self._lost(f"sent a reply that is not {model.wire}", headers) from None
        except _TooLarge:
            raise self._too_large(output_cap, headers) from None
        finally:
            receipt = reader.receipt()
            hand_in(receipt._replace(request_id=_request_id(headers) or short_id(receipt.request_id)))
        if status >= 300:  # it stands even if its body never came
            failure = classify(status, headers, error_body, reader.dialect, body)
            raise Refused(failure, headers, error_body, reader, in_stream=False)
        if (raw := reader.raw_reply()) is None:
            raise self._lost(problem, headers)
        if len(raw.text) + sum(len(call.arguments) for call in raw.calls) > _limit(_CONTENT_CHARACTERS, output_cap):
            too_large = self._too_large(output_cap, headers)
            too_large.usage, too_large.raw_usage = raw.usage, raw.raw_usage
            raise too_large
        return Received(raw, _request_id(headers), read_rate_limits(headers))

    async def _read(
        self, response: Response, reader: ReplyReader, scope: trio.CancelScope, cap: int, on_chunk: OnChunk | None
    ) -> None:
        parser, room, end = BodyParser(reader), _limit(_BODY_BYTES, cap), scope.deadline
        while chunk := await response.read():
            room -= len(chunk)
            if room + _EVENT_BYTES * min(parser.events, cap) < 0:
                raise _TooLarge
            parser.add(chunk)
            if on_chunk:
                on_chunk(chunk)
            if reader.ended:
                scope.deadline = min(scope.deadline, trio.current_time() + _LINGER)
            elif reader.has_output and not self._model.reasoning:  # one that reasons may do so in silence
                scope.deadline = min(end, trio.current_time() + self._model.timeout / 2)
        parser.close()

    def error(self, refused: Refused, failure: Failure) -> ModelError:
        """The ModelError for a refusal, as finally classified."""
        opening = f"{self.server} " + ("reported an error" if refused.in_stream else f"answered {failure.status}")
        detail = self.clean(failure.detail).rstrip(".")
        reader = refused.reader
        _, usage, raw_usage = reader.receipt()
        if not reader.usage_is_final or (usage and not usage.output_tokens and reader.has_output):
            usage = None  # a running total, or a placeholder beside something that was written
        return (ErrorInReply if refused.in_stream else ModelError)(
            f"{opening}: {detail}. {failure.advice}".strip() if detail else f"{opening}. {failure.advice}".strip(),
            kind=failure.kind,
            cause=failure.cause,
            billed=failure.billed or usage is not None,
            status=failure.status,
            body=self._without_secrets(refused.body.decode(errors="replace")).encode(),
            retry_after=failure.retry_after,
            rate_limits=read_rate_limits(refused.headers),
            usage=usage,
            raw_usage=raw_usage,
            request_id=_request_id(refused.headers),
            unbind=failure.unbind,
        )

    def clean(self, text: str) -> str:
        """Make a server's words fit to store and print: one short line, with no key."""
        text = " ".join(self._without_secrets(fix_surrogates(text)).split())[:_LONGEST_DETAIL]
        return "".join(character if character.isprintable() else "?" for character in text)

    def _without_secrets(self, text: str) -> str:
        for secret in self._secrets:
            for form in (secret, quote(secret, safe=""), secret.replace("/", r"\/")):
                text = text.replace(form, "[key]")
        return _KEY_LIKE.sub("[key]", text)

    def _lost(self, problem: str, headers: Mapping[str, str]) -> ModelError:
        message = f"{self.server} {self.clean(problem)}"
        return ModelError(message, kind="transient", billed=True, request_id=_request_id(headers))

    def _too_large(self, output_cap: int, headers: Mapping[str, str]) -> ModelError:
        message = f"{self.server} sent far more than the {output_cap:,} tokens that were allowed, so it was dropped"
        return ModelError(message, kind="rejected", billed=True, request_id=_request_id(headers))

    def _unreachable(self, error: Exception) -> ModelError:
        causes = _causes(error)
        reason = next((str(cause) for cause in reversed(causes) if str(cause)), "timed out")
        is_untrusted = any(isinstance(cause, ssl.SSLCertVerificationError) for cause in causes)
        message = f"cannot connect to {self.server}: {self.clean(reason)}"
        return ModelError(message, kind="fatal" if is_untrusted else "unreachable", billed=False)


def whole_events(stream: bytes) -> tuple[bytes, bytes]:
    """The events of a stream that are complete, and the rest."""
    end = max((at + len(mark) for mark in (b"\n\n", b"\n\r\n") if (at := stream.rfind(mark)) >= 0), default=0)
    return stream[:end], stream[end:]


def _limit(parts: tuple[int, int], output_cap: int) -> int:
    fixed, for_each_token = parts
    return fixed + for_each_token * output_cap


def _request_id(headers: Mapping[str, str]) -> str | None:
    return short_id(next(filter(None, map(headers.get, _REQUEST_ID_HEADERS)), None))


def _causes(error: BaseException) -> list[BaseException]:
    chain = [error]
    while True:
        last = chain[-1]
        cause = last.exceptions[0] if isinstance(last, BaseExceptionGroup) else last.__cause__ or last.__context__
        if cause is None or cause in chain or isinstance(cause, trio.Cancelled):
            return chain
        chain.append(cause)
