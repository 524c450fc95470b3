"""Checks what a model wrote against a JSON Schema."""

from __future__ import annotations

import json
import re
from itertools import islice
from typing import Any

import jsonschema_rs
from pydantic import BaseModel
from pydantic_core import from_json

from workers.models.coercion import unquoted
from workers.models.messages import Json

REPAIRS = 2  # how often a model is asked to mend invalid output
_CODE_FENCE = re.compile(r"```(?:json)?[ \t\r]*\n(.*)\n[ \t]*```", re.DOTALL)


class Invalid(ValueError):
    """A model's output does not fit its schema. The message tells the model what to repair."""


class Schema:
    """A compiled JSON Schema, with the pydantic class that it came from if there is one."""

    def __init__(self, definition: Json, model: type[BaseModel] | None = None) -> None:
        self.definition = definition
        self._validator = jsonschema_rs.validator_for(definition, offline=True)
        self._model = model

    @classmethod
    def of_class(cls, model: type[BaseModel]) -> Schema:
        return cls(model.model_json_schema(), model)

    def value_of(self, value: Any) -> Any:
        """An instance of the class, whose own validators have then run, if the schema came from one."""
        return self._model.model_validate_json(json.dumps(value)) if self._model else value

    def check(self, value: Any) -> None:
        try:
            if self._validator.is_valid(value):
                self.value_of(value)
                return
            errors = islice(self._validator.iter_errors(value), 5)
            problems = [f"{'.'.join(map(str, e.instance_path)) or 'value'}: {e.message[:300]}" for e in errors]
        except ValueError as error:
            problems = [str(error)[:1500]]
        raise Invalid("; ".join(problems))

    def read(self, text: str) -> Any:
        """The valid value that this text holds, with or without a code fence around it."""
        return self.fit(parse_json(without_fence(text)))

    def fit(self, value: Any) -> Any:
        """The value if it is valid, or else the valid one that it means in other quotes or capitals."""
        try:
            self.check(value)
        except Invalid:
            self.check(value := self.unquoted(value))
        return value

    def unquoted(self, value: Any) -> Any:
        return unquoted(value, self._validator)


def without_fence(text: str) -> str:
    fenced = _CODE_FENCE.search(text) if not text.lstrip().startswith(("{", "[", '"')) else None
    return fenced[1] if fenced else text


def parse_json(text: str) -> Any:
    try:
        return _DECODER.decode(text)
    except (ValueError, RecursionError) as error:
        raise Invalid(f"not valid JSON ({error})") from None


def _not_json(constant: str) -> None:
    raise ValueError(f"{constant} is not a JSON number")


_DECODER = json.JSONDecoder(strict=False, parse_constant=_not_json)


def salvage(arguments: str, *fields: str) -> str:
    """The text in these fields of a tool call that was cut off."""
    try:
        partial = from_json(arguments.encode("utf-8", "replace"), allow_partial="trailing-strings")
    except ValueError:
        return ""
    if not isinstance(partial, dict):
        return ""
    return "\n".join(partial[field] for field in fields if isinstance(partial.get(field), str))


def object_schema(required: Json, optional: Json | None = None) -> Json:
    """A tool's parameters, where a bare type name stands for its schema."""
    properties = {
        name: {"type": schema} if isinstance(schema, str) else schema
        for name, schema in (required | (optional or {})).items()
    }
    return {"type": "object", "properties": properties} | ({"required": list(required)} if required else {})
