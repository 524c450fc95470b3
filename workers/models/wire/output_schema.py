"""Prepares an output schema for the servers that enforce one."""

from __future__ import annotations

import json
from dataclasses import replace
from typing import Any

from workers.messages import Instruction, Json, Request
from workers.models.base import Dialect

_SUBSCHEMA_MAPS = ("properties", "$defs", "definitions")
_SUBSCHEMAS = ("items", "anyOf")
_COMBINING = ("allOf", "oneOf", "not", "if", "patternProperties")  # closing an object under these changes its meaning


def openai_format(schema: Json, dialect: Dialect) -> Json:
    """The fields of a json_schema format. It is strict where strict mode's rules leave the schema's meaning alone."""
    objects = filter(_is_object, _subschemas(schema))
    is_all_required = all(set(part.get("properties", ())) == set(part.get("required", ())) for part in objects)
    if is_all_required and dialect.shows_schema:
        schema = closed(schema)
    is_strict = is_all_required and all(
        part.get("additionalProperties") is False for part in _subschemas(schema) if _is_object(part)
    )
    return {"name": "reply", "schema": schema, "strict": is_strict}


def closed(schema: Json) -> Json:
    """A copy whose objects allow no properties but those that they list. Whatever fits it also fits the original."""
    if any(keyword in part for part in _subschemas(schema) for keyword in _COMBINING):
        return schema
    copy: Json = json.loads(json.dumps(schema))
    for part in _subschemas(copy):
        if part.get("properties") and set(part.get("required", ())) <= set(part["properties"]):
            part.setdefault("additionalProperties", False)
    return copy


def without_schema(request: Request, dialect: Dialect) -> Request:
    """The request for a server that refused its schema, which then reaches the model in the prompt alone."""
    system = request.system
    if dialect.shows_schema:  # so the prompt was written without it
        schema = json.dumps(request.output_schema, ensure_ascii=False)
        system = (*system, Instruction(f"Reply only with JSON that is valid under this schema:\n{schema}"))
    return replace(request, system=system, output_schema=None)


def _is_object(schema: Json) -> bool:
    return "properties" in schema or schema.get("type") == "object"


def _subschemas(schema: Any) -> list[Json]:
    if isinstance(schema, list):
        return [part for item in schema for part in _subschemas(item)]
    if not isinstance(schema, dict):
        return []
    children = [list(schema[key].values()) for key in _SUBSCHEMA_MAPS if key in schema]
    return [schema, *_subschemas(children + [schema[key] for key in _SUBSCHEMAS if key in schema])]
