"""OpenAI Chat Completions, and the many servers that imitate it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby

from workers.models.base import Dialect, Model
from workers.models.logprobs import read_logprobs
from workers.models.messages import Json, Message, Picture, Request, TokenLogprob, ToolCall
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
from workers.models.wire.jsontext import as_arguments, as_object, as_objects, as_text, parse_object
from workers.models.wire.output_schema import openai_format
from workers.models.wire.protocol import Post, RawReply, ReplyReader, ReportedError, WireProtocol, bearer, stop_for
from workers.models.wire.usage import chat_usage

_FAILURES = ("error", "insufficient_system_resource", "abort")
_CACHED = {"type": "ephemeral"}
_SHORT_CALL_ID = r"[a-zA-Z0-9]{9}"
_FOREIGN_CALL_ID = r".{1,40}"
_NO_SIGNATURE = {"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}}


def _body(model: Model, request: Request) -> Json:
    body: Json = {**model.dialect.fields, "model": model.name, "messages": _messages(request, model)}
    if request.tools and model.tools:
        body["tools"] = [
            {"type": "function", "function": {"name": t.name, "description": t.description, "parameters": t.parameters}}
            for t in request.tools
        ]
    if request.output_schema and model.dialect.schema_format == "json_schema":
        schema = openai_format(request.output_schema, model.dialect)
        body["response_format"] = {"type": "json_schema", "json_schema": schema}
    elif request.output_schema and request.output_schema.get("type") == "object":
        body["response_format"] = {"type": "json_object"}
    body |= {"stream": True, model.dialect.cap_field: request.max_output_tokens}
    if model.dialect.asks_usage:
        body["stream_options"] = {"include_usage": True}
    return body


def _messages(request: Request, model: Model) -> list[Json]:
    # Many chat templates allow one system message, and no two user messages in a row.
    dialect, system = model.dialect, system_text(request)
    messages: list[Json] = [{"role": "system" if dialect.takes_system else "user", "content": system}] if system else []
    absorb_user_text = ("user", "tool") if dialect.strict_roles else ("user",)
    call_ids: dict[str | None, str] = {}
    for message in _pictures_from_the_user(sendable(request, model), dialect):
        if message.role == "assistant":
            call_ids = {call.id: _call_id(call, message, dialect) for call in message.calls}
            messages.append(_assistant(message, dialect, call_ids))
        elif message.role == "tool":
            call_id = call_ids.get(message.call_id, message.call_id)
            messages.append({"role": "tool", "tool_call_id": call_id, "content": message.text})
        else:
            if not (messages and messages[-1]["role"] in absorb_user_text):
                messages.append({"role": "user", "content": ""})
            messages[-1]["content"] = _extended(messages[-1]["content"], message)
    if dialect.marks_cache:
        _mark_cache(messages, request)
    return messages


def _pictures_from_the_user(messages: Iterable[Message], dialect: Dialect) -> Iterator[Message]:
    """A tool message can hold only text here, so the pictures of a turn's results follow the last of them."""
    for role, group in groupby(messages, lambda message: message.role):
        run = list(group)
        yield from run
        if role == "tool" and (pictures := tuple(picture for result in run for picture in result.pictures)):
            if dialect.strict_roles:
                yield Message("assistant", "Go on.")
            yield Message("user", pictures=pictures)


def _extended(content: str | list[Json], message: Message) -> str | list[Json]:
    """Content with a user's message added to it. It stays one text for as long as it has no picture."""
    if isinstance(content, str):
        text = f"{content}\n\n{message.text}" if content else message.text
        if not message.pictures:
            return text
        content = _text_parts(text)
    else:
        content = content + _text_parts(message.text)
    return content + labelled(message.pictures, "text", _image)


def _text_parts(text: str) -> list[Json]:
    return [{"type": "text", "text": text}] if text else []


def _image(picture: Picture) -> Json:
    return {"type": "image_url", "image_url": {"url": picture.url, "detail": DETAIL}}


def _mark_cache(messages: list[Json], request: Request) -> None:
    """Mark the system prompt's cached regions and the end of the history, as the Messages protocol does."""
    if messages[0]["role"] == "system":
        regions = [region for region in request.system if region.text.strip()]
        parts: list[Json] = [{"type": "text", "text": region.text} for region in regions]
        for part in [part for part, region in zip(parts, regions, strict=True) if region.cache_ttl][-3:]:
            part["cache_control"] = _CACHED
        messages[0]["content"] = parts
    if request.cache_history:
        last = messages[-1]["content"]
        last = messages[-1]["content"] = _text_parts(last) if isinstance(last, str) else last
        next(part for part in reversed(last) if part["type"] == "text")["cache_control"] = _CACHED


def _call_id(call: ToolCall, message: Message, dialect: Dialect) -> str:
    if dialect.short_call_ids:
        return replayed_id(call.id, _SHORT_CALL_ID)
    # An id that came by Chat goes back whole, since LiteLLM packs a signature into it.
    is_foreign = message.native and not native(message, "openai-chat")
    return replayed_id(call.id, _FOREIGN_CALL_ID) if is_foreign else call.id


def _assistant(message: Message, dialect: Dialect, call_ids: dict[str | None, str]) -> Json:
    kept = as_object(native(message, "openai-chat"))
    fields = as_object(kept.get("fields"))
    if not dialect.takes_reasoning or (message.unbound and (dialect.binds_reasoning or _is_claudes(fields))):
        fields = {}
    turn: Json = {"role": "assistant", "content": message.text if message.text.strip() else None, **fields}
    if dialect.needs_reasoning_content:
        turn.setdefault("reasoning_content", "")
    if message.calls:
        extras = as_objects(kept.get("calls")) or ([_NO_SIGNATURE] if dialect.needs_call_signatures else [])
        turn["tool_calls"] = [
            {
                "id": call_ids[call.id],
                "type": "function",
                "function": {"name": replayed_name(call), "arguments": replayed_arguments(call)},
                **(extras[n] if n < len(extras) else {}),
            }
            for n, call in enumerate(message.calls)
        ]
    return turn


def _is_claudes(fields: Json) -> bool:
    return any(
        as_text(part.get("format")).startswith("anthropic") for part in as_objects(fields.get("reasoning_details"))
    )


@dataclass(slots=True)
class _Call:
    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    extras: Json = field(default_factory=dict)  # Gemini's thought signature

    def is_followed_by(self, call_id: str, name: str, arguments: str) -> bool:
        """Whether a fragment with this call's index opens another. Some servers give every call the same, or none."""
        if not name:
            return False
        if call_id and self.id and call_id != self.id:
            return True
        return bool(arguments.strip() or name != self.name) and parse_object("".join(self.arguments)) is not None


class _ChatReader(ReplyReader):
    def __init__(self, dialect: Dialect) -> None:
        super().__init__(dialect)
        self._head: Json = {}
        self._texts: dict[str, list[str]] = {}
        self._fields: Json = {}
        self._calls: list[_Call] = []
        self._by_index: dict[int | None, _Call] = {}
        self._finish = ""
        self._usage: Json = {}
        self._id = ""
        self._timings: Json = {}
        self._logprobs: list[TokenLogprob] = []

    def event(self, event: Json) -> None:
        self._id = as_text(event.get("id")) or self._id
        was_cut = self._finish == "length"
        error = event if event.get("error") or event.get("object") == "error" else None
        for choice in as_objects(event.get("choices"))[:1]:
            self._head = event
            self._finish = as_text(choice.get("finish_reason")).lower() or self._finish
            self._add(as_object(choice.get("delta") or choice.get("message")))
            if logprobs := choice.get("logprobs"):
                self._logprobs += read_logprobs(as_object(logprobs).get("content"))
            if choice.get("error"):
                error = error or choice
            elif self._finish in _FAILURES:
                error = error or {"error": {"message": f"the reply ended with {self._finish}"}}
        # Running totals or one final report: either way the last is the whole.
        if usage := as_object(event.get("usage") or as_object(event.get("x_groq")).get("usage")):
            self._usage, self.usage_is_final = usage, bool(self._finish or error)
        self._timings = as_object(event.get("timings")) or self._timings
        if error and was_cut and self.usage_is_final:
            self._finish = "length"  # OpenRouter can report a reply that reached its cap as an error too
        elif error:
            raise ReportedError({"error": error["error"]} if isinstance(error.get("error"), dict) else error)

    def receipt(self) -> Receipt:
        usage = chat_usage(self._usage, self._timings, reports_cost=self.dialect.reports_cost)
        return Receipt(self._id, usage, self._usage or None)

    def whole(self, body: Json) -> None:
        for choice in as_objects(body.get("choices")):
            for index, call in enumerate(as_objects(as_object(choice.get("message")).get("tool_calls"))):
                call["index"] = index
        self.event(body)
        self.ended = any(isinstance(choice.get("message"), dict) for choice in as_objects(body.get("choices")))

    def done(self) -> None:
        self.ended = True

    def _add(self, delta: Json) -> None:
        for key, value in delta.items():
            if value is None:
                continue
            self.has_output |= bool(value) and key != "role"
            if key == "content" and isinstance(value, list):
                value = "".join(as_text(part.get("text")) for part in as_objects(value))
            if key in ("content", "refusal", "reasoning_content", "reasoning"):
                self._texts.setdefault(key, []).append(as_text(value))
            elif key == "tool_calls":
                for fragment in as_objects(value):
                    self._add_call(fragment)
            elif key == "reasoning_details":
                for detail in as_objects(value):
                    _add_detail(self._fields.setdefault(key, []), detail)
            elif key == "extra_content":
                self._fields[key] = value

    def _add_call(self, fragment: Json) -> None:
        function = as_object(fragment.get("function"))
        call_id, name = as_text(fragment.get("id")), as_text(function.get("name"))
        arguments = as_arguments(function.get("arguments"))
        index = fragment["index"] if isinstance(fragment.get("index"), int) else None
        call = self._by_index.get(index)
        if call is None or call.is_followed_by(call_id, name, arguments):
            call = _Call()
            self._calls.append(call)
        self._by_index[index] = self._by_index[None] = call
        call.id = call.id or call_id
        if name != call.name:  # some servers repeat the name in each fragment
            call.name += name
        call.arguments.append(arguments)
        if fragment.get("extra_content"):
            call.extras["extra_content"] = fragment["extra_content"]

    def raw_reply(self) -> RawReply | None:
        # Without [DONE], a finish reason and then the usage are as good: nothing else could have followed.
        if not self._head or not (self.ended or self.usage_is_final):
            return None
        texts = {key: "".join(parts) for key, parts in self._texts.items()}
        text, refusal = texts.pop("content", ""), texts.pop("refusal", "")
        if not (self._finish or self._usage or self._calls or text or refusal):
            return None  # a gateway's [DONE] after a stream that never got going
        kept: Json = {}
        if fields := {key: value for key, value in texts.items() if value or key == "reasoning_content"} | self._fields:
            kept["fields"] = fields
        if any(call.extras for call in self._calls):
            kept["calls"] = [call.extras for call in self._calls]
        return RawReply(
            text=text + refusal,
            calls=[ToolCall(call.id, call.name, "".join(call.arguments)) for call in self._calls],
            stop="refused" if refusal else stop_for(self._finish),
            usage=self.receipt().usage,
            raw_usage=self._usage,
            id=self._id,
            served_model=as_text(self._head.get("model")),
            native=kept,
            reason=self._finish,
            tier=as_text(self._head.get("service_tier")),
            logprobs=self._logprobs,
        )


def _add_detail(details: list[Json], detail: Json) -> None:
    """Join the pieces in which OpenRouter streams a block of reasoning, since it wants the block back whole."""
    last = details[-1] if details else {}
    key = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(as_text(detail.get("type")))
    is_same = all(last.get(name) == detail.get(name) for name in ("type", "index"))
    if key and is_same and not last.get("signature") and detail.get("id") in (None, last.get("id")):
        joined = as_text(last.get(key)) + as_text(detail.get(key))
        last.update({name: value for name, value in detail.items() if value}, **{key: joined})
    else:
        details.append(detail)


def _probe(body: Json) -> Json:
    # The cap is for a server that would take any path for a request to generate.
    cap_field = "max_completion_tokens" if "max_completion_tokens" in body else "max_tokens"
    return {name: value for name, value in body.items() if name not in ("stream", "stream_options")} | {cap_field: 1}


async def _count_directly(post: Post, body: Json) -> object:
    return (await post("/chat/completions/input_tokens", _probe(body))).get("input_tokens")


async def _count_by_template(post: Post, body: Json) -> object:
    """Count with llama.cpp's template and tokenizer endpoints, which are beside /v1 and not under it."""
    prompt = (await post("/../apply-template", _probe(body))).get("prompt")
    if not isinstance(prompt, str):
        return None
    text = {"model": body.get("model"), "content": prompt, "add_special": True, "parse_special": True}
    tokens = (await post("/../tokenize", text)).get("tokens")
    return len(tokens) if isinstance(tokens, list) else None


CHAT = WireProtocol("/chat/completions", bearer, _body, _ChatReader, (_count_directly, _count_by_template))
