"""What is read from a reply, and how it goes back."""

import json
from dataclasses import replace

import pytest

from tests.workers.models.canned import (
    PROTOCOLS,
    answered,
    anthropic,
    ask,
    called,
    chat,
    fragment,
    http,
    reply_of,
    responses,
    said,
    sse,
    talking,
    text_block,
    tool_block,
)
from workers.models.base import ModelError
from workers.models.messages import Instruction, Message, ToolCall

SIGNED = {"type": "thinking", "thinking": "", "signature": "c2ln"}
REASONING = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "c2VjcmV0"}


async def round_trip(provider, stream, **changes):
    """A reply, and the body of the request that follows it."""
    async with talking(provider, sse(stream)) as (client, server):
        reply = await client.send(ask())
        await client.send(answered(replace(reply, message=replace(reply.message, **changes))))
    return reply, server.body


async def sent(provider, request, **settings):
    async with talking(provider, sse(reply_of(provider, "hi")), **settings) as (client, server):
        await client.send(request)
    return server.body


@pytest.mark.parametrize(
    ("provider", "name", "field"),
    [
        *[(provider, "made-up", "max_tokens") for provider in ("openai", "anthropic", "gemini", "deepseek")],
        *[(provider, "gpt-5.5", "max_tokens") for provider in ("openrouter", "ollama", "vllm", "llamacpp")],
        ("openai", "gpt-5.5", "max_completion_tokens"),
        ("azure", "made-up", "max_completion_tokens"),
        ("openai-responses", "made-up", "max_output_tokens"),
    ],
)
async def test_each_server_gets_the_one_output_cap_that_it_obeys(provider, name, field):
    body = await sent(provider, ask(), name=name)
    assert {key: value for key, value in body.items() if key.startswith("max_")} == {field: 500}


@pytest.mark.parametrize(
    ("provider", "stream", "stop", "text"),
    [
        ("openai", chat({"content": "a"}, finish="length"), "cut", "a"),
        ("openai", chat({"content": "a"}, finish=None), "done", "a"),
        ("openai", chat({"content": [{"type": "text", "text": "a"}]}, finish="novel"), "failed", "a"),
        ("openai", chat({"refusal": "No"}, {"refusal": "."}), "refused", "No."),
        ("openai", chat({"content": "a"}, fragment("{}", "f"), finish="content_filter"), "refused", "a"),
        ("openai-responses", responses(said("a"), status="incomplete"), "cut", "a"),
        ("openai-responses", responses(said("a"), output=[]), "done", "a"),
        ("openai-responses", responses(said("", content=[{"type": "refusal", "refusal": "No."}])), "refused", "No."),
        ("anthropic", anthropic(text_block("a"), stop="max_tokens"), "cut", "a"),
        ("anthropic", anthropic(text_block("a"), stop="model_context_window_exceeded"), "cut", "a"),
        ("anthropic", anthropic(tool_block("a", "{}"), stop="refusal"), "refused", "The provider refused to answer."),
    ],
)
async def test_how_a_reply_stopped(provider, stream, stop, text):
    reply, _ = await round_trip(provider, stream)
    assert (reply.stop, reply.message.text, reply.message.calls, reply.usage.input_tokens) == (stop, text, (), 100)


@pytest.mark.parametrize("provider", PROTOCOLS)
async def test_a_server_that_ignores_stream_is_understood(provider):
    call = {"id": "a", "function": {"name": "read_file", "arguments": {"path": "a"}}}
    use = {"type": "tool_use", "id": "a", "name": "read_file", "input": {"path": "a"}}
    whole = {
        "openai": {"choices": [{"message": {"content": "hi", "tool_calls": [call]}}], "usage": chat()[-2]["usage"]},
        "openai-responses": responses(said("hi"), called("a", '{"path":"a"}'))[-1]["response"],
        "anthropic": {
            "content": [{"type": "text", "text": "hi"}, use],
            "usage": {"input_tokens": 100, "output_tokens": 20},
        },
    }[provider]
    async with talking(provider, http(b"\n \n" + json.dumps(whole, indent=1).encode())) as (client, _):
        reply = await client.send(ask())
    assert (reply.message.text, reply.usage.amount.tokens) == ("hi", 120)
    assert reply.message.calls == (ToolCall("a", "read_file", '{"path":"a"}'),)


@pytest.mark.parametrize("provider", PROTOCOLS)
async def test_empty_and_repeated_call_ids_are_replaced(provider):
    long_id = "a__thought__" + "x" * (50 if provider == "openai-responses" else 200)
    stream = reply_of(provider, "", [(call_id, "read_file", "") for call_id in ("", long_id, long_id)])
    async with talking(provider, sse(stream)) as (client, server):
        first = await client.send(ask())
        second = await client.send(answered(first))
    ids = [call.id for reply in (first, second) for call in reply.message.calls]
    assert len(set(ids)) == 6 and all(ids) and ids[1] == long_id
    assert all(json.dumps(server.body).count(f'"{call_id}"') == 2 for call_id in ids[:3])
    assert {call.arguments for call in first.message.calls} == {"{}"}


@pytest.mark.parametrize("provider", PROTOCOLS)
@pytest.mark.parametrize("arguments", ['{"path": "bad', '["bad"]', '{"bad": NaN}'])
async def test_a_malformed_call_is_kept_as_it_came_and_sent_back_well_formed(provider, arguments):
    reply, body = await round_trip(provider, reply_of(provider, "", [("a", "read file.", arguments)]))
    assert reply.message.calls == (ToolCall("a", "read file.", arguments),)
    assert "bad" not in json.dumps(body) and '"read_file_"' in json.dumps(body)


@pytest.mark.parametrize(
    "fragments",
    [
        [fragment('{"n":1}', "f", id="a"), fragment('{"n":2}', "f", id="b")],
        [fragment('{"n":1}', "f", id=""), fragment('{"n":2}', "f", id="")],
        [fragment('{"n":1}', "f", id="a", index=0), fragment('{"n":2}', "f", id="b", index=0)],
        [fragment('{"n"', "f", id="a"), fragment(":1}"), fragment('{"n"', "f", id="b"), fragment(":2}")],
        [fragment(part, "f", id=str(n), index=n) for n in (1, 2) for part in ('{"n"', f":{n}}}", "")],
    ],
)
async def test_chat_calls_are_told_apart_however_they_are_numbered(fragments):
    reply, _ = await round_trip("openai", chat(*fragments))
    assert [(call.name, call.arguments) for call in reply.message.calls] == [("f", '{"n":1}'), ("f", '{"n":2}')]


@pytest.mark.parametrize("provider", PROTOCOLS)
async def test_lone_surrogates_and_nuls_travel_both_ways(provider):
    reply, body = await round_trip(provider, reply_of(provider, "a\ud800\x00é"), text="b\udcff\x00é")
    assert reply.message.text == "a\ufffd\x00é"
    assert json.dumps("b\ufffd\x00é") in json.dumps(body)


async def test_a_surrogate_pair_split_between_events_is_joined():
    reply, _ = await round_trip("openai", chat({"content": "\ud83d"}, {"content": "\ude00"}))
    assert reply.message.text == "\U0001f600"


@pytest.mark.parametrize("provider", PROTOCOLS)
async def test_nothing_blank_is_sent_and_the_user_speaks_last(provider):
    call = ToolCall("a", "read_file", "{}")
    history = [
        Message("assistant", "\n", (call,)),
        Message("tool", call_id="a"),
        Message("user", " "),
        Message("assistant"),
    ]
    body = await sent(provider, ask(*history, system=(Instruction(""), Instruction(" ", 300))))
    assert not any(blank in json.dumps(body) for blank in ('""', '" "', '"\\n"', "[]"))
    assert (body.get("messages") or body["input"])[-1]["role"] == "user"


async def test_roles_alternate_where_servers_insist():
    calls = ToolCall("a", "f", "{}"), ToolCall("b", "f", "{}")
    results = Message("tool", "1", call_id="a"), Message("tool", "2", call_id="b", is_error=True)
    request = ask(Message("user", "More"), Message("assistant", calls=calls), *results, Message("user", "Notice"))
    turns = (await sent("anthropic", request))["messages"]
    assert [[b["type"] for b in turn["content"]] for turn in turns] == [
        ["text", "text"],
        ["tool_use", "tool_use"],
        ["tool_result", "tool_result", "text"],
    ]
    assert [block.get("is_error") for block in turns[2]["content"]] == [None, True, None]
    messages = (await sent("openai", request))["messages"]
    assert [message["role"] for message in messages] == ["system", "user", "assistant", "tool", "tool"]
    assert messages[-1]["content"] == "2\n\nNotice"


@pytest.mark.parametrize("provider", PROTOCOLS)
async def test_a_model_without_tools_is_sent_none(provider):
    assert "tools" not in await sent(provider, ask(), tools=False)


async def test_a_schema_goes_in_the_form_that_the_server_takes():
    request = ask(output_schema={"type": "object"})
    assert (await sent("llamacpp", request))["response_format"]["json_schema"]["schema"] == {"type": "object"}
    assert (await sent("deepseek", request))["response_format"] == {"type": "json_object"}


async def test_anthropic_gets_at_most_four_five_minute_cache_markers():
    def marks(blocks):
        return [block.get("cache_control") for block in blocks]

    mark, regions = {"type": "ephemeral"}, tuple(Instruction(str(n), 3600 if n < 5 else None) for n in range(6))
    body = await sent("anthropic", ask(system=regions))
    assert marks(body["system"] + body["messages"][0]["content"]) == [None, None, mark, mark, mark, None, mark]
    assert "cache_control" not in json.dumps(await sent("anthropic", ask(cache_history=False)))

    calls = tuple(ToolCall(str(n), "f", "{}") for n in range(12))
    body = await sent(
        "anthropic", ask(Message("assistant", calls=calls), *(Message("tool", "x", call_id=c.id) for c in calls))
    )
    assert marks(turn["content"][-1] for turn in body["messages"]) == [mark, None, mark]


@pytest.mark.parametrize(
    ("blocks", "changes", "expected"),
    [
        (
            [(SIGNED,), text_block("a"), (SIGNED,), tool_block("a", "{}")],
            {},
            ["thinking", "text", "thinking", "tool_use"],
        ),
        ([(SIGNED,), text_block(""), tool_block("a", "{}")], {"unbound": True}, ["tool_use"]),
        ([(SIGNED,), text_block("a"), tool_block("a", "{")], {"calls": ()}, ["thinking", "text"]),
        ([(SIGNED,)], {}, ["thinking", "text"]),
        ([text_block("a"), (SIGNED,)], {}, ["text"]),
        ([(SIGNED | {"signature": ""},), text_block("a")], {}, ["text"]),
    ],
)
async def test_anthropic_thinking_goes_back_in_place_unless_it_cannot(blocks, changes, expected):
    _, body = await round_trip("anthropic", anthropic(*blocks), **changes)
    content = body["messages"][1]["content"]
    assert [block["type"] for block in content] == expected
    assert all(block == SIGNED for block in content if block["type"] == "thinking")


async def test_responses_reasoning_that_was_not_returned_is_not_referred_to():
    _, body = await round_trip(
        "openai-responses", responses(REASONING | {"encrypted_content": None}, called("a", "{}"))
    )
    assert body["input"][2] == {"type": "function_call", "call_id": "a", "name": "read_file", "arguments": "{}"}


async def test_responses_reasoning_outlives_an_edit_until_the_server_objects():
    stream, objection = sse(responses(REASONING, called("a", "{}"))), {"error": {"code": "invalid_encrypted_content"}}
    async with talking("openai-responses", stream, http(objection, 400), stream) as (client, server):
        reply = await client.send(ask())
        request = answered(replace(reply, message=replace(reply.message, unbound=True)))
        with pytest.raises(ModelError) as raised:
            await client.send(request)
        await client.send(request)
    assert raised.value.unbind
    assert [REASONING in received.body["input"] for received in server.received[1:]] == [True, False]


async def test_geminis_signature_goes_back_even_after_an_edit():
    extra = {"google": {"thought_signature": "c2ln"}}
    _, body = await round_trip("gemini", chat(fragment("{}", "f", id="a", extra_content=extra)), unbound=True)
    assert body["messages"][2]["tool_calls"][0]["extra_content"] == extra


async def test_deepseek_gets_reasoning_content_on_every_turn():
    _, body = await round_trip(
        "deepseek", chat({"reasoning_content": "H"}, {"reasoning_content": "m"}, {"content": "a"})
    )
    assert body["messages"][2] == {"role": "assistant", "content": "a", "reasoning_content": "Hm"}
    _, body = await round_trip("deepseek", chat({"content": "a"}))
    assert body["messages"][2]["reasoning_content"] == ""


async def test_openrouters_reasoning_goes_back_whole_and_claudes_not_after_an_edit():
    part = {"type": "reasoning.text", "format": "anthropic-claude-v1", "index": 0}
    hidden = {"type": "reasoning.encrypted", "data": "eA", "index": 1}
    pieces = [part | {"text": "H"}, part | {"text": "m"}, part | {"signature": "c2ln"}, hidden]
    stream = chat(*({"reasoning_details": [piece]} for piece in pieces), {"content": "a"})
    _, body = await round_trip("openrouter", stream)
    assert body["messages"][2]["reasoning_details"] == [part | {"text": "Hm", "signature": "c2ln"}, hidden]
    _, body = await round_trip("openrouter", stream, unbound=True)
    assert body["messages"][2] == {"role": "assistant", "content": "a"}


@pytest.mark.parametrize("provider", ["openai", "openai-responses"])
async def test_a_conversation_can_move_to_another_protocol(provider):
    reply, _ = await round_trip("anthropic", anthropic((SIGNED,), tool_block("a", '{"path":"kept"}')))
    body = json.dumps(await sent(provider, answered(reply)))
    assert "kept" in body and "c2ln" not in body
