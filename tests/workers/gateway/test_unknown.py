"""Under a cap the gateway forwards only what it knows, and it knows all that the SDKs can send."""

import importlib
import typing
from dataclasses import replace

import pytest
from typing_extensions import get_type_hints, is_typeddict

from tests.workers.gateway.test_request import CHAT, HELLO, MESSAGES, MODEL, RESPONSES, request, with_part
from workers.gateway.refusal import Refusal
from workers.gateway.unbounded import RequestCheck
from workers.models.base import Dialect
from workers.models.settings import ModelSettings

SDK_REQUESTS = {
    "openai.types.chat.completion_create_params:CompletionCreateParamsStreaming": CHAT,
    "openai.types.responses.response_create_params:ResponseCreateParamsStreaming": RESPONSES,
    "openai.types.beta.response_create_params:ResponseCreateParamsStreaming": RESPONSES,
    "anthropic.types.message_create_params:MessageCreateParamsStreaming": MESSAGES,
    "anthropic.types.beta.message_create_params:MessageCreateParamsStreaming": MESSAGES,
}
# Of the SDKs' fields, those that are refused whatever they hold. A new one must be put here or in the gateway's list.
REFUSED_FIELDS = {
    *("audio", "image", "modalities", "n", "prediction", "service_tier", "speed", "billing_policy", "fallbacks"),
    *("background", "background_options", "conversation", "previous_response_id", "prompt", "resumption", "thread"),
    *("web_search_options", "multi_agent", "container", "mcp_servers", "compaction"),
}
SERVED_TOOLS = {"function", "custom", "namespace", "local_shell", "apply_patch", "bash", "text_editor", "memory"}
HOSTED_FIELDS = [
    {"multi_agent": {"enabled": True}},
    {"web_search_options": {}},
    {"enable_code_interpreter": True},
    {"extra_body": {"google": [{"googleSearch": {}}]}},
    {"reasoning": {"experimental": {"persistent": {"deadline": "24h"}}}},
]


def refusal(given, **settings):
    try:
        RequestCheck((), **settings).hidden(given, MODEL)
    except Refusal as refused:
        return str(refused)
    return ""


def types_in(hint):
    """The value of `type` in each member of a union."""
    if is_typeddict(hint):
        return types_in(get_type_hints(hint).get("type"))
    if typing.get_origin(hint) is typing.Literal:
        return set(typing.get_args(hint))
    return set().union(*map(types_in, typing.get_args(hint)))


def adding(change, tool):
    return {"type": "configuration_update", "tools": {change: [{"definition": tool}]}}


@pytest.mark.parametrize("name", SDK_REQUESTS)
def test_every_field_tool_and_item_of_the_sdks_is_served_or_refused_for_a_reason(name):
    wire, (module, _, params) = SDK_REQUESTS[name], name.partition(":")
    hints = get_type_hints(getattr(importlib.import_module(module), params))
    fields = hints.keys() - {"messages", "input", "model", "tools", "betas"}  # `betas` becomes a header
    by_field = {field: refusal(request(wire, **{field: 2})) for field in fields}
    by_tool = {kind: refusal(request(wire, tools=[{"type": kind}])) for kind in types_in(hints["tools"])}
    by_item = {kind: refusal(request(wire, {"type": kind})) for kind in types_in(hints.get("input"))}

    assert {field for field, why in by_field.items() if why} == REFUSED_FIELDS & fields
    assert by_tool and all(bool(why) != (kind.rstrip("_0123456789") in SERVED_TOOLS) for kind, why in by_tool.items())
    assert wire != RESPONSES or (by_item["mcp_call"] and not by_item["function_call_output"])
    assert not [why for why in (by_field | by_tool | by_item).values() if "not known" in why]


@pytest.mark.parametrize(
    "given",
    [
        request(CHAT, novelty={"enabled": True}),
        request(CHAT, novelty=False),
        request(RESPONSES, {"type": "novelty"}),
        request(RESPONSES, tools=[{"type": "novelty", "execution": "client"}]),
        request(RESPONSES, adding("add", {"type": "novelty"})),
        request(CHAT, tools=[{"novelty": {}}]),
        request(CHAT, tools=["novelty"]),
        request(MESSAGES, with_part(type="novelty")),
    ],
)
def test_what_is_not_known_is_refused_by_name_unless_it_is_allowed_or_there_is_no_cap(given):
    assert "`--allow novelty`" in refusal(given, allowed=["other"]) and "`allow: [novelty]`" in refusal(given)
    assert refusal(given, allowed=["novelty"]) == refusal(given, capped=False) == ""


@pytest.mark.parametrize(
    ("given", "name"),
    [
        (request(RESPONSES, multi_agent={"enabled": True}), "multi_agent"),
        (request(RESPONSES, adding("add", {"type": "web_search"}), HELLO), "web_search"),
        (request(RESPONSES, adding("replace", {"type": "mcp"}), HELLO), "mcp"),
        (request(CHAT, tools=[{"googleSearch": {}}]), "googleSearch"),
        (request(CHAT, tools=[{"name": "mine", "codeExecution": {}}]), "codeExecution"),
    ],
)
def test_hosted_work_is_refused_even_if_it_is_allowed(given, name):
    assert f"`{name}`" in refusal(given, allowed=[name])


@pytest.mark.parametrize("fields", HOSTED_FIELDS, ids=str)
def test_model_parameters_refuses_the_same_hosted_work(fields):
    assert "cannot be bounded" in refusal(request(RESPONSES, **fields))
    with pytest.raises(ValueError, match="parameters"):
        ModelSettings(provider="openai", parameters=fields)


@pytest.mark.parametrize(
    "given",
    [
        request(CHAT, provider={"max_price": {"prompt": 1}}, usage={"include": True}, reasoning={"effort": "low"}),
        request(CHAT, top_k=4, min_p=0.1, cache_prompt=True, chat_template_kwargs={"enable_thinking": False}),
        request(CHAT, extra_body={"google": {"thinking_config": {"thinking_budget": 9}}}, options={"num_ctx": 9}),
        request(MESSAGES, tools=[{"name": "read", "input_schema": {}, "cache_control": {"type": "ephemeral"}}]),
        request(RESPONSES, adding("add", {"type": "function", "name": "read"}), HELLO),
    ],
)
def test_the_fields_of_the_presets_servers_and_the_agents_own_tools_pass(given):
    assert refusal(given) == ""


def test_an_agent_may_narrow_a_routers_choice_of_hosts_but_not_widen_it():
    ours = {"require_parameters": True, "data_collection": "allow", "max_price": {"prompt": 3, "completion": 15}}
    private = {"zdr": True, "data_collection": "deny", "only": ["a"]}
    asked = private | {"require_parameters": False, "max_price": {"prompt": 1, "completion": 99}}
    sent = request(CHAT, provider=asked).for_provider(replace(MODEL, dialect=Dialect(fields={"provider": ours})), 9)
    assert sent["provider"] == private | {"require_parameters": True, "max_price": {"prompt": 1, "completion": 15}}
    assert ours["max_price"]["prompt"] == 3
