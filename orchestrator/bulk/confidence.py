"""How sure a model is of a row's result: by its logprobs, or else by its own word."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence

from workers.models.logprobs import probability
from workers.models.messages import Json, TokenLogprob

_STATED: Json = {
    "type": "integer",
    "minimum": 0,
    "maximum": 100,
    "description": "The chance, from 0 to 100, that this answer is right.",
}
_TAKES_A_FIELD = {"type", "properties", "required", "additionalProperties", "title", "description", "$schema", "$defs"}
_KEY = re.compile(r'[\s{,]*"([^"]*)"\s*:\s*')
_DECODER = json.JSONDecoder(strict=False)


class StatedConfidence:
    """A row's schema with a last field for the model's confidence. One that can take no field is wrapped."""

    def __init__(self, schema: Json | None) -> None:
        self._is_text = schema is None
        self._is_wrapped = not (schema and schema.get("properties") and schema.keys() <= _TAKES_A_FIELD)
        if schema is None or self._is_wrapped:
            inner = dict(schema or {"type": "string"})
            shared: Json = {key: inner.pop(key) for key in ("$schema", "$defs", "definitions") if key in inner}
            schema = {"type": "object", "properties": {"result": inner}, "required": ["result"], **shared}
        self._field = "confidence"
        while self._field in schema["properties"]:
            self._field = f"own_{self._field}"
        self.schema = schema | {
            "properties": schema["properties"] | {self._field: _STATED},
            "required": [*schema.get("required", ()), self._field],
        }

    def split(self, text: str) -> tuple[str, float]:
        """The row's result and the confidence, from a value that fits this schema."""
        value = json.loads(text)
        confidence = value.pop(self._field) / 100
        value = value["result"] if self._is_wrapped else value
        return value.strip() if self._is_text else json.dumps(value, ensure_ascii=False), confidence


def item_probabilities(tokens: Sequence[TokenLogprob]) -> dict[str, float]:
    """The probability of each result in a pack's reply, by its item's id, for as far as the reply can be read."""
    text, found = "".join(token.text for token in tokens), {}
    at, index, position = max(text.find("{"), 0), 0, 0
    while key := _KEY.match(text, at):
        try:
            _, at = _DECODER.raw_decode(text, key.end())
        except (ValueError, RecursionError):
            break
        own = []
        while index < len(tokens) and position < at:
            position += len(tokens[index].text)
            own += [tokens[index]] if position > key.end() else []
            index += 1
        found[key[1]] = probability(own)
    return found
