"""Bounds a request's input by the settled requests that it extends."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from budgets.amounts import Usage
from budgets.bounds import InputSize
from budgets.counting import likely_tokens
from workers.conversation.input_bound import encoded_size, framing, opening_overhead, replayed_size
from workers.gateway.items import is_from_model, kind_of, parts_of
from workers.gateway.request import AgentRequest
from workers.models.messages import Json, Reply
from workers.models.wire.jsontext import as_text, encode, parse_object

MOST_PREFIXES = 50_000
_OPAQUE_KEYS = ("encrypted_content", "signature", "thought_signature", "data")
_REASONING_MARKS = (b'"reasoning', b'"signature"', b'"thought_signature"', b'"redacted_thinking"')


class Exchange(NamedTuple):
    """A settled request with its reply, which the next request of the conversation sends back."""

    request: AgentRequest
    reply: Reply
    model: str
    usage: Usage  # as charged

    def is_extended_by(self, request: AgentRequest, model: str) -> bool:
        count = len(self.request.items)
        return model == self.model and request.prefixes[count - 1 : count] == self.request.prefixes[-1:]


class InputBounds:
    """What one role's prefixes are known to cost. Its intents share this, since they open with the same prompt."""

    def __init__(self) -> None:
        self._tokens: dict[tuple[str, int, int], int] = {}  # by the model, and the hashes of the head and the prefix

    def learn(self, request: AgentRequest, model: str, input_tokens: int) -> None:
        """The request had at most so many tokens, and so had its opening: what comes before the model's first turn."""
        opening = next((n for n, item in enumerate(request.items) if is_from_model(item)), len(request.items))
        head = request.head_hash
        for prefix in (0, *request.prefixes[:opening], request.prefixes[-1]):
            key = model, head, prefix
            self._tokens[key] = min(self._tokens.pop(key, input_tokens), input_tokens)
        while len(self._tokens) > MOST_PREFIXES:
            del self._tokens[next(iter(self._tokens))]

    def size(self, request: AgentRequest, model: str, previous: Exchange | None, reasoning_tokens: int) -> InputSize:
        """`reasoning_tokens` is all the reasoning that the agent has been given, and so could send back."""
        known, start = self._known_prefix(request, model)
        added = request.encoded[start:]
        if (
            previous
            and previous.model == model
            and start
            and previous.request.prefixes[-1] == request.prefixes[start - 1]
        ):
            echoed = next((n for n, item in enumerate(request.items[start:]) if not is_from_model(item)), len(added))
            # The reply's own words cost what was billed for them, which is less than their bytes but for reasoning.
            echo, added = added[:echoed], added[echoed:]
            rest = _without_reply(b"".join(echo), previous.reply)
            tokens = replayed_size(previous.reply, previous.usage) + len(rest) + framing(echoed)
            known = (known or 0) + (tokens if any(map(_has_reasoning, echo)) else min(tokens, encoded_size(echo)))
        text, beside = b"".join(added), b""
        replayed = reasoning_tokens if reasoning_tokens and _has_reasoning(text) else 0
        if b'"tool_reference"' in text:
            beside += _loaded_tools(request, request.items[start:])
        if known is None:
            beside += request.head
            known = opening_overhead(len(request.tools), bool(request.tools) or b'"schema"' in request.head)
        fixed, bound = known + replayed + framing(len(added)), known + replayed + encoded_size(added) + len(beside)
        return InputSize(fixed, fixed + likely_tokens((text + beside).decode()), bound)

    def _known_prefix(self, request: AgentRequest, model: str) -> tuple[int | None, int]:
        """The tokens of the longest prefix that has been billed, and how many items it has."""
        head = request.head_hash
        for count in range(len(request.items), -1, -1):
            if (tokens := self._tokens.get((model, head, request.prefixes[count - 1] if count else 0))) is not None:
                if count < len(request.items) and tokens > _byte_bound(request, count):
                    break  # an opening that is known only as part of a much longer request
                return tokens, count
        return None, 0


def _byte_bound(request: AgentRequest, count: int) -> int:
    return opening_overhead(0, has_definitions=True) + len(request.head) + encoded_size(request.encoded[:count])


def _loaded_tools(request: AgentRequest, items: list[Json]) -> bytes:
    """A deferred tool is not billed until a result names it, and the provider then writes its definition out there."""
    definitions = {as_text(tool.get("name")): tool for tool in request.tools}
    references = (part for item in items for part in parts_of(item) if kind_of(part) == "tool_reference")
    return b"".join(encode(definitions.get(as_text(part.get("tool_name")), {})) for part in references)


def _has_reasoning(encoded: bytes) -> bool:
    return any(mark in encoded for mark in _REASONING_MARKS)


def _without_reply(echo: bytes, reply: Reply) -> bytes:
    """What is left of the items that send a reply back, once all that the model wrote is taken out."""
    message = reply.message
    for text in (message.text, *_opaque_strings(message.native)):
        echo = echo.replace(encode(text)[1:-1], b"", 1)
    for call in message.calls:
        as_text = encode(call.arguments)[1:-1]
        echo = echo.replace(as_text if as_text in echo else encode(parse_object(call.arguments) or {}), b"", 1)
    return echo


def _opaque_strings(native: object) -> Iterator[str]:
    if isinstance(native, list):
        for part in native:
            yield from _opaque_strings(part)
    elif isinstance(native, dict):
        for key, value in native.items():
            yield from [value] if key in _OPAQUE_KEYS and isinstance(value, str) else _opaque_strings(value)
