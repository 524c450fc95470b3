"""Turns an MCP tool's input schema, in whatever dialect, into one that providers accept."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from workers.models.messages import Json
from workers.models.schemas import Schema
from workers.models.wire.jsontext import as_object

# They name the dialect or the schema, or are paid for on every turn and tell the model nothing.
_DROPPED = frozenset({"$schema", "$id", "id", "$comment", "title"})
_HOLD_SCHEMAS = frozenset(
    [
        "items",
        "prefixItems",
        "additionalItems",
        "unevaluatedItems",
        "contains",
        "additionalProperties",
        "unevaluatedProperties",
        "propertyNames",
        "allOf",
        "anyOf",
        "oneOf",
        "not",
        "if",
        "then",
        "else",
    ]
)
_HOLD_NAMED_SCHEMAS = frozenset({"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"})
_DEFINITIONS = ("$defs", "definitions")
_NOT_AT_THE_TOP = frozenset({"$ref", "allOf", "anyOf", "oneOf", "not", "enum", "const", "if", "then", "else"})
_DEEPEST_UNION = 6


@dataclass(frozen=True, slots=True)
class ToolSchema:
    """The parameters that the model is shown, which always compile, and what they leave unsaid."""

    parameters: Json
    note: str = ""  # for the tool's description
    exact: Schema | None = None  # to check calls by, if `parameters` allows more than the server does


def tool_schema(input_schema: Json) -> ToolSchema:
    schema = _modern(input_schema)
    parameters, note, exact = {"properties": {}} | schema | {"type": "object"}, "", None
    if not _NOT_AT_THE_TOP.isdisjoint(schema):
        merged = _merged(schema, schema, _DEEPEST_UNION)
        parameters = {key: schema[key] for key in _DEFINITIONS if key in schema} | {"type": "object"} | merged
        note, exact = _choices(schema), _compiled(schema)
    return ToolSchema(parameters if _compiled(parameters) else _loosened(parameters), note, exact)


def _compiled(schema: Json) -> Schema | None:
    with suppress(Exception):  # the library has no one class for a bad schema, a bad pattern and a lost reference
        return Schema(schema)
    return None


def _modern(schema: Any) -> Any:
    """Rewrite a schema, or a list of them, from any earlier draft or from OpenAPI into draft 2020-12."""
    if isinstance(schema, list):
        return [_modern(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    new = {key: value for key, value in schema.items() if key not in _DROPPED}
    _rename_old_keywords(new)
    for key, value in new.items():
        if key in _HOLD_SCHEMAS:
            new[key] = _modern(value)
        elif key in _HOLD_NAMED_SCHEMAS and isinstance(value, dict):
            new[key] = {name: _modern(each) for name, each in value.items()}
    if new.get("type") == "array":
        new.setdefault("items", {})  # OpenAI refuses an array without it
    return new


def _rename_old_keywords(schema: Json) -> None:
    if isinstance(schema.get("items"), list):
        schema["prefixItems"] = schema.pop("items")
        if (rest := schema.pop("additionalItems", True)) is False:
            schema.setdefault("maxItems", len(schema["prefixItems"]))
        elif rest is not True:
            schema["items"] = rest
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(schema.get(exclusive), bool) and schema.pop(exclusive) and bound in schema:
            schema[exclusive] = schema.pop(bound)
    if isinstance(schema.get("dependencies"), dict):
        for name, needs in schema.pop("dependencies").items():
            schema.setdefault("dependentRequired" if isinstance(needs, list) else "dependentSchemas", {})[name] = needs
    if schema.get("type") == "any":
        del schema["type"]
    if schema.pop("nullable", False) is True and isinstance(schema.get("type"), str):
        schema["type"] = list(dict.fromkeys([schema["type"], "null"]))
    if not isinstance(schema.get("required", []), list):
        del schema["required"]
    if flagged := [
        name for name, each in as_object(schema.get("properties")).items() if as_object(each).get("required") is True
    ]:
        schema["required"] = list(dict.fromkeys([*_required(schema), *flagged]))


def _merged(schema: Any, root: Json, depth: int) -> Json:
    """One object with the properties of all the branches, which requires what each way of calling it requires."""
    if not isinstance(schema, dict) or not depth:
        return {"properties": {}, "required": []}
    always = [_merged(each, root, depth - 1) for each in (_target(schema, root), *_list(schema, "allOf")) if each]
    unions = [[_merged(each, root, depth - 1) for each in _list(schema, key)] for key in ("anyOf", "oneOf")]
    required = [name for part in (schema, *always) for name in _required(part)]
    for union in filter(None, unions):
        required += (name for name in union[0]["required"] if all(name in each["required"] for each in union))
    variants: dict[str, list[Any]] = {}
    for part in (schema, *always, *unions[0], *unions[1]):
        for name, each in as_object(part.get("properties")).items():
            if each not in variants.setdefault(name, []):
                variants[name].append(each)
    properties = {name: each[0] if len(each) == 1 else {"anyOf": each} for name, each in variants.items()}
    return {"properties": properties, "required": list(dict.fromkeys(required))}


def _choices(schema: Json) -> str:
    """Say in words which arguments go together, since the merged schema no longer does."""
    choices = []
    for branch in (*_list(schema, "anyOf"), *_list(schema, "oneOf")):
        merged = _merged(branch, schema, _DEEPEST_UNION)
        constants = {name: as_object(each).get("const") for name, each in merged["properties"].items()}
        names = [name if constants.get(name) is None else f"{name}={constants[name]}" for name in merged["required"]]
        choices.append(f"({', '.join(names)})")
    return f" Give {' or '.join(dict.fromkeys(choices))}." if len(set(choices)) > 1 else ""


def _loosened(parameters: Json) -> Json:
    """Keep the properties that compile, and of the others their words and type. The server checks the rest."""
    shared = {key: parameters[key] for key in _DEFINITIONS if key in parameters}
    shared = shared if _compiled(shared) else {}
    properties = {}
    for name, each in as_object(parameters.get("properties")).items():
        words = {"description": text} if isinstance(text := as_object(each).get("description"), str) else {}
        tries = (each, _modern(words | {"type": as_object(each).get("type")}), words)
        properties[name] = next(one for one in tries if _compiled(shared | {"properties": {"it": one}}))
    return shared | {"type": "object", "properties": properties, "required": list(dict.fromkeys(_required(parameters)))}


def _target(schema: Json, root: Json) -> Any:
    """What a local $ref points to, or None."""
    reference = schema.get("$ref")
    if not (isinstance(reference, str) and reference.startswith("#/")):
        return None
    target: Any = root
    for step in unquote(reference).split("/")[1:]:
        target = as_object(target).get(step.replace("~1", "/").replace("~0", "~"))
    return target


def _required(schema: Json) -> list[str]:
    return [name for name in _list(schema, "required") if isinstance(name, str)]


def _list(schema: Json, key: str) -> list[Any]:
    return found if isinstance(found := schema.get(key), list) else []
