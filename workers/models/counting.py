"""Counts a request's tokens for free: at a server's counting endpoint, or here where the tokenizer is known."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache, partial

import trio

from budgets.bounds import PER_MESSAGE
from budgets.counting import Estimator
from workers.models.http.connection import ConnectionLost, Unreachable
from workers.models.http.transport import Transport, read_some
from workers.models.messages import Json, Request
from workers.models.tokenizers import exact_counter
from workers.models.wire.jsontext import as_object, decode, encode
from workers.models.wire.protocol import CountMethod

_TIMEOUT = 5.0
_MOST_FAILURES = 3  # in a row, before an endpoint is given up
_LONGEST_BODY = 32 << 20
_FRAMING, _FRAMING_WITH_DEFINITIONS = 64, 384  # tokens allowed for what OpenAI adds to a request


class _TemporaryFailure(Exception):
    """A failure that does not show the endpoint to be absent."""


class TiktokenCounter:
    """Bounds a request to one of OpenAI's own models by counting its text here, with the model's tokenizer."""

    def __init__(self) -> None:
        self._load = cache(exact_counter)
        self._loading = trio.Lock()
        self._counts: Estimator | None = None

    async def count(self, request: Request) -> int | None:
        if any(message.native for message in request.messages):
            return None  # replayed reasoning is billed, and its text is hidden
        if self._counts is None:
            async with self._loading:
                if (count := await trio.to_thread.run_sync(self._load)) is None:
                    return None
                self._counts = self._counts or lru_cache(maxsize=512)(count)
        texts = [region.text for region in request.system]
        for message in request.messages:
            texts += [message.text, *(f"{call.name} {call.arguments}" for call in message.calls)]
        # The server lays definitions out in its own way, so they are counted in the wordiest way that it might.
        definitions: list[object] = [[tool.name, tool.description, tool.parameters] for tool in request.tools]
        if request.output_schema:
            definitions.append(request.output_schema)
        laid_out = [json.dumps(definition, indent=1) for definition in definitions]
        if any('"$ref"' in text for text in laid_out):
            return None  # the server may write a definition out at each of its uses
        texts += laid_out
        framing = _FRAMING_WITH_DEFINITIONS if definitions else _FRAMING
        return sum(map(self._counts, texts)) + PER_MESSAGE * len(texts) + framing


class RemoteCounter:
    """Finds which of a protocol's counting methods the server has, and stops asking if it has none."""

    def __init__(self, transport: Transport, counters: Sequence[CountMethod], timeout: float) -> None:
        self._transport, self._timeout = transport, min(_TIMEOUT, timeout)
        self._counters = list(counters)
        self._works = False
        self._failures = 0
        self._probing = trio.Lock()

    @property
    def may_work(self) -> bool:
        return bool(self._counters)

    async def count(self, body: Json, headers: Mapping[str, str] | None = None) -> int | None:
        """Count the input of a request, given the body with which it would be sent."""
        if self._counters and not self._works:
            async with self._probing:  # one caller finds out for all of them
                while self._counters and not self._works:
                    counter = self._counters[0]
                    tokens = await self._ask(counter, body, headers)
                    if counter in self._counters:
                        return tokens
        return await self._ask(self._counters[0], body, headers) if self._counters else None

    async def _ask(self, counter: CountMethod, body: Json, headers: Mapping[str, str] | None) -> int | None:
        try:
            with trio.fail_after(self._timeout):
                tokens = await counter(partial(self._post, headers), body)
        except (_TemporaryFailure, trio.TooSlowError, Unreachable, ConnectionLost):
            pass
        else:
            if type(tokens) is int and tokens > 0:
                self._works, self._failures = True, 0
                return tokens
            if not self._works:
                self._give_up(counter)
                return None
        self._failures += 1
        if self._failures >= _MOST_FAILURES and not self._works:
            self._give_up(counter)
        return None

    def _give_up(self, counter: CountMethod) -> None:
        self._counters.remove(counter)
        self._failures = 0

    async def _post(self, headers: Mapping[str, str] | None, path: str, body: Json) -> Json:
        async with self._transport.post(path, encode(body), headers) as response:
            status, content = response.status, await read_some(response, _LONGEST_BODY)
        if status in (408, 429, 500, 502, 503, 504, 529):
            raise _TemporaryFailure
        try:
            return as_object(decode(content)) if status == 200 else {}
        except ValueError:
            return {}
