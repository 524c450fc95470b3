"""One request of an outside agent, in whichever of the three protocols it was written."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate

from workers.gateway import media
from workers.gateway.items import is_from_model, tools_of, unmarked
from workers.gateway.refusal import malformed
from workers.models import embeddings
from workers.models.base import CAP_FIELDS, Model, Wire
from workers.models.extras import merged
from workers.models.messages import Json
from workers.models.wire.jsontext import as_object, as_objects, as_text, decode, encode

LEAST_OUTPUT = 16  # Responses refuses a smaller cap
ANSWER_AFTER_THINKING = 1024

# Fields that add nothing to the model's input, so that a change in them does not make a new prefix.
_NOT_INPUT = frozenset(
    {*CAP_FIELDS, "model", "stream", "stream_options", "temperature", "top_p", "seed", "user", "metadata"}
    | {"client_metadata", "prompt_cache_key", "store", "service_tier", "previous_response_id", "thread"}
)
_NOT_FORWARDED = frozenset({*CAP_FIELDS, "thread"})
_PINNED = ("service_tier", "inference_geo")  # the model's price assumes our values of these
_PRIVATE_ROUTING = {"zdr": True, "data_collection": "deny"}


@dataclass(frozen=True, eq=False)
class AgentRequest:
    """A request's body, with its history as a list of items: messages, or the input items of Responses."""

    wire: Wire
    body: Json
    items: list[Json]
    headers: Mapping[str, str] = field(default_factory=dict)  # those that are forwarded
    size: int = 0  # in bytes, as it came

    @classmethod
    def parse(cls, wire: Wire, payload: bytes, headers: Mapping[str, str]) -> AgentRequest:
        body, key = parse_body(payload), _history_key(wire)
        items = body.get(key)
        if wire == "openai-responses" and isinstance(items, str):
            items = [{"role": "user", "content": items}]
        if not (isinstance(items, list) and items and all(isinstance(item, dict) for item in items)):
            raise malformed(f"`{key}` must be a list of objects")
        for name in CAP_FIELDS:
            if (cap := body.get(name)) is not None and (type(cap) is not int or cap < 1):
                raise malformed(f"`{name}` must be a whole number above 0")
        return cls(wire, body, items, headers, len(payload))

    @property
    def model(self) -> str:
        return str(self.body.get("model", ""))

    @property
    def history_key(self) -> str:
        return _history_key(self.wire)

    @cached_property
    def root(self) -> int:
        """The hash of what comes before the items: 0, unless it goes on from a response that the provider keeps."""
        previous = as_text(self.body.get("previous_response_id"))
        return root_of(previous) if previous else 0

    @property
    def streams(self) -> bool:
        return bool(self.body.get("stream"))

    @property
    def asks_usage(self) -> bool:
        """Whether the agent expects the usage in its stream. Only Chat leaves it out unless asked."""
        return self.wire != "openai-chat" or bool(as_object(self.body.get("stream_options")).get("include_usage"))

    @cached_property
    def output_cap(self) -> int | None:
        """The agent's own cap on the reply."""
        return min((self.body[name] for name in CAP_FIELDS if self.body.get(name)), default=None)

    @cached_property
    def least_output(self) -> int:
        """The smallest cap that the provider accepts, which must be above a thinking budget."""
        budget = as_object(self.body.get("thinking")).get("budget_tokens")
        return budget + ANSWER_AFTER_THINKING if type(budget) is int else LEAST_OUTPUT

    @cached_property
    def tools(self) -> list[Json]:
        """The tools on offer. Codex puts its own among the items."""
        added = (tool for item in self.items if "tools" in item for tool in tools_of(item))
        return [*tools_of(self.body), *as_objects(self.body.get("functions")), *added]

    @cached_property
    def has_history(self) -> bool:
        return bool(self.root) or any(map(is_from_model, self.items))

    @cached_property
    def head(self) -> bytes:
        """All that the model is shown beside the items: the tools, the system prompt and the settings."""
        key = _history_key(self.wire)
        return encode({name: value for name, value in self.body.items() if name != key and name not in _NOT_INPUT})

    @cached_property
    def head_hash(self) -> int:
        return hash(self.head)

    @cached_property
    def encoded(self) -> list[bytes]:
        """Each item's text, which bounds its tokens but for those of its media."""
        return [encode(item) for item in self._hashable]

    @cached_property
    def _hashable(self) -> list[Json]:
        return [media.without_data(item) if media.is_in(item) else item for item in self.items]

    @cached_property
    def item_hashes(self) -> list[int]:
        """Agents move their cache markers from turn to turn, so an item is the same with or without one."""
        return [
            hash(encode(unmarked(item)) if b'"cache_control"' in encoded or b'"type":"text"' in encoded else encoded)
            for item, encoded in zip(self._hashable, self.encoded, strict=True)
        ]

    @cached_property
    def prefixes(self) -> list[int]:
        """For each item, a hash of the history up to and including it."""
        return list(accumulate(self.item_hashes, lambda before, item: hash((before, item)), initial=self.root))[1:]

    def with_items(self, items: list[Json]) -> AgentRequest:
        return replace(self, items=items)

    def for_provider(self, model: Model, output_cap: int) -> Json:
        """The body to send: the agent's own, under our cap and tier."""
        body = {name: value for name, value in self.body.items() if name not in _NOT_FORWARDED}
        body |= {name: value for name in _PINNED if (value := model.dialect.fields.get(name))}
        if self.body.get("service_tier") == "flex":  # which is cheaper, and a reply says which tier served it
            body["service_tier"] = "flex"
        if routing := as_object(model.dialect.fields.get("provider")):
            body["provider"] = _routing(as_object(body.get("provider")), routing)
        body["model"] = model.name
        body[self._cap_field(model)] = output_cap
        if self.streams and not self.asks_usage and model.dialect.asks_usage:
            body["stream_options"] = {**as_object(body.get("stream_options")), "include_usage": True}
        body[self.history_key] = self.items
        return body

    def _cap_field(self, model: Model) -> str:
        if self.wire != "openai-chat":
            return "max_tokens" if self.wire == "anthropic" else "max_output_tokens"
        # Some servers ignore the newer name without a word, so the agent's choice between the two is not kept.
        return model.dialect.cap_field if model.wire == "openai-chat" else "max_completion_tokens"


@dataclass(frozen=True, eq=False)
class EmbeddingRequest(AgentRequest):
    """A request for embeddings, which is no part of a conversation. Its one item holds its inputs."""

    @classmethod
    def parse(cls, wire: Wire, payload: bytes, headers: Mapping[str, str]) -> EmbeddingRequest:
        body = parse_body(payload)
        try:
            return cls(wire, body, [{"inputs": embeddings.inputs_of(body)}], headers, len(payload))
        except ValueError as error:
            raise malformed(str(error)) from None

    @property
    def input_bound(self) -> int:
        return embeddings.input_bound(self.items[0]["inputs"])


def parse_body(payload: bytes) -> Json:
    try:
        body = as_object(decode(payload))
    except ValueError:
        raise malformed("its body is not JSON") from None
    if not isinstance(body.get("model", ""), str):
        raise malformed("`model` must be a name")
    return body


def root_of(response_id: str) -> int:
    """Stands, at the start of a history, for all that the provider keeps under this id."""
    return hash(response_id)


def _routing(asked: Json, ours: Json) -> Json:
    """A router's choice of hosts. The agent may narrow ours, as by `zdr` or a lower price, and may not widen it."""
    routing = merged(asked, ours)
    for name, price in as_object(asked.get("max_price")).items():
        if isinstance(price, int | float) and name in as_object(ours.get("max_price")):
            routing["max_price"][name] = min(price, ours["max_price"][name])
    return routing | {name: asked[name] for name, strict in _PRIVATE_ROUTING.items() if asked.get(name) == strict}


def _history_key(wire: Wire) -> str:
    return "input" if wire == "openai-responses" else "messages"
