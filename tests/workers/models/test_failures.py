import json
import socket
from contextlib import suppress

import pytest
import trio
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.workers.models.canned import (
    HANG_UP,
    KEY,
    PROTOCOLS,
    answered,
    ask,
    chat,
    chunk,
    events,
    http,
    model_at,
    reply_of,
    responses,
    serving,
    sse,
    talking,
)
from workers.models.base import ModelError
from workers.models.connect import connect
from workers.models.messages import Message
from workers.models.wire.anthropic import ANTHROPIC
from workers.models.wire.chat import CHAT
from workers.models.wire.jsontext import encode
from workers.models.wire.protocol import ReportedError, to_reply
from workers.models.wire.responses import RESPONSES
from workers.models.wire.stream import BodyParser, MalformedReply


async def failure(answer, provider="openai", **settings):
    async with talking(provider, answer, **settings) as (client, server):
        with pytest.raises(ModelError) as raised:
            await client.send(ask())
    assert len(server.received) == 1
    return raised.value


def error(message="no", **fields):
    return {"error": {"message": message, **fields}}


def gemini_quota(quota):
    details = [{"violations": [{"quotaId": quota}]}, {"retryDelay": "14s"}]
    return [error("You exceeded your current quota, please check your plan and billing details.", details=details)]


@pytest.mark.parametrize(
    ("status", "body", "kind", "billed"),
    [
        (429, error(code="rate_limit_exceeded"), "transient", False),
        (429, gemini_quota("GenerateRequestsPerMinutePerProject"), "transient", False),
        (429, gemini_quota("GenerateRequestsPerDayPerProject"), "fatal", False),
        (429, error(type="insufficient_quota"), "fatal", False),
        (429, error(code="project_spend_limit_exceeded"), "fatal", False),
        (429, error(code="organization_usage_limit_exceeded"), "fatal", False),
        (429, error(details={"error_code": "enforced_spend_limit_reached"}), "fatal", False),
        (429, error("Request too large for this model on tokens per min"), "overflow", False),
        (400, error("Your credit balance is too low to access the API"), "fatal", False),
        (400, error("You have reached your specified API usage limits"), "fatal", False),
        (422, error(type="budget_exceeded"), "fatal", False),
        (402, b"", "fatal", False),
        (401, error(), "fatal", False),
        (403, error(), "fatal", False),
        (400, [error("API key not valid. Please pass a valid API key.")], "fatal", False),
        (404, {"error": "model 'x' not found"}, "fatal", False),
        (400, error("library/gemma does not support tools"), "fatal", False),
        (400, error("Function tools with reasoning_effort are not supported"), "fatal", False),
        (403, error("Your input was flagged by moderation"), "rejected", False),
        (400, error(), "rejected", False),
        (422, {"detail": [{"msg": "bad"}]}, "rejected", False),
        (400, error(code="content_filter"), "rejected", True),
        (400, error(code="context_length_exceeded"), "overflow", False),
        (400, error("prompt is too long: 9 tokens > 8 maximum"), "overflow", False),
        (400, error(metadata={"raw": "This model's maximum context length is 8"}), "overflow", False),
        (400, [error("The input exceeds the maximum number of tokens allowed (8)")], "overflow", False),
        (400, error(type="exceed_context_size_error"), "overflow", False),
        (413, b"<html>big</html>", "overflow", False),
        *[(status, b"\xff<html>", "transient", False) for status in (409, 500, 503, 529)],
        *[(status, b"<html>", "transient", True) for status in (408, 502, 504, 520, 524)],
    ],
)
async def test_a_status_says_whether_to_retry_and_whether_it_may_be_billed(status, body, kind, billed):
    found = await failure(http(body, status, {"x-request-id": "req_7"}))
    assert (found.kind, found.billed, found.request_id, found.unbind) == (kind, billed, "req_7", False)
    assert str(status) in str(found)


@pytest.mark.parametrize(
    ("reason", "cause"), [("in_flight_budget_exhausted", "throttled"), ("weight_exceeds_budget", "credit")]
)
async def test_a_402_for_requests_in_flight_is_a_throttle(reason, cause):
    body = error(code=402, metadata={"reason": reason})
    for answer in (http(body, 402), sse([body])):
        found = await failure(answer)
        assert (found.cause, found.billed) == (cause, False)


@pytest.mark.parametrize(
    "words", ["insufficient balance", "invalid model", "prompt is too long", "rate limit, try again in 5 hours"]
)
async def test_what_an_error_quotes_is_not_taken_for_the_servers_words(words):
    unparsed = error("Failed to call a function.", code="tool_use_failed", failed_generation=words)
    generated = [http(unparsed, 400), sse([unparsed]), http({"error": f"error parsing tool call: raw={words}"}, 500)]
    echoed = [
        http(error("Provider returned error", metadata={"raw": json.dumps(error(failed_generation=words))}), 400),
        http(error("Moderation refused this", metadata={"flagged_input": words}), 403),
        http({"detail": [{"msg": "Field required", "input": {"text": words}}]}, 422),
        http(error(f"Invalid 'name': got '{words}'."), 400),
    ]
    async with talking("openai", *generated, *echoed) as (client, _):
        for kind in ["transient"] * len(generated) + ["rejected"] * len(echoed):
            with pytest.raises(ModelError) as raised:
                await client.send(ask(Message("assistant", words), Message("user", "Go on.")))
            assert (raised.value.kind, raised.value.cause, raised.value.retry_after) == (kind, "item", None)


async def test_the_servers_words_count_though_the_prompt_has_them_too():
    async with talking("openai", http(error("Insufficient Balance", code="x"), 400)) as (client, _):
        with pytest.raises(ModelError) as raised:
            await client.send(ask(Message("user", "Insufficient Balance")))
    assert raised.value.cause == "credit"


async def test_azure_may_bill_a_prompt_that_is_too_long():
    assert (await failure(http(error(code="context_length_exceeded"), 400), "azure")).billed


@pytest.mark.parametrize(("status", "header", "kind"), [(500, "false", "rejected"), (400, "true", "transient")])
async def test_the_server_can_overrule_the_status(status, header, kind):
    assert (await failure(http(error(), status, {"x-should-retry": header}))).kind == kind


@pytest.mark.parametrize(
    ("headers", "body", "seconds"),
    [
        ({"retry-after-ms": "250", "retry-after": "9"}, {}, 0.25),
        ({"retry-after": "1.5"}, {}, 1.5),
        ({"retry-after": "Wed, 21 Oct 2015 07:28:30 GMT", "date": "Wed, 21 Oct 2015 07:28:00 GMT"}, {}, 30),
        ({"retry-after": "Wed, 21 Oct 2015 07:28:30 GMT"}, {}, 0),
        ({}, gemini_quota("PerMinute"), 14),
        *[({"retry-after": junk}, {}, None) for junk in ("soon", "-1", "nan", "inf")],
    ],
)
async def test_every_form_of_retry_after_is_read(headers, body, seconds):
    assert (await failure(http(body, 429, headers))).retry_after == seconds


@pytest.mark.parametrize(
    ("provider", "answer", "kind", "billed"),
    [
        ("openai", sse([chunk({"content": "a"}), error(code=502), "[DONE]"]), "transient", True),
        ("openai", sse([error(code="insufficient_quota")]), "fatal", False),
        ("openai", sse(chat({"content": "a"}, finish="error")), "transient", True),
        ("openai", http(error(code=402)), "fatal", False),
        ("openai", http(b'error: {"code":400,"message":"exceeds the available context size"}\n\n'), "overflow", False),
        ("openai-responses", sse(responses(status="failed", error={"code": "server_error"})), "transient", True),
        ("openai-responses", sse(responses(status="failed", error={"code": "invalid_prompt"})), "rejected", True),
        ("openai-responses", sse([{"type": "error", "code": "context_length_exceeded"}]), "overflow", False),
        ("anthropic", sse([{"type": "error", **error(type="overloaded_error")}]), "transient", False),
        ("anthropic", http({"type": "error", **error(type="authentication_error")}), "fatal", False),
        ("anthropic", http(b"event: error\ndata: it broke\n\n"), "transient", True),
    ],
    ids=range(11),
)
async def test_an_error_inside_a_200_is_free_only_if_it_is_explained_and_precedes_output(
    provider, answer, kind, billed
):
    found = await failure(answer, provider)
    assert (found.kind, found.billed) == (kind, billed)


@pytest.mark.parametrize("provider", PROTOCOLS)
async def test_a_reply_that_is_not_whole_is_never_used_and_never_free(provider):
    stream = reply_of(provider, "hi", [("a", "read_file", "{}")])
    needed = len(stream) - (provider == "openai")  # Chat's [DONE] adds nothing after the usage
    early = [sse(stream[:n]) for n in range(needed)]
    junk = [
        http(body) for body in (b"<html>", b"{", b"{}", b"[]", b"null", b"\x00\xff", b"[" * 5000, b"data: [DONE]\n\n")
    ]
    lost = [HANG_UP, [sse(stream)[:200], HANG_UP], [b"not HTTP\r\n\r\n", HANG_UP]]
    garbled = [sse([stream[0], '{"half', *stream[1:]]), sse(stream, headers={"content-encoding": "gzip"})]
    for answer in early + junk + lost + garbled:
        found = await failure(answer, provider)
        assert (found.kind, found.billed) == ("transient", True), answer


async def test_the_timeout_covers_the_whole_request():
    drip = [b"HTTP/1.1 200 -\r\n\r\n", *[b": wait\n\n", lambda: trio.sleep(0.05)] * 1000]
    found = await failure(drip, timeout=0.5)
    assert (found.kind, found.billed) == ("transient", True)
    assert "0.5 s" in str(found)


async def test_no_connection_is_not_billed():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        model = model_at(f"http://127.0.0.1:{closed.getsockname()[1]}", "openai")
        async with connect(model, {"KEY": KEY}, print) as client:
            with pytest.raises(ModelError, match=r"cannot connect to 127.*refused") as raised:
                await client.send(ask())
            assert await client.count(ask()) is None
    assert (raised.value.kind, raised.value.billed) == ("unreachable", False)


async def test_a_redirect_is_not_followed():
    async with serving(sse(reply_of("openai", "hi"))) as elsewhere:
        found = await failure(http(b"", 307, {"location": elsewhere.url}))
    assert (found.kind, found.billed, elsewhere.connections) == ("fatal", False, 0)


@pytest.mark.parametrize(
    "answer",
    [
        http(error(f"Bad key {KEY} or sk-proj-ab****wxyz\x1b[2J\x00\ud800"), 401),
        http(("x" * 485 + KEY).encode(), 500),
        sse([error(KEY)]),
        [f"{KEY}\r\n\r\n".encode(), HANG_UP],
    ],
    ids=range(4),
)
async def test_no_error_holds_the_key_or_control_characters(answer):
    message = str(await failure(answer))
    assert KEY[:12] not in message and "wxyz" not in message and message.isprintable()


async def test_thinking_bound_to_another_conversation_asks_to_be_unbound():
    found = await failure(http(error("a thinking block is bound to a different conversation"), 400), "anthropic")
    assert (found.kind, found.billed, found.unbind) == ("rejected", False, True)


@pytest.mark.parametrize(
    ("provider", "complaint", "gone", "added"),
    [
        (
            "openai",
            "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.",
            "max_tokens",
            {"max_completion_tokens": 500},
        ),
        (
            "azure",
            "max_completion_tokens: Extra inputs are not permitted",
            "max_completion_tokens",
            {"max_tokens": 500},
        ),
        ("openai", "Unknown field stream_options", "stream_options", {}),
        ("openai-responses", "Encrypted content is not supported with this model.", "include", {}),
    ],
)
async def test_a_field_that_the_server_refuses_is_mended_for_the_retry(provider, complaint, gone, added):
    async with talking(provider, http(error(complaint), 400), sse(reply_of(provider, "hi"))) as (client, server):
        with pytest.raises(ModelError) as raised:
            await client.send(ask())
        await client.send(ask())
    first, second = (received.body for received in server.received)
    assert (raised.value.kind, raised.value.billed) == ("transient", False)
    assert gone in first and second == {key: value for key, value in first.items() if key != gone} | added


def places(value):
    children = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, child in children:
        yield value, key
        yield from places(child)


@settings(derandomize=True, deadline=None, max_examples=400)
@given(st.sampled_from([*zip(PROTOCOLS, (CHAT, RESPONSES, ANTHROPIC), strict=True)]), st.data())
def test_a_value_of_the_wrong_type_anywhere_gives_a_reply_or_a_model_error(pair, data):
    provider, protocol = pair
    stream = json.loads(json.dumps(reply_of(provider, "hi", [("a", "read_file", "{}")])))
    for _ in range(2):
        holder, key = data.draw(st.sampled_from(list(places(stream))))
        holder[key] = data.draw(
            st.sampled_from(["null", "-1", "true", '""', '"\\ud800"', "[]", "[{}]", "{}", "1e999"]).map(json.loads)
        )
    model = model_at("http://127.0.0.1:1", provider)
    reader = protocol.reader(model.dialect)
    with suppress(ReportedError, MalformedReply):
        BodyParser(reader).add(events(stream))
        if raw := reader.raw_reply():
            reply = to_reply(raw, model, ask(), None)
            assert json.loads(encode(protocol.body(model, answered(reply))))["model"] == model.name
