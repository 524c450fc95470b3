"""Turns a YAML tree into plain data. An unquoted scalar is read as the type that its key takes."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel

from orchestrator.task.fields import INSTANCE_KEYWORDS
from orchestrator.task.yaml_tree import Node

_NUMBER = re.compile(r"-?(0|[1-9]\d{0,100})(\.\d+)?([eE][+-]?\d+)?", re.ASCII)
_WORDS = {
    spelling: value
    for word, value in (("true", True), ("false", False), ("null", None), ("~", None), ("", None))
    for spelling in (word, word.title(), word.upper())
}
_SWITCHES = {"yes": True, "on": True, "no": False, "off": False}
_TEXT_KEYWORDS = ("type", "title", "description", "pattern", "format", "required")


@dataclass
class Shape:
    """What a type annotation accepts. With nothing set, it accepts any JSON value."""

    scalars: set[type] = field(default_factory=set)
    keys: dict[str, Shape] | None = None  # a section's keys, as they are written
    entries: Shape | None = None  # a list's items, or the values of a mapping with free keys

    @property
    def free(self) -> bool:
        return not self.scalars and self.keys is None and self.entries is None

    def child(self, key: str | int) -> Shape:
        return (self.keys or {}).get(str(key)) or self.entries or _ANYTHING


_ANYTHING = Shape()


@cache
def section_shape(section: type[BaseModel]) -> Shape:
    return Shape(keys={info.alias or name: _shape(info.annotation) for name, info in section.model_fields.items()})


def _shape(annotation: Any, shape: Shape | None = None) -> Shape:
    shape = shape or Shape()
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (Annotated, Union, UnionType):
        for option in arguments[:1] if origin is Annotated else arguments:
            _shape(option, shape)
    elif origin is Literal:
        shape.scalars.update(map(type, arguments))
    elif arguments:
        shape.entries = _shape(arguments[-1] if issubclass(origin, Mapping) else arguments[0])
    elif isinstance(annotation, type) and issubclass(annotation, BaseModel):
        shape.keys = section_shape(annotation).keys
    elif isinstance(annotation, type) and annotation not in (Any, object, type(None)):
        shape.scalars.add(annotation)
    return shape


def to_data(node: Node, shape: Shape) -> Any:
    if isinstance(node.value, list):
        return [to_data(item, shape.child(0)) for item in node.value]
    if isinstance(node.value, dict):
        return {
            key: _schema(item) if key == "output_schema" else to_data(item, shape.child(key))
            for key, item in node.value.items()
        }
    value = _resolved(node)
    if bool in shape.scalars and node.plain:
        value = _SWITCHES.get(node.value.lower(), value)
    elif isinstance(value, float) and value >= 1 and value.is_integer() and "e" in node.value.lower():
        value = int(value) if shape.scalars == {int} else value
    if value is None or shape.free or type(value) in shape.scalars or (type(value) is int and float in shape.scalars):
        return value
    return node.value


def without_nulls(data: Any, shape: Shape) -> Any:
    """Drops each known key whose value is null, and turns a null section into an empty one."""
    if isinstance(data, list) and not shape.free:
        return [None if item is None else without_nulls(item, shape.child(0)) for item in data]
    if isinstance(data, Mapping) and not shape.free:
        known = shape.keys or {}
        kept = ((key, item) for key, item in data.items() if item is not None or key not in known)
        return {key: without_nulls(item, shape.child(key)) for key, item in kept}
    return {} if data is None and shape.keys is not None else data


def _resolved(node: Node) -> Any:
    """Reads a scalar by JSON's rules, so `no`, `1:30`, `010` and `2026-01-02` stay text."""
    text = node.value
    if not node.plain or not isinstance(text, str):
        return text
    if _NUMBER.fullmatch(text) and math.isfinite(number := json.loads(text)):
        return number
    return _WORDS.get(text, text)


def _schema(node: Node) -> Any:
    """Reads a JSON Schema, in which `type: null` and `{type: string, enum: [1.10, true]}` mean text."""
    if isinstance(node.value, list):
        return [_schema(item) for item in node.value]
    if not isinstance(node.value, dict):
        return _resolved(node)
    declared = node.value.get("type")
    types = [str(item.value) for item in _scalars(declared)] if declared else []
    schema = {}
    for keyword, item in node.value.items():
        if keyword in _TEXT_KEYWORDS and (parts := _scalars(item)):
            values = [part.value for part in parts]
        elif keyword in INSTANCE_KEYWORDS and (parts := _scalars(item)):
            values = [_instance(part, types) for part in parts]
        else:
            schema[keyword] = _schema(item)
            continue
        schema[keyword] = values if isinstance(item.value, list) else values[0]
    return schema


def _scalars(node: Node) -> list[Node]:
    """Returns a scalar, or the items of a list of scalars. Any other node gives an empty list."""
    items = node.value if isinstance(node.value, list) else [node]
    return items if all(isinstance(item.value, str) for item in items) else []


def _instance(node: Node, types: list[str]) -> Any:
    value = _resolved(node)
    if value is None:
        return None
    only_text = "string" in types and set(types) <= {"string", "null"}
    respelt = not types and isinstance(value, float) and str(value) != node.value
    return node.value if only_text or respelt else value
