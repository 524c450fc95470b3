"""Bounds a request's input by the settled requests that it extends."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from budgets.amounts import Usage
from budgets.bounds import InputSize
from budgets.counting import likely_tokens
from workers.conversation.input_bound import encoded_size, framing, opening_overhead, replayed_size
from workers.gateway.items import is_from_model, kind_of, parts_of, tools_of
from workers.gateway.media import MUST_BE_COUNTED
from workers.gateway.recent import Recent
from workers.gateway.request import AgentRequest, root_of
from workers.gateway.unbounded import Hidden
from workers.models.messages import Json, Reply
from workers.models.wire.jsontext import as_object, as_text, encode, parse_object

_PLAIN = Hidden()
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
        is_repeated = request.prefixes[count - 1 : count] == self.request.prefixes[-1:]
        return model == self.model and (is_repeated or request.root == self.root)

    @property
    def is_cached_by_choice(self) -> bool:
        """Whether the provider has it in a cache that another `tool_choice` would lose, as Claude's does."""
        is_claude = self.request.wire == "anthropic" or "claude" in self.model
        return is_claude and bool(self.request.tools and self.usage.cache_read_tokens + self.usage.cache_write_tokens)

    @property
    def root(self) -> int | None:
        """That of a request which names this reply as its previous response."""
        is_kept = self.request.wire == "openai-responses" and self.reply.response_id
        return root_of(self.reply.response_id or "") if is_kept else None


class InputBounds:
    """What one role's prefixes are known to cost. Its intents share this, since they open with the same prompt."""

    def __init__(self) -> None:
        self._tokens: Recent[tuple[str, int, int], int] = Recent()  # by the model, and the hashes of head and prefix
        self._responses: Recent[tuple[str, int], int] = Recent()  # that the provider keeps, by the model and the root

    def learn(self, request: AgentRequest, model: str, input_tokens: int) -> None:
        """The request had at most so many tokens, and so had its opening: what comes before the model's first turn."""
        opening = next((n for n, item in enumerate(request.items) if is_from_model(item)), len(request.items))
        head = request.head_hash
        for prefix in (request.root, *request.prefixes[:opening], request.prefixes[-1]):
            key = model, head, prefix
            self._tokens[key] = min(self._tokens.get(key, input_tokens), input_tokens)

    def learn_response(self, exchange: Exchange, input_tokens: int) -> None:
        """A later request may stand on this one and its reply by naming the response."""
        if (root := exchange.root) is not None:
            tokens = (
                input_tokens
                + replayed_size(exchange.reply, exchange.usage)
                + framing(1 + len(exchange.reply.message.calls))
            )
            self._responses[exchange.model, root] = tokens
            self._tokens[exchange.model, exchange.request.head_hash, root] = tokens

    def size(
        self,
        request: AgentRequest,
        model: str,
        previous: Exchange | None,
        reasoning_tokens: int,
        hidden: Hidden = _PLAIN,
    ) -> InputSize:
        """`reasoning_tokens` is all the reasoning that the agent has been given, and so could send back."""
        known, start = self._known_prefix(request, model, hidden)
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
            known += hidden.head
            if request.root:  # under other settings, the provider may show reasoning that it had left out
                known += self._responses.get((model, request.root), MUST_BE_COUNTED) + reasoning_tokens
        known += sum(hidden.items[start:]) + hidden.changing
        fixed, bound = known + replayed + framing(len(added)), known + replayed + encoded_size(added) + len(beside)
        return InputSize(fixed, fixed + likely_tokens((text + beside).decode()), bound)

    def _known_prefix(self, request: AgentRequest, model: str, hidden: Hidden) -> tuple[int | None, int]:
        """The tokens of the longest prefix that has been billed, and how many items it has."""
        head = request.head_hash
        for count in range(len(request.items), -1, -1):
            prefix = request.prefixes[count - 1] if count else request.root
            if (tokens := self._tokens.get((model, head, prefix))) is not None:
                if count < len(request.items) and not request.root and tokens > _byte_bound(request, count, hidden):
                    break  # an opening that is known only as part of a much longer request
                return tokens, count
        return None, 0


def _byte_bound(request: AgentRequest, count: int, hidden: Hidden) -> int:
    text = opening_overhead(0, has_definitions=True) + len(request.head) + encoded_size(request.encoded[:count])
    return text + hidden.head + sum(hidden.items[:count]) + hidden.changing


def _loaded_tools(request: AgentRequest, items: list[Json]) -> bytes:
    """A deferred tool is not billed until a result names it, and the provider then writes its definition out there."""
    added = (
        tool for item in request.items for part in parts_of(item) for tool in tools_of({"tools": part.get("tool")})
    )
    definitions = {as_text(tool.get("name")): tool for tool in (*request.tools, *added)}
    parts = (as_object(part.get("tool", part)) for item in items for part in parts_of(item))
    names = (as_text(part.get("tool_name") or part.get("name")) for part in parts if kind_of(part) == "tool_reference")
    return b"".join(encode(definitions.get(name, {})) for name in names)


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
