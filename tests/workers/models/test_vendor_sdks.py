"""Our requests against the vendors' parameter types, and our parsing against theirs of the same bytes."""

import json
import types
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache
from typing import Annotated, Any, Literal, NotRequired, Required, Union, get_args, get_origin

import pytest
import trio
from typing_extensions import get_type_hints, is_typeddict

from tests.workers.models import canned
from tests.workers.models.canned import KEY, answered, ask, fragment, http, resolve, serving, sse, talking
from workers.models.connect import connect
from workers.models.messages import Instruction, Message, Picture

THINKING = (
    {"type": "thinking", "thinking": "", "signature": ""},
    {"type": "thinking_delta", "thinking": "Let me "},
    {"type": "thinking_delta", "thinking": "look."},
    {"type": "signature_delta", "signature": "c2ln"},
)
REASONING = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "c2VjcmV0"}
STREAMS = {
    "openai": canned.chat(
        {"content": "Voilà, "},
        {"content": "two files."},
        fragment('{"path":', "read_file", index=0, id="a", type="function"),
        fragment("", "read_file", index=1, id="b", type="function"),
        fragment('"a.txt"}', index=0),
        fragment('{"path":"b.txt"}', index=1),
        finish="tool_calls",
    ),
    "openai-responses": canned.responses(
        REASONING, canned.said("Voilà.", phase="commentary"), canned.called("a", '{"path":"a.txt"}')
    ),
    "anthropic": canned.anthropic(
        THINKING,
        ({"type": "redacted_thinking", "data": "aGlkZGVu"},),
        canned.text_block("Voilà, ", "a file."),
        canned.tool_block("a", '{"path":', '"a.txt"}'),
        stop="tool_use",
    ),
}


@cache
def hints(kind):
    return get_type_hints(kind, include_extras=True)


def fits(value, kind):
    """Stricter than pydantic, which allows unknown keys and does not look inside an Iterable."""
    origin, arguments = get_origin(kind), get_args(kind)
    if kind in (Any, object):
        return True
    if origin in (Required, NotRequired, Annotated):
        return fits(value, arguments[0])
    if origin in (Union, types.UnionType):
        return any(fits(value, option) for option in arguments)
    if origin is Literal:
        return value in arguments
    if is_typeddict(kind):
        fields = hints(kind)
        required = {name for name, hint in fields.items() if get_origin(hint) is Required}
        return (
            isinstance(value, dict)
            and required <= set(value) <= set(fields)
            and all(fits(v, fields[k]) for k, v in value.items())
        )
    if origin in (dict, Mapping):
        return isinstance(value, dict) and all(fits(item, arguments[1]) for item in value.values())
    if origin in (list, Iterable):
        return isinstance(value, list) and all(fits(item, arguments[0]) for item in value)
    return isinstance(kind, type) and isinstance(value, kind)


def parameter_types(provider):
    if provider == "anthropic":
        from anthropic.types import MessageCountTokensParams
        from anthropic.types.message_create_params import MessageCreateParamsStreaming

        return MessageCreateParamsStreaming, MessageCountTokensParams
    if provider == "openai-responses":
        from openai.types.responses import InputTokenCountParams
        from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

        return ResponseCreateParamsStreaming, InputTokenCountParams
    from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming

    return CompletionCreateParamsStreaming, None


@pytest.mark.parametrize(
    ("provider", "settings"),
    [
        ("openai", {"name": "gpt-6-luna"}),
        ("openai-responses", {"reasoning": "high"}),
        ("anthropic", {"reasoning": "high"}),
        ("anthropic", {"reasoning": False}),
    ],
)
async def test_requests_fit_the_vendors_parameter_types(provider, settings):
    create, count = parameter_types(provider)
    own = resolve({"provider": provider, **settings}, OPENAI_API_KEY=KEY, ANTHROPIC_API_KEY=KEY)
    async with serving(sse(STREAMS[provider]), sse(STREAMS[provider]), http({"input_tokens": 9})) as server:
        model = replace(own, base_url=server.url, json_schema=True)
        async with connect(model, {own.api_key_env: KEY}, print) as client:
            reply = await client.send(ask(output_schema={"type": "object"}))
            results = [Message("tool", "", call_id=call.id, is_error=True) for call in reply.message.calls]
            later = [Message("user", "Notice"), Message("assistant"), Message("user", "Go on")]
            request = ask(reply.message, *results, *later, system=(Instruction("Rules", 300),))
            await client.send(request)
            await client.count(request)
    first, second, *counted = (received.body for received in server.received)
    assert fits(first, create) and fits(second, create)
    assert [fits(body, count) for body in counted] == ([True] if count else [])
    assert second["service_tier"] in ("default", "standard_only")
    assert "tool_choice" not in second
    assert not fits(second | {"tools": [second["tools"][0] | {"made_up": 1}]}, create)


@pytest.mark.parametrize("provider", STREAMS)
async def test_pictures_fit_the_vendors_parameter_types(provider):
    own = resolve({"provider": provider}, OPENAI_API_KEY=KEY, ANTHROPIC_API_KEY=KEY)
    pictures = (Picture("[Picture of a.png]", "image/png", "UElDVFVSRQ=="),)
    async with serving(sse(STREAMS[provider]), sse(STREAMS[provider])) as server:
        model = replace(own, base_url=server.url)
        async with connect(model, {own.api_key_env: KEY}, print) as client:
            reply = await client.send(ask())
            results = [Message("tool", "A page", call_id=call.id, pictures=pictures) for call in reply.message.calls]
            opening = Message("user", "Look", pictures=pictures)
            await client.send(replace(ask(), messages=[opening, reply.message, *results, Message("user", "Notice")]))
    body = server.received[1].body
    sent, text = 1 + len(results), json.dumps(body)
    assert fits(body, parameter_types(provider)[0])
    assert text.count("UElDVFVSRQ==") == text.count("[Picture of a.png]") == sent
    assert text.count('"detail": "high"') == (0 if provider == "anthropic" else sent)


async def test_chat_is_read_as_the_sdk_reads_it():
    import openai

    def theirs():
        with (
            openai.OpenAI(base_url=server.url, api_key=KEY) as sdk,
            sdk.chat.completions.stream(model="m", messages=[]) as stream,
        ):
            return stream.get_final_completion()

    async with talking("openai", sse(STREAMS["openai"])) as (client, server):
        ours, whole = await client.send(ask()), await trio.to_thread.run_sync(theirs)
    message = whole.choices[0].message
    assert (ours.message.text, ours.request_id, ours.served_model) == (message.content, whole.id, whole.model)
    assert [(c.id, c.name, c.arguments) for c in ours.message.calls] == [
        (c.id, c.function.name, c.function.arguments) for c in message.tool_calls
    ]
    assert ours.usage.amount.tokens == whole.usage.total_tokens
    assert server.received[0].headers["authorization"] == server.received[1].headers["authorization"]


async def test_responses_is_read_as_the_sdk_reads_it_and_sent_back_unchanged():
    import openai

    def theirs():
        with (
            openai.OpenAI(base_url=server.url, api_key=KEY) as sdk,
            sdk.responses.stream(model="m", input="") as stream,
        ):
            return stream.get_final_response()

    async with talking("openai-responses", sse(STREAMS["openai-responses"])) as (client, server):
        ours, whole = await client.send(ask()), await trio.to_thread.run_sync(theirs)
        await client.send(answered(ours))
    call = whole.output[-1]
    assert (ours.message.text, ours.usage.amount.tokens) == (whole.output_text, whole.usage.total_tokens)
    assert [(c.id, c.name, c.arguments) for c in ours.message.calls] == [(call.call_id, call.name, call.arguments)]
    assert server.body["input"][2:-1] == list(STREAMS["openai-responses"][-1]["response"]["output"])
    assert (server.body["store"], server.body["include"]) == (False, ["reasoning.encrypted_content"])


async def test_anthropic_is_read_as_the_sdk_reads_it_and_sent_back_unchanged():
    import anthropic

    def theirs():
        with (
            anthropic.Anthropic(base_url=server.url, api_key=KEY) as sdk,
            sdk.messages.stream(model="m", max_tokens=9, messages=[]) as stream,
        ):
            return stream.get_final_message()

    async with talking("anthropic", sse(STREAMS["anthropic"])) as (client, server):
        ours, whole = await client.send(ask()), await trio.to_thread.run_sync(theirs)
        stored = replace(ours.message, native=json.loads(json.dumps(ours.message.native)))
        await client.send(answered(replace(ours, message=stored)))
    assert ours.message.text == whole.content[2].text
    assert json.loads(ours.message.calls[0].arguments) == whole.content[3].input
    assert (ours.usage.input_tokens, ours.usage.output_tokens) == (whole.usage.input_tokens, whole.usage.output_tokens)
    assert server.body["messages"][1]["content"] == [block.model_dump(exclude_none=True) for block in whole.content]
    assert {(r.path, r.headers["authorization"]) for r in server.received} == {("/v1/messages", f"Bearer {KEY}")}
    assert server.received[0].headers["x-api-key"] == KEY
