"""The scripted provider with OpenAI's and Anthropic's batch APIs, and a model that labels rows, packed or not.

A line is billed at half price when its batch ends. Until then the provider could still bill its worst case, and `peak`
is the most that the bill could have come to at any moment.

| A fault of a create call | The batch | The caller gets |
|---|---|---|
| "lost", 502 | is made, and so is a stranger's of the same size | a closed connection, or that status |
| "unheard", 400, 429 | is not made | a closed connection, or that status |
| "queue-full" | OpenAI fails it later, and Anthropic refuses it | |
"""

import json
import re
import time
from collections.abc import Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from email import message_from_bytes
from unittest.mock import patch
from urllib.parse import parse_qs

import trio

from tests.support.billing import prefixes
from tests.support.dialects import DIALECTS
from tests.support.loopback import Response
from tests.support.provider import API_KEY, Provider, _error, _json, say
from workers.models.client import HttpClient
from workers.models.http.connection import ConnectionLost

LABEL = {"type": "object", "properties": {"label": {"type": "string"}}, "required": ["label"]}
PAGE = 3  # batches in a page of the list, whatever is asked for
_ITEM = re.compile(r'<item id="(\d+)">(.*?)</item>', re.DOTALL)


def items(request):
    """The rows that a request asks for, by id. A row that is sent alone has the id None."""
    return dict(_ITEM.findall(request.opening)) or {None: request.opening}


def ticket(text):
    return "+".join(re.findall(r"ticket (\d+)", text))


def clerk(answer=lambda text: {"label": ticket(text)}, packed=lambda results: results):
    """A model that gives `answer(text)` for each row. `packed` may spoil the reply to a pack."""

    def model(request):
        results = {id: answer(text) for id, text in items(request).items()}
        reply = results[None] if None in results else packed(results)
        return say(reply if isinstance(reply, str) else json.dumps(reply))

    return model


@dataclass(eq=False)
class Batch:
    id: str
    dialect: object
    lines: dict  # each id's body; None in a stranger's batch
    fields: dict
    created: float
    due: float
    owed: int = 0
    owed_tokens: int = 0
    cancelled: bool = False
    failure: str | None = None
    results: dict | None = None  # each id's (fate, status, body), once it has ended

    def count(self, *fates):
        return sum(fate in fates for fate, _, _ in (self.results or {}).values())


@dataclass(eq=False)
class BatchProvider(Provider):
    clock: Callable[[], float] = time.time
    takes: float = 0.0  # seconds from a batch's creation to its end
    create_fault: Callable[[], str | int | None] = lambda: None
    fate: Callable[[], str] = lambda: "succeeded"  # or errored, or expired
    cancelling: float | None = None  # seconds from a cancel to the end
    list_lag: float = 0.0  # seconds for which a new batch is not listed

    def __post_init__(self):
        super().__post_init__()
        self.batches, self.files, self.created = {}, {}, []
        self.billed = self.owed = self.peak = self.exposed_tokens = self.peak_tokens = self._uploads = 0
        self.on_change = lambda: None

    @property
    def nanousd(self):
        return self.billed

    @property
    def ours(self):
        return [batch for batch in self.batches.values() if None not in batch.lines.values() and not batch.failure]

    def answer(self, request, protocol="openai", in_batch=False):
        entry = super().answer(request, protocol)
        entry.in_batch = in_batch
        self.billed += entry.charge.nanousd(self.price) / (2 if in_batch else 1)
        self.exposed_tokens += entry.charge.tokens
        self._changed()
        return entry

    def end_due(self):
        for batch in self.batches.values():
            if batch.results is None and self.clock() >= batch.due:
                self.owed, self.exposed_tokens = self.owed - batch.owed, self.exposed_tokens - batch.owed_tokens
                lines = list(enumerate(batch.lines.items()))[::-1]
                batch.results = {} if batch.failure else {id: self._run(batch, n, body) for n, (id, body) in lines}
                batch.lines = {id: body and {} for id, body in batch.lines.items()}

    def _changed(self):
        self.peak, self.peak_tokens = (
            max(self.peak, self.billed + self.owed),
            max(self.peak_tokens, self.exposed_tokens),
        )
        self.on_change()

    def _run(self, batch, number, body):
        dialect = batch.dialect
        fate = "errored" if body is None else "canceled" if batch.cancelled and number % 2 else self.fate()
        if fate != "succeeded":
            return fate, 500, dialect.error("api_error", "It went wrong.")
        assert "stream" not in body and "stream_options" not in body
        faults, self.faults = self.faults, self.faults if callable(self.faults) else {}
        entry = self.answer(request := dialect.read(body), dialect.name, in_batch=True)
        self.faults, response = faults, self._response(dialect, entry, request, body)
        return "succeeded" if response.status == 200 else "errored", response.status, json.loads(response.body)

    def _handle(self, path, headers, payload):
        self.end_due()
        if not (route := re.fullmatch(r"/v1/(files|batches|messages/batches)(?:/([^/]+)(?:/(\w+))?)?", path)):
            return super()._handle(path, headers, payload)
        (kind, id, verb), method = route.groups(), headers[":method"]
        is_anthropic = kind.startswith("messages")
        if kind == "files":
            return self._file(method, id) if id else self._upload(headers["content-type"], payload)
        if id is None and method == "POST":
            return self._create(is_anthropic, json.loads(payload))
        if id is None:
            return self._list(parse_qs(headers[":query"]).get("after_id" if is_anthropic else "after"))
        batch = self.batches[id]
        if verb == "results":
            return _lines(map(_anthropic_line, batch.results.items()))
        if verb == "cancel" and batch.results is None and not batch.cancelled:
            batch.cancelled, batch.due = (
                True,
                min(batch.due, self.clock() + (self.cancelling or min(self.takes / 100, 1))),
            )
        return _json(200, _shown(batch))

    def _upload(self, content_type, payload):
        form = message_from_bytes(f"content-type: {content_type}\r\n\r\n".encode() + payload).get_payload()
        parts = {part.get_param("name", header="content-disposition"): part.get_payload(decode=True) for part in form}
        assert parts["purpose"] == b"batch"
        self._uploads += 1
        self.files[id := f"file-{self._uploads}"] = [json.loads(line) for line in parts["file"].splitlines()]
        return _json(200, {"id": id})

    def _file(self, method, id):
        if method == "DELETE":
            return _json(200, {"deleted": bool(self.files.pop(id, None))})
        kind, _, batch = id.partition("-")
        results = self.batches[batch].results.items()
        return _lines(_openai_line(each) for each in results if (each[1][0] == "succeeded") == (kind == "output"))

    def _create(self, is_anthropic, asked):
        given = asked["requests"] if is_anthropic else self.files[asked["input_file_id"]]
        dialect = next(each for each in DIALECTS.values() if each.path == asked.get("endpoint", "/v1/messages"))
        lines, fault = {line["custom_id"]: line.get("params") or line["body"] for line in given}, self.create_fault()
        assert len(lines) == len(given) and all(re.fullmatch(r"[\w-]{1,64}", id) for id in lines)
        self.created += [(asked, given)] * self.keep_requests
        if fault in (400, 429) or (fault == "queue-full" and is_anthropic):
            return _error(dialect, 400 if fault == 400 else 429, "Not taken.")
        if fault == "unheard":
            return Response(None)
        batch = self._add(dialect, lines, {name: asked.get(name) for name in ("input_file_id", "metadata")})
        if fault == "queue-full":
            batch.failure = "token_limit_exceeded"
            return _json(200, _shown(batch))
        for request in map(dialect.read, lines.values()):
            size = prefixes(request)[-1][1]
            batch.owed += (size * self.price["input"] + request.max_output * self.price["output"]) * 500
            batch.owed_tokens += size + request.max_output
        self.owed, self.exposed_tokens = self.owed + batch.owed, self.exposed_tokens + batch.owed_tokens
        self._changed()
        if fault:
            self._add(dialect, dict.fromkeys(f"other-{n}" for n in range(len(lines))), {"input_file_id": "file-other"})
            return Response(None) if fault == "lost" else _error(dialect, fault, "Bad gateway.")
        return _json(200, _shown(batch))

    def _add(self, dialect, lines, fields):
        id, now = f"batch{len(self.batches)}", self.clock()
        self.batches[id] = Batch(id, dialect, lines, fields, now, now + self.takes)
        return self.batches[id]

    def _list(self, after):
        ids = [id for id, batch in reversed(self.batches.items()) if batch.created + self.list_lag <= self.clock()]
        rest = ids[ids.index(after[0]) + 1 :] if after else ids
        return _json(200, {"data": [_shown(self.batches[id]) for id in rest[:PAGE]], "has_more": len(rest) > PAGE})


def _shown(batch):
    has_ended, good = batch.results is not None, batch.count("succeeded")
    if batch.dialect.name == "anthropic":
        counts = {fate: batch.count(fate) for fate in ("succeeded", "errored", "canceled", "expired")}
        return {
            "id": batch.id,
            "processing_status": "ended" if has_ended else "in_progress",
            "created_at": datetime.fromtimestamp(batch.created, UTC).isoformat(),
            "request_counts": counts | {"processing": 0 if has_ended else len(batch.lines)},
        }
    ending = "failed" if batch.failure else "cancelled" if batch.cancelled else "completed"
    return batch.fields | {
        "id": batch.id,
        "status": ending if has_ended else "in_progress",
        "created_at": int(batch.created),
        "output_file_id": f"output-{batch.id}" if good else None,
        "error_file_id": f"error-{batch.id}" if batch.count("errored", "canceled", "expired") else None,
        "errors": batch.failure and {"data": [{"code": batch.failure, "message": "Too much is queued."}]},
        "request_counts": {"total": len(batch.lines), "completed": good, "failed": len(batch.results or ()) - good},
    }


def _anthropic_line(result):
    id, (fate, _, body) = result
    return {
        "custom_id": id,
        "result": {"type": fate} | {"succeeded": {"message": body}, "errored": {"error": body}}.get(fate, {}),
    }


def _openai_line(result):
    id, (fate, status, body) = result
    if fate in ("canceled", "expired"):
        return {"custom_id": id, "response": None, "error": {"code": f"batch_{fate}", "message": f"It was {fate}."}}
    return {"custom_id": id, "response": {"status_code": status, "request_id": body.get("id"), "body": body}}


def _lines(lines):
    return Response(200, "".join(f"{json.dumps(line)}\n" for line in lines).encode())


class _Body:
    def __init__(self, response):
        self.status, self.headers, self._rest = response.status, dict(response.headers), response.body

    async def read(self):
        await trio.lowlevel.checkpoint()
        piece, self._rest = self._rest[:3000], self._rest[3000:]
        return piece


class _VirtualTransport:
    """Hands each request to the provider with no socket, so that a day can pass in a moment."""

    def __init__(self, provider, prefix):
        self._provider, self._prefix = provider, prefix

    def post(self, path, body, extra_headers=None):
        return self.request("POST", path, body, "application/json")

    @asynccontextmanager
    async def request(self, method, path, body, content_type):
        await trio.sleep(0.05)
        path, _, query = path.partition("?")
        headers = {":method": method, ":query": query, "content-type": content_type}
        response = self._provider._handle(self._prefix + path, headers, body)
        if self._provider._crashes:
            raise self._provider._crashes[0]
        await trio.sleep(0.2)
        if response.status is None:
            raise ConnectionLost("it was closed")
        yield _Body(response)


def virtual_connect(provider):
    """A run's `connect`: the product's own client, on trio's clock."""

    @asynccontextmanager
    async def connect(model, env, notify):
        transport = _VirtualTransport(provider, "" if model.wire == "anthropic" else "/v1")
        with patch("workers.models.client.Transport", lambda *_: transport):
            client = HttpClient(model, API_KEY, {}, notify)
        yield client

    return connect
