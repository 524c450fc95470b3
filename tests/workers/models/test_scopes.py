"""Whose fault a failure is, what it cost, and how long the server asks us to wait."""

from dataclasses import replace

import pytest
import trio

from tests.workers.models.canned import anthropic, ask, chat, chunk, events, http, sse, talking, text_block
from tests.workers.models.test_failures import failure
from workers.models.messages import Quota, RateLimits
from workers.models.rate_limits import read_rate_limits, retry_after

THROTTLE = {"type": "tokens", "code": "rate_limit_exceeded", "message": "Used up. Please try again in 3.2s."}
OVERLOAD = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
USAGE = {"prompt_tokens": 100, "completion_tokens": 20}
OPEN_STREAM = b"HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n"


def error(status, **fields):
    return http({"error": {"message": "No.", **fields}}, status)


@pytest.mark.parametrize(
    ("answer", "cause", "billed"),
    [
        (error(429), "throttled", False),
        (error(503), "down", False),
        (error(502), "down", True),
        (error(429, code="insufficient_quota"), "credit", False),
        (error(402), "credit", False),
        (error(401), "setup", False),
        (error(404), "setup", False),
        (error(400, code="content_filter"), "item", True),
        (error(403, message="Your input was flagged by moderation"), "item", False),
        (error(400, code="tool_use_failed"), "item", True),
        (error(422), "item", False),
    ],
    ids=range(11),
)
async def test_a_failure_is_the_items_the_endpoints_or_the_accounts(answer, cause, billed):
    found = await failure(answer)
    assert (found.cause, found.billed) == (cause, billed)


async def test_a_bad_generation_is_worth_asking_for_again():
    assert (await failure(error(400, code="tool_use_failed"))).kind == "transient"


@pytest.mark.parametrize(
    "ending",
    [{"type": "error", "error": THROTTLE}, {"type": "response.failed", "response": {"error": THROTTLE, "usage": None}}],
)
async def test_a_throttle_inside_a_responses_stream_is_a_free_429(ending):
    found = await failure(sse([{"type": "response.created", "response": {"id": "r"}}, ending]), "openai-responses")
    assert (found.status, found.cause, found.billed, found.retry_after) == (429, "throttled", False, 3.2)


@pytest.mark.parametrize(("events_before", "billed"), [(0, False), (2, False), (4, True)])
async def test_an_overload_inside_a_messages_stream_is_free_until_there_is_output(events_before, billed):
    found = await failure(sse([*anthropic(text_block("a"))[:events_before], OVERLOAD]), "anthropic")
    assert (found.status, found.cause, found.billed, found.usage) == (529, "down", billed, None)


async def test_an_error_that_carries_usage_is_charged_that():
    found = await failure(sse([chunk({"content": "a"}), chunk(error={"code": 502}, usage=USAGE)]))
    assert (found.billed, found.usage.amount.tokens, found.raw_usage) == (True, 120, USAGE)


async def test_an_error_after_the_output_cap_is_a_cut_reply():
    stream = [chunk({"content": "a"}, "length"), chunk(error={"code": 400, "message": "Limit"}, usage=USAGE)]
    async with talking("openrouter", sse(stream)) as (client, _):
        reply = await client.send(ask())
    assert (reply.stop, reply.message.text, reply.usage.amount.tokens) == ("cut", "a", 120)


@pytest.mark.parametrize(
    ("body", "seconds"),
    [
        ("Please try again in 1m30.5s.", 90.5),
        ("Please try again in 250ms.", 0.25),
        ("Please retry after 7 seconds.", 7),
        ('{"error": {"metadata": {"retry_after_seconds": 12}}}', 12),
        ("Limit 30000, used 29000. Try again later.", None),
    ],
)
def test_a_wait_is_read_from_the_body(body, seconds):
    assert retry_after({}, body) == seconds


DATE = {"date": "Wed, 21 Oct 2015 07:28:00 GMT"}


@pytest.mark.parametrize(
    ("form", "values", "expected"),
    [
        ("x-ratelimit-{}-requests", ("500", "499", "1m0.5s"), RateLimits(requests=Quota(500, 499, 60.5))),
        ("x-ratelimit-{}-tokens", ("9000", "0", "120ms"), RateLimits(tokens=Quota(9000, 0, 0.12))),
        ("anthropic-ratelimit-requests-{}", ("50", "7", "2015-10-21T07:28:09Z"), RateLimits(Quota(50, 7, 9))),
        ("x-ratelimit-{}", ("20", "0", "1445412510000"), RateLimits(Quota(20, 0, 30))),
        ("x-ratelimit-{}-requests", ("-1", "-1", "soon"), RateLimits()),
    ],
)
def test_each_vendors_rate_limit_headers_are_read(form, values, expected):
    headers = dict(zip(map(form.format, ("limit", "remaining", "reset")), values, strict=True))
    assert read_rate_limits(headers | DATE) == expected


async def test_rate_limits_come_with_replies_and_with_refusals():
    headers, expected = {"x-ratelimit-remaining-requests": "3"}, RateLimits(Quota(None, 3, None))
    async with talking("openai", sse(chat({"content": "a"}), headers=headers)) as (client, _):
        assert (await client.send(ask())).rate_limits == expected
    assert (await failure(http({}, 429, headers))).rate_limits == expected


async def test_a_reply_far_beyond_its_cap_is_dropped_unread():
    flood = [OPEN_STREAM, b'{"choices": [{"message": {"content": "', *[b"x" * (1 << 20)] * 16, trio.sleep_forever]
    found = await failure(flood)
    assert (found.kind, found.billed) == ("rejected", True) and "far more than the 500 tokens" in str(found)


async def test_a_long_stream_of_wordy_events_is_within_its_cap():
    stream = [chunk({"content": "a"}, padding="x" * 900) for _ in range(12_000)] + chat()
    async with talking("openai", sse(stream)) as (client, _):
        assert len((await client.send(replace(ask(), max_output_tokens=12_000))).message.text) == 12_000


async def test_a_whole_reply_that_is_too_long_is_charged_as_reported():
    found = await failure(sse(chat({"content": "x" * (2 << 20)})))
    assert (found.kind, found.usage.amount.tokens) == ("rejected", 120)


async def test_a_stream_that_falls_silent_is_given_up_before_the_timeout(mock_clock):
    async def silence():
        mock_clock.autojump_threshold = 0.2
        await trio.sleep_forever()

    found = await failure([OPEN_STREAM, events([chunk({"content": "a"})]), silence])
    assert found.billed and "fell silent for 300 s" in str(found)
