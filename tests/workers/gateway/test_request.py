"""What the gateway reads from a request, refuses in it and changes in it."""

import json
from dataclasses import replace

import pytest

from budgets import Usage
from workers.gateway.downstream import without_usage
from workers.gateway.input_bounds import Exchange, InputBounds
from workers.gateway.last_turn import LastTurn
from workers.gateway.refusal import Refusal
from workers.gateway.request import AgentRequest
from workers.gateway.unbounded import Hidden, RequestCheck
from workers.models.base import Dialect, Model
from workers.models.exchange import whole_events
from workers.models.messages import Message, Reply, ToolCall

CHAT, RESPONSES, MESSAGES = "openai-chat", "openai-responses", "anthropic"
HELLO = {"role": "user", "content": "Hello."}
MODEL = Model("openai", "m", CHAT, "http://127.0.0.1/v1", None, None, 4096, 1024, None)


def request(wire, *items, **fields):
    body = {"model": "m", "input" if wire == RESPONSES else "messages": list(items or [HELLO]), **fields}
    return AgentRequest.parse(wire, json.dumps(body).encode(), {})


def defined(tool):
    return {"type": "tool_definition", "definition": tool}


def with_part(**part):
    return {"role": "user", "content": [part]}


@pytest.mark.parametrize(
    ("given", "named"),
    [
        (request(RESPONSES, tools=[{"type": "web_search"}]), "web_search"),
        (request(RESPONSES, {"type": "additional_tools", "tools": [{"type": "mcp"}]}), "mcp"),
        (request(RESPONSES, tools=[{"type": "namespace", "tools": [{"type": "file_search"}]}]), "file_search"),
        (request(RESPONSES, tools=[{"type": "shell", "environment": {"type": "container_auto"}}]), "shell"),
        (request(MESSAGES, tools=[{"type": "web_search_20250305", "name": "web_search"}]), "web_search"),
        (request(CHAT, web_search_options={}), "web_search_options"),
        (request(MESSAGES, mcp_servers=[{"url": "x"}]), "mcp_servers"),
        (request(RESPONSES, conversation="conv_1"), "conversation"),
        (request(RESPONSES, {"type": "item_reference", "id": "msg_1"}), "item_reference"),
        (request(RESPONSES, {"id": "msg_1"}), "by its id"),
        (request(RESPONSES, {"type": "reasoning", "id": "rs_elsewhere"}), "by its id"),
        (request(RESPONSES, background=True), "background"),
        (request(RESPONSES, context_management=[{"type": "compaction"}]), "compaction"),
        (request(MESSAGES, context_management={"edits": [{"type": "compact_20260112"}]}), "compaction"),
        (request(RESPONSES, reasoning={"mode": "pro"}), "reasoning.mode"),
        (request(CHAT, service_tier="priority"), "priority"),
        (request(MESSAGES, speed="fast"), "fast"),
        (request(MESSAGES, with_part(type="text", text="a", cache_control={"ttl": "1h"})), "cache"),
        (request(RESPONSES, prompt_cache_options={"ttl": "12h"}), "cache"),
        (request(CHAT, n=2), "`n`"),
        (request(CHAT, n_predict=-1), "n_predict"),
        (request(CHAT, models=["a", "b"]), "models"),
        (request(CHAT, modalities=["text", "audio"]), "modalities"),
        (request(CHAT, with_part(type="image_url", image_url={"url": "x"})), "image_url"),
        (request(RESPONSES, with_part(type="input_audio")), "input_audio"),
        (request(RESPONSES, with_part(type="input_file", file_url="http://127.0.0.1/a.pdf")), "input_file"),
        (request(MESSAGES, with_part(type="tool_addition", tool=defined({"type": "web_search_2"}))), "web_search"),
        (request(MESSAGES, with_part(type="tool_addition", tool={"type": "mcp_toolset_reference"})), "mcp"),
    ],
)
def test_what_cannot_be_bounded_is_refused_by_name(given, named):
    with pytest.raises(Refusal, match="cannot be bounded") as refused:
        RequestCheck(()).hidden(given, MODEL)
    assert named in str(refused.value) and refused.value.status == 400


@pytest.mark.parametrize(
    "given",
    [
        request(CHAT, n=1, service_tier="auto", modalities=["text"], audio=None, reasoning_effort="low", stop=["a"]),
        request(CHAT, tools=[{"type": "function", "function": {"parameters": {"properties": {"n": {}, "mode": {}}}}}]),
        request(CHAT, {"role": "user", "content": '{"cache_control":{"ttl":"1h"}}'}),
        request(RESPONSES, {"type": "reasoning", "id": "rs_1"}, reasoning={"effort": "low"}, background=False),
        request(MESSAGES, context_management={"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]}),
        request(MESSAGES, with_part(type="text", text="a", cache_control={"type": "ephemeral", "ttl": "5m"})),
        request(RESPONSES, {"type": "agent_message", "content": [{"type": "encrypted_content"}]}),
        request(MESSAGES, with_part(type="tool_removal", tool={"type": "tool_reference", "name": "t"})),
    ],
)
def test_what_is_bounded_by_its_bytes_passes(given):
    assert RequestCheck({"rs_1"}).hidden(given, MODEL) == Hidden(0, [0], 0)


@pytest.mark.parametrize(
    "payload",
    [
        b"",
        b"[]",
        b"{}",
        b'{"messages": []}',
        b'{"messages": ["a"]}',
        b'{"messages": [{}], "max_tokens": -1}',
        b"[" * 9999,
    ],
)
def test_a_malformed_body_is_refused(payload):
    with pytest.raises(Refusal, match="malformed"):
        AgentRequest.parse(CHAT, payload, {})


def test_the_cap_goes_under_the_name_that_the_server_obeys_and_the_tier_is_pinned():
    model = replace(MODEL, dialect=Dialect(fields={"service_tier": "default", "temperature": 0}))
    sent = request(CHAT, max_completion_tokens=9000, service_tier="auto", stream=True).for_provider(model, 5000)
    expected = {"max_tokens": 5000, "service_tier": "default", "stream_options": {"include_usage": True}}
    assert sent == {"model": "m", "messages": [HELLO], "stream": True} | expected


@pytest.mark.parametrize(("wire", "none"), [(CHAT, "none"), (RESPONSES, "none"), (MESSAGES, {"type": "none"})])
def test_a_last_turn_only_appends(wire, none):
    given = request(wire, HELLO, {"role": "assistant", "content": "Hi."}, tools=[{"name": "t"}], tool_choice="auto")
    usual = given.for_provider(MODEL, 100)
    last = LastTurn("Stop.").applied_to(usual, given, MODEL)
    history = "input" if wire == RESPONSES else "messages"
    assert last == usual | {history: [*given.items, {"role": "user", "content": "Stop."}], "tool_choice": none}


def test_a_request_that_extends_a_settled_one_is_bounded_by_its_tokens():
    long, said = {"role": "user", "content": "word " * 10_000}, "text " * 2000
    marked = {"role": "user", "content": [{"type": "text", "text": "a", "cache_control": {"type": "ephemeral"}}]}
    first, bounds = request(MESSAGES, long, marked), InputBounds()
    assert bounds.size(first, "m", None, 0).bound > 50_000
    bounds.learn(first, "m", 10_000)
    exchange = Exchange(
        first, Reply(Message("assistant", said, (ToolCall("1", "t", "{}"),)), usage=Usage()), "m", Usage(10_000, 2000)
    )
    items = long, {"role": "user", "content": "a"}, {"role": "assistant", "content": said}, HELLO

    assert 12_000 < bounds.size(request(MESSAGES, *items), "m", exchange, 0).bound < 12_200
    assert 10_000 < bounds.size(request(MESSAGES, long, HELLO), "m", None, 0).bound < 10_100
    forged = request(MESSAGES, *items[:2], {"role": "assistant", "content": "1234 " * 2000}, HELLO)
    assert bounds.size(forged, "m", exchange, 0).bound > 20_000
    assert bounds.size(request(MESSAGES, *items, system="Other."), "m", exchange, 0).bound > 60_000
    assert bounds.size(request(MESSAGES, *items), "another", exchange, 0).bound > 60_000


def test_reasoning_that_is_sent_back_is_bounded_by_what_it_was_billed():
    first, bounds = request(RESPONSES), InputBounds()
    bounds.learn(first, "m", 100)
    thought = {"type": "reasoning", "encrypted_content": "short"}
    exchange = Exchange(first, Reply(Message("assistant", native={RESPONSES: [thought]})), "m", Usage(100, 9000))
    assert bounds.size(request(RESPONSES, HELLO, thought), "m", exchange, 9000).bound > 9100
    assert (
        bounds.size(request(RESPONSES, {"role": "user", "content": "Edited."}, thought), "m", None, 9000).bound > 9100
    )


def test_the_usage_event_is_taken_out_however_the_stream_is_split():
    kept = b'data: {"choices": [{"delta": {}}], "usage": null}\n\n', b"data: [DONE]\n\n"
    stream = kept[0] + b'data: {"choices": [], "usage": {"prompt_tokens": 1}}\n\n' + kept[1]
    for at in range(len(stream)):
        events, rest = whole_events(stream[:at])
        assert without_usage(events) + without_usage(rest + stream[at:]) == b"".join(kept)
