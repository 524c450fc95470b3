"""How a message is kept in a row of `messages`, for a worker, the planner and an outside agent alike."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from workers.models.messages import Message, Picture, ToolCall
from workers.models.wire.jsontext import encode
from workers.runtime.records import Journal, MessageAdded, PictureAdded
from workers.runtime.stopping import IntentStop

_compact = json.JSONEncoder(separators=(",", ":")).encode


@dataclass
class Marks:
    """What resuming needs to know of a message. It is stored under these names, in `messages.extra`."""

    notice: str | None = None  # the kind of notice that it is
    reason: IntentStop | None = None  # why the worker was told to write back
    tokens: int | None = None  # a bound on the input up to and including this message
    model: int = 0  # that wrote or counted it: 0 is the role's own, and its fallbacks follow
    output: int = 0  # the tokens billed for this reply
    stop: str | None = None  # how this reply ended
    sources: Sequence[str] = ()  # what this result was read from
    unseen: bool = False  # this result was held back, and has not been sent since
    late: int | None = None  # the position after which it was shown
    files_read: Mapping[str, str] = field(default_factory=dict)  # versions by path, as this reply's calls found them
    files_written: Mapping[str, str] = field(default_factory=dict)  # and as they left them
    unread: Sequence[Sequence[Any]] = ()  # [path, page, why]: pages that needed a picture here, and have none


def write_message(
    journal: Journal, where: tuple[str, int, str | None], message: Message, marks: Marks, role: str | None = None
) -> None:
    """`where` is its conversation, position and intent. `role` is for an outside agent's system prompt."""
    calls = encode([(call.id, call.name, call.arguments) for call in message.calls]).decode() if message.calls else None
    extra = extra_of(message, marks)
    for picture in message.pictures:
        journal.write(PictureAdded(picture.digest, picture.media_type, picture.data))
    journal.write(MessageAdded(*where, role or message.role, message.text, calls, extra, journal.now()))


def extra_of(message: Message, marks: Marks) -> str | None:
    details = {"call_id": message.call_id, "error": message.is_error, "unbound": message.unbound}
    extra = {name: value for name, value in (vars(marks) | details).items() if value}
    if message.native is not None:
        extra["native"] = message.native
    if message.pictures:
        extra["pictures"] = [(picture.label, picture.digest) for picture in message.pictures]
    return _compact(extra) if extra else None


def pictures_named(extra: str | None) -> list[tuple[str, str]]:
    """The label of each of a stored message's pictures, and its digest in the table `pictures`."""
    return [(label, digest) for label, digest in json.loads(extra or "{}").get("pictures", ())]


def read_message(row: Mapping[str, Any]) -> tuple[Message, Marks]:
    """If the message has pictures, the row has their media types and data under `pictures`, by digest."""
    marks = json.loads(row["extra"] or "{}")
    calls = tuple(ToolCall(*call) for call in json.loads(row["calls"] or "[]"))
    details = marks.pop("call_id", None), marks.pop("error", False), marks.pop("native", None)
    pictures = tuple(Picture(label, *row["pictures"][digest]) for label, digest in marks.pop("pictures", ()))
    message = Message(row["role"], row["text"], calls, *details, marks.pop("unbound", False), pictures)
    reason = marks.pop("reason", None)
    return message, Marks(reason=reason and IntentStop(reason), **marks)
