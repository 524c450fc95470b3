"""OpenAI's files and batches, and Anthropic's message batches, over HTTP."""

from __future__ import annotations

import secrets
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Container, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from urllib.parse import quote

import trio

from workers.models.base import Model, ModelError
from workers.models.batches import RemoteBatch, TakeLine, in_batches
from workers.models.exchange import Exchanger, Refused
from workers.models.failures import classify
from workers.models.http.connection import ConnectionLost, Response, Unreachable
from workers.models.http.transport import Transport, read_some
from workers.models.messages import Json, Reply, Request
from workers.models.pricing import as_served
from workers.models.wire.jsontext import as_object, as_objects, as_text, decode, encode
from workers.models.wire.protocol import ReportedError, WireProtocol, short_id, to_reply

_JSON = "application/json"
_LONGEST_BODY = 32 << 20
_CLOCK_SKEW = timedelta(days=1)  # by which this machine's clock may be ahead of the provider's
_NONCE = "orchestrate_batch"
_NO_REQUEST = Request((), (), (), 0)
_ANTHROPIC_STATUS = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "overloaded_error": 529,
}


class _BatchApi(ABC):
    """What the two have in common."""

    _route: str
    _after: str  # the parameter that pages the list

    def __init__(
        self,
        model: Model,
        protocol: WireProtocol,
        body: Callable[[Request], Json],
        transport: Transport,
        exchanger: Exchanger,
        warn: Callable[[str], None],
    ) -> None:
        """`body` writes a request as it would be sent live."""
        self._model, self._protocol, self._body = in_batches(model), protocol, body
        self._transport, self._exchanger, self._warn = transport, exchanger, warn

    @abstractmethod
    def _remote(self, given: Json) -> RemoteBatch: ...

    @abstractmethod
    def _outcome(self, line: Json) -> Reply | ModelError: ...

    async def check(self) -> None:
        await self._ask("GET", f"{self._route}?limit=1")

    async def get(self, id: str) -> RemoteBatch:
        return self._remote(await self._ask("GET", f"{self._route}/{quote(id, safe='')}"))

    async def cancel(self, id: str) -> None:
        await self._ask("POST", f"{self._route}/{quote(id, safe='')}/cancel")

    async def read(self, batch: RemoteBatch, take: TakeLine) -> None:
        async def take_line(line: Json) -> bool:
            await take(as_text(line.get("custom_id")), self._outcome(line))
            return True

        for path in batch.results:
            await self._read_lines(path, take_line)

    async def has_one_of(self, batch: RemoteBatch, ids: Container[str]) -> bool:
        first: list[str] = []

        async def take_line(line: Json) -> bool:
            first.append(as_text(line.get("custom_id")))
            return False

        for path in batch.results[:1]:
            await self._read_lines(path, take_line)
        return any(id in ids for id in first)

    def _params(self, request: Request) -> Json:
        return {name: value for name, value in self._body(request).items() if name not in ("stream", "stream_options")}

    async def _created(self, body: bytes) -> RemoteBatch:
        try:
            return self._remote(await self._ask("POST", self._route, body))
        except ModelError as error:
            error.billed |= error.status == 408 or (error.status or 0) >= 500  # a gateway may have passed it on
            raise

    async def _listed_since(self, sent_at: datetime) -> list[Json]:
        """The list is newest first."""
        listed: list[Json] = []
        while True:
            after = f"&{self._after}={quote(as_text(listed[-1].get('id')), safe='')}" if listed else ""
            page = await self._ask("GET", f"{self._route}?limit=100{after}")
            recent = [each for each in as_objects(page.get("data")) if _time_of(each) >= sent_at - _CLOCK_SKEW]
            listed += recent
            if not (page.get("has_more") and recent and len(recent) == len(page["data"])):
                return listed

    def _reply(self, body: Json, request_id: str | None) -> Reply | ModelError:
        model, reader = self._model, self._protocol.reader(self._model.dialect)
        try:
            reader.whole(body)
        except ReportedError as reported:
            return self._error(200, encode(reported.body))
        if (raw := reader.raw_reply()) is None:
            return self._lost(f"gave a result that is not {model.wire}")
        reply = to_reply(raw, model, _NO_REQUEST, request_id)
        if reply.usage:
            reply = replace(reply, usage=as_served(reply.usage, model, "", raw.region, datetime.now(UTC), self._warn))
        return reply

    def _error(self, status: int, body: bytes, response: Response | None = None) -> ModelError:
        dialect, headers = self._model.dialect, response.headers if response else {}
        failure = classify(status, headers, body, dialect)
        refused = Refused(failure, headers, body, self._protocol.reader(dialect), in_stream=status == 200)
        return self._exchanger.error(refused, failure)

    def _not_run(self, why: str) -> ModelError:
        message = f"{self._exchanger.server} did not run it: {self._exchanger.clean(why)}"
        return ModelError(message, kind="transient", billed=False)

    def _lost(self, problem: str) -> ModelError:
        return ModelError(f"{self._exchanger.server} {self._exchanger.clean(problem)}", kind="transient", billed=True)

    async def _ask(self, method: str, path: str, body: bytes = b"", content_type: str = _JSON) -> Json:
        given: Json = {}

        async def read(response: Response, _: trio.CancelScope) -> None:
            given.update(as_object(decode(await read_some(response, _LONGEST_BODY))))

        await self._exchange(method, path, body, content_type, read)
        return given

    async def _read_lines(self, path: str, take_line: Callable[[Json], Awaitable[bool]]) -> None:
        """Results can be far larger than memory. `take_line` returns whether to go on."""

        async def read(response: Response, limit: trio.CancelScope) -> None:
            rest = b""
            while True:
                piece = await response.read()
                *lines, rest = (rest + (piece or b"\n")).split(b"\n")
                for line in filter(bytes.strip, lines):
                    if not await take_line(as_object(decode(line))):
                        return
                if not piece:
                    return
                if len(rest) > _LONGEST_BODY:
                    raise ValueError("the line has no end")
                limit.deadline = trio.current_time() + self._model.timeout

        await self._exchange("GET", path, b"", _JSON, read)

    async def _exchange(
        self,
        method: str,
        path: str,
        body: bytes,
        content_type: str,
        read: Callable[[Response, trio.CancelScope], Awaitable[None]],
    ) -> None:
        try:
            with trio.move_on_after(self._model.timeout) as limit:
                async with self._transport.request(method, path, body, content_type) as response:
                    if response.status >= 300:
                        raise self._error(response.status, await read_some(response, 1 << 16), response)
                    return await read(response, limit)
        except Unreachable:
            raise ModelError(f"cannot connect to {self._exchanger.server}", kind="unreachable", billed=False) from None
        except ConnectionLost as error:
            raise self._lost(f"broke the connection ({error})") from None
        except ValueError:
            raise self._lost("sent something that is not JSON") from None
        raise self._lost(f"sent no whole response within {self._model.timeout:g} s")

    def _id_of(self, given: Json) -> str:
        if id := short_id(as_text(given.get("id"))):
            return id
        raise self._lost("gave no id")


class OpenAiBatches(_BatchApi):
    _route, _after = "/batches", "after"

    def line(self, id: str, request: Request) -> bytes:
        return encode({"custom_id": id, "method": "POST", "url": self._endpoint, "body": self._params(request)})

    async def upload(self, lines: Sequence[bytes]) -> str | None:
        boundary = secrets.token_hex(16)
        part = f"--{boundary}\r\ncontent-disposition: form-data; name="
        head = f'{part}"purpose"\r\n\r\nbatch\r\n{part}"file"; filename="rows.jsonl"\r\n'
        head += "content-type: application/jsonl\r\n\r\n"
        body = b"".join([head.encode(), b"\n".join(lines), f"\n\r\n--{boundary}--\r\n".encode()])
        return self._id_of(await self._ask("POST", "/files", body, f"multipart/form-data; boundary={boundary}"))

    async def create(self, nonce: str, file_id: str | None, lines: Sequence[bytes]) -> RemoteBatch:
        fields = {"input_file_id": file_id, "endpoint": self._endpoint, "completion_window": "24h"}
        return await self._created(encode(fields | {"metadata": {_NONCE: nonce}}))

    async def look_for(self, nonce: str, file_id: str | None, lines: int, sent_at: datetime) -> list[RemoteBatch]:
        return [
            self._remote(each)
            for each in await self._listed_since(sent_at)
            if each.get("input_file_id") == file_id or as_object(each.get("metadata")).get(_NONCE) == nonce
        ]

    async def delete_file(self, file_id: str) -> None:
        await self._ask("DELETE", f"/files/{quote(file_id, safe='')}")

    @property
    def _endpoint(self) -> str:
        return f"/v1{self._protocol.path}"

    def _remote(self, given: Json) -> RemoteBatch:
        status, failure = given.get("status"), None
        files = filter(None, (as_text(given.get(name)) for name in ("output_file_id", "error_file_id")))
        results = tuple(f"/files/{quote(id, safe='')}/content" for id in files)
        if status == "failed":
            error = next(iter(as_objects(as_object(given.get("errors")).get("data"))), {})
            failure = self._not_run(as_text(error.get("message")) or "the batch failed")
            if error.get("code") in ("token_limit_exceeded", "request_limit_exceeded"):  # of what may be queued
                failure.cause = "throttled"
        has_ended = status in ("completed", "failed", "expired", "cancelled")
        return RemoteBatch(self._id_of(given), has_ended, _count(given, "completed"), results, failure)

    def _outcome(self, line: Json) -> Reply | ModelError:
        if not (response := as_object(line.get("response"))):
            error = as_object(line.get("error"))
            return self._not_run(as_text(error.get("message")) or as_text(error.get("code")))
        status, body = response.get("status_code"), as_object(response.get("body"))
        if status == 200:
            return self._reply(body, as_text(response.get("request_id")))
        return self._error(status if isinstance(status, int) else 500, encode(body))


class AnthropicBatches(_BatchApi):
    """A batch has no metadata, so only its results prove whose it is."""

    _route, _after = "/v1/messages/batches", "after_id"

    def line(self, id: str, request: Request) -> bytes:
        return encode({"custom_id": id, "params": self._params(request)})

    async def upload(self, lines: Sequence[bytes]) -> str | None:
        return None

    async def create(self, nonce: str, file_id: str | None, lines: Sequence[bytes]) -> RemoteBatch:
        return await self._created(b'{"requests":[%b]}' % b",".join(lines))

    async def look_for(self, nonce: str, file_id: str | None, lines: int, sent_at: datetime) -> list[RemoteBatch]:
        return [
            replace(self._remote(each), is_proved=False)
            for each in await self._listed_since(sent_at)
            if sum(_count(each, name) or 0 for name in as_object(each.get("request_counts"))) == lines
        ]

    async def delete_file(self, file_id: str) -> None:
        """It has no files."""

    def _remote(self, given: Json) -> RemoteBatch:
        id = self._id_of(given)
        results = (f"{self._route}/{quote(id, safe='')}/results",)  # not `results_url`: the key stays with this host
        return RemoteBatch(id, given.get("processing_status") == "ended", _count(given, "succeeded"), results)

    def _outcome(self, line: Json) -> Reply | ModelError:
        result = as_object(line.get("result"))
        match kind := as_text(result.get("type")):
            case "succeeded":
                return self._reply(as_object(result.get("message")), None)
            case "errored":
                body = as_object(result.get("error"))
                name = as_text(as_object(body.get("error")).get("type"))
                return self._error(_ANTHROPIC_STATUS.get(name, 500), encode(body))
            case "canceled" | "expired":
                return self._not_run(f"it was {kind}")
        return self._lost(f"gave a result of the unknown type {kind!r}")


def _count(batch: Json, name: str) -> int | None:
    count = as_object(batch.get("request_counts")).get(name)
    return count if isinstance(count, int) else None


def _time_of(batch: Json) -> datetime:
    """When it was created, in UTC without a zone. One that does not say could be of any time."""
    with suppress(ValueError, TypeError, OverflowError):
        at = batch.get("created_at", "")
        when = datetime.fromisoformat(at) if isinstance(at, str) else datetime.fromtimestamp(at, UTC)
        return when.astimezone(UTC).replace(tzinfo=None)
    return datetime.max
