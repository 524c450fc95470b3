"""A connection through a proxy, which is left to httpx2: forwarding, tunnels, SOCKS and their passwords."""

from __future__ import annotations

import math
import ssl
from collections.abc import AsyncGenerator, Mapping
from typing import Any
from urllib.parse import SplitResult

import httpx2
import trio

from budgets.errors import ConfigError
from workers.models.http.connection import IDLE_SECONDS, KEEPALIVE_OPTIONS, ConnectionLost, Unreachable

_LIMITS = httpx2.Limits(max_connections=1, max_keepalive_connections=1, keepalive_expiry=IDLE_SECONDS)


class ProxiedConnection:
    """A Connection through the proxy that the environment names."""

    def __init__(self, base: SplitResult, tls: ssl.SSLContext | None, connect_timeout: float, proxy: str) -> None:
        self.status = 0
        self.headers: Mapping[str, str] = {}
        self._origin, self._connect_timeout = f"{base.scheme}://{base.netloc}", connect_timeout
        self._response: httpx2.Response | None = None
        self._pieces: AsyncGenerator[bytes]
        try:
            httpx2.URL(self._origin)
        except httpx2.InvalidURL as error:
            raise ConfigError(f"model.base_url: {error}") from None
        try:
            verify = tls or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # plain HTTP never uses it
            self._transport = httpx2.AsyncHTTPTransport(
                verify=verify, limits=_LIMITS, proxy=proxy, socket_options=KEEPALIVE_OPTIONS
            )
        except (ValueError, ImportError, httpx2.InvalidURL):  # their messages may hold the proxy's password
            raise ConfigError(
                "The proxy in HTTPS_PROXY, HTTP_PROXY or ALL_PROXY cannot be used. "
                "Give an http:// or https:// address; socks5:// needs the socksio package."
            ) from None

    async def post(self, target: str, headers: Mapping[str, str], body: bytes) -> None:
        # Until the POST itself is written, whatever goes wrong is between us and the proxy, and costs nothing.
        connecting = trio.move_on_after(self._connect_timeout)
        has_left = False

        async def trace(step: str, details: Mapping[str, Any]) -> None:
            nonlocal has_left
            if step.endswith("send_request_headers.started") and details["request"].method == b"POST":
                has_left, connecting.deadline = True, math.inf

        url = self._origin + target
        request = httpx2.Request("POST", url, headers=headers, content=body, extensions={"trace": trace})
        try:
            with connecting:
                response = self._response = await self._transport.handle_async_request(request)
        except (httpx2.HTTPError, OSError) as error:
            if has_left:
                raise _lost(error) from None
            raise Unreachable from error
        if connecting.cancelled_caught:
            raise ConnectionLost("timed out") if has_left else Unreachable("the proxy did not connect in time")
        self.status, self.headers = response.status_code, response.headers
        self._pieces = response.aiter_bytes()

    async def read(self) -> bytes:
        try:
            return await anext(self._pieces, b"")
        except (httpx2.HTTPError, OSError) as error:
            raise _lost(error) from None

    async def release(self) -> None:
        response, self._response = self._response, None
        if response is not None:
            with trio.CancelScope(shield=True):
                await self._pieces.aclose()
                await response.aclose()

    async def aclose(self) -> None:
        await self._transport.aclose()


def _lost(error: Exception) -> ConnectionLost:
    return ConnectionLost(str(error) or type(error).__name__)
