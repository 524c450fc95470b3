"""Reads the values that a model wrote inside strings, or in other capitals, where their schema rejects them."""

from __future__ import annotations

import ast
import json
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from jsonschema_rs import ValidationError, ValidationErrorKind, Validator

_DEEPEST_QUOTING = 4  # a quoted array can hold quoted objects, which can hold quoted numbers
_LONGEST_PYTHON_LITERAL = 100_000

_Path = tuple[str | int, ...]


def unquoted(value: Any, validator: Validator) -> Any:
    """A copy of a value in which each string that the schema rejects is replaced by the value that it spells."""
    root = [json.loads(json.dumps(value))]
    for _ in range(_DEEPEST_QUOTING):
        choices: dict[_Path, set[str]] = defaultdict(set)
        for error in _rejected_strings(validator.iter_errors(root[0])):
            choices[(0, *error.instance_path)].update(_same_but_for_case(error))
        changes = [_unquote_at(root, path, meant) for path, meant in choices.items()]
        if not any(changes):
            break
    return root[0]


def _rejected_strings(errors: Iterable[ValidationError]) -> Iterator[ValidationError]:
    for error in errors:
        if isinstance(error.instance, str):
            yield error
        for branch in getattr(error.kind, "context", ()):  # of a union
            yield from _rejected_strings(branch)


def _same_but_for_case(error: ValidationError) -> list[str]:
    """The values of an `enum` or a `const` that the rejected string may stand for."""
    options: list[Any] = []
    if isinstance(error.kind, ValidationErrorKind.Enum):
        options = error.kind.options
    elif isinstance(error.kind, ValidationErrorKind.Constant):
        options = [error.kind.expected_value]
    folded = str(error.instance).casefold()
    return [option for option in options if isinstance(option, str) and option.casefold() == folded]


def _unquote_at(container: Any, path: _Path, choices: set[str]) -> bool:
    *parents, last = path
    try:
        for key in parents:
            container = container[key]
        if not isinstance(text := container[last], str):
            return False
        container[last] = choices.pop() if len(choices) == 1 else _spelled(text.strip())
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
