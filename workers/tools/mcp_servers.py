"""MCP servers' tools, over connections that are made again when they fail."""

from __future__ import annotations

import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import partial

import trio
from mcp import Client, types
from mcp.shared.exceptions import ConnectionClosedError
from pydantic_core import to_json

from budgets.errors import ConfigError
from workers.models.messages import Json, ToolSpec
from workers.models.schemas import Invalid, Schema, parse_json
from workers.runtime.nurseries import background
from workers.tools.base import UNKNOWN_EFFECTS, Tool, ToolError, ToolRefused
from workers.tools.mcp_schemas import tool_schema
from workers.tools.mcp_transports import transport
from workers.tools.scope import VARIABLE, ToolScope

_HANDSHAKE_SECONDS = 30.0
_PROBE_SECONDS = 5.0
_MOST_FAILED_STARTS = 3

# With no handler at all, Python would print the SDK's log, tracebacks included, to the terminal.
for _logger in ("mcp", "client"):
    logging.getLogger(_logger).addHandler(logging.NullHandler())


@asynccontextmanager
async def open_servers(names: Sequence[str], scope: ToolScope) -> AsyncIterator[dict[str, McpServer]]:
    async with background() as nursery:
        servers = {name: McpServer(name, scope, nursery) for name in names}
        for connection in [server.connect() for server in servers.values()]:
            await connection.handshake_ended.wait()
        for server in servers.values():
            server.check_allowlist()
        yield servers


@dataclass
class _Connection:
    handshake_ended: trio.Event = field(default_factory=trio.Event)
    cancel_scope: trio.CancelScope = field(default_factory=trio.CancelScope)
    calls: set[trio.CancelScope] = field(default_factory=set)
    client: Client | None = None
    problem: str | None = None


class McpServer:
    """An McpServer is the client of one configured server. It reconnects when a call finds the connection dead."""

    def __init__(self, name: str, scope: ToolScope, nursery: trio.Nursery) -> None:
        self._name, self._scope, self._nursery = name, scope, nursery
        self._settings = scope.mcp_servers[name]
        self._transport = transport(name, scope)
        self._connection: _Connection | None = None
        self._offered: dict[str, types.Tool] | None = None
        self._failed_starts = 0

    def connect(self) -> _Connection:
        """Return the current connection, or start a new one if it has failed."""
        if self._connection is None or (self._connection.problem and self._failed_starts < _MOST_FAILED_STARTS):
            self._failed_starts += 1
            self._connection = _Connection()
            self._nursery.start_soon(self._serve, self._connection)
        return self._connection

    def check_allowlist(self) -> None:
        place = f"mcpServers.{self._name}.tools"
        offer = "" if self._offered is None else f" The server offers: {', '.join(self._offered) or 'nothing'}."
        if not self._settings.tools:
            raise ConfigError(f"{place} must list the tools that workers may use.{offer}")
        for name in self._settings.tools:
            if self._offered is not None and name not in self._offered:
                raise ConfigError(f"{place}: there is no tool named {name!r}.{offer}")

    def tool(self, remote_name: str, name: str) -> Tool:
        if self._offered is None:
            assert self._connection
            description, schema = f"A tool of {self._name}, which is not responding.", tool_schema({})
            state = self._failure(self._connection)
        else:
            listed = self._offered[remote_name]
            description, schema = (listed.description or name).strip(), tool_schema(listed.input_schema)
            state = f"MCP server {self._name} offers it"
        spec = ToolSpec(name, description + schema.note, schema.parameters)
        return Tool(spec, partial(self._call, remote_name, schema.exact), UNKNOWN_EFFECTS, preconditions=(state,))

    async def _serve(self, connection: _Connection) -> None:
        """Run a connection in a task of its own, since one task must both enter and leave the SDK's client."""
        settings = self._scope.settings.get(self._name)
        patience = (settings and settings.timeout) or _HANDSHAKE_SECONDS
        connection.cancel_scope.deadline = trio.current_time() + patience
        try:
            with connection.cancel_scope:
                async with Client(self._transport(), validate_tool_results=False) as client:
                    self._offered = await _list_tools(client)
                    connection.cancel_scope.deadline = float("inf")
                    connection.client, self._failed_starts = client, 0
                    connection.handshake_ended.set()
                    await trio.sleep_forever()
            self._fail(connection, f"it did not finish its handshake in {patience:g} s")
        except* Exception as errors:  # they can come in one group with a cancellation
            self._fail(connection, _cause(errors))

    def _fail(self, connection: _Connection, problem: str) -> None:
        if connection.problem is None:
            # What ${VAR} stood for is often a token, and errors like to quote addresses and headers.
            used = (match[1] for match in VARIABLE.finditer(self._settings.model_dump_json()))
            connection.problem = self._scope.redact(problem, (self._scope.env.get(name, "") for name in used))
            connection.handshake_ended.set()
            for scope in (connection.cancel_scope, *connection.calls):
                scope.cancel()
            self._scope.notify(self._failure(connection))

    def _failure(self, connection: _Connection) -> str:
        return f"MCP server {self._name} is not available: {connection.problem}"

    async def _call(self, name: str, schema: Schema | None, arguments: Json) -> str:
        try:
            arguments = schema.fit(arguments) if schema else arguments
        except Invalid as error:
            raise ToolRefused(f"Not run: {error}") from None
        connection = self.connect()
        await connection.handshake_ended.wait()
        if connection.client and not connection.problem:
            with trio.CancelScope() as call:
                connection.calls.add(call)
                try:
                    result = await connection.client.call_tool(name, arguments)
                except trio.Cancelled:
                    self._nursery.start_soon(self._probe, connection)
                    raise
                except Exception as error:
                    if isinstance(error, ConnectionClosedError) and self._settings.command:
                        await trio.sleep(_PROBE_SECONDS)  # cut short by _fail, which knows how the process ended
                    self._nursery.start_soon(self._probe, connection)
                    raise ToolError(f"MCP server {self._name}: {_cause(error)}") from None
                finally:
                    connection.calls.discard(call)
                if result.is_error:
                    raise ToolError(_text(result))
                return _text(result)
        raise ToolError(self._failure(connection))

    async def _probe(self, connection: _Connection) -> None:
        """Check that the server still answers after a call has failed, and drop the connection if it does not."""
        assert connection.client
        # A server that does one thing at a time cannot answer while it works on another worker's call.
        while not connection.problem:
            try:
                with trio.move_on_after(_PROBE_SECONDS):
                    await connection.client.list_tools(cache_mode="bypass")
                    return
            except Exception as error:
                self._fail(connection, _cause(error))
            if not connection.calls:
                self._fail(connection, "it stopped answering")


async def _list_tools(client: Client) -> dict[str, types.Tool]:
    tools: dict[str, types.Tool] = {}
    cursor = None
    while True:
        page = await client.list_tools(cursor=cursor)
        tools |= {tool.name: tool for tool in page.tools}
        if not (cursor := page.next_cursor):
            return tools


def _text(result: types.CallToolResult) -> str:
    parts = []
    for block in result.content:
        if isinstance(block, types.TextContent):
            parts.append(block.text)
        elif isinstance(block, types.EmbeddedResource) and isinstance(block.resource, types.TextResourceContents):
            parts.append(block.resource.text)
        elif isinstance(block, types.ResourceLink):
            parts.append(f"[{block.name}]({block.uri})")
        else:
            parts.append(f"[{block.type} content, which cannot be shown]")
    data = result.structured_content
    if data is not None and not _repeats(data, parts):
        parts.append(to_json(data).decode())
    return "\n".join(filter(None, parts)) or "[No output.]"


def _repeats(data: object, texts: list[str]) -> bool:
    """Whether a structured result only repeats the text. SDKs put a value that is no object under a single key."""
    values: list[object] = []
    for text in texts:
        try:
            values.append(parse_json(text))
        except Invalid:
            values.append(text)
    forms = [data, *data.values()] if isinstance(data, dict) and len(data) == 1 else [data]
    return bool(texts) and any(form in (values, texts, *values, *texts) for form in forms)


def _cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return str(error) or type(error).__name__
