"""Makes a row storable, in the same way for both databases."""

from __future__ import annotations

import re
from datetime import datetime
from typing import Any

_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")


def clean_text(text: str) -> str:
    """Replace NUL, which Postgres refuses, and lone surrogates, which UTF-8 lacks, with one U+FFFD each."""
    if text.isascii() and "\x00" not in text:
        return text
    return _UNSTORABLE.sub("\ufffd", text)


def clean_row(row: dict[str, Any]) -> dict[str, Any]:
    return {name: clean_text(value) if isinstance(value, str) else value for name, value in row.items()}


def time_text(moment: datetime) -> str:
    """A time as SQLAlchemy writes it to SQLite, where times are compared as text."""
    return moment.isoformat(" ", "microseconds")
