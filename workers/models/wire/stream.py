"""Feeds a 200's bytes to a protocol's reader, whether they are server-sent events or one JSON document."""

from __future__ import annotations

from workers.models.wire.jsontext import as_object, decode
from workers.models.wire.protocol import ReplyReader, ReportedError


class MalformedReply(Exception):
    """The body is not what its protocol says."""


class BodyParser:
    """Parses a response body. Its first byte tells a stream from a document, as the content type is often wrong."""

    def __init__(self, reader: ReplyReader) -> None:
        self._reader = reader
        self.events = 0
        self._is_events: bool | None = None
        self._unread: list[bytes] = []
        self._name = b""
        self._data = b""

    def add(self, chunk: bytes) -> None:
        self._unread.append(chunk)
        if self._is_events is None:
            start = b"".join(self._unread).lstrip(b"\xef\xbb\xbf \t\r\n")
            self._unread = [start]
            self._is_events = start[0] not in b"{[" if start else None
        if self._is_events and (b"\n" in chunk or b"\r" in chunk):
            lines = b"".join(self._unread).splitlines()
            self._unread = [] if chunk.endswith((b"\n", b"\r")) else [lines.pop()]
            for line in lines:
                self._line(line)

    def close(self) -> None:
        rest = b"".join(self._unread)
        if self._is_events:
            self._line(rest)
            return
        try:
            body = decode(rest)
        except ValueError:
            raise MalformedReply from None
        self._reader.whole(as_object(body[0] if isinstance(body, list) and body else body))

    def _line(self, line: bytes) -> None:
        if not line or self._reader.ended:
            return
        if line.startswith(b"data:"):
            self._take(line[5:].strip())
        elif self._data and line.startswith(b"event:"):
            raise MalformedReply
        elif line.startswith(b"event:"):
            self._name = line[6:].strip()
        elif line.startswith(b"error:"):  # older llama.cpp
            self._name = b"error"
            self._take(line[6:].strip())

    def _take(self, data: bytes) -> None:
        """An event is taken as soon as its data parses. Data that never does may have held part of the reply."""
        if data == b"[DONE]":
            if self._data:
                raise MalformedReply
            self._reader.done()
            return
        if not data or (not self._data and self._name in (b"ping", b"keepalive")):
            self._name = b""
            return
        self._data = self._data + b"\n" + data if self._data else data
        try:
            event = decode(self._data)
        except ValueError:
            if self._name == b"error" and not self._data.startswith(b"{"):
                raise ReportedError({"error": self._data.decode(errors="replace")}) from None
            if self._data.count(b"\n") > 500:
                raise MalformedReply from None
            return
        name, self._name, self._data = self._name, b"", b""
        self.events += 1
        if name == b"error":
            raise ReportedError(as_object(event) or {"error": str(event)})
        if isinstance(event, dict):
            if name:
                event.setdefault("type", name.decode(errors="replace"))
            self._reader.event(event)
