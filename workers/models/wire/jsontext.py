"""JSON to and from servers, whose text may be malformed and whose fields may be of any type."""

from __future__ import annotations

import json
from typing import Any

from pydantic_core import PydanticSerializationError, from_json, to_json

from workers.models.messages import Json


def encode(value: object) -> bytes:
    try:
        return to_json(value, inf_nan_mode="null")
    except (PydanticSerializationError, UnicodeEncodeError):  # a lone surrogate, which providers refuse even escaped
        return fix_surrogates(json.dumps(value, ensure_ascii=False, separators=(",", ":"))).encode()


def decode(data: bytes) -> Any:
    """Parse a server's JSON, or raise ValueError."""
    try:
        return from_json(data)
    except ValueError:
        pass
    try:  # slower, but it takes bad UTF-8, and half of a surrogate pair whose other half is in the next event
        return json.loads(data.decode("utf-8-sig", "replace"), strict=False)
    except RecursionError:
        raise ValueError("nested too deeply") from None


def fix_surrogates(text: str) -> str:
    """Join the halves of surrogate pairs, and replace those that stay alone."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def parse_object(text: str) -> Json | None:
    try:
        value = from_json(fix_surrogates(text), allow_inf_nan=False)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def as_object(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def as_objects(value: object) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def as_text(value: object) -> str:
    return value if isinstance(value, str) else ""


def as_arguments(value: object) -> str:
    """A tool call's arguments as text, which some servers send already parsed."""
    return value if isinstance(value, str) else "" if value is None else encode(value).decode()
