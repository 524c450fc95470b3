"""What an `output_schema` says of a result's fields: their names, and which take one of a few values."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from workers.models.messages import Json

FieldPath = tuple[str, ...]  # the keys that lead to a field, through any lists. Empty for the whole result


def fields_of(schema: Json | None) -> list[str]:
    forms = _forms(schema, schema, ())
    return list(dict.fromkeys(name for form, _ in forms for name in form.get("properties", ())))


def choices_of(schema: Json | None) -> dict[FieldPath, list[Any]]:
    """The values of each enum or boolean field."""
    return dict(_choices(schema, schema, (), ()))


def values_at(result: Any, path: FieldPath) -> Iterator[Any]:
    if isinstance(result, list):
        for item in result:
            yield from values_at(item, path)
    elif not path:
        yield result
    elif isinstance(result, dict) and path[0] in result:
        yield from values_at(result[path[0]], path[1:])


def _choices(node: Any, root: Any, path: FieldPath, refs: tuple[str, ...]) -> Iterator[tuple[FieldPath, list[Any]]]:
    values, nulls, is_open = [], [], False
    for form, seen in _forms(node, root, refs):
        types = form["type"] if isinstance(form.get("type"), list) else [form.get("type")]
        nulls += [None] if "null" in types else []
        if "enum" in form or "const" in form:
            values += form.get("enum", [form.get("const")])
        else:
            values += [True, False] if "boolean" in types else []
            is_open |= not {"string", "integer", "number"}.isdisjoint(types)
        yield from _choices(form.get("items"), root, path, seen)
        for name, field in form.get("properties", {}).items():
            yield from _choices(field, root, (*path, name), seen)
    if values and not is_open:
        yield path, values if None in values else values + nulls[:1]


def _forms(node: Any, root: Any, refs: tuple[str, ...]) -> Iterator[tuple[Json, tuple[str, ...]]]:
    """A schema and all that it refers to or offers, each with the references that led there, so that a loop ends."""
    if not isinstance(node, dict):
        return
    yield node, refs
    if (ref := node.get("$ref")) and ref not in refs:
        target = root
        for key in ref.split("/")[1:]:
            target = target.get(key) if isinstance(target, dict) else None
        yield from _forms(target, root, (*refs, ref))
    for option in (*node.get("anyOf", ()), *node.get("oneOf", ()), *node.get("allOf", ())):
        yield from _forms(option, root, refs)
