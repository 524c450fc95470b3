"""The images and PDFs in an agent's history, whose tokens their bytes say nothing of."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from workers.gateway.items import kind_of, parts_of
from workers.models.base import Model, Wire
from workers.models.messages import Json
from workers.models.wire.jsontext import as_object, as_text

MUST_BE_COUNTED = 1 << 40  # the bound of what only the provider can size, which no cap covers
# For a name that is in no family, such as a deployment's: the most that any model of the protocol's maker bills.
_DEAREST_OPENAI_IMAGE, _DEAREST_CLAUDE_IMAGE = 48_169, 4_784
_OTHER_MAKERS = re.compile(
    r"^(?!openai/).*/|gem(ini|ma)|glm|grok|kimi|llama|llava|minimax|qwen|seed|mistral|pixtral", re.IGNORECASE
)
_IMAGES, _FILES = ("image", "image_url", "input_image"), ("document", "file", "input_file")
_LEFT_OUT = "[An image or a file was left out to fit the budget.]"


def is_medium(part: Json) -> bool:
    kind = kind_of(part)
    return kind in _IMAGES or (kind in _FILES and kind_of(as_object(part.get("source"))) != "text")


def is_in(item: Json) -> bool:
    return any(map(is_medium, parts_of(item)))


def may_change(part: Json) -> bool:
    """Whether the provider fetches it anew for each request, so that one bill says nothing of the next."""
    image = part.get("image_url")
    address = as_object(image).get("url") or image or as_object(part.get("source")).get("url") or part.get("file_url")
    return bool(address) and not as_text(address).startswith("data:")


def is_image(part: Json) -> bool:
    return kind_of(part) in _IMAGES


def most_tokens(part: Json, model: Model, wire: Wire) -> int:
    if not is_image(part):
        return MUST_BE_COUNTED  # a page costs its text and its picture, and a small file can have many
    if model.sight:
        detail = as_text(as_object(part.get("image_url")).get("detail") or part.get("detail"))
        return model.sight.most_tokens(None if wire == "anthropic" else detail)
    if wire == "anthropic" and "claude" in model.name:
        return _DEAREST_CLAUDE_IMAGE
    may_be_openais = model.provider.startswith(("openai", "azure")) and not _OTHER_MAKERS.search(model.name)
    return _DEAREST_OPENAI_IMAGE if wire == "openai-responses" and may_be_openais else MUST_BE_COUNTED


def without_data(item: Json) -> Any:
    """An item with a hash for the data of each medium, which is billed by other rules than text."""

    def hashed(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: inner if key in ("title", "context") else hashed(inner) for key, inner in value.items()}
        return hash(value) if isinstance(value, str) and len(value) > 100 else value

    return _replaced(item, hashed)


def without_media(item: Json, wire: Wire) -> Any:
    note = {"type": "input_text" if wire == "openai-responses" else "text", "text": _LEFT_OUT}
    return _replaced(item, lambda _: note)


def _replaced(part: Any, by: Callable[[Json], Any]) -> Any:
    if not isinstance(part, dict):
        return part
    if is_medium(part):
        return by(part)
    lists = (key for key in ("content", "output") if isinstance(part.get(key), list))
    return part | {key: [_replaced(inner, by) for inner in part[key]] for key in lists}
