"""One HTTP connection, which tells a request that never left from one that may have arrived."""

from __future__ import annotations

import math
import socket
import ssl
from collections.abc import AsyncGenerator, Mapping
from typing import Any, cast

import httpx2
import trio

# Below the five seconds after which many servers close an idle connection. A request that
# crosses such a close cannot be told from one that was received, and would be charged as unknown.
_IDLE_SECONDS = 4.0
_LIMITS = httpx2.Limits(max_connections=1, max_keepalive_connections=1, keepalive_expiry=_IDLE_SECONDS)

# A model can think in silence for minutes. These probes keep a NAT from forgetting the connection, and find a dead one.
_KEEPALIVE_TIMING = {"TCP_KEEPIDLE": 30, "TCP_KEEPALIVE": 30, "TCP_KEEPINTVL": 15, "TCP_KEEPCNT": 4}
_KEEPALIVE_OPTIONS = [
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    *((socket.IPPROTO_TCP, getattr(socket, name), n) for name, n in _KEEPALIVE_TIMING.items() if hasattr(socket, name)),
]


class Unreachable(Exception):
    """The request never left. The cause says why."""


class ConnectionLost(Exception):
    """The request may have arrived, and its response was lost or is not HTTP."""


class Response:
    """A response whose body is still to be read."""

    def __init__(self, response: httpx2.Response) -> None:
        self.status = response.status_code
        self.headers = {name.lower().decode("latin-1"): value.decode("latin-1") for name, value in response.headers.raw}
        self._response = response
        # Compression is never asked for, but some gateways apply it. Without it, the decoder only costs time.
        pieces = response.aiter_bytes() if "content-encoding" in self.headers else aiter(cast(Any, response.stream))
        self._pieces: AsyncGenerator[bytes] = pieces

    async def read(self) -> bytes:
        """The next piece of the body, or nothing at its end. Raises ConnectionLost."""
        try:
            return await anext(self._pieces, b"")
        except (httpx2.HTTPError, OSError) as error:
            raise _lost(error) from None

    async def aclose(self) -> None:
        """Ends the request, even under cancellation. Hangs up if the body was not read to its end."""
        await self._response.aclose()  # which httpx2 shields
        await self._pieces.aclose()


class Connection:
    """Carries one request at a time. It connects whenever it has to, and never sends twice."""

    def __init__(self, tls: ssl.SSLContext, proxy: httpx2.Proxy | None, connect_timeout: float) -> None:
        self._connect_timeout = connect_timeout
        self._transport = httpx2.AsyncHTTPTransport(tls, limits=_LIMITS, proxy=proxy, socket_options=_KEEPALIVE_OPTIONS)

    async def send(self, request: httpx2.Request) -> Response:
        """Returns once the response's headers are in. Raises Unreachable or ConnectionLost."""
        connecting, task = trio.move_on_after(self._connect_timeout), trio.lowlevel.current_task()
        has_left = False

        async def trace(step: str, details: Mapping[str, Any]) -> None:
            nonlocal has_left
            # Nothing is billed without its body. Until then, whatever fails (a proxy, TLS, a stale connection) is free.
            if step == "http11.send_request_body.started" and details["request"].method != b"CONNECT":
                has_left, connecting.deadline = True, math.inf
            elif step == "http11.receive_response_headers.started":
                task.custom_sleep_data = True  # trio clears this when the task next waits, as any read does
            elif step == "http11.receive_response_headers.complete" and task.custom_sleep_data:
                raise ConnectionLost("it answered an earlier request twice")

        request.extensions["trace"] = trace
        try:
            with connecting:
                return Response(await self._transport.handle_async_request(request))
            raise TimeoutError("timed out")
        except (httpx2.HTTPError, OSError, ValueError) as error:
            if has_left:
                raise _lost(error) from None
            raise Unreachable from error

    async def aclose(self) -> None:
        await self._transport.aclose()


def _lost(error: Exception) -> ConnectionLost:
    return ConnectionLost(str(error) or type(error).__name__)
