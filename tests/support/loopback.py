"""A small HTTP/1.1 server on loopback. One thread runs an event loop, so that a thousand idle callers cost little."""

import asyncio
import resource
import threading
from contextlib import contextmanager, suppress
from http.client import responses
from typing import NamedTuple

_WANTED_DESCRIPTORS = 8192


class Response(NamedTuple):
    status: int | None  # None closes the connection with no answer
    body: bytes = b""
    headers: tuple[tuple[str, str], ...] = ()
    delay: float = 0  # infinite waits until the caller leaves


class _Connection(asyncio.Protocol):
    def __init__(self, server):
        self._server, self._buffer, self._head, self._timer = server, bytearray(), None, None

    def connection_made(self, transport):
        self.transport = transport
        self._server.connections.add(self)

    def connection_lost(self, error):
        self._server.connections.discard(self)
        self._server.waiting.discard(self)
        if self._timer:
            self._timer.cancel()

    def data_received(self, data):
        self._buffer += data
        if self._head is None and (end := self._buffer.find(b"\r\n\r\n")) >= 0:
            first, *lines = self._buffer[:end].decode("latin-1").split("\r\n")
            headers = {name.lower(): value.strip() for name, _, value in (line.partition(":") for line in lines)}
            method, target, _ = first.split()
            path, _, query = target.partition("?")
            self._head = path, headers | {":method": method, ":query": query}
            del self._buffer[: end + 4]
        if self._head and len(self._buffer) >= (length := int(self._head[1].get("content-length", 0))):
            response = self._server.handle(*self._head, bytes(self._buffer[:length]))
            self._head, self._buffer = None, self._buffer[length:]
            self._server.waiting.add(self)
            self._server.peak = max(self._server.peak, len(self._server.waiting))
            if response.delay != float("inf"):
                self._timer = asyncio.get_running_loop().call_later(response.delay, self._send, response)

    def _send(self, response):
        self._server.waiting.discard(self)
        if response.status is None:
            self.transport.close()
            return
        lines = [f"HTTP/1.1 {response.status} {responses.get(response.status, 'Error')}"]
        lines += [f"{name}: {value}" for name, value in (*response.headers, ("content-length", len(response.body)))]
        self.transport.write("\r\n".join([*lines, "", ""]).encode() + response.body)


class Server:
    """`handle(path, headers, body)` returns a Response. It runs on the server's thread, one request at a time."""

    def __init__(self, handle):
        self.handle = handle
        self.connections = set()
        self.waiting = set()  # the connections that are owed an answer
        self.peak = 0

    @contextmanager
    def running(self):
        """Gives the server's URL."""
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 < soft < _WANTED_DESCRIPTORS:
            with suppress(ValueError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (_WANTED_DESCRIPTORS, hard))
        loop = asyncio.new_event_loop()
        thread = threading.Thread(target=loop.run_forever, name="loopback", daemon=True)
        thread.start()
        try:
            opening = loop.create_server(lambda: _Connection(self), "127.0.0.1", 0, backlog=2048)
            listener = asyncio.run_coroutine_threadsafe(opening, loop).result()
            try:
                yield f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}"
            finally:
                asyncio.run_coroutine_threadsafe(self._close(listener), loop).result()
        finally:
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            loop.close()

    async def _close(self, listener):
        listener.close()
        while self.connections:
            for connection in list(self.connections):
                connection.transport.abort()
            await asyncio.sleep(0)
