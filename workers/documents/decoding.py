"""Turns a file's bytes into text."""

from __future__ import annotations

import codecs
from collections.abc import Callable
from typing import Annotated

from pydantic import AfterValidator

Warn = Callable[[str], None]

_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
_WESTERN = "cp1252"
# A second Latin code page here would spoil the detection of cp1252, so the others need the `encoding` key.
_GUESSED = ("cp1251", "cp932", "gb18030", "big5", "cp949")


class Unreadable(Exception):
    """A file has no text to give. The message names the file and the cause."""


def _codec_name(name: str) -> str:
    try:
        b"text".decode(name, "replace")
    except (LookupError, ValueError):
        raise ValueError(f"{name!r} is not a text encoding. Use a name such as utf-8, cp1250 or shift_jis") from None
    return codecs.lookup(name).name


EncodingName = Annotated[str, AfterValidator(_codec_name)]


def detect_encoding(data: bytes, name: str, encoding: str | None = None, warn: Warn | None = None) -> str:
    """Return the codec of a file's bytes. `encoding` is the task's key, and stands for whatever is not Unicode."""
    import chardet

    candidates = _UNICODE if encoding else (*_UNICODE, _WESTERN, *_GUESSED)
    found = chardet.detect(
        data, max_bytes=len(data) or 1, include_encodings=candidates, no_match_encoding=None, compat_names=False
    )["encoding"]
    if found is None and b"\0" in data:
        raise Unreadable(f"{name} is a binary file, not text")
    if found in (None, "ascii"):  # a log with colour codes gets no answer
        return encoding or "utf-8"
    if warn and found not in (*_UNICODE, _WESTERN):
        warn(f"{name} is not Unicode, and was read as {found}. If that is wrong, set `encoding:` in the task file.")
    return found


def decode(data: bytes, name: str, encoding: str | None = None, warn: Warn | None = None) -> str:
    """Return a text file's text, with LF line ends. A byte that cannot be read becomes U+FFFD."""
    text = data.decode(detect_encoding(data, name, encoding, warn), "replace")
    return text.replace("\r\n", "\n") if "\n" in text else text.replace("\r", "\n")
