"""What the transport needs of one HTTP connection, and the two ways in which it can fail."""

from __future__ import annotations

import socket
from collections.abc import Mapping
from typing import Protocol

# Below the five seconds after which many servers close an idle connection. A request that
# crosses such a close cannot be told from one that was received, and would be charged as unknown.
IDLE_SECONDS = 4.0

# A model can think in silence for minutes. These probes keep a NAT from forgetting the connection, and find a dead one.
_KEEPALIVE_TIMING = {"TCP_KEEPIDLE": 30, "TCP_KEEPALIVE": 30, "TCP_KEEPINTVL": 15, "TCP_KEEPCNT": 4}
KEEPALIVE_OPTIONS = [
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    *((socket.IPPROTO_TCP, getattr(socket, name), n) for name, n in _KEEPALIVE_TIMING.items() if hasattr(socket, name)),
]


class Unreachable(Exception):
    """The request never left. The cause says why."""


class ConnectionLost(Exception):
    """The request may have arrived, and its response was lost or is not HTTP."""


class Response(Protocol):
    status: int
    headers: Mapping[str, str]  # names in lower case

    async def read(self) -> bytes:
        """The next piece of the body, or nothing at its end. Raises ConnectionLost."""


class Connection(Response, Protocol):
    """Carries one request at a time, and is its response. It connects whenever it has to, and never sends twice."""

    async def post(self, target: str, headers: Mapping[str, str], body: bytes) -> None:
        """Returns once the response's headers are in. Raises Unreachable or ConnectionLost."""

    async def release(self) -> None:
        """Ends the request, even under cancellation. Hangs up if the response was not read to its end."""

    async def aclose(self) -> None: ...
