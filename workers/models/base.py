"""What the rest of the product knows of a model: its facts, its client and how a call can fail."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from budgets.prices import Price
from workers.messages import Reply, Request

Wire = Literal["openai-chat", "openai-responses", "anthropic"]
# transient, unreachable: retry. overflow: retry smaller. rejected: this request is at fault.
# fatal: no request can succeed (a bad key, spent credit, no such model).
ErrorKind = Literal["transient", "unreachable", "overflow", "rejected", "fatal"]


@dataclass(frozen=True, slots=True)
class Dialect:
    """How one server departs from its protocol. The defaults suit llama.cpp and most compatible servers."""

    cap_field: str = "max_tokens"  # Chat's name for the output cap
    key_header: str | None = None  # if the key goes elsewhere than the protocol says
    fields: Mapping[str, Any] = field(default_factory=dict)  # sent with every request: service tier, reasoning effort
    asks_usage: bool = True  # Chat reports usage in a stream only if `stream_options` asks
    counts: bool = True  # whether a counting endpoint is worth looking for
    reports_cost: bool = False  # `usage.cost` is the bill, in dollars
    needs_reasoning_content: bool = False  # on every assistant message, if only an empty one
    binds_reasoning: bool = False  # reasoning is invalid once earlier history is edited, as Claude's always is
    bills_overflow: bool = False  # a prompt that is too long may be charged for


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
    tools: bool = True  # whether it can call tools
    json_schema: bool = False  # whether the server can constrain a reply to a schema
    reasoning: bool = False
    timeout: float = 600.0  # seconds for one whole request
    options: Mapping[str, Any] = field(default_factory=dict)  # what `local` needs to start its server
    dialect: Dialect = field(default_factory=Dialect)


class ModelError(Exception):
    """A request that gave no reply. The message never holds a key."""

    def __init__(
        self,
        message: str,
        *,
        kind: ErrorKind,
        billed: bool,
        retry_after: float | None = None,
        request_id: str | None = None,
        unbind: bool = False,
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.billed = billed  # whether the provider may have charged for it
        self.retry_after = retry_after
        self.request_id = request_id
        self.unbind = unbind  # rejected for its thinking: mark every assistant message `unbound` and send it again


class Client(Protocol):
    """The connection to one model's server."""

    async def send(self, request: Request) -> Reply:
        """Make exactly one request, with no retry, or raise ModelError. Only the metered call may use this."""

    async def count(self, request: Request) -> int | None:
        """An upper bound on the request's input tokens from a free source, or None if there is none. Never raises."""
