"""The one place where a file's bytes become text, and go back."""

from __future__ import annotations

import codecs
from dataclasses import dataclass

_SAMPLE_BYTES = 8192
_CONTROLS = bytes((*range(0x07), *range(0x0E, 0x1A)))
# UTF-32 comes first because its little-endian mark begins with that of UTF-16.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)


@dataclass(frozen=True, slots=True)
class TextForm:
    """A TextForm is a file's encoding, byte-order mark and line end."""

    encoding: str = "utf-8"
    bom: bytes = b""
    newline: str = "\n"

    def decode(self, data: bytes) -> str:
        text = data.removeprefix(self.bom).decode(self.encoding, "replace")
        return text.replace("\r" if self.newline == "\r" else "\r\n", "\n")


def decode(data: bytes) -> str:
    """Text with no byte-order mark and with LF line ends. Never fails: what cannot be read becomes U+FFFD."""
    return sniff(data).decode(data)


def sniff(data: bytes) -> TextForm:
    bom, encoding = _wide_or_marked(data) or (b"", _narrow_encoding(data))
    lf, cr, crlf = (data.count(end.encode(encoding)) for end in ("\n", "\r", "\r\n"))
    newline = "\r\n" if crlf * 2 > lf else "\r" if cr and not lf else "\n"
    return TextForm(encoding, bom, newline)


def is_binary(data: bytes) -> bool:
    """Judged by the first 8 KB, so a file's head is enough."""
    _, encoding = _wide_or_marked(data) or (b"", "latin-1")
    head = data[:_SAMPLE_BYTES].decode(encoding, "replace")
    # One stray NUL in a log does not make it binary, but real binaries are full of control characters.
    narrow = head.encode("latin-1", "replace")
    controls = len(narrow) - len(narrow.translate(None, _CONTROLS))
    return controls > 1 + len(head) // 100 or head.startswith("%PDF-")


def _wide_or_marked(data: bytes) -> tuple[bytes, str] | None:
    for mark in _MARKS:
        if data.startswith(mark[0]):
            return mark
    # Unmarked UTF-16 gives itself away by the zero half of its spaces, digits and Latin letters.
    head = data[:_SAMPLE_BYTES]
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) > max(1, len(head) // 32, 4 * min(even, odd)):
        return b"", "utf-16-le" if odd > even else "utf-16-be"
    return None


def _narrow_encoding(data: bytes) -> str:
    if data.isascii():
        return "utf-8"
    # Windows-1252 almost never forms a valid UTF-8 sequence, so a cut or slightly damaged UTF-8 file stays UTF-8.
    text = data.decode("utf-8", "replace")
    damaged = text.count("\ufffd") - data.count("\ufffd".encode())
    intact = len(text) - len(text.encode("ascii", "ignore")) - damaged
    return "utf-8" if intact >= damaged else "cp1252"
