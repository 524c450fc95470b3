"""The transports to an MCP server: stdio and streamable HTTP."""

from __future__ import annotations

import os
import shutil
import subprocess
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import anyio
import httpx2
import trio
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter

from budgets.errors import ConfigError
from workers.models.wire.jsontext import as_object, as_objects
from workers.runtime.nurseries import background
from workers.tools.base import MAX_OUTPUT_CHARS
from workers.tools.processes import HeadAndTail, minimal_environment, process_tree
from workers.tools.scope import ToolScope
from workers.tools.web import http_client

Streams = tuple[Any, Any]  # the SDK's: messages from the server, and messages to it
OpenStreams = Callable[[], AbstractAsyncContextManager[Streams]]

_LARGEST_MESSAGE_BYTES = 4 * MAX_OUTPUT_CHARS
_EXIT_SECONDS = 1.0  # for a server to end by itself once its input has closed
_STDERR_BYTES = 300


def transport(name: str, scope: ToolScope) -> OpenStreams:
    """Check a server's settings, and return a function that opens a new connection to it."""
    settings, place = scope.mcp_servers[name], f"mcpServers.{name}"
    expand = partial(scope.expand, place=place)
    if settings.url:
        with suppress(httpx2.InvalidURL):
            url = httpx2.URL(expand(settings.url))
            if url.scheme in ("http", "https") and url.host:
                return partial(_http, url, {key: expand(value).strip() for key, value in settings.headers.items()})
        raise ConfigError(f"{place}.url must be an address that starts with http:// or https://.")
    env = minimal_environment(scope.env) | {key: expand(value) for key, value in settings.env.items()}
    cwd = (scope.folder / os.path.expanduser(expand(settings.cwd or "."))).absolute()
    if not cwd.is_dir():
        raise ConfigError(f"{place}.cwd: {cwd} is not a folder.")
    command = os.path.expanduser(expand(settings.command or ""))
    program = shutil.which(cwd / command if os.sep in command else command, path=env["PATH"])
    if program is None:
        fix = "Put its arguments under args." if " " in command else "Install it, or give its path."
        raise ConfigError(f"{place}.command: {settings.command!r} was not found. {fix}")
    return partial(_stdio, [os.path.abspath(program), *map(expand, settings.args)], cwd, env)


@asynccontextmanager
async def _stdio(argv: list[str], cwd: Path, env: dict[str, str]) -> AsyncIterator[Streams]:
    """Start a server. Unlike the SDK's transport, this bounds a message and kills the server if we are killed."""
    received, incoming = anyio.create_memory_object_stream[SessionMessage]()
    outgoing, unsent = anyio.create_memory_object_stream[SessionMessage]()
    stderr = HeadAndTail(_STDERR_BYTES)

    async def read(process: trio.Process) -> None:
        assert process.stdout
        pending = bytearray()
        async for chunk in process.stdout:
            pending += chunk
            if len(pending) > _LARGEST_MESSAGE_BYTES:
                raise ConnectionError(f"it sent a message of more than {_LARGEST_MESSAGE_BYTES:,} bytes")
            if b"\n" in chunk:
                *lines, pending = pending.split(b"\n")
                for line in lines:
                    # Servers print banners and logs here too, and the client may have stopped listening.
                    with suppress(ValueError, anyio.BrokenResourceError):
                        message = jsonrpc_message_adapter.validate_json(line.decode(errors="replace"), by_name=False)
                        await received.send(_with_usable_schemas(SessionMessage(message)))
        status = await process.wait()
        raise ConnectionError(f"it exited with status {status}. {' '.join(stderr.text.split())}".rstrip(". "))

    async def write(process: trio.Process) -> None:
        assert process.stdin
        async for each in unsent:
            with suppress(trio.BrokenResourceError):  # the reader tells of the server's death
                await process.stdin.send_all(
                    f"{each.message.model_dump_json(by_alias=True, exclude_unset=True)}\n".encode()
                )

    pipe = subprocess.PIPE
    with received, incoming, outgoing, unsent:
        async with (
            process_tree(argv, cwd=cwd, env=env, stdin=pipe, stderr=pipe, grace=_EXIT_SECONDS) as process,
            background() as nursery,
        ):
            assert process.stderr
            nursery.start_soon(stderr.drain, process.stderr)
            nursery.start_soon(read, process)
            nursery.start_soon(write, process)
            yield incoming, outgoing


@asynccontextmanager
async def _http(url: httpx2.URL, headers: dict[str, str]) -> AsyncIterator[Streams]:
    received, incoming = anyio.create_memory_object_stream[Any]()

    async def read(source: Any) -> None:
        with received, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            async for each in source:
                await received.send(_with_usable_schemas(each) if isinstance(each, SessionMessage) else each)

    async with http_client(url, headers | {"Accept-Encoding": "identity"}) as client:
        client.event_hooks["response"] += [_check_access, _limit_size]
        async with (
            streamable_http_client(
                str(url), http_client=client, max_sse_event_size=_LARGEST_MESSAGE_BYTES, keep_open_on_network_error=True
            ) as (source, outgoing),
            background() as nursery,
        ):
            nursery.start_soon(read, source)
            with incoming:
                yield incoming, outgoing


def _with_usable_schemas(received: SessionMessage) -> SessionMessage:
    """Mend a list of tools. The SDK refuses all of it if one schema, such as a union, does not say it is an object."""
    for tool in as_objects(as_object(getattr(received.message, "result", None)).get("tools")):
        tool["inputSchema"] = as_object(tool.get("inputSchema")) | {"type": "object"}
        tool.pop("outputSchema", None)  # results are not checked against it
    return received


async def _check_access(response: httpx2.Response) -> None:
    """Report a refusal with its status, which the SDK's own error leaves out."""
    if response.request.method == "POST" and response.status_code in (401, 403):
        raise PermissionError(f"it refused access with status {response.status_code}. Check the token in its `headers`")


async def _limit_size(response: httpx2.Response) -> None:
    """Limit the size of a body. The SDK limits an event, but reads any other body whole."""
    if response.headers.get("content-encoding", "identity") != "identity":
        raise httpx2.ReadError("it compressed its reply, though asked not to")
    if not response.headers.get("content-type", "").startswith("text/event-stream"):
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        response.stream = _BoundedBody(response.stream)


class _BoundedBody(httpx2.AsyncByteStream):
    def __init__(self, body: httpx2.AsyncByteStream) -> None:
        self._body = body

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._body:
            size += len(chunk)
            if size > _LARGEST_MESSAGE_BYTES:
                raise httpx2.ReadError(f"it sent a message of more than {_LARGEST_MESSAGE_BYTES:,} bytes")
            yield chunk

    async def aclose(self) -> None:
        await self._body.aclose()
