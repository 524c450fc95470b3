"""The form of a call that several rows share: its message, its schema, and its reply."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from pydantic_core import from_json

from workers.agent.plan import Plan
from workers.conversation.entries import Preamble
from workers.models.messages import Instruction, Json
from workers.models.schemas import without_fence

_TEXT: Json = {"type": "string"}
# Only what could be read as a tag is escaped, so that a result which quotes its row has no entities in it.
_TAG = re.compile(r"<(?=\s*/?\s*item(?![\w-]))", re.IGNORECASE)
_DEFINITIONS = ("$defs", "definitions")
_ROW = "row_result"


def item_ids(size: int) -> list[str]:
    return [str(number) for number in range(1, size + 1)]


def escaped(text: str) -> str:
    return _TAG.sub("&lt;", text)


def pack_text(descriptions: Sequence[str]) -> str:
    return "\n".join(f'<item id="{n}">{escaped(text)}</item>' for n, text in enumerate(descriptions, 1))


def pack_schema(schema: Json | None, size: int) -> Json:
    """The schema of a pack's reply. The row's own definitions move to its root, where strict servers want them."""
    row: Json = _rebased(schema or _TEXT)
    moved = {key: row.pop(key) for key in ("$schema", "$id", *_DEFINITIONS) if key in row}
    whole = _of_each({"$ref": f"#/$defs/{_ROW}"}, size)
    return whole | moved | {"$defs": moved.get("$defs", {}) | {_ROW: row}}


def pack_preamble(
    plan: Plan, texts: Mapping[str, str], system: tuple[Instruction, ...], schema: Json | None, size: int
) -> Preamble:
    """Its prompt is the same for packs of any size, so that they share a cache."""
    rule = texts["pack"]
    if schema is None:
        rule += f" {texts['pack-text']}"
    elif not plan.model.shows_schema:
        rule += f" {texts['pack-schema']}\n{json.dumps(schema, ensure_ascii=False)}"
    last = system[-1] if system else Instruction("")
    system = (*system[:-1], replace(last, text=f"{last.text}\n\n{rule}".lstrip()))
    # A server that shows the schema to its model may write the row's out at each use, so the first bound allows for it.
    sent, is_shown = pack_schema(schema, size), any(model.dialect.shows_schema for model in plan.model.chain)
    preamble = Preamble(system, (), sent | _of_each(schema or _TEXT, size) if is_shown else sent)
    preamble.schema = sent
    return preamble


def read_pack(text: str, size: int, is_cut: bool) -> dict[str, Any]:
    """The results that a reply gives beyond doubt, by id. Of a reply that was cut, those that are whole."""
    text = without_fence(text)
    try:
        if is_cut:
            given = from_json(text[max(text.find("{"), 0) :].encode(errors="replace"), allow_partial="trailing-strings")
        else:
            given = json.loads(text, strict=False, object_pairs_hook=_Members, parse_constant=int)
    except (ValueError, RecursionError):
        return {}
    if not isinstance(given, dict) or "0" in given:  # counted from 0, each result would go to its neighbour
        return {}
    doubtful = given.repeated if isinstance(given, _Members) else list(given)[-1:]
    return {id: given[id] for id in item_ids(size) if id in given and id not in doubtful}


class _Members(dict[str, Any]):
    """A JSON object that knows which of its keys it was given twice."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.repeated = [key for key, value in pairs if value is not self[key] and value != self[key]]


def _of_each(schema: Json, size: int) -> Json:
    ids = item_ids(size)
    return {"type": "object", "properties": dict.fromkeys(ids, schema), "required": ids, "additionalProperties": False}


def _rebased(part: Any) -> Any:
    """A copy of a row's schema whose references to its own root still lead there."""
    if isinstance(part, list):
        return [_rebased(each) for each in part]
    if not isinstance(part, dict):
        return part
    copy = {key: _rebased(value) for key, value in part.items()}
    target = copy.get("$ref")
    if isinstance(target, str) and re.match(r"#($|/(?!\$defs/|definitions/))", target):
        copy["$ref"] = f"#/$defs/{_ROW}{target[1:]}"
    return copy
