"""Requests that change to suit a server: its dialect, its support for schemas, and another model's history."""

import json
from dataclasses import replace
from itertools import product

import pytest

from tests.workers.models.canned import (
    KEY,
    PROTOCOLS,
    answered,
    anthropic,
    ask,
    called,
    chat,
    fragment,
    http,
    reply_of,
    resolve,
    responses,
    sse,
    talking,
    tool_block,
)
from workers.models.base import ModelError
from workers.models.messages import Message, Request, ToolCall
from workers.models.wire.anthropic import ANTHROPIC
from workers.models.wire.output_schema import SchemaSupport
from workers.models.wire.responses import RESPONSES

SCHEMA = {"type": "object", "properties": {"label": {"type": "string"}}, "required": ["label"]}
ROW = Request((), (), [Message("user", "Classify this.")], 100, SCHEMA)
SCHEMA_FIELDS = {"openai": "response_format", "openai-responses": "text", "anthropic": "output_config"}
HISTORY = (
    Message("assistant", calls=(ToolCall("call_" + "x" * 60, "read_file", "{}"),)),
    Message("tool", "text", call_id="call_" + "x" * 60),
    Message("user", "Notice"),
)


def refusal(message, status=400):
    return http({"error": {"message": message}}, status)


async def refused(client, request):
    with pytest.raises(ModelError) as raised:
        await client.send(request)
    return raised.value


async def retried(provider, answer, request, **settings):
    """The requests before and after a refusal, which must be one that is free and to be tried again at once."""
    async with talking(provider, answer, sse(reply_of(provider, "hi")), **settings) as (client, server):
        error = await refused(client, request)
        await client.send(request)
    assert (error.kind, error.cause, error.billed, error.retry_after) == ("transient", "item", False, 0)
    return server.received


def roles(received):
    return [message["role"] for message in received.body["messages"]]


@pytest.mark.parametrize(
    "words",
    [
        "Unexpected role 'user' after role 'tool'",
        "A user message may not follow a tool message.",
        "Conversation roles must alternate user/assistant/user/assistant/...",
        "Expected last role User or Tool, and the order of the messages is invalid",
    ],
)
async def test_a_notice_moves_into_the_tool_result_for_a_server_that_objects(words):
    before, after = await retried("openai", refusal(words), ask(*HISTORY), name="gpt-5.5")
    assert (roles(before)[-2:], roles(after)[-2:]) == (["tool", "user"], ["assistant", "tool"])
    assert after.body["messages"][-1]["content"].endswith("Notice")


async def test_a_template_with_no_system_role_gets_the_prompt_as_the_users():
    _, after = await retried("openai", refusal("System role not supported", 500), ask())
    assert after.body["messages"] == [{"role": "user", "content": "Be brief.\n\nRead a.txt"}]


@pytest.mark.parametrize(
    "words",
    [
        "Tool call id was call_x but must be a-z, A-Z, 0-9, with a length of 9.",
        "Invalid 'messages[2].tool_calls[0].id': string too long. Expected a string with maximum length 40",
    ],
)
async def test_call_ids_are_shortened_for_a_server_that_objects(words):
    _, after = await retried("openai", refusal(words), ask(*HISTORY))
    _, _, turn, result = after.body["messages"]
    assert turn["tool_calls"][0]["id"] == result["tool_call_id"] and len(result["tool_call_id"]) == 9


@pytest.mark.parametrize(
    "words", ["request must not include both 'authorization' and 'x-api-key' headers", "Multiple credentials given"]
)
async def test_the_key_goes_in_one_header_for_a_server_that_refuses_two(words):
    before, after = await retried("anthropic", refusal(words, 401), ask())
    assert before.headers["x-api-key"] == KEY
    assert (after.headers["authorization"], "x-api-key" in after.headers) == (f"Bearer {KEY}", False)


@pytest.mark.parametrize("url", ["https://api.anthropic.com", "https://bedrock-mantle.us-east-1.api.aws/anthropic"])
def test_anthropic_and_bedrock_get_one_header_from_the_start(url):
    model = resolve({"provider": "anthropic", "base_url": url, "api_key_env": "KEY"}, KEY=KEY)
    assert model.dialect.key_header == "authorization"


@pytest.mark.parametrize("provider", PROTOCOLS)
async def test_each_protocol_is_asked_to_keep_to_the_schema_until_it_refuses(provider):
    before, after = await retried(provider, refusal("This is not available here."), ROW)
    assert '"required": ["label"]' in json.dumps(before.body[SCHEMA_FIELDS[provider]])
    assert SCHEMA_FIELDS[provider] not in after.body


async def test_a_rejected_row_does_not_cost_the_others_their_schema():
    good, bad = sse(chat({"content": "{}"})), refusal("This row is unwelcome.")
    async with talking("openai", bad, bad, good, bad, good) as (client, server):
        kinds = [(await refused(client, ROW)).kind for _ in range(2)]
        await client.send(ROW)
        kinds.append((await refused(client, ROW)).kind)
        await client.send(ROW)
    assert kinds == ["transient", "rejected", "rejected"]
    assert ["response_format" in received.body for received in server.received] == [True, False, True, True, True]


def test_a_refused_schema_goes_into_a_prompt_that_was_written_without_it():
    model, support = resolve("anthropic", ANTHROPIC_API_KEY=KEY), SchemaSupport()
    assert model.shows_schema and support.blame(SCHEMA, "too complex")
    request = support.adapt(ROW, model.dialect)
    assert request.output_schema is None and json.dumps(SCHEMA) in request.system[-1].text


def test_limits_that_messages_refuses_become_descriptions():
    properties = {"minimum": {"type": "integer", "minimum": 1}, "tags": {"type": "array", "minItems": 1}}
    request = replace(ROW, output_schema={"type": "object", "properties": properties})
    body = ANTHROPIC.body(resolve("anthropic", ANTHROPIC_API_KEY=KEY), request)
    assert body["output_config"]["format"]["schema"] == {
        "type": "object",
        "properties": properties | {"minimum": {"type": "integer", "description": '{"minimum": 1}'}},
        "additionalProperties": False,
    }
    assert properties["minimum"]["minimum"] == 1


@pytest.mark.parametrize(("required", "strict"), [(["label"], True), ([], False)])
def test_strict_mode_is_used_only_where_it_keeps_the_schemas_meaning(required, strict):
    request = replace(ROW, output_schema=SCHEMA | {"required": required})
    format = RESPONSES.body(resolve("openai-responses", OPENAI_API_KEY=KEY), request)["text"]["format"]
    assert (format["strict"], format["schema"]["required"]) == (strict, required)


SIGNED_STREAMS = {
    "openai": chat(
        {"reasoning_content": "SIGNED"},
        fragment('{"path":"kept"}', "read_file", id="functions.read_file:0", extra_content={"google": "SIGNED"}),
    ),
    "openai-responses": responses(
        {"type": "reasoning", "id": "rs_SIGNED", "encrypted_content": "SIGNED"}, called("c" * 64, '{"path":"kept"}')
    ),
    "anthropic": anthropic(({"type": "thinking", "signature": "SIGNED"},), tool_block("toolu_1", '{"path":"kept"}')),
}


@pytest.mark.parametrize(("first", "second"), list(product(PROTOCOLS, repeat=2)))
async def test_a_history_goes_to_another_model_without_its_reasoning_and_returns_with_it(first, second):
    async with (
        talking(first, sse(SIGNED_STREAMS[first])) as (client, server),
        talking(second, sse(reply_of(second, "hi")), name="another") as (other, other_server),
    ):
        request = answered(await client.send(ask()))
        await other.send(request)
        await client.send(request)
    moved = json.dumps(other_server.body)
    assert "kept" in moved and "SIGNED" not in moved and "SIGNED" in json.dumps(server.body)
    if second == "anthropic":
        _, turn, result = other_server.body["messages"]
        assert turn["content"][0]["id"] == result["content"][0]["tool_use_id"] != "functions.read_file:0"
    if second == "openai":
        assert len(other_server.body["messages"][-1]["tool_call_id"]) <= 40


async def test_gemini_is_told_that_a_foreign_call_has_no_signature():
    async with talking("gemini", sse(chat({"content": "hi"}))) as (client, server):
        await client.send(ask(*HISTORY))
    assert "skip_thought_signature_validator" in json.dumps(server.body["messages"][2]["tool_calls"][0])


async def test_claude_on_openrouter_is_sent_cache_markers():
    async with talking("openrouter", sse(chat({"content": "hi"})), name="anthropic/claude-sonnet-5.5") as (client, s):
        await client.send(ask())
    assert s.body["messages"][-1]["content"][0]["cache_control"] == {"type": "ephemeral"}
