"""Anthropic Messages."""

from __future__ import annotations

from workers.models.base import Dialect, Model
from workers.models.extras import merged
from workers.models.messages import Json, Message, Picture, Request, ToolCall
from workers.models.receipt import Receipt
from workers.models.wire.history import labelled, native, replayed_id, replayed_name, sendable
from workers.models.wire.jsontext import as_arguments, as_object, as_objects, as_text, parse_object
from workers.models.wire.output_schema import anthropic_format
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
from workers.models.wire.usage import anthropic_usage

# Always the five-minute cache: writing to the longer one costs more than a hold allows for.
_CACHED = {"type": "ephemeral"}
_MOST_MARKERS = 4
_LOOK_BACK = 20  # how many blocks before a marker are searched for a cached prefix
_THINKING = ("thinking", "redacted_thinking")
_CALL_ID = r"[a-zA-Z0-9_-]+"
_DELTA_FIELDS = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "input_json_delta": "partial_json",
}


def _headers(key: str | None) -> dict[str, str]:
    # Anthropic's SDK has moved from x-api-key to a bearer token, and a compatible server may know only one of them.
    return {"anthropic-version": "2023-06-01"} | ({"x-api-key": key} if key else {}) | bearer(key)


def _body(model: Model, request: Request) -> Json:
    turns = _turns(request, model)
    regions = [region for region in request.system if region.text.strip()]
    system: list[Json] = [{"type": "text", "text": region.text} for region in regions]
    marked = [block for block, region in zip(system, regions, strict=True) if region.cache_ttl]
    if request.cache_history:
        if len(turns) > 2 and len(turns[-1]["content"]) + len(turns[-2]["content"]) >= _LOOK_BACK:
            marked.append(turns[-3]["content"][-1])  # where the last request ended, now too far back to be found
        marked.append(turns[-1]["content"][-1])
    for block in marked[-_MOST_MARKERS:]:
        block["cache_control"] = _CACHED
    prompt: Json = {"model": model.name, "messages": turns}
    if system:
        prompt["system"] = system
    if request.tools and model.tools:
        prompt["tools"] = [
            {"name": tool.name, "description": tool.description, "input_schema": {"type": "object", **tool.parameters}}
            for tool in request.tools
        ]
    if request.output_schema:
        prompt["output_config"] = {"format": anthropic_format(request.output_schema)}
    return merged(model.dialect.fields, prompt) | {"max_tokens": request.max_output_tokens, "stream": True}


def _turns(request: Request, model: Model) -> list[Json]:
    turns: list[Json] = []
    for message in sendable(request, model):
        role = "assistant" if message.role == "assistant" else "user"
        if not turns or turns[-1]["role"] != role:
            turns.append({"role": role, "content": []})
        blocks = turns[-1]["content"]
        content = [{"type": "text", "text": message.text}, *labelled(message.pictures, "text", _image)]
        if message.role == "assistant":
            blocks += _assistant(message)
        elif message.role == "user":
            blocks += content
        else:
            call_id = replayed_id(message.call_id, _CALL_ID)
            result: Json = {"type": "tool_result", "tool_use_id": call_id, "content": message.text}
            if message.pictures:
                result["content"] = content
            position = sum(block["type"] == "tool_result" for block in blocks)  # results go before any text
            blocks.insert(position, result | {"is_error": True} if message.is_error else result)
    return turns


def _image(picture: Picture) -> Json:
    return {"type": "image", "source": {"type": "base64", "media_type": picture.media_type, "data": picture.data}}


def _assistant(message: Message) -> list[Json]:
    calls: list[Json] = [
        {
            "type": "tool_use",
            "id": replayed_id(call.id, _CALL_ID),
            "name": replayed_name(call),
            "input": parse_object(call.arguments) or {},
        }
        for call in message.calls
    ]
    kept = as_objects(native(message, "anthropic"))
    if _text(kept) == message.text and sum(block["type"] == "tool_use" for block in kept) == len(calls):
        remaining = iter(calls)
        blocks = [next(remaining) if block["type"] == "tool_use" else block for block in kept]
    else:
        blocks = [*(b for b in kept if b["type"] in _THINKING), {"type": "text", "text": message.text}, *calls]
    blocks = [
        block
        for block in blocks
        if (block["text"].strip() if block["type"] == "text" else not (message.unbound and block["type"] in _THINKING))
    ]
    while blocks[-1]["type"] in _THINKING:  # a turn cannot end on thinking, though one that was cut off can have
        blocks.pop()
    return blocks


def _text(blocks: list[Json]) -> str:
    return "".join(as_text(block.get("text")) for block in blocks if block.get("type") == "text")


class _MessagesReader(ReplyReader):
    def __init__(self, dialect: Dialect) -> None:
        super().__init__(dialect)
        self._message: Json = {}
        self._blocks: dict[str, Json] = {}
        self._pieces: dict[tuple[str, str], list[str]] = {}
        self._usage: Json = {}
        self._output_is_final = False

    def event(self, event: Json) -> None:
        kind = event.get("type")
        self.has_output |= kind in ("content_block_start", "content_block_delta")
        if kind == "content_block_delta":
            delta = as_object(event.get("delta"))
            if key := _DELTA_FIELDS.get(as_text(delta.get("type"))):
                self._pieces.setdefault((str(event.get("index")), key), []).append(as_text(delta.get(key)))
        elif kind == "content_block_start":
            self._blocks[str(event.get("index"))] = as_object(event.get("content_block"))
        elif kind == "message_start":
            self._start(as_object(event.get("message")))
        elif kind == "message_delta":
            self._message |= as_object(event.get("delta"))
            # The counts are cumulative, so they replace those of the start. Gateways send 0 for "no news".
            usage = as_object(event.get("usage"))
            self._usage |= {
                key: n for key, n in usage.items() if n or (n == 0 and _zero_counts(key, usage, self._usage))
            }
            self._output_is_final |= usage.get("output_tokens") is not None
        elif kind == "message_stop":
            self.ended = True
        elif kind == "error" or event.get("error"):
            raise ReportedError(event)

    def whole(self, body: Json) -> None:
        if body.get("type") == "error" or body.get("error"):
            raise ReportedError(body)
        self._start(body)
        self.ended = self._output_is_final = isinstance(body.get("content"), list)

    def _start(self, message: Json) -> None:
        self._message = message
        self._usage = as_object(message.get("usage"))
        self._blocks = {str(index): block for index, block in enumerate(as_objects(message.get("content")))}

    def receipt(self) -> Receipt:
        return Receipt(as_text(self._message.get("id")), anthropic_usage(self._usage), self._usage or None)

    def raw_reply(self) -> RawReply | None:
        if not self.ended or not self._message:
            return None
        for (index, key), pieces in self._pieces.items():
            block = self._blocks.setdefault(index, {"type": key})
            block[key] = ("" if key == "signature" else as_text(block.get(key))) + "".join(pieces)
        blocks = list(self._blocks.values())
        reason = as_text(self._message.get("stop_reason"))
        stop = stop_for(reason)
        explanation = as_text(as_object(self._message.get("stop_details")).get("explanation"))
        kept = [kept for block in blocks if (kept := _to_keep(block))]
        return RawReply(
            text=_text(blocks) or (explanation if stop == "refused" else ""),
            calls=[
                ToolCall(
                    as_text(b.get("id")), as_text(b.get("name")), b.get("partial_json") or as_arguments(b.get("input"))
                )
                for b in blocks
                if b.get("type") == "tool_use"
            ],
            stop=stop,
            usage=anthropic_usage(self._usage) if self._output_is_final else None,
            raw_usage=self._usage,
            id=as_text(self._message.get("id")),
            served_model=as_text(self._message.get("model")),
            native=kept if any(block["type"] in _THINKING for block in kept) else None,
            reason=reason,
            tier=as_text(self._usage.get("service_tier")),
            region=as_text(self._usage.get("inference_geo")),
        )


def _zero_counts(key: str, delta: Json, so_far: Json) -> bool:
    """Whether a 0 in a delta is a count. Plain input can fall to 0, but only by turning out to be cached."""
    is_cached = delta.get("cache_read_input_tokens") or delta.get("cache_creation_input_tokens")
    return not so_far.get(key) or key == "output_tokens" or (key == "input_tokens" and bool(is_cached))


def _to_keep(block: Json) -> Json | None:
    """Thinking, and enough of the other blocks to put it back in its place among them."""
    kind = block.get("type")
    if kind == "tool_use":
        return {"type": kind}
    if kind == "text":
        return {"type": kind, "text": as_text(block.get("text"))}
    # Thinking that was cut off before its signature cannot be sent back.
    return block if kind == "redacted_thinking" or (kind == "thinking" and block.get("signature")) else None


async def _count(post: Post, body: Json) -> object:
    prompt = only(body, "model", "messages", "system", "tools", "tool_choice", "thinking", "output_config")
    tokens = (await post("/v1/messages/count_tokens", prompt)).get("input_tokens")
    # Anthropic calls this an estimate, and the caller needs a bound.
    return tokens + tokens // 50 + 32 if type(tokens) is int and tokens > 0 else None


ANTHROPIC = WireProtocol("/v1/messages", _headers, _body, _MessagesReader, (_count,))
