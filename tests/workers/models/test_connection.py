import gzip
import json

import pytest
import trio
import trio.testing

from budgets.errors import ConfigError
from tests.workers.models.canned import (
    HANG_UP,
    KEY,
    PROTOCOLS,
    ask,
    chat,
    events,
    http,
    model_at,
    reply_of,
    serving,
    sse,
    talking,
)
from workers.models.addresses import proxy_for
from workers.models.base import Dialect
from workers.models.connect import connect
from workers.models.wire.chat import CHAT
from workers.models.wire.stream import BodyParser

HELLO = sse(reply_of("openai", "hi"))
ABSENT = http({}, 404)


async def test_calls_do_not_wait_for_each_other_and_connections_are_reused():
    calls, all_here = 300, trio.Event()

    async def wait_for_all():
        if len(server.received) == calls:
            all_here.set()
        await all_here.wait()

    async with talking("openai", [wait_for_all, HELLO], timeout=60) as (client, server):
        for _ in range(2):
            async with trio.open_nursery() as nursery:
                for _ in range(calls):
                    nursery.start_soon(client.send, ask())
    assert len(server.received) == 2 * calls
    assert server.connections < 2 * calls


async def test_a_connection_that_the_server_closed_while_idle_costs_no_request():
    async with talking("openai", [HELLO, HANG_UP]) as (client, server):
        for _ in range(3):
            assert (await client.send(ask())).message.text == "hi"
            await trio.testing.wait_all_tasks_blocked(0.01)
    assert len(server.received) == 3


async def test_cancelling_a_call_leaves_the_client_usable():
    async def cancel():
        scope.cancel()
        await trio.sleep_forever()

    async with talking("openai", [HELLO[:150], cancel], HELLO) as (client, _):
        with trio.CancelScope() as scope:
            await client.send(ask())
        assert scope.cancelled_caught
        assert (await client.send(ask())).message.text == "hi"


@pytest.mark.parametrize("ending", [HANG_UP, trio.sleep_forever])
async def test_a_whole_reply_stands_whatever_happens_to_the_connection_after_it(ending):
    body = events(reply_of("anthropic", "hi"))
    unfinished = b"HTTP/1.1 200 -\r\ntransfer-encoding: chunked\r\n\r\n%x\r\n%s\r\n" % (len(body), body)
    async with talking("anthropic", [unfinished, ending]) as (client, _):
        with trio.fail_after(60):
            assert (await client.send(ask())).usage.output_tokens == 20


async def test_a_compressed_reply_is_read():
    async with talking(
        "openai", http(gzip.compress(events(chat({"content": "hi"}))), headers={"content-encoding": "gzip"})
    ) as (client, _):
        assert (await client.send(ask())).message.text == "hi"


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("size", [1, 7, 10_000])
def test_events_are_read_however_they_are_framed_and_split(newline, size):
    *chunks, _ = chat({"content": "é\u2028\x85x"})
    spread = [
        "".join(f"data:{line}\n" for line in json.dumps(c, indent=1, ensure_ascii=False).split("\n")) for c in chunks
    ]
    text = "\ufeff: comment\n\nretry: 5\nevent: ping\ndata: ping\n\n" + "\n".join(spread) + "\ndata: [DONE]"
    data, reader = text.replace("\n", newline).encode(), CHAT.reader(Dialect())
    feed = BodyParser(reader)
    for start in range(0, len(data), size):
        feed.add(data[start : start + size])
    feed.close()
    assert (reader.ended, reader.raw_reply().text) == (True, "é\u2028\x85x")


async def test_azure_gets_its_own_key_header_and_keeps_the_api_version():
    async with serving(HELLO) as server:
        model = model_at(server.url, "azure", base_url=f"{server.url}/openai/deployments/d?api-version=1")
        async with connect(model, {"KEY": f" {KEY}\n"}, print) as client:
            await client.send(ask())
    (request,) = server.received
    assert request.path == "/openai/deployments/d/chat/completions?api-version=1"
    assert request.headers["api-key"] == KEY and "authorization" not in request.headers


async def test_a_proxy_is_used_except_for_loopback():
    async with serving(HELLO) as proxy, serving(HELLO) as server:
        for url in ("http://models.invalid", server.url):
            async with connect(model_at(url, "openai"), {"KEY": KEY, "HTTP_PROXY": proxy.url}, print) as client:
                await client.send(ask())
    assert [request.path for request in proxy.received] == ["http://models.invalid/v1/chat/completions"]
    assert len(server.received) == 1


@pytest.mark.parametrize(
    ("url", "no_proxy", "is_used"),
    [
        ("https://api.example.com", "other.com, .example.com", False),
        ("https://api.example.com", "*", False),
        ("https://api.example.com:8443", "api.example.com:8443", False),
        ("https://badexample.com", "example.com", True),
        ("https://10.1.2.3", "10.0.0.0/8", False),
        ("https://[::1]:80", "", False),
        ("http://api.example.com", "", False),
    ],
)
def test_no_proxy_is_honoured(url, no_proxy, is_used):
    assert proxy_for(url, {"https_proxy": "proxy:1", "NO_PROXY": no_proxy}) == ("http://proxy:1" if is_used else None)


async def test_an_unusable_proxy_is_refused_without_its_password():
    with pytest.raises(ConfigError, match="HTTPS_PROXY") as raised:
        async with connect(model_at("https://m.invalid", "openai"), {"KEY": KEY, "ALL_PROXY": "ftp://u:pw@h"}, print):
            pass
    assert "pw" not in str(raised.value)


@pytest.mark.parametrize(
    ("provider", "path", "tokens"),
    [
        ("anthropic", "/v1/messages/count_tokens", 1052),
        ("openai-responses", "/v1/responses/input_tokens", 1000),
        ("openai", "/v1/chat/completions/input_tokens", 1000),
    ],
)
async def test_tokens_are_counted_by_the_server_with_a_margin_on_estimates(provider, path, tokens):
    async with talking(provider, http({"input_tokens": 1000})) as (client, server):
        assert await client.count(ask()) == tokens
    assert [(request.path, "tools" in request.body) for request in server.received] == [(path, True)]


async def test_older_llamacpp_counts_by_its_template():
    pair = http({"prompt": "text"}), http({"tokens": [1, 2, 3]})
    async with talking("llamacpp", ABSENT, *pair, *pair) as (client, server):
        assert [await client.count(ask()), await client.count(ask())] == [3, 3]
    assert [request.path for request in server.received[1:]] == ["/apply-template", "/tokenize"] * 2


@pytest.mark.parametrize("provider", PROTOCOLS)
@pytest.mark.parametrize("answer", [ABSENT, http(b"<html>"), http({"input_tokens": -4})], ids=range(3))
async def test_an_absent_counting_endpoint_is_asked_once(provider, answer):
    async def count():
        assert await client.count(ask()) is None

    async with talking(provider, answer) as (client, server), trio.open_nursery() as nursery:
        for _ in range(10):
            nursery.start_soon(count)
    paths = [request.path for request in server.received]
    assert len(paths) == len(set(paths)) == (2 if provider == "openai" else 1)


async def test_counting_survives_a_mishap_but_not_three():
    async with talking("anthropic", http({}, 429), HANG_UP, http({"input_tokens": 8})) as (client, _):
        assert [await client.count(ask()) for _ in range(3)] == [None, None, 40]
    async with talking("anthropic", http({}, 500)) as (client, server):
        assert [await client.count(ask()) for _ in range(5)] == [None] * 5
    assert len(server.received) == 3


async def test_a_hosted_server_known_not_to_count_is_not_asked():
    async with talking("deepseek", ABSENT) as (client, server):
        assert await client.count(ask()) is None
    assert not server.received
