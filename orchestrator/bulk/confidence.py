"""How sure a model is of a row's result: by its logprobs, or else by its own word."""

from __future__ import annotations

import json
import re
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import accumulate

from workers.models.logprobs import probability
from workers.models.messages import Json, TokenLogprob

_STATED: Json = {
    "type": "integer",
    "minimum": 0,
    "maximum": 100,
    "description": "The chance, from 0 to 100, that this answer is right.",
}
_TAKES_A_FIELD = {"type", "properties", "required", "additionalProperties", "title", "description", "$schema", "$defs"}
_PART = re.compile(r'"(?P<key>(?:[^"\\]|\\.)*+)"\s*:|"(?P<text>(?:[^"\\]|\\.)*+)"|[{}\[\]]|[\w.+-]+')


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


class ReplyOdds:
    """The probabilities of the values in a reply's JSON.

    Keys and punctuation are left out: a server that forces them gives their odds as if it had not, which would drown
    those of the answer.
    """

    def __init__(self, tokens: Sequence[TokenLogprob]) -> None:
        self._tokens, text = tokens, "".join(token.text for token in tokens)
        ends = list(accumulate(len(token.text) for token in tokens))
        self._values: list[tuple[list[str], range]] = []  # each one's keys from the top, and its tokens
        path: list[str] = []
        for part in _PART.finditer(text, max(text.find("{"), 0)):
            if part["key"] is not None:
                path[-1:] = [part["key"]]
            elif part[0] in "{[":
                path.append("")
            elif part[0] in "}]":
                del path[-1:]
            else:
                start, end = part.span("text" if part["text"] else 0)
                self._values.append((list(path), range(bisect_right(ends, start), bisect_left(ends, end) + 1)))

    def of(self, item: str | None, fields: Sequence[str] = ()) -> float:
        """Of one item of a pack, or of the whole reply: in these fields, or else in all. 0 if there is no telling."""
        paths = ((path[item is not None :], span) for path, span in self._values if item is None or path[:1] == [item])
        places = {place for path, span in paths if not fields or (path and path[0] in fields) for place in span}
        return probability(self._tokens[place] for place in sorted(places)) if places else 0
