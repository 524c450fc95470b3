"""A conversation with a model, in no provider's dialect."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from budgets.amounts import Usage

Json = dict[str, Any]
# How a reply ended. `failed` is any ending that is not known to be a good one.
ReplyStop = Literal["done", "cut", "refused", "failed"]


@dataclass(frozen=True, slots=True)
class ToolCall:
    id: str
    name: str
    arguments: str  # JSON text as the model wrote it, so possibly malformed


@dataclass(frozen=True, slots=True)
class ToolSpec:
    """A tool as the model is told of it."""

    name: str
    description: str
    parameters: Json


@dataclass(frozen=True, slots=True)
class Picture:
    """An image or a page, as a model is sent it."""

    label: str  # sent just before it. In a tool's result, it also marks the picture's place in the text
    media_type: str
    data: str = field(repr=False)  # base64

    @property
    def url(self) -> str:
        return f"data:{self.media_type};base64,{self.data}"

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.data.encode()).hexdigest()[:32]


@dataclass(frozen=True, slots=True)
class Message:
    """One turn of a conversation: the user's, the model's, or the result of one tool call."""

    role: Literal["user", "assistant", "tool"]
    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    call_id: str | None = None  # the call that a tool message answers
    is_error: bool = False
    # What the provider wants back unchanged in an assistant message: reasoning, signatures, item ids. Plain JSON.
    native: Any = None
    # Earlier history was edited after this was written, so thinking that is bound to that history must be left out.
    unbound: bool = False
    pictures: tuple[Picture, ...] = ()  # they follow the text, in any message but the model's own


@dataclass(frozen=True, slots=True)
class Instruction:
    """One region of the system prompt."""

    text: str
    cache_ttl: int | None = None  # seconds; a cache breakpoint follows this region if set


@dataclass(frozen=True, slots=True)
class Request:
    """Everything that one call sends to a model."""

    system: tuple[Instruction, ...]
    tools: tuple[ToolSpec, ...]
    messages: Sequence[Message]
    max_output_tokens: int
    output_schema: Json | None = None  # the server is asked to keep the reply's text to it
    cache_history: bool = True  # False where no later request will share these messages

    @property
    def pictures(self) -> list[Picture]:
        return [picture for message in self.messages for picture in message.pictures]


class TokenLogprob(NamedTuple):
    text: str
    logprob: float


class Quota(NamedTuple):
    """One rate limit, as a response's headers state it. They do not say its period, which is usually a minute."""

    limit: int | None
    remaining: int | None
    reset_seconds: float | None  # until it is whole again


class RateLimits(NamedTuple):
    requests: Quota | None = None
    tokens: Quota | None = None


NO_RATE_LIMITS = RateLimits()


@dataclass(frozen=True, slots=True)
class Reply:
    """The message that a model sent back, how it ended, and what the provider says it used."""

    message: Message
    stop: ReplyStop = "done"
    usage: Usage | None = None  # None if the provider reported none; cost is set if it is not the model's usual price
    raw_usage: Json | None = field(default=None, repr=False)
    request_id: str | None = None
    served_model: str | None = None
    response_id: str | None = None  # the completion's own id, where request_id is that of the HTTP request
    rate_limits: RateLimits = NO_RATE_LIMITS
    replay_margin: int = 0  # tokens that sending this message back may cost beyond its reported output
    input_is_sound: bool = True  # False if the reported input contradicts itself, so that no bound may rest on it
    logprobs: Sequence[TokenLogprob] = field(default=(), repr=False)  # of its text, if asked for and given
