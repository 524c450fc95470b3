"""What the client needs of a protocol, and the part of reading a reply that all of them share."""

from __future__ import annotations

import secrets
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from budgets.amounts import Usage
from workers.messages import Json, Message, Reply, Request, Stop, ToolCall
from workers.models.base import Dialect, Model
from workers.models.wire.jsontext import decode, encode, fix_surrogates

Post = Callable[[str, Json], Awaitable[Json]]  # a path and a body, to the JSON of a 200
CountMethod = Callable[[Post, Model, Request], Awaitable[object]]


class ReportedError(Exception):
    """An error that arrived inside a 200."""

    def __init__(self, body: Json) -> None:
        self.body = body


@dataclass(slots=True)
class RawReply:
    """A reply as its server gave it."""

    text: str
    calls: Sequence[ToolCall]
    stop: Stop
    usage: Usage | None
    raw_usage: Json | None
    id: str
    served_model: str
    native: Any = None


class ReplyReader(ABC):
    """Gathers one reply, from a stream's events or from a whole body."""

    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        self.ended = False  # the terminal event came

    @abstractmethod
    def event(self, event: Json) -> None: ...

    @abstractmethod
    def whole(self, body: Json) -> None: ...

    @abstractmethod
    def raw_reply(self) -> RawReply | None:
        """The reply that was gathered, or None if it is incomplete."""

    def done(self) -> None:  # noqa: B027
        """The stream said [DONE], which ends a reply only in Chat."""


@dataclass(frozen=True, slots=True)
class WireProtocol:
    """One model API: where requests go, how they are written, and how replies are read."""

    path: str
    headers: Callable[[str | None], dict[str, str]]
    body: Callable[[Model, Request], Json]
    reader: type[ReplyReader]
    counters: Sequence[CountMethod]  # to be tried in order


def bearer(key: str | None) -> dict[str, str]:
    return {"authorization": f"Bearer {key}"} if key else {}


def to_reply(raw: RawReply, model: Model, request: Request, request_id: str | None) -> Reply:
    """Make a raw reply safe to act on, to store and to send back."""
    text, usage = fix_surrogates(raw.text), raw.usage
    if usage and not usage.output_tokens and (text or raw.calls) and raw.stop != "refused":
        usage = None  # something was written, so this count is a placeholder
    if raw.stop == "refused":
        message = Message("assistant", text or "The provider refused to answer.")
    else:
        kept = {model.wire: decode(encode(raw.native))} if raw.native else None
        message = Message("assistant", text, _usable(raw, request), native=kept)
    raw_usage = decode(encode(raw.raw_usage)) if raw.raw_usage else None
    return Reply(message, raw.stop, usage, raw_usage, short_id(request_id or raw.id), short_id(raw.served_model))


def short_id(text: str | None) -> str | None:
    return text[:200] if text and text.isprintable() else None


def _usable(raw: RawReply, request: Request) -> tuple[ToolCall, ...]:
    if not raw.calls:
        return ()
    taken = {call.id for message in request.messages for call in message.calls}
    calls = []
    for call in raw.calls:
        is_usable = call.id.strip() and call.id.isprintable() and call.id not in taken
        call_id = call.id if is_usable else f"c{secrets.token_hex(4)}"  # Mistral takes only nine letters or digits
        taken.add(call_id)
        has_none = not call.arguments.strip() and raw.stop == "done"
        calls.append(ToolCall(call_id, fix_surrogates(call.name), "{}" if has_none else fix_surrogates(call.arguments)))
    return tuple(calls)
