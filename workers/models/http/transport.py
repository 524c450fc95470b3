"""Requests to one server, as many at once as are asked for."""

from __future__ import annotations

import ssl
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from urllib.parse import urlsplit

import httpx2
import trio

from budgets.errors import ConfigError
from workers.models.http.certificates import ssl_context
from workers.models.http.connection import Connection, Response

_HEADERS = {"accept-encoding": "identity", "user-agent": "orchestrate"}


class Transport:
    """A connection for each request in flight, as one large pool costs far more CPU. No redirects, cookies, retries."""

    def __init__(self, base_url: str, headers: Mapping[str, str], proxy: str | None, connect_timeout: float) -> None:
        self._base = urlsplit(base_url)
        self._urls: dict[str, httpx2.URL] = {}
        try:
            base = self._url("")
        except httpx2.InvalidURL as error:
            raise ConfigError(f"model.base_url: {error}") from None
        self._host = base.netloc.decode()
        self.set_headers(headers)
        # Plain HTTP never uses its context, so it gets an empty one.
        tls = ssl_context() if base.scheme == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        proxy_tls = ssl_context() if proxy and proxy.lower().startswith("https:") else None
        try:
            via = httpx2.Proxy(proxy, ssl_context=proxy_tls) if proxy else None
            self._new = partial(Connection, tls, via, connect_timeout)
            self._idle = [self._new()]  # so that a proxy that cannot be used is refused now
        except (ValueError, ImportError, httpx2.InvalidURL):  # their messages may hold the proxy's password
            raise ConfigError(
                "The proxy in HTTPS_PROXY, HTTP_PROXY or ALL_PROXY cannot be used. "
                "Give an http:// or https:// address; socks5:// needs the socksio package."
            ) from None

    def set_headers(self, headers: Mapping[str, str]) -> None:
        """Set the headers that go with every later request."""
        self._headers = {"host": self._host, **_HEADERS, **headers}

    def _url(self, path: str) -> httpx2.URL:
        """The address of a path under the base. One that starts with /.. replaces a final /v1."""
        if path not in self._urls:
            base, (route, _, query) = self._base.path.rstrip("/"), path.partition("?")
            full = base.removesuffix("/v1") + route[3:] if route.startswith("/..") else base + route
            query = "&".join(filter(None, [self._base.query, query]))
            self._urls[path] = httpx2.URL(self._base._replace(path=full, query=query, fragment="").geturl())
        return self._urls[path]

    def post(
        self, path: str, body: bytes, extra_headers: Mapping[str, str] | None = None
    ) -> AbstractAsyncContextManager[Response]:
        """Send a body of JSON."""
        return self.request("POST", path, body, "application/json", extra_headers)

    def request(
        self, method: str, path: str, body: bytes, content_type: str, extra_headers: Mapping[str, str] | None = None
    ) -> AbstractAsyncContextManager[Response]:
        has_body = method == "POST"
        framing = {"content-type": content_type, "content-length": str(len(body))} if has_body else {}
        fields = {**(extra_headers or {}), **framing, **self._headers}
        headers = [(name.encode(), value.encode()) for name, value in fields.items()]
        # Given a stream, httpx2 spends no time working out headers of its own.
        return self._send(httpx2.Request(method, self._url(path), headers=headers, stream=httpx2.ByteStream(body)))

    @asynccontextmanager
    async def _send(self, request: httpx2.Request) -> AsyncIterator[Response]:
        """Send any request, or raise Unreachable or ConnectionLost."""
        connection = self._idle.pop() if self._idle else self._new()
        try:
            response = await connection.send(request)
            try:
                yield response
            finally:
                await response.aclose()
        finally:
            self._idle.append(connection)

    async def aclose(self) -> None:
        with trio.CancelScope(shield=True):
            while self._idle:
                await self._idle.pop().aclose()


async def read_some(response: Response, limit: int) -> bytes:
    """The body, or its start if it is longer than `limit`."""
    body = bytearray()
    while len(body) <= limit and (piece := await response.read()):
        body += piece
    return bytes(body)
