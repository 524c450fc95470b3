"""HTTP/1.1 straight to a server: trio's streams and llhttp's parser, for a fraction of httpx2's CPU."""

from __future__ import annotations

import ssl
import time
import zlib
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import SplitResult

import httptools
import trio

from workers.models.http.connection import IDLE_SECONDS, KEEPALIVE_OPTIONS, ConnectionLost, Unreachable

_LONGEST_HEAD = 1 << 17
_INFLATED_PIECE = 1 << 20
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


class _Message:
    """One response, as the parser's callbacks report it."""

    def __init__(self) -> None:
        self.status = 0  # until the final response's headers are in
        self.headers: dict[str, str] = {}
        self.pieces: list[bytes] = []
        self.is_complete = self.keeps_alive = False
        self.fault: str | None = None
        self.parser = httptools.HttpResponseParser(self)

    def on_message_begin(self) -> None:
        if self.is_complete:
            raise ConnectionLost  # stops the parser: what follows a response is no part of it
        self.headers = {}

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:  # else a trailer
            self.headers[name.lower().decode("latin-1")] = value.strip().decode("latin-1")

    def on_headers_complete(self) -> None:
        if (status := self.parser.get_status_code()) >= 200:
            self.status = status

    def on_body(self, body: bytes) -> None:
        self.pieces.append(body)

    def on_message_complete(self) -> None:
        if self.status:
            self.is_complete, self.keeps_alive = True, self.parser.should_keep_alive()

    def feed(self, data: bytes) -> None:
        """Parse more bytes. A fault is raised later, so that the body before it can still be read."""
        if data:
            try:
                self.parser.feed_data(data)
            except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
                self.fault, self.keeps_alive = f"the response is not HTTP: {error}", False
        elif self.status and not ("content-length" in self.headers or "transfer-encoding" in self.headers):
            self.is_complete = True
        else:
            self.fault = "it hung up before the end of its response"


class DirectConnection:
    """A Connection on a socket of its own, which is kept open between requests."""

    def __init__(self, base: SplitResult, tls: ssl.SSLContext | None, connect_timeout: float) -> None:
        self.status = 0
        self.headers: Mapping[str, str] = {}
        self._base, self._tls, self._connect_timeout = base, tls, connect_timeout
        self._socket: trio.socket.SocketType | None = None
        self._stream: trio.abc.Stream
        self._idle_since = 0.0
        self._message: _Message | None = None
        self._inflater: zlib._Decompress | None = None

    async def post(self, target: str, headers: Mapping[str, str], body: bytes) -> None:
        # An idle connection has something to read only if the server has closed it.
        if not self._socket or time.monotonic() - self._idle_since > IDLE_SECONDS or self._socket.is_readable():
            await self._connect()
        message = self._message = _Message()
        # Two slips of small servers and gateways that other clients forgive.
        message.parser.set_dangerous_leniencies(lenient_optional_cr_before_lf=True, lenient_chunked_length=True)
        fields = "".join([f"{name}: {value}\r\n" for name, value in headers.items()])
        head = f"POST {target} HTTP/1.1\r\nhost: {self._base.netloc}\r\n{fields}content-length: {len(body)}\r\n\r\n"
        is_sent = False
        with suppress(trio.BrokenResourceError):  # a server may refuse a request, and hang up, before its end
            await self._stream.send_all(head.encode() + body)
            is_sent = True
        size = 0
        while not message.status:
            if size > _LONGEST_HEAD:
                raise ConnectionLost("its headers are too long")
            size += await self._receive(message)
        if not is_sent:
            message.keeps_alive = False
        self.status, self.headers = message.status, message.headers
        is_compressed = message.headers.get("content-encoding", "").lower() in ("gzip", "deflate")
        self._inflater = zlib.decompressobj(_GZIP_OR_ZLIB) if is_compressed else None

    async def read(self) -> bytes:
        message = self._message
        assert message is not None
        while message.pieces or not message.is_complete:
            if not message.pieces:
                await self._receive(message)
                continue
            data, message.pieces = b"".join(message.pieces), []
            if data := self._inflated(data, message):
                return data
        return b""

    async def release(self) -> None:
        message, self._message, self._inflater = self._message, None, None
        self._idle_since = time.monotonic()
        if message:
            del message.parser  # they refer to each other
            if not message.keeps_alive:
                await self.aclose()

    async def aclose(self) -> None:
        socket, self._socket = self._socket, None
        if socket:
            socket.close()

    async def _connect(self) -> None:
        await self.aclose()
        host, port = self._base.hostname or "", self._base.port or (443 if self._tls else 80)
        try:
            with trio.fail_after(self._connect_timeout):
                self._stream = plain = await trio.open_tcp_stream(host, port)
                self._socket = plain.socket
                for option in KEEPALIVE_OPTIONS:
                    with suppress(OSError):
                        plain.setsockopt(*option)
                if self._tls:
                    self._stream = secure = trio.SSLStream(
                        plain, self._tls, server_hostname=host, https_compatible=True
                    )
                    await secure.do_handshake()
        except BaseException as error:
            await self.aclose()
            if isinstance(error, OSError | ValueError | trio.BrokenResourceError | trio.TooSlowError):
                raise Unreachable from error
            raise

    async def _receive(self, message: _Message) -> int:
        if message.fault:
            raise ConnectionLost(message.fault)
        try:
            data = bytes(await self._stream.receive_some())
        except trio.BrokenResourceError as error:
            raise ConnectionLost(str(error.__cause__ or error)) from None
        message.feed(data)
        return len(data)

    def _inflated(self, data: bytes, message: _Message) -> bytes:
        """Decompress a piece of the body. Compression is never asked for, but some gateways apply it anyway."""
        if self._inflater is None:
            return data
        try:
            data = self._inflater.decompress(data, _INFLATED_PIECE)
        except zlib.error as error:
            raise ConnectionLost(str(error)) from None
        if len(data) == _INFLATED_PIECE:  # there may be more, even with no input left
            message.pieces.append(self._inflater.unconsumed_tail)
        return data
