"""POST requests to one server, as many at once as are asked for."""

from __future__ import annotations

import os
import ssl
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from functools import partial
from urllib.parse import quote, urlsplit

import trio

from budgets.errors import ConfigError
from workers.models.http.connection import Connection, Response
from workers.models.http.direct import DirectConnection

_HEADERS = {"content-type": "application/json", "accept-encoding": "identity", "user-agent": "orchestrate"}


class Transport:
    """A pool of connections, one for each request in flight. There are no redirects, cookies or retries."""

    def __init__(self, base_url: str, headers: Mapping[str, str], proxy: str | None, connect_timeout: float) -> None:
        base = self._base = urlsplit(base_url)
        self.set_headers(headers)
        settings = base, _ssl_context() if base.scheme == "https" else None, connect_timeout
        self._new: Callable[[], Connection] = partial(DirectConnection, *settings)
        if proxy:
            from workers.models.http.proxied import ProxiedConnection

            self._new = partial(ProxiedConnection, *settings, proxy)
        self._idle: list[Connection] = [self._new()]  # so that a proxy that cannot be used is refused now
        self._targets: dict[str, str] = {}

    def set_headers(self, headers: Mapping[str, str]) -> None:
        """Set the headers that go with every later request."""
        self._headers = {**_HEADERS, **headers}

    @asynccontextmanager
    async def post(
        self, path: str, body: bytes, extra_headers: Mapping[str, str] | None = None
    ) -> AsyncIterator[Response]:
        """Send a request, or raise Unreachable or ConnectionLost. A path that starts with /.. replaces a final /v1."""
        connection = self._idle.pop() if self._idle else self._new()
        headers = {**extra_headers, **self._headers} if extra_headers else self._headers
        try:
            await connection.post(self._target(path), headers, body)
            yield connection
        finally:
            await connection.release()
            self._idle.append(connection)

    async def aclose(self) -> None:
        with trio.CancelScope(shield=True):
            while self._idle:
                await self._idle.pop().aclose()

    def _target(self, path: str) -> str:
        if path not in self._targets:
            base, query = self._base.path.rstrip("/"), self._base.query
            full = base.removesuffix("/v1") + path[3:] if path.startswith("/..") else base + path
            self._targets[path] = quote(f"{full}?{query}" if query else full, safe="!$%&'()*+,/:;=?@[]")
        return self._targets[path]


async def read_some(response: Response, limit: int) -> bytes:
    """The body, or its start if it is longer than `limit`."""
    body = bytearray()
    while len(body) <= limit and (piece := await response.read()):
        body += piece
    return bytes(body)


def _ssl_context() -> ssl.SSLContext:
    """The system's certificates, or those that the environment names. Slow to import and to load."""
    import httpx2

    try:
        context = httpx2.create_ssl_context()
    except OSError as error:
        raise ConfigError(f"SSL_CERT_FILE or SSL_CERT_DIR cannot be read: {error}") from None
    if bundle := os.environ.get("REQUESTS_CA_BUNDLE", "").strip():
        try:
            context.load_verify_locations(*((None, bundle) if os.path.isdir(bundle) else (bundle,)))
        except OSError as error:
            raise ConfigError(f"REQUESTS_CA_BUNDLE cannot be read: {error}. Correct it, or unset it.") from None
    return context
