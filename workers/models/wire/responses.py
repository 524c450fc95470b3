"""OpenAI Responses, with nothing stored on the server."""

from __future__ import annotations

from workers.models.base import Dialect, Model
from workers.models.extras import merged
from workers.models.logprobs import read_logprobs
from workers.models.messages import Json, Message, Picture, ReplyStop, Request, ToolCall
from workers.models.receipt import Receipt
from workers.models.sight import DETAIL
from workers.models.wire.history import (
    labelled,
    native,
    replayed_arguments,
    replayed_id,
    replayed_name,
    sendable,
    system_text,
)
from workers.models.wire.jsontext import as_arguments, as_object, as_objects, as_text
from workers.models.wire.output_schema import openai_format
from workers.models.wire.protocol import (
    Post,
    RawReply,
    ReplyReader,
    ReportedError,
    WireProtocol,
    bearer,
    only,
    stop_for,
)
from workers.models.wire.usage import responses_usage

_CALL_ID = r".{1,64}"


def _body(model: Model, request: Request) -> Json:
    # Recent models put `instructions` after the input, where it is never cached.
    system = system_text(request)
    items: list[Json] = [{"role": "system", "content": system}] if system else []
    for message in sendable(request, model):
        if message.role == "assistant":
            items += _assistant(message, model.dialect)
        elif message.role == "tool":
            call_id = replayed_id(message.call_id, _CALL_ID)
            items.append({"type": "function_call_output", "call_id": call_id, "output": _content(message)})
        else:
            items.append({"role": "user", "content": _content(message)})
    prompt: Json = {"model": model.name, "input": items}
    if request.tools and model.tools:
        # Left to its default, `strict` makes every optional parameter required.
        prompt["tools"] = [
            {
                "type": "function",
                "name": t.name,
                "description": t.description,
                "parameters": t.parameters,
                "strict": False,
            }
            for t in request.tools
        ]
    if request.output_schema:
        prompt["text"] = {"format": {"type": "json_schema", **openai_format(request.output_schema, model.dialect)}}
    fixed = {"max_output_tokens": request.max_output_tokens, "stream": True}
    return {"store": False, **merged(model.dialect.fields, prompt), **fixed}


def _content(message: Message) -> str | list[Json]:
    pictures = labelled(message.pictures, "input_text", _image)
    return [{"type": "input_text", "text": message.text}, *pictures] if pictures else message.text


def _image(picture: Picture) -> Json:
    return {"type": "input_image", "image_url": picture.url, "detail": DETAIL}


def _assistant(message: Message, dialect: Dialect) -> list[Json]:
    calls: list[Json] = [
        {
            "type": "function_call",
            "call_id": replayed_id(c.id, _CALL_ID),
            "name": replayed_name(c),
            "arguments": replayed_arguments(c),
        }
        for c in message.calls
    ]
    kept = as_objects(native(message, "openai-responses"))
    reasoning = [item for item in kept if item["type"] == "reasoning"]
    # Nothing is stored, so reasoning can be sent back only with its content.
    usable = [item for item in reasoning if item.get("encrypted_content") or item.get("content")]
    if message.unbound and dialect.binds_reasoning:
        usable = []
    is_as_it_came = _text(kept) == message.text and sum(i["type"] == "function_call" for i in kept) == len(calls)
    if is_as_it_came and usable == reasoning and kept[-1]["type"] != "reasoning":
        remaining = iter(calls)
        return [item | next(remaining) if item["type"] == "function_call" else item for item in kept]
    # An item's id ties it to the reasoning before it, so a turn that is not whole goes without ids.
    text: list[Json] = [{"role": "assistant", "content": message.text}] if message.text.strip() else []
    if text and (phases := [item["phase"] for item in kept if item.get("phase")]):
        text[0]["phase"] = phases[-1]
    return [*(usable if calls else ()), *text, *calls]


def _parts(items: list[Json]) -> list[Json]:
    return [part for item in items if item.get("type") == "message" for part in as_objects(item.get("content"))]


def _text(items: list[Json]) -> str:
    texts = ("".join(as_text(p.get("text") or p.get("refusal")) for p in _parts([item])) for item in items)
    return "\n\n".join(filter(None, texts))


class _ResponsesReader(ReplyReader):
    def __init__(self, dialect: Dialect) -> None:
        super().__init__(dialect)
        self._items: list[Json] = []
        self._response: Json = {}

    def event(self, event: Json) -> None:
        kind = as_text(event.get("type"))
        self.has_output |= kind.startswith("response.output_item") or kind.endswith(".delta")
        if kind == "response.output_item.done":
            self._items.append(as_object(event.get("item")))
        elif kind in ("response.completed", "response.incomplete", "response.failed", "response.cancelled"):
            self.whole({"status": kind.removeprefix("response."), **as_object(event.get("response"))})
        elif kind == "error" or event.get("error"):
            raise ReportedError(event)
        elif kind in ("response.created", "response.in_progress"):
            self._response = as_object(event.get("response"))

    def whole(self, body: Json) -> None:
        self._response, self.usage_is_final = body, True
        self.has_output |= bool(body.get("output"))
        if body.get("error"):
            raise ReportedError({"error": body["error"]})  # the rest echoes the request, whose words would mislead
        status = body.get("status")
        if status in ("failed", "cancelled"):
            raise ReportedError({"error": {"message": f"the response's status is {status}"}})
        self.ended = status in ("completed", "incomplete") or (status is None and isinstance(body.get("output"), list))

    def receipt(self) -> Receipt:
        raw = as_object(self._response.get("usage"))
        return Receipt(as_text(self._response.get("id")), responses_usage(raw), raw or None)

    def raw_reply(self) -> RawReply | None:
        if not self.ended:
            return None
        # An item's own event is the one sure to hold its encrypted reasoning. One that was cut off may have had none.
        items = self._items + as_objects(self._response.get("output"))[len(self._items) :]
        usage = as_object(self._response.get("usage"))
        return RawReply(
            text=_text(items),
            calls=[_call(item) for item in items if _is_call(item)],
            stop=self._stop(items),
            usage=responses_usage(usage),
            raw_usage=usage,
            id=as_text(self._response.get("id")),
            served_model=as_text(self._response.get("model")),
            native=[kept for item in items if (kept := _to_keep(item))],
            tier=as_text(self._response.get("service_tier")),
            logprobs=[token for part in _parts(items) for token in read_logprobs(part.get("logprobs"))],
        )

    def _stop(self, items: list[Json]) -> ReplyStop:
        reason = as_text(as_object(self._response.get("incomplete_details")).get("reason"))
        if stop_for(reason) == "refused" or any(part.get("type") == "refusal" for part in _parts(items)):
            return "refused"
        return "cut" if self._response.get("status") == "incomplete" else "done"


def _is_call(item: Json) -> bool:
    """Whether the client must answer this item. A tool that the server ran itself has no call id."""
    kind = as_text(item.get("type"))
    return kind == "function_call" or (kind.endswith("_call") and bool(item.get("call_id")))


def _call(item: Json) -> ToolCall:
    """A call of a function, or of one of the other kinds of tool that an outside agent may define."""
    arguments = item.get("arguments", item.get("input", item.get("action")))
    return ToolCall(as_text(item.get("call_id")), as_text(item.get("name")) or item["type"], as_arguments(arguments))


def _to_keep(item: Json) -> Json | None:
    kind = item.get("type")
    if kind == "function_call":  # the rest is in the message's calls
        return {key: item[key] for key in ("type", "id") if item.get(key)}
    if kind == "reasoning" or _text([item]).strip():
        return {key: value for key, value in item.items() if value is not None}  # a null is refused going in
    return None


async def _count(post: Post, body: Json) -> object:
    prompt = only(body, "model", "input", "instructions", "tools", "tool_choice", "text", "reasoning")
    return (await post("/responses/input_tokens", prompt)).get("input_tokens")


RESPONSES = WireProtocol("/responses", bearer, _body, _ResponsesReader, (_count,))
