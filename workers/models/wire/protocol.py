"""What the client needs of a protocol, and the part of reading a reply that all of them share."""

from __future__ import annotations

import re
import secrets
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from budgets.amounts import Usage
from budgets.bounds import REASONING_STEP
from workers.models.base import Dialect, Model
from workers.models.messages import Json, Message, Reply, ReplyStop, Request, TokenLogprob, ToolCall
from workers.models.receipt import Receipt
from workers.models.wire.history import author
from workers.models.wire.jsontext import decode, encode, fix_surrogates, parse_object
from workers.models.wire.near_misses import (
    calls_in_text,
    offered_name,
    unparsed_call_at,
    without_end_token,
    without_reasoning,
)
from workers.models.wire.usage import overstates_cache

Post = Callable[[str, Json], Awaitable[Json]]  # a path and a body, to the JSON of a 200
CountMethod = Callable[[Post, Json], Awaitable[object]]  # given the body that would be sent

# Some servers never send a reason, so none is as good as "stop".
_GOOD_ENDINGS = frozenset(
    {"", "null", "none", "stop", "stop_sequence", "end_turn", "end", "eos", "eos_token", "normal"}
    | {"complete", "completed", "finished", "tool_calls", "tool_call", "tool_use", "function_call"}
)
_CUT_ENDINGS = r"length|max_?(output_)?tokens|token_limit|context_window|pause_turn|server_timeout"
_REFUSED_ENDINGS = r"content.?filter|refus|safety|prohibited|block|recitation|spii|guardrail|sensitive|moderat|policy"


class ReportedError(Exception):
    """An error that arrived inside a 200."""

    def __init__(self, body: Json) -> None:
        self.body = body


@dataclass(slots=True)
class RawReply:
    """A reply as its server gave it."""

    text: str
    calls: Sequence[ToolCall]
    stop: ReplyStop
    usage: Usage | None
    raw_usage: Json | None
    id: str
    served_model: str
    native: Any = None
    reason: str = ""  # why it ended, in the server's word
    tier: str = ""  # the service tier that served it
    region: str = ""
    logprobs: Sequence[TokenLogprob] = ()


class ReplyReader(ABC):
    """Gathers one reply, from a stream's events or from a whole body."""

    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        self.ended = False  # the terminal event came
        self.has_output = False  # the model began to write, so an error after this may be billed
        self.usage_is_final = False

    @abstractmethod
    def event(self, event: Json) -> None: ...

    @abstractmethod
    def whole(self, body: Json) -> None: ...

    @abstractmethod
    def raw_reply(self) -> RawReply | None:
        """The reply that was gathered, or None if it is incomplete."""

    @abstractmethod
    def receipt(self) -> Receipt:
        """What has been said of the reply so far."""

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


def only(body: Json, *names: str) -> Json:
    """The fields of a body that a counting endpoint takes."""
    return {name: body[name] for name in names if name in body}


def stop_for(reason: str) -> ReplyStop:
    """What a finish reason means. Servers make up their own, and one that is not known to be good is a failure."""
    reason = reason.lower()
    if reason in _GOOD_ENDINGS:
        return "done"
    if re.search(_CUT_ENDINGS, reason):
        return "cut"
    return "refused" if re.search(_REFUSED_ENDINGS, reason) else "failed"


def to_reply(raw: RawReply, model: Model, request: Request, request_id: str | None) -> Reply:
    """Make a raw reply safe to act on, to store and to send back."""
    usage = raw.usage
    if usage and not usage.output_tokens and (raw.text or raw.calls) and raw.stop != "refused":
        usage = None  # something was written, so this count is a placeholder
    text, calls, stop = without_reasoning(fix_surrogates(raw.text)), raw.calls, raw.stop
    if stop == "done" and not calls and model.tools:
        if recovered := calls_in_text(text, request):
            text, calls = recovered
        elif unparsed_call_at(text, request) is not None:
            stop = "failed"
    text = without_end_token(text)
    if stop == "refused":
        message = Message("assistant", text or "The provider refused to answer.")
    elif stop == "failed":
        message = Message("assistant", text)
    else:
        kept = {model.wire: decode(encode(raw.native)), "author": author(model)} if raw.native else None
        message = Message("assistant", text, _usable(calls, stop, request), native=kept)
    return Reply(
        message,
        stop,
        usage,
        decode(encode(raw.raw_usage)) if raw.raw_usage else None,
        request_id=short_id(request_id or raw.id),
        served_model=short_id(raw.served_model),
        response_id=short_id(raw.id),
        replay_margin=REASONING_STEP if message.native or (usage and usage.reasoning_tokens) else 0,
        input_is_sound=not (usage and overstates_cache(raw.raw_usage or {}, usage)),
        logprobs=raw.logprobs,
    )


def short_id(text: str | None) -> str | None:
    return text[:200] if text and text.isprintable() else None


def _usable(written: Sequence[ToolCall], stop: ReplyStop, request: Request) -> tuple[ToolCall, ...]:
    if not written:
        return ()
    taken = {call.id for message in request.messages for call in message.calls}
    offered = [tool.name for tool in request.tools]
    calls = []
    for call in written:
        is_usable = call.id.strip() and call.id.isprintable() and call.id not in taken
        call_id = call.id if is_usable else f"c{secrets.token_hex(4)}"  # Mistral takes only nine letters or digits
        taken.add(call_id)
        has_none = not call.arguments.strip() and stop == "done"
        name = offered_name(fix_surrogates(call.name), offered)
        calls.append(ToolCall(call_id, name, "{}" if has_none else _mended(call.arguments)))
    return tuple(calls)


def _mended(arguments: str) -> str:
    """The arguments of a call, which some servers encode twice or end with a template's token."""
    arguments = without_end_token(fix_surrogates(arguments))
    with suppress(ValueError):
        if arguments.startswith('"') and parse_object(inner := decode(arguments.encode())) is not None:
            return fix_surrogates(inner)
    return arguments
