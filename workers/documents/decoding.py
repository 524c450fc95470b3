"""Turns a file's bytes into text."""

from __future__ import annotations

import codecs
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated

from pydantic import AfterValidator

Warn = Callable[[str], None]

_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
_WESTERN = "cp1252"
# A second Latin code page here would spoil the detection of cp1252, so the others need the `encoding` key.
_GUESSED = ("cp1251", "cp932", "gb18030", "big5", "cp949")
_SUPERSETS = {"iso-8859-1": _WESTERN, "gb2312": "gb18030", "shift_jis": "cp932"}  # as browsers take these names


class Unreadable(Exception):
    """A file has no text to give. The message names the file and the cause."""


def encrypted(name: str) -> Unreadable:
    return Unreadable(f"{name} is encrypted. Save a copy with no password")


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


def decode_declared(data: bytes, name: str, declared: str | None) -> str:
    """Decode a page or a message. What it declares is often wrong, so it counts only if the bytes are not UTF-8."""
    label = (declared or "").lower()
    for encoding in (
        (label,) if label.startswith("iso-2022") or b"\0" in data else ("utf-8-sig", _SUPERSETS.get(label, label))
    ):
        with suppress(LookupError, ValueError):
            return data.decode(encoding).replace("\r\n", "\n")
    return decode(data, name)
