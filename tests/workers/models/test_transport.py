"""HTTP itself, on a direct connection and through a proxy, against servers on loopback."""

import gzip
import ssl
import subprocess
from contextlib import asynccontextmanager, suppress
from functools import partial

import pytest
import trio

from tests.support.programs import require
from tests.workers.models.canned import HANG_UP, KEY, Server, ask, http, model_at, reply_of, serving, sse
from workers.models.base import ModelError
from workers.models.connect import connect
from workers.models.http.connection import ConnectionLost, Unreachable
from workers.models.http.transport import Transport, read_some

OK = b"HTTP/1.1 200 OK\r\n"
CHUNKED = OK + b"transfer-encoding: chunked\r\n\r\n2\r\nhe\r\n3;note=1\r\nllo\r\n"
HELLO = http(b"hello")


@pytest.fixture(params=["direct", "proxied"])
def route(request):
    return request.param


@asynccontextmanager
async def posting(route, *answers):
    async def post(limit=1 << 30):
        async with transport.post("/path", b"{}") as response:
            return await read_some(response, limit)

    async with serving(*answers) as server:
        transport = Transport(server.url, {}, server.url if route == "proxied" else None, 60)
        yield post, server
        await transport.aclose()


def dripped(data):
    return [step for byte in data for step in (bytes([byte]), partial(trio.sleep, 0.001))]


@pytest.mark.parametrize(
    ("answer", "connections"),
    [
        (HELLO, 1),
        (dripped(CHUNKED + b"0\r\nx-trailer: 1\r\n\r\n"), 1),
        (b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\nlink: x\r\n\r\n" + HELLO, 1),
        (b"HTTP/1.1 200 OK\nContent-Length: 5\n\nhello", 1),
        (OK + b"content-length: 99\r\n" + CHUNKED.removeprefix(OK) + b"0\r\n\r\n", 1),
        (http(b"hello", headers={"Connection": "close"}), 2),
        ([b"HTTP/1.0 200 OK\r\n\r\nhello", HANG_UP], 2),
    ],
    ids=["length", "chunks", "informational", "bare line feeds", "chunks and length", "close", "until the end"],
)
async def test_every_framing_is_read_and_the_connection_is_kept_where_it_may_be(route, answer, connections):
    async with posting(route, answer) as (post, server):
        assert [await post(), await post()] == [b"hello", b"hello"]
    assert server.connections == connections


@pytest.mark.parametrize(
    "answer",
    [HELLO[:-1], CHUNKED, CHUNKED + b"zz\r\n", OK, OK + b"x: y\r\n" * 50_000, b"HTTP/1.1 101 -\r\n\r\n"],
    ids=["short", "no last chunk", "bad chunk", "half a head", "endless head", "another protocol"],
)
async def test_a_damaged_response_is_an_error_and_the_request_is_not_sent_again(route, answer):
    async with posting(route, [answer, HANG_UP], HELLO) as (post, server):
        with pytest.raises(ConnectionLost):
            await post()
        assert len(server.received) == 1
        assert await post() == b"hello"


@pytest.mark.parametrize("extra", [http(b"stale"), b"junk"], ids=["a response", "junk"])
async def test_what_follows_a_response_never_answers_the_next_request(route, extra):
    async with posting(route, HELLO + extra, http(b"fresh")) as (post, _):
        assert await post() == b"hello"
        with pytest.raises(ConnectionLost):
            await post()
        assert await post() == b"fresh"


async def test_a_body_that_was_left_unread_never_answers_the_next_request(route):
    async with posting(route, [HELLO[:-1], trio.sleep_forever], http(b"fresh")) as (post, _):
        assert await post(limit=0)
        assert await post() == b"fresh"


async def test_a_compressed_body_is_inflated_piece_by_piece(route):
    size = 8 << 20
    async with posting(route, http(gzip.compress(bytes(size)), headers={"content-encoding": "gzip"})) as (post, _):
        assert len(await post(limit=10)) < size / 4
        assert await post() == bytes(size)


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    """A self-signed one, with its key, for 127.0.0.1 and models.invalid but not for localhost."""
    path = tmp_path_factory.mktemp("tls") / "server.pem"
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes", "-keyout", f"{path}.key"]
    names = ["-subj", "/CN=made-up", "-addext", "subjectAltName=IP:127.0.0.1,DNS:models.invalid"]
    subprocess.run([require("openssl"), "req", "-x509", *key, *names, "-out", path], check=True, capture_output=True)
    return path


@asynccontextmanager
async def serving_tls(certificate, tunnels=None):
    """With a list for their heads, it first takes a CONNECT, and so plays both a proxy and the server behind it."""
    context, server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), Server([sse(reply_of("openai", "hi"))])
    context.load_cert_chain(certificate, f"{certificate}.key")

    async def handle(stream):
        with suppress(trio.BrokenResourceError):
            if tunnels is not None:
                tunnels.append(await stream.receive_some())
                await stream.send_all(OK + b"\r\n")
            await server.handle(trio.SSLStream(stream, context, server_side=True, https_compatible=True))

    async with trio.open_nursery() as nursery:
        listeners = await nursery.start(partial(trio.serve_tcp, handle, 0, host="127.0.0.1"))
        yield listeners[0].socket.getsockname()[1], server
        nursery.cancel_scope.cancel()


async def test_a_trusted_server_is_reached_over_one_tls_connection(certificate, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    async with (
        serving_tls(certificate) as (port, server),
        connect(model_at(f"https://127.0.0.1:{port}", "openai"), {"KEY": KEY}, print) as client,
    ):
        assert [(await client.send(ask())).message.text for _ in range(3)] == ["hi"] * 3
    assert (server.connections, server.received[0].headers["host"]) == (1, f"127.0.0.1:{port}")


@pytest.mark.parametrize(("host", "is_trusted"), [("127.0.0.1", False), ("localhost", True)], ids=["signer", "name"])
async def test_a_server_with_the_wrong_certificate_is_sent_nothing(certificate, monkeypatch, host, is_trusted):
    if is_trusted:
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    async with (
        serving_tls(certificate) as (port, server),
        connect(model_at(f"https://{host}:{port}", "openai"), {"KEY": KEY}, print) as client,
    ):
        with pytest.raises(ModelError, match="certificate verify failed") as raised:
            await client.send(ask())
    assert (raised.value.kind, raised.value.billed, server.received) == ("fatal", False, [])


async def test_a_handshake_that_never_ends_is_not_billed():
    with trio.socket.socket() as silent:
        await silent.bind(("127.0.0.1", 0))
        silent.listen()
        model = model_at(f"https://127.0.0.1:{silent.getsockname()[1]}", "openai", timeout=1)
        async with connect(model, {"KEY": KEY}, print) as client:
            with pytest.raises(ModelError, match="timed out") as raised:
                await client.send(ask())
    assert (raised.value.kind, raised.value.billed) == ("unreachable", False)


async def test_a_proxy_tunnels_tls_and_sees_its_own_password_but_not_the_key(certificate, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    tunnels = []
    async with serving_tls(certificate, tunnels) as (port, server):
        env = {"KEY": KEY, "HTTPS_PROXY": f"http://me:pw@127.0.0.1:{port}"}
        async with connect(model_at("https://models.invalid", "openai"), env, print) as client:
            assert (await client.send(ask())).message.text == "hi"
    [head] = tunnels
    assert head.startswith(b"CONNECT models.invalid:443") and b"Basic bWU6cHc=" in head and KEY.encode() not in head
    assert "proxy-authorization" not in server.received[0].headers


async def test_the_bundle_that_requests_uses_is_trusted_too(certificate, monkeypatch):
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(certificate))
    async with (
        serving_tls(certificate) as (port, _),
        connect(model_at(f"https://127.0.0.1:{port}", "openai"), {"KEY": KEY}, print) as client,
    ):
        assert (await client.send(ask())).message.text == "hi"


@pytest.mark.parametrize(
    "steps",
    [[], [trio.sleep_forever], [OK + b"\r\n"], [OK + b"\r\n", trio.sleep_forever], [http(b"", 403)]],
    ids=["drops", "ignores", "drops the handshake", "ignores the handshake", "refuses"],
)
async def test_a_request_that_a_proxy_never_passed_on_is_not_billed(steps):
    async def proxy(stream):
        await stream.receive_some()
        for step in steps:
            await (step() if callable(step) else stream.send_all(step))

    async with trio.open_nursery() as nursery:
        listeners = await nursery.start(partial(trio.serve_tcp, proxy, 0, host="127.0.0.1"))
        env = {"KEY": KEY, "HTTPS_PROXY": f"http://127.0.0.1:{listeners[0].socket.getsockname()[1]}"}
        async with connect(model_at("https://models.invalid", "openai", timeout=1), env, print) as client:
            with pytest.raises(ModelError) as raised:
                await client.send(ask())
        nursery.cancel_scope.cancel()
    assert (raised.value.kind, raised.value.billed) == ("unreachable", False)


async def test_a_connection_sends_keepalives():
    async with serving(HELLO) as server:
        transport = Transport(server.url, {}, None, 60)
        async with transport.post("/path", b"{}") as response:
            socket = response._response.extensions["network_stream"].get_extra_info("socket")
            assert socket.getsockopt(trio.socket.SOL_SOCKET, trio.socket.SO_KEEPALIVE)
        await transport.aclose()


async def test_a_request_whose_head_could_not_be_written_never_left():
    async with serving(HELLO) as server:
        transport = Transport(server.url, {}, None, 60)
        with pytest.raises(Unreachable):
            async with transport.post("/path", b"{}", {"x-note": "two\r\nlines"}):
                pass
        await transport.aclose()
    assert not server.received


async def test_a_request_that_crosses_the_close_of_a_kept_connection_may_have_arrived(route):
    async with posting(route, HELLO, HANG_UP, HELLO) as (post, server):
        await post()
        with pytest.raises(ConnectionLost):
            await post()
    assert len(server.received) == 2


@pytest.mark.parametrize("steps", range(1, 24, 2))
async def test_a_request_cancelled_at_any_step_leaves_nothing_for_the_next(route, steps):
    async with posting(route, [HELLO[:-1], trio.lowlevel.checkpoint, HELLO[-1:]]) as (post, _):
        for _ in ("while connecting", "on a kept connection"):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(post)
                for _ in range(steps):
                    await trio.lowlevel.checkpoint()
                nursery.cancel_scope.cancel()
            assert await post() == b"hello"
