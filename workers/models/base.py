"""What the rest of the product knows of a model: its facts, its client and how a call can fail."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from budgets.amounts import UNLIMITED_FROM, Amount, Usage
from budgets.prices import Price
from workers.models.messages import NO_RATE_LIMITS, Json, RateLimits, Reply, Request
from workers.models.quirks import Quirks
from workers.models.sight import DETAIL, Sight

Wire = Literal["openai-chat", "openai-responses", "anthropic"]
# transient, unreachable: retry. overflow: retry smaller. rejected: this request is at fault.
# fatal: no request can succeed (a bad key, spent credit, no such model).
ErrorKind = Literal["transient", "unreachable", "overflow", "rejected", "fatal"]
# Where the fault lies. throttled, down: the endpoint, for now. item: this request only.
# credit: the account. setup: the key, the model's name or the address.
Cause = Literal["throttled", "down", "item", "credit", "setup"]
_USUAL_CAUSE: Mapping[ErrorKind, Cause] = {
    "transient": "down",
    "unreachable": "down",
    "overflow": "item",
    "rejected": "item",
    "fatal": "setup",
}
DEFAULT_PATIENCE = 600.0
CAP_FIELDS = ("max_tokens", "max_completion_tokens", "max_output_tokens")  # the protocols' names for the output cap


@dataclass(frozen=True, slots=True)
class Dialect:
    """How one server departs from its protocol. The defaults suit llama.cpp and most compatible servers."""

    cap_field: str = "max_tokens"  # Chat's name for the output cap
    key_header: str | None = None  # the one header for the key, if the protocol's own will not do
    fields: Mapping[str, Any] = field(default_factory=dict)  # sent with every request: service tier, reasoning effort
    asks_usage: bool = True  # Chat reports usage in a stream only if `stream_options` asks
    takes_tier: bool = True  # whether it accepts `service_tier`
    counts: bool = True  # whether a counting endpoint is worth looking for
    reports_cost: bool = False  # `usage.cost` is the bill, in dollars
    needs_reasoning_content: bool = False  # on every assistant message, if only an empty one
    takes_reasoning: bool = True  # whether Chat accepts past reasoning at all
    binds_reasoning: bool = False  # reasoning is invalid once earlier history is edited, as Claude's always is
    bills_overflow: bool = False  # a prompt that is too long may be charged for
    may_drop_history: bool = False  # it may cut a prompt that is too long without saying so
    strict_roles: bool = False  # a user message may not follow a tool result
    takes_system: bool = True  # whether the chat template has a system role
    short_call_ids: bool = False  # a call's id must be nine letters or digits
    needs_call_signatures: bool = False  # Gemini refuses a past call that has no thought signature
    marks_cache: bool = False  # Chat caches only up to a `cache_control` marker
    schema_format: Literal["json_schema", "json_object"] = "json_schema"  # how Chat asks for structured output
    shows_schema: bool = False  # the server puts an output schema before the model, so the prompt need not
    tiktoken_is_exact: bool = False  # the model's tokenizer is o200k, and nobody adds to the prompt on the way


@dataclass(frozen=True, slots=True)
class Model:
    """A resolved model. It names the variable that holds its key, and never the key."""

    provider: str
    name: str
    wire: Wire
    base_url: str  # empty for `local`, whose server gets its address when it starts
    api_key_env: str | None
    context_window: int | None
    max_output_tokens: int
    output_floor: int  # the lowest that the output cap may be set to make a call fit; at most max_output_tokens
    price: Price | None
    long_output_tokens: int | None = None  # the cap for a long answer; None if the user set max_output_tokens
    tools: bool = True  # whether it can call tools
    quirks: Quirks = field(default_factory=Quirks)
    sight: Sight | None = None  # None if it cannot see, or if what a picture costs on it has no known bound
    json_schema: bool = False  # whether the server is known to enforce a schema
    reasoning: bool = False
    timeout: float = 600.0  # seconds for one whole request
    options: Mapping[str, Any] = field(default_factory=dict)  # what `local` needs to start its server
    dialect: Dialect = field(default_factory=Dialect)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)  # as written, with ${NAME} not replaced
    fallbacks: tuple[Model, ...] = ()  # in the order to try them; they have none of their own
    patience: float = DEFAULT_PATIENCE  # seconds for which a throttle or an outage is waited out
    requests_per_minute: int | None = None
    tokens_per_minute: int | None = None
    tier_prices: Mapping[str, Price] = field(default_factory=dict)  # by service tier, other than the standard one
    input_margin: int = 0  # tokens by which one prompt's size can differ between the hosts behind a router
    unbounded: str = ""  # what it does that no hold can cover
    warnings: tuple[str, ...] = ()  # about its settings, to be shown before the task starts

    @property
    def chain(self) -> tuple[Model, ...]:
        """This model and then its fallbacks."""
        return (self, *self.fallbacks)

    @property
    def shows_schema(self) -> bool:
        """Whether a request's output schema reaches the model without being written into the prompt."""
        return all(model.dialect.shows_schema for model in self.chain)

    @property
    def picture_tokens(self) -> int | None:
        """The most that a picture in one of our own requests costs, or None if none may be sent."""
        return self.sight.most_tokens(None if self.wire == "anthropic" else DETAIL) if self.sight else None

    def why_uncappable(self, cap: Amount) -> str | None:
        """Why this cap could not be held on this model, and what to do, or None if it can."""
        if self.unbounded and min(cap.tokens, cap.nanousd) < UNLIMITED_FROM:
            return (
                f"{self.name} {self.unbounded}, so a token or dollar cap could not be held. "
                "Use another model, or cap only turns and seconds."
            )
        if self.price is None and cap.nanousd < UNLIMITED_FROM:
            return (
                f"the price of {self.name} is not known, so a dollar cap could not be held. Give its "
                "`price: {input: ..., output: ...}` in the task, in USD per million tokens, or cap tokens instead."
            )
        return None


class ModelError(Exception):
    """A request that gave no reply. The message never holds a key."""

    def __init__(
        self,
        message: str,
        *,
        kind: ErrorKind,
        billed: bool,
        cause: Cause | None = None,
        status: int | None = None,
        body: bytes = b"",
        retry_after: float | None = None,
        rate_limits: RateLimits = NO_RATE_LIMITS,
        usage: Usage | None = None,
        raw_usage: Json | None = None,
        request_id: str | None = None,
        unbind: bool = False,
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.billed = billed  # whether the provider may have charged for it
        self.cause = cause or _USUAL_CAUSE[kind]
        self.status = status  # of the HTTP response, or the one that an error inside a 200 stands for
        self.body = body  # the error as the server sent it, without the key
        self.retry_after = retry_after
        self.rate_limits = rate_limits
        self.usage, self.raw_usage = usage, raw_usage  # the bill, if the provider reported one despite the failure
        self.request_id = request_id
        self.unbind = unbind  # rejected for its thinking: mark every assistant message `unbound` and send it again


class Client(Protocol):
    """The connection to one model's server."""

    async def send(self, request: Request) -> Reply:
        """Make exactly one request, with no retry, or raise ModelError. Only the metered call may use this."""

    async def count(self, request: Request) -> int | None:
        """An upper bound on the request's input tokens from a free source, or None if there is none. Never raises."""


class ForwardingClient(Client, Protocol):
    """A Client that also carries requests which another program wrote. `wire` is their protocol, if not the model's."""

    async def forward(
        self,
        body: Json,
        headers: Mapping[str, str] | None = None,
        *,
        wire: Wire | None = None,
        relay: Callable[[bytes], None] | None = None,
    ) -> tuple[Reply, bytes]:
        """Send a body, once. Returns the reply as read, and the bytes that were not given to `relay`.

        `relay` gets a 200's events as they come, once there is output, and not those that end it. Raises ModelError.
        """

    async def count_forwarded(self, body: Json, wire: Wire, headers: Mapping[str, str]) -> int | None:
        """A bound on the input of such a body, or None if the server cannot count it."""

    async def embed(self, body: Json) -> tuple[Reply, bytes]:
        """As `forward`, for a request for embeddings. The reply has only the usage."""

    async def moderate(self, body: Json) -> bytes:
        """The response to a request for moderation, which is free. Raises ModelError."""
