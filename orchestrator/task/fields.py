"""The kinds of value that the task file's keys take, with their short forms."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from functools import lru_cache, partial
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    GetJsonSchemaHandler,
    TypeAdapter,
    WithJsonSchema,
    WrapValidator,
)
from pydantic_core import CoreSchema

from budgets.amounts import Dimension
from budgets.parsing import parse_limit

RESERVED_ROLES = ("planner", "worker", "workers")
INSTANCE_KEYWORDS = ("const", "default", "enum", "examples")  # these hold data, not schemas
_SCHEMA_MAPS = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")


class OrText:
    """Tells editors that a plain string may stand for the annotated value."""

    def __get_pydantic_json_schema__(self, schema: CoreSchema, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        return {"anyOf": [{"type": "string"}, handler(schema)]}


def text_means(key: str) -> BeforeValidator:
    return BeforeValidator(lambda value: {key: value} if isinstance(value, str) else value)


def _amount(dimension: Dimension) -> BeforeValidator:
    return BeforeValidator(partial(parse_limit, dimension))


def _share(value: object) -> object:
    is_percentage = isinstance(value, str) and re.fullmatch(r"\s*\d+(\.\d+)?\s*%\s*", value)
    return float(f"{str(value).strip(' %')}e-2") if is_percentage else value


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("is empty")
    return text


def _path(text: str) -> str:
    if re.search(r"[\0\n\ud800-\udc7f\udd00-\udfff]", text):
        raise ValueError("must be a path, on one line")
    return _not_blank(text)


def _tool_names(value: object, _: object) -> list[str] | str:
    # Left to the union, each mistake would be reported once for each branch.
    if not isinstance(value, str):
        return TypeAdapter(list[Name]).validate_python(value)
    if value.lower() != "none":
        raise ValueError(f"must be a list, such as [{value[:40]}], or `none`")
    return "none"


def _role_name(name: str) -> str:
    if name.lower() in RESERVED_ROLES:
        raise ValueError("this name is taken. Choose another, or put these settings under `planner` or `workers`")
    if not re.fullmatch(r"\w[\w .-]{0,63}", name):
        raise ValueError("a role's name has up to 64 letters, digits, spaces, dots, dashes and underscores")
    return name


def _checked_schema(schema: dict[str, Any]) -> dict[str, Any]:
    try:
        text = json.dumps(schema, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise ValueError(f"is not JSON: {error}") from None
    _check_schema(text)
    return schema


@lru_cache(maxsize=32)  # many intents often share one schema
def _check_schema(text: str) -> None:
    import jsonschema_rs

    schema = json.loads(text)
    for reference in _references(schema):
        if not reference.startswith("#"):
            raise ValueError(f"$ref {reference!r} points outside the schema. Copy its target under $defs")
    if schema.get("$ref") in ("#", "#/"):
        raise ValueError("$ref '#' points at itself, so no value could be checked against it")
    try:
        jsonschema_rs.validator_for(schema, offline=True)
    except jsonschema_rs.ValidationError as error:
        if isinstance(error.kind, jsonschema_rs.ValidationErrorKind.Referencing):
            raise ValueError(f"a $ref or $schema points at nothing: {error.message[:200]}") from None
        place = ".".join(map(str, error.instance_path))
        raise ValueError(f"is not valid JSON Schema at {place}: {error.message[:200]}") from None


def _references(schema: object) -> Iterator[str]:
    if isinstance(schema, list):
        for part in schema:
            yield from _references(part)
    elif isinstance(schema, dict):
        for keyword, value in schema.items():
            if keyword in ("$ref", "$dynamicRef", "$recursiveRef") and isinstance(value, str):
                yield value
            elif keyword in _SCHEMA_MAPS and isinstance(value, dict):
                yield from _references(list(value.values()))
            elif keyword not in INSTANCE_KEYWORDS:
                yield from _references(value)


_AS_TYPED = WithJsonSchema({"type": ["number", "string"], "minimum": 0})
WrittenTokens = Annotated[int, _amount("tokens"), _AS_TYPED]
WrittenTurns = Annotated[int, _amount("turns"), _AS_TYPED]
WrittenUsd = Annotated[float, _amount("usd"), _AS_TYPED]
WrittenSeconds = Annotated[float, _amount("seconds"), _AS_TYPED]
Timeout = Annotated[float, Field(gt=0), _amount("seconds"), _AS_TYPED]
Share = Annotated[float, BeforeValidator(_share), _AS_TYPED]
MaxTurns = Annotated[int, Field(ge=1, le=1_000_000)]
Priority = Annotated[int, Field(ge=-1_000_000_000, le=1_000_000_000)]

FilledText = Annotated[str, AfterValidator(_not_blank)]
PathText = Annotated[str, BeforeValidator(lambda v: str(v) if hasattr(v, "__fspath__") else v), AfterValidator(_path)]
Name = Annotated[str, Field(max_length=200), AfterValidator(_not_blank)]
Names = Annotated[list[Name], BeforeValidator(lambda value: [value] if isinstance(value, str) else value), OrText()]
Paths = Annotated[list[PathText], BeforeValidator(lambda v: v if isinstance(v, list | tuple) else [v]), OrText()]
ToolNames = Annotated[list[Name] | Literal["none"], WrapValidator(_tool_names)]
RoleName = Annotated[str, AfterValidator(_role_name)]
OutputSchema = Annotated[dict[str, Any], AfterValidator(_checked_schema)]
