"""Refuses a request whose cost has no bound, and sizes what a bounded one is billed for beyond its text."""

from __future__ import annotations

import re
from collections.abc import Collection

from workers.gateway.items import kind_of, parts_of
from workers.gateway.refusal import Refusal
from workers.gateway.request import CAP_FIELDS, AgentRequest
from workers.messages import Json
from workers.models.extras import unbounded_parameter
from workers.models.wire.jsontext import as_object, as_objects, as_text

CLAUDE_IMAGE_TOKENS = 4784  # the most that any image costs, since Anthropic scales larger ones down
BUILT_IN_TOOL_TOKENS = 2000  # the provider's own definition of a tool that the agent runs

_SERVER_STATE = "refers to something that the provider keeps, whose size is unknown. Send the whole history"
_DEARER = "is billed at a higher rate than the model's price allows for"

# Fields that are looked into below or cannot raise the bill. Any other must pass the rule for `model.parameters`.
_KNOWN_FIELDS = frozenset(
    {*CAP_FIELDS, "model", "messages", "input", "system", "instructions", "stream", "stream_options", "include"}
    | {"tools", "functions", "tool_choice", "function_call", "parallel_tool_calls", "thinking", "truncation"}
    | {"response_format", "output_format", "output_config", "text", "cache_control", "context_management"}
    | {"metadata", "client_metadata", "store", "temperature", "top_p", "prompt_cache_key", "prompt_cache_options"}
)
_HARMLESS_VALUES: dict[str, Collection[object]] = {
    "n": [1],
    "service_tier": ["auto", "default", "flex", "standard_only"],
    "speed": ["standard"],
    "modalities": [["text"]],
}
_PLAIN_TOOLS = ("", "function", "custom", "namespace")
_BUILT_IN_TOOLS = re.compile(r"(bash|text_editor|memory)_\d+|local_shell|apply_patch")
_TEXT_PARTS = frozenset(
    {"text", "input_text", "output_text", "reasoning_text", "summary_text", "refusal"}
    | {"thinking", "redacted_thinking", "tool_use", "tool_result", "tool_reference", "search_result"}
)
_STORED_ITEMS = re.compile(r"item_reference|compaction.*|mcp_.*|(web_search|file_search|code_interpreter)_call")
_SEARCHING_MODELS = re.compile(r":online|-search-(preview|api)|deep-research|(^|/)sonar")
_MEDIA_ITEMS = ("computer_call_output", "image_generation_call")
_LONG_CACHE = re.compile(rb'"(?:cache_control|prompt_cache_\w+)":\{[^{}]*"ttl":"(?!5m"|30m")')


def hidden_tokens(
    request: AgentRequest, known_reasoning: Collection[str], checked: dict[int, int] | None = None
) -> int:
    """The input tokens that the request's bytes do not cover. Raises Refusal if they or its price have no bound.

    `known_reasoning` has the ids of the reasoning items that came through the gateway. `checked` remembers the hidden
    tokens of each item and head by its hash, since an agent sends them all again with each request.
    """
    checked = {} if checked is None else checked
    _check_fields(request)
    if any(b'"ttl"' in part and _LONG_CACHE.search(part) for part in (request.head, *request.encoded)):
        raise _refusal("a cache that lasts longer than the default", _DEARER)
    if request.head_hash not in checked:
        tools = as_objects(request.body.get("tools"))
        checked[request.head_hash] = sum(map(_tool_tokens, tools))
    tokens, is_claude = checked[request.head_hash], request.wire == "anthropic" and "claude" in request.model
    for item, item_hash in zip(request.items, request.item_hashes, strict=True):
        if (item_tokens := checked.get(key := item_hash + is_claude)) is None:
            _check_item(item, known_reasoning)
            item_tokens = sum(map(_tool_tokens, as_objects(item.get("tools"))))
            item_tokens = checked[key] = item_tokens + sum(_part_tokens(part, is_claude) for part in parts_of(item))
        tokens += item_tokens
    return tokens


def is_edited_by_server(request: AgentRequest) -> bool:
    """Whether the provider may drop part of the history, so that its count says nothing of a later request."""
    edits = as_objects(as_object(request.body.get("context_management")).get("edits"))
    return request.body.get("truncation") == "auto" or any(edit.get("keep") != "all" for edit in edits)


def _check_fields(request: AgentRequest) -> None:
    if _SEARCHING_MODELS.search(request.model):
        raise _refusal(f"the model {request.model}", "searches the web, and bills whatever it reads")
    body = request.body
    for name in body.keys() - _KNOWN_FIELDS:
        if (value := body[name]) in (None, False, []) or value in _HARMLESS_VALUES.get(name, ()):
            continue
        if name in ("service_tier", "speed"):
            raise _refusal(f"`{name}: {value}`", _DEARER)
        if name in ("previous_response_id", "conversation", "prompt"):
            raise _refusal(f"`{name}`", _SERVER_STATE)
        if name == "reasoning":
            value = {key: inner for key, inner in as_object(value).items() if inner != "standard"}
        if found := unbounded_parameter({name: value}):
            path, reason = found
            raise _refusal(f"`{path}`", reason.partition(". ")[0])  # what follows is advice for a task file
    management = body.get("context_management")
    for edit in as_objects(management) + as_objects(as_object(management).get("edits")):
        if not kind_of(edit).startswith("clear_"):
            raise _refusal("compaction by the provider", "makes calls of its own. Let the agent compact")


def _tool_tokens(tool: Json) -> int:
    kind = kind_of(tool)
    if kind in _PLAIN_TOOLS:
        return sum(map(_tool_tokens, as_objects(tool.get("tools"))))
    runs_here = tool.get("execution") == "client" or kind_of(as_object(tool.get("environment"))) == "local"
    if runs_here or _BUILT_IN_TOOLS.fullmatch(kind):
        return BUILT_IN_TOOL_TOKENS
    raise _refusal(f"the tool `{kind}`", "runs at the provider, which bills whatever it reads. Turn it off")


def _check_item(item: Json, known_reasoning: Collection[str]) -> None:
    kind = kind_of(item)
    if kind in ("", "message"):
        if item.get("audio") or ("role" not in item and "id" in item):
            raise _refusal("an item that is given by its id", _SERVER_STATE)
    elif kind == "reasoning":
        if not (item.get("encrypted_content") or item.get("content") or as_text(item.get("id")) in known_reasoning):
            raise _refusal("reasoning that is given by its id", _SERVER_STATE)
    elif kind in _MEDIA_ITEMS:
        raise _refusal(f"`{kind}`", "is media, whose tokens cannot be known beforehand")
    elif _STORED_ITEMS.fullmatch(kind):
        raise _refusal(f"`{kind}`", _SERVER_STATE)


def _part_tokens(part: Json, is_claude: bool) -> int:
    kind = kind_of(part)
    if kind in _TEXT_PARTS or (kind == "document" and kind_of(as_object(part.get("source"))) == "text"):
        return 0
    if kind == "image" and is_claude:
        return CLAUDE_IMAGE_TOKENS
    if not kind and part.keys() <= {"text", "stdout", "stderr", "outcome"}:
        return 0
    raise _refusal(f"content of the type `{kind}`", "is not text, so its tokens cannot be known beforehand")


def _refusal(what: str, why: str) -> Refusal:
    return Refusal(f"the cost of this request cannot be bounded: {what[:200]} {why}.", "unbounded_request")
