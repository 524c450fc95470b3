"""Refuses a request whose cost has no bound, and sizes what a bounded one is billed for beyond its text."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from budgets.bounds import HIDDEN_PROMPT
from workers.gateway import media
from workers.gateway.items import kind_of, parts_of, tools_of
from workers.gateway.recent import Recent
from workers.gateway.refusal import Refusal, ThreadNotKept
from workers.gateway.request import AgentRequest
from workers.models.base import CAP_FIELDS, Model, Wire
from workers.models.extras import unbounded_parameter
from workers.models.messages import Json
from workers.models.wire.jsontext import as_object, as_objects, as_text

BUILT_IN_TOOL_TOKENS = 2000  # the provider's own definition of a tool that the agent runs

_SERVER_STATE = "refers to something that the provider keeps, whose size is unknown. Send the whole history"
_DEARER = "is billed at a higher rate than the model's price allows for"

# Fields that are looked into below, or cannot raise the bill. The SDKs' come first, and then other servers' own.
_KNOWN_FIELDS = re.compile(
    "|".join(CAP_FIELDS) + r"|model|messages|input|system|instructions|stream|stream_options|include|truncation|store"
    r"|tools|functions|tool_choice|function_call|parallel_tool_calls|max_tool_calls|context_management"
    r"|response_format|output_format|output_config|text|verbosity|thinking|reasoning_effort|moderation|diagnostics"
    r"|temperature|top_[pka]|seed|stop|stop_sequences|(frequency|presence)_penalty|logit_bias|(top_)?logprobs"
    r"|cache_control|prompt_cache_(key|options|retention)|inference_geo|server_timeout_minutes|fallback_credit_token"
    r"|(client_)?metadata|user|safety_identifier|user_profile_id|workspace_id|access_programs|storage_routing"
    r"|provider|usage|session_id|trace|debug|include_reasoning|user_security_context|safety_settings"
    r"|min_p|typical_p|top_n_sigma|(repetition|repeat|length)_penalty|repeat_last_n|(mirostat|dry|xtc|dynatemp)\w*"
    r"|samplers|min_keep|n_probs|grammar|json_schema|structured_outputs|guided_\w+|chat_template_kwargs|cache_prompt"
    r"|cache_salt|id_slot|timings_per_token|stop_token_ids|bad_words|skip_special_tokens|include_stop_str_in_output"
    r"|add_generation_prompt|continue_final_message|return_token_ids|request_id|keep_alive|think|enable_thinking"
    r"|thinking_budget|reasoning_(format|budget)|promptCacheKey|reasoningSummary|textVerbosity"
)
_EMBEDDING_FIELDS = frozenset({"dimensions", "encoding_format", "input_type", "output_dimension", "truncate"})
_FIELD_GROUPS = ("reasoning", "extra_body", "options")  # known, if what they hold passes the rule for parameters
_HARMLESS_VALUES: dict[str, Collection[object]] = {
    "n": [1],
    "service_tier": ["auto", "default", "flex", "standard_only"],
    "speed": ["standard"],
    "modalities": [["text"]],
    "multi_agent": [{"enabled": False}],
    "thread": [{"type": "create"}],  # it has the whole history, and is sent on without this field
}
_PLAIN_TOOLS = ("function", "custom", "namespace")
_PLAIN_TOOL_KEYS = frozenset(
    {"type", "name", "description", "function", "parameters", "input_schema", "input_examples", "strict"}
    | {"cache_control", "defer_loading", "allowed_callers", "eager_input_streaming"}
)
_BUILT_IN_TOOLS = re.compile(r"(bash|text_editor|memory)_\d+|local_shell|apply_patch")
_KNOWN_ITEMS = re.compile(
    r"(function|custom_tool|local_shell|shell|apply_patch)_call(_output)?|tool_search_(call|output)"
    r"|agent_message|additional_tools|configuration_update|current_time_reminder|reasoning_deadline"
)
_TEXT_PARTS = frozenset(
    {"text", "input_text", "output_text", "reasoning_text", "summary_text", "refusal"}
    | {"thinking", "redacted_thinking", "tool_use", "tool_result", "tool_reference", "search_result"}
    | {"document", "tool_addition", "tool_removal", "encrypted_content"}  # a cipher is longer than its text
)
# Types of tools, items and content that no `allow` lets through, and why.
_REFUSED_TYPES = {
    r"item_reference|compaction.*|container_upload": _SERVER_STATE,
    r".*(image|audio|video|computer|browser).*|(input_)?file|document": "is media, whose tokens cannot be known ahead",
    r".*(search|web_fetch).*|(code_|mcp|advisor|program|multi_agent|clock|wait_|server_tool).*|shell|.*_tool_result": (
        "runs at the provider, which bills whatever it reads. Turn it off"
    ),
}
_LONG_CACHE = re.compile(rb'"(?:cache_control|prompt_cache_\w+)":\{[^{}]*"ttl":"(?!5m"|30m")')


class Hidden(NamedTuple):
    """The input tokens of a request that its bytes do not cover."""

    head: int = 0
    items: Sequence[int] = ()
    changing: int = 0  # of images by address, which an earlier bill does not cover either


class RequestCheck:
    """Checks the requests of one run. Under a cap, what it does not know is refused unless it is `allowed` by name."""

    def __init__(self, known_reasoning: Collection[str], allowed: Collection[str] = (), capped: bool = True) -> None:
        """`known_reasoning` has the ids of the reasoning items that came through the gateway."""
        self._known_reasoning, self._allowed, self._capped = known_reasoning, allowed, capped
        # By the hash of each head and item, since every request repeats them.
        self._heads: Recent[int, int] = Recent()
        self._items: Recent[tuple[int, str], tuple[int, int]] = Recent()

    def hidden(self, request: AgentRequest, model: Model) -> Hidden:
        """Raises Refusal if the request's tokens or their price can have no bound."""
        self._check_fields(request.body)
        if (head := self._heads.get(request.head_hash)) is None:
            _check_cache(request.head)
            head = self._heads[request.head_hash] = self._tools_tokens(request.body)
        sizes = []
        for item, item_hash, encoded in zip(request.items, request.item_hashes, request.encoded, strict=True):
            if b'"ttl"' in encoded:  # the hash leaves cache markers out
                _check_cache(encoded)
            if (size := self._items.get((item_hash, model.name))) is None:
                size = self._items[item_hash, model.name] = self._item_tokens(item, model, request.wire)
            sizes.append(size)
        return Hidden(head, [fixed for fixed, _ in sizes], sum(changing for _, changing in sizes))

    def check_embedding(self, body: Json) -> None:
        for name in body.keys() - _EMBEDDING_FIELDS:
            self._check_fields({name: body[name]})

    def _item_tokens(self, item: Json, model: Model, wire: Wire) -> tuple[int, int]:
        """Those that a bill for this item covers from then on, and those that it does not."""
        self._check_item(item)
        fixed, changing = self._tools_tokens(item), 0
        for part in parts_of(item):
            if not media.is_medium(part):
                fixed += self._part_tokens(part)
            elif not media.may_change(part):
                fixed += media.most_tokens(part, model, wire)
            elif (tokens := media.most_tokens(part, model, wire)) == media.MUST_BE_COUNTED and self._capped:
                raise _refusal(
                    f"the `{kind_of(part)}` that is given by its address", "has no known size. Send its data"
                )
            else:
                changing += tokens
        return fixed, changing

    def _check_fields(self, body: Json) -> None:
        for name, value in body.items():
            if _KNOWN_FIELDS.fullmatch(name) or value is None or value in _HARMLESS_VALUES.get(name, ()):
                continue
            if name in ("service_tier", "speed"):
                raise _refusal(f"`{name}: {value}`", _DEARER)
            if name == "previous_response_id" and isinstance(value, str):
                continue  # the input bound knows which responses came through the gateway
            if name == "thread":
                raise ThreadNotKept
            if name in ("conversation", "prompt"):
                raise _refusal(f"`{name}`", _SERVER_STATE)
            if name == "reasoning":
                value = {key: inner for key, inner in as_object(value).items() if inner != "standard"}
            if value is False or value == []:
                if unbounded_parameter({name: None}):  # known, and turned off
                    continue
            else:
                _check_parameter(name, None if name in self._allowed else value)
            if name not in _FIELD_GROUPS:
                self._check_unknown("the field", name)
        management = body.get("context_management")
        for edit in as_objects(management) + as_objects(as_object(management).get("edits")):
            if not kind_of(edit).startswith("clear_"):
                raise _refusal("compaction by the provider", "makes calls of its own. Let the agent compact")

    def _tools_tokens(self, holder: Json) -> int:
        return sum(map(self._tool_tokens, tools_of(holder)))

    def _tool_tokens(self, tool: Json) -> int:
        kind = kind_of(tool)
        if kind in _PLAIN_TOOLS:
            return self._tools_tokens(tool)
        if not kind:  # the agent's own, or a provider's that is named by a key, as in {"googleSearch": {}}
            for key in (others := tool.keys() - _PLAIN_TOOL_KEYS):
                _check_parameter(key, None)
                self._check_unknown("the tool", key)
            return BUILT_IN_TOOL_TOKENS * len(others)
        runs_here = tool.get("execution") == "client" or kind_of(as_object(tool.get("environment"))) == "local"
        if not (_BUILT_IN_TOOLS.fullmatch(kind) or (runs_here and kind in ("shell", "tool_search"))):
            self._check_type("the tool", kind)
        return BUILT_IN_TOOL_TOKENS

    def _check_item(self, item: Json) -> None:
        kind = kind_of(item)
        if kind in ("", "message"):
            if item.get("audio") or ("role" not in item and "id" in item):
                raise _refusal("an item that is given by its id", _SERVER_STATE)
        elif kind == "reasoning":
            is_whole = item.get("encrypted_content") or item.get("content")
            if not (is_whole or as_text(item.get("id")) in self._known_reasoning):
                raise _refusal("reasoning that is given by its id", _SERVER_STATE)
        elif not _KNOWN_ITEMS.fullmatch(kind):
            self._check_type("the item", kind)

    def _part_tokens(self, part: Json) -> int:
        kind = kind_of(part)
        if not kind:
            for key in part.keys() - {"text", "stdout", "stderr", "outcome"}:
                self._check_type("the content", key)
        elif kind not in _TEXT_PARTS:
            self._check_type("the content", kind)
        # The first tool that is added brings the provider's prompt on the use of tools with it.
        return self._tools_tokens({"tools": part.get("tool")}) + HIDDEN_PROMPT * (kind == "tool_addition")

    def _check_type(self, what: str, kind: str) -> None:
        for pattern, why in _REFUSED_TYPES.items():
            if re.fullmatch(pattern, kind):
                raise _refusal(f"{what} `{kind}`", why)
        self._check_unknown(what, kind)

    def _check_unknown(self, what: str, name: str) -> None:
        if self._capped and name not in self._allowed:
            name = name[:80]
            raise _refusal(
                f"{what} `{name}`",
                "is not known to the gateway. If it adds nothing to the bill, give `exec` the flag "
                f"`--allow {name}`, or the task's `agent` the key `allow: [{name}]`",
            )


def is_edited_by_server(request: AgentRequest) -> bool:
    """Whether the provider may drop part of the history, so that its count says nothing of a later request."""
    edits = as_objects(as_object(request.body.get("context_management")).get("edits"))
    return request.body.get("truncation") == "auto" or any(edit.get("keep") != "all" for edit in edits)


def unsized(request: AgentRequest, model: Model) -> Refusal:
    """Why a request that needed a count, or a response that we know, cannot be sent."""
    if not any(map(media.is_in, request.items)):
        return _refusal(f"`previous_response_id` is no response of {model.name} in this run, so it", _SERVER_STATE)
    if not all(media.is_image(p) for item in request.items for p in parts_of(item) if media.is_medium(p)):
        return _refusal(
            "a PDF or a file", "must be counted by the provider, which did not count this one. Send its text"
        )
    return _refusal(
        f"an image for {model.name}", "has no known size. Give the most that one costs as `model.image_tokens`"
    )


def _check_cache(encoded: bytes) -> None:
    if _LONG_CACHE.search(encoded):
        raise _refusal("a cache that lasts longer than the default", _DEARER)


def _check_parameter(name: str, value: object) -> None:
    if found := unbounded_parameter({name: value}):
        path, reason = found
        raise _refusal(f"`{path}`", reason.partition(". ")[0])  # what follows is advice for a task file


def _refusal(what: str, why: str) -> Refusal:
    return Refusal(f"the cost of this request cannot be bounded: {what[:200]} {why}.", "unbounded_request")
