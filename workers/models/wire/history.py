"""Prepares a conversation's history for sending, in the ways that all three protocols need."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from workers.models.base import Model, Wire
from workers.models.messages import Json, Message, Picture, Request, ToolCall
from workers.models.wire.jsontext import as_object, parse_object

_BLANK = "(empty)"
_NOT_IN_A_NAME = re.compile(r"[^a-zA-Z0-9_-]")


def sendable(request: Request, model: Model) -> Iterator[Message]:
    """The messages as this model can take them: none blank, no other model's reasoning, and the user's side last."""
    own = author(model)
    for message in request.messages:
        if not (message.calls or (message.text and not message.text.isspace())):
            message = replace(message, text=_BLANK)
        if message.native and as_object(message.native).get("author", own) != own:
            message = replace(message, native={"author": message.native["author"]})
        yield message
    if not request.messages or request.messages[-1].role == "assistant":
        yield Message("user", "Continue.")


def labelled(pictures: Sequence[Picture], text_type: str, image: Callable[[Picture], Json]) -> list[Json]:
    """Each picture after its label, as a protocol's content parts."""
    return [part for picture in pictures for part in ({"type": text_type, "text": picture.label}, image(picture))]


def author(model: Model) -> str:
    """Names who wrote a reply. Signed or encrypted reasoning is valid only for that model on that server."""
    return f"{model.name} at {'local' if model.provider == 'local' else urlsplit(model.base_url).netloc}"


def system_text(request: Request) -> str:
    return "\n\n".join(region.text for region in request.system if region.text.strip())


def native(message: Message, wire: Wire) -> Any:
    """What this protocol kept of a reply. A conversation that began in another has nothing to send back."""
    return as_object(message.native).get(wire)


def replayed_id(call_id: str | None, accepted: str) -> str:
    """A call's id, or a stand-in if it came from another server and does not match this one's pattern."""
    if call_id and re.fullmatch(accepted, call_id):
        return call_id
    return hashlib.sha256((call_id or "").encode(errors="replace")).hexdigest()[:9]


def replayed_name(call: ToolCall) -> str:
    """The call's name in the characters that servers accept, since a model can make up any name."""
    return _NOT_IN_A_NAME.sub("_", call.name)[:64] or "unnamed"


def replayed_arguments(call: ToolCall) -> str:
    """The call's arguments, or {} if they are not a JSON object, for which a server would fail the request."""
    return "{}" if parse_object(call.arguments) is None else call.arguments
