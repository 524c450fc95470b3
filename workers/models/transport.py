"""POST requests to one server, as many at once as are asked for."""

from __future__ import annotations

import ssl
from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager
from urllib.parse import urlsplit

import httpx2
import trio

from budgets.errors import ConfigError

# Below the five seconds after which many servers close an idle connection. A request that
# crosses such a close cannot be told from one that was received, and would be charged as unknown.
_LIMITS = httpx2.Limits(max_connections=1, max_keepalive_connections=1, keepalive_expiry=4)


class Transport:
    """Each request has a connection to itself, since a shared pool scans all of its own on every request.

    There is no httpx2 client above the connections, so there are no redirects, cookies or retries.
    """

    def __init__(self, base_url: str, headers: Mapping[str, str], proxy: str | None, connect_timeout: float) -> None:
        self._base = urlsplit(base_url)
        self._headers = httpx2.Headers({"content-type": "application/json", "user-agent": "orchestrate", **headers})
        self._extensions = {"timeout": {"connect": connect_timeout}}
        self._proxy = proxy
        self._urls: dict[str, httpx2.URL] = {}
        try:
            # Loading the trusted certificates is slow, and plain HTTP never uses them.
            is_tls = self._base.scheme == "https"
            self._tls = httpx2.create_ssl_context() if is_tls else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        except OSError as error:
            raise ConfigError(f"SSL_CERT_FILE or SSL_CERT_DIR cannot be read: {error}") from None
        try:
            self._idle = [self._connection()]
        except (ValueError, ImportError, httpx2.InvalidURL):  # their messages may hold the proxy's password
            raise ConfigError(
                "The proxy in HTTPS_PROXY, HTTP_PROXY or ALL_PROXY cannot be used. "
                "Give an http:// or https:// address; socks5:// needs the socksio package."
            ) from None
        try:
            self._url("")
        except httpx2.InvalidURL as error:
            raise ConfigError(f"model.base_url: {error}") from None

    @asynccontextmanager
    async def post(self, path: str, body: bytes) -> AsyncIterator[httpx2.Response]:
        """A path that starts with /.. is beside the base's /v1, if it has one."""
        url = self._url(path)
        request = httpx2.Request("POST", url, headers=self._headers, content=body, extensions=self._extensions)
        connection = self._idle.pop() if self._idle else self._connection()
        try:
            response = await connection.handle_async_request(request)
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

    def _connection(self) -> httpx2.AsyncHTTPTransport:
        return httpx2.AsyncHTTPTransport(verify=self._tls, limits=_LIMITS, proxy=self._proxy)

    def _url(self, path: str) -> httpx2.URL:
        if path not in self._urls:
            base = self._base.path.rstrip("/")
            full = base.removesuffix("/v1") + path[3:] if path.startswith("/..") else base + path
            self._urls[path] = httpx2.URL(self._base._replace(path=full).geturl())
        return self._urls[path]


async def read_some(response: httpx2.Response, limit: int) -> bytes:
    """The body, or its start if it is longer than `limit`."""
    body = bytearray()
    async with aclosing(response.aiter_bytes()) as chunks:
        async for chunk in chunks:
            body += chunk
            if len(body) > limit:
                break
    return bytes(body)
