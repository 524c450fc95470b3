"""Reads the items of an agent's history, whose shapes the three protocols mostly share."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from workers.models.messages import Json, Message, ToolCall
from workers.models.wire.jsontext import as_arguments, as_object, as_objects, as_text

CLIPPED = "\n[The rest was cut to fit the budget.]"
_TEXT_KEYS = ("content", "output", "text")


def kind_of(item: Json) -> str:
    return as_text(item.get("type"))


def is_from_model(item: Json) -> bool:
    return item.get("role") == "assistant" or kind_of(item) == "reasoning" or kind_of(item).endswith("_call")


def parts_of(item: Json) -> Iterator[Json]:
    """The typed parts of an item's content, and the parts inside those."""
    for key in ("content", "output"):
        if isinstance(value := item.get(key), list):
            for part in as_objects(value):
                yield part
                if "content" in part:
                    yield from parts_of(part)


def tools_of(holder: Json) -> Iterator[Json]:
    """The tools that a request, an item or a namespace defines. One that is added later is wrapped."""
    tools = holder.get("tools") or []
    if isinstance(tools, dict) and kind_of(holder) == "configuration_update":
        for change in tools.keys() - {"remove"}:
            yield from tools_of({"tools": tools[change]})
        return
    for tool in tools if isinstance(tools, list) else [tools]:
        if not isinstance(tool, dict):
            yield {"type": str(tool)}
        elif tool.keys() == {"definition"} or kind_of(tool) == "tool_definition":
            yield as_object(tool.get("definition"))
        elif tool.keys() != {"reference"} and kind_of(tool) != "tool_reference":
            yield tool


def text_of(content: object) -> str:
    if isinstance(content, str):
        return content
    return "\n".join(filter(None, (as_text(part.get("text")) for part in as_objects(content))))


def messages_of(item: Json) -> list[Message]:
    """An item as the transcript keeps it. One message of Anthropic's may hold several tool results."""
    kind, content = kind_of(item), item.get("content")
    if kind.endswith("_output"):
        return [Message("tool", text_of(item.get("output")), call_id=as_text(item.get("call_id")))]
    if item.get("role") in ("tool", "function"):
        return [Message("tool", text_of(content), call_id=as_text(item.get("tool_call_id")))]
    if is_from_model(item):
        text, calls = text_of(content), tuple(_calls_of(item))
        return [Message("assistant", text, calls)] if text or calls else []
    results = [
        Message(
            "tool", text_of(p.get("content")), call_id=as_text(p.get("tool_use_id")), is_error=bool(p.get("is_error"))
        )
        for p in as_objects(content)
        if kind_of(p) == "tool_result"
    ]
    return [*results, Message("user", text)] if (text := text_of(content)) else results


def _calls_of(item: Json) -> Iterator[ToolCall]:
    chat = [{**call, **as_object(call.get("function"))} for call in as_objects(item.get("tool_calls"))]
    blocks = [part for part in as_objects(item.get("content")) if kind_of(part) == "tool_use"]
    for call in [item] if kind_of(item).endswith("_call") else chat + blocks:
        arguments = as_arguments(call.get("arguments") or call.get("input"))
        yield ToolCall(as_text(call.get("call_id") or call.get("id")), as_text(call.get("name")), arguments)


def unmarked(item: Json) -> Json:
    """An item without its cache markers. To carry one a text is wrapped in a block, so a lone block is unwrapped."""
    plain = {key: value for key, value in item.items() if key != "cache_control"}
    if isinstance(content := plain.get("content"), list):
        parts = [unmarked(part) if isinstance(part, dict) else part for part in content]
        is_lone_text = (
            len(parts) == 1 and as_object(parts[0]).keys() == {"type", "text"} and kind_of(parts[0]) == "text"
        )
        plain["content"] = parts[0]["text"] if is_lone_text else parts
    return plain


def clipped(value: Any, longest: int) -> Any:
    """An item, or a part of one, with each of its texts cut to so many characters."""
    if isinstance(value, str):
        return value if len(value) <= longest + len(CLIPPED) else value[:longest] + CLIPPED
    if isinstance(value, list):
        return [clipped(part, longest) for part in value]
    if isinstance(value, dict):
        return {key: clipped(inner, longest) if key in _TEXT_KEYS else inner for key, inner in value.items()}
    return value
