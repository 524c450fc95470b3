"""Prepares an output schema for the servers that enforce one."""

from __future__ import annotations

import json
from dataclasses import replace
from typing import Any

from budgets.bounds import utf8_size
from workers.models.base import Dialect
from workers.models.messages import Instruction, Json, Request

_SUBSCHEMA_MAPS = ("properties", "$defs", "definitions")
_SUBSCHEMAS = ("items", "anyOf")
_COMBINING = ("allOf", "oneOf", "not", "if", "patternProperties")  # closing an object under these changes its meaning
_LIMITS = (
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minLength", "maxLength"),
    *("minItems", "maxItems", "uniqueItems", "minProperties", "maxProperties"),
)


class SchemaSupport:
    """What one server has been seen to do with each output schema."""

    def __init__(self) -> None:
        self._accepted: list[Json] = []
        self._refused: list[tuple[Json, str]] = []  # with the server's complaint

    def adapt(self, request: Request, dialect: Dialect) -> Request:
        """The request as it is to be sent. A schema that was refused reaches the model in the prompt alone."""
        if not any(schema == request.output_schema for schema, _ in self._refused):
            return request
        system = (*request.system, *_in_words(request.output_schema, dialect))
        return replace(request, system=system, output_schema=None)

    def margin(self, schema: Json | None, dialect: Dialect) -> int:
        """The tokens by which a counted request could grow, should the server yet refuse its schema."""
        if schema is None or schema in self._accepted:
            return 0
        return sum(utf8_size(part.text) for part in _in_words(schema, dialect))

    def accepted(self, schema: Json | None) -> None:
        if schema and schema not in self._accepted:
            self._accepted.append(schema)

    def blame(self, schema: Json | None, complaint: str) -> bool:
        """Note a rejection of a request that carried `schema`. Returns True if it is worth sending without one.

        Servers refuse schemas in many words, so any rejection is taken for that, until the evidence says otherwise.
        """
        if schema is None:  # the same complaint without a schema clears it
            self._refused = [refusal for refusal in self._refused if refusal[1] != complaint]
        elif schema in self._accepted:
            return False
        elif (schema, complaint) not in self._refused:
            self._refused.append((schema, complaint))
        return schema is not None


def _in_words(schema: Json | None, dialect: Dialect) -> tuple[Instruction, ...]:
    """What a prompt needs in place of a refused schema. It has that already unless the server was to show it."""
    text = f"Reply only with JSON that is valid under this schema:\n{json.dumps(schema, ensure_ascii=False)}"
    return (Instruction(text),) if dialect.shows_schema else ()


def openai_format(schema: Json, dialect: Dialect) -> Json:
    """The fields of a json_schema format. It is strict where strict mode's rules leave the schema's meaning alone."""
    objects = filter(_is_object, _subschemas(schema))
    is_all_required = all(set(part.get("properties", ())) == set(part.get("required", ())) for part in objects)
    if is_all_required and dialect.shows_schema:
        schema = _closed(schema)
    is_strict = is_all_required and all(
        part.get("additionalProperties") is False for part in _subschemas(schema) if _is_object(part)
    )
    return {"name": "reply", "schema": schema, "strict": is_strict}


def anthropic_format(schema: Json) -> Json:
    """A json_schema format. Messages refuses limits on size, so they are told to the model, and checked by us."""
    copy: Json = json.loads(json.dumps(_closed(schema)))
    for part in _subschemas(copy):
        names = [name for name in _LIMITS if name in part and not (name == "minItems" and part[name] <= 1)]
        if limits := {name: part.pop(name) for name in names}:
            part["description"] = f"{part.get('description', '')} {json.dumps(limits)}".strip()
    return {"type": "json_schema", "schema": copy}


def _closed(schema: Json) -> Json:
    """A copy whose objects allow no properties but those that they list. Whatever fits it also fits the original."""
    if any(keyword in part for part in _subschemas(schema) for keyword in _COMBINING):
        return schema
    copy: Json = json.loads(json.dumps(schema))
    for part in _subschemas(copy):
        if part.get("properties") and set(part.get("required", ())) <= set(part["properties"]):
            part.setdefault("additionalProperties", False)
    return copy


def _is_object(schema: Json) -> bool:
    return "properties" in schema or schema.get("type") == "object"


def _subschemas(schema: Any) -> list[Json]:
    if isinstance(schema, list):
        return [part for item in schema for part in _subschemas(item)]
    if not isinstance(schema, dict):
        return []
    children = [list(schema[key].values()) for key in _SUBSCHEMA_MAPS if key in schema]
    return [schema, *_subschemas(children + [schema[key] for key in _SUBSCHEMAS if key in schema])]
