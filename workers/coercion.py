"""Reads the values that a model wrote inside strings, where their schema wants something else."""

from __future__ import annotations

import ast
import json
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

from jsonschema_rs import ValidationError, Validator

_DEEPEST_QUOTING = 4  # a quoted array can hold quoted objects, which can hold quoted numbers
_LONGEST_PYTHON_LITERAL = 100_000


def unquoted(value: Any, validator: Validator) -> Any:
    """A copy of a value in which each string that the schema rejects is replaced by the value that it spells."""
    root = [json.loads(json.dumps(value))]
    for _ in range(_DEEPEST_QUOTING):
        paths = set(_rejected_strings(validator.iter_errors(root[0])))
        changes = [_unquote_at(root, (0, *path)) for path in paths]
        if not any(changes):
            break
    return root[0]


def _rejected_strings(errors: Iterable[ValidationError]) -> Iterator[tuple[str | int, ...]]:
    for error in errors:
        if isinstance(error.instance, str):
            yield tuple(error.instance_path)
        for branch in getattr(error.kind, "context", ()):  # of a union
            yield from _rejected_strings(branch)


def _unquote_at(container: Any, path: tuple[str | int, ...]) -> bool:
    *parents, last = path
    try:
        for key in parents:
            container = container[key]
        if not isinstance(text := container[last], str):
            return False
        container[last] = _spelled(text.strip())
    except (LookupError, TypeError, ValueError, SyntaxError, RecursionError, MemoryError):
        return False
    return True


def _spelled(text: str) -> Any:
    """The value of JSON text, or of the Python that some chat templates write in its place."""
    try:
        value = json.loads(text, strict=False)
    except ValueError:
        is_python = text in ("True", "False", "None") or text.startswith(("[", "{"))
        if not is_python or len(text) > _LONGEST_PYTHON_LITERAL:
            raise
        with warnings.catch_warnings(action="ignore"):  # of unknown escapes
            value = ast.literal_eval(text)
    return json.loads(json.dumps(value, allow_nan=False))
