"""Says where a task file is wrong, and how."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic_core import ErrorDetails

from budgets.errors import ConfigError
from orchestrator.task.shapes import Shape
from orchestrator.task.yaml_tree import Node
from orchestrator.text.terminal import one_line

Keys = tuple[str | int, ...]

_MOST_SHOWN = 30
_SAMPLING_FIELDS = ("temperature", "top_p", "top_k", "seed", "stop", "frequency_penalty", "presence_penalty")
_WORDING = {
    "missing": "is required",
    "string_type": "must be text. Quote it if it starts with [ or {, or holds ': '",
    "string_unicode": "holds half of a surrogate pair, which is not text",
    "list_type": "must be a list, such as [a, b]",
    "dict_type": "must be a mapping of keys to values",
    "model_type": "must be a mapping of keys to values",
    **dict.fromkeys(("int_type", "int_parsing", "int_from_float"), "must be a whole number"),
    **dict.fromkeys(("float_type", "float_parsing"), "must be a number"),
    **dict.fromkeys(("byte_size", "byte_size_unit"), "must be a size, such as 512MB or 2GB"),
    **dict.fromkeys(("bool_type", "bool_parsing"), "must be true or false"),
}


@dataclass(frozen=True)
class TaskOrigin:
    """Where a task came from. It has no tree if it was not read from a file."""

    name: str
    tree: Node | None = field(default=None, repr=False, compare=False)
    flags: Mapping[Keys, str] = field(default_factory=dict, compare=False)  # keys that the command line gave

    def line(self, keys: Sequence[str | int]) -> int:
        """Returns the line of the deepest of these keys that the file has."""
        node = self.tree
        if node is None:
            return 0
        for key in keys:
            if isinstance(node.value, dict) and str(key) in node.value:
                node = node.value[str(key)]
            elif isinstance(node.value, list) and isinstance(key, int) and key < len(node.value):
                node = node.value[key]
            else:
                break
        return node.line

    def place(self, keys: Sequence[str | int]) -> str:
        return f"{self.name}:{self.line(keys)}" if self.tree else self.name

    def where(self, *keys: str | int) -> str:
        if flag := next((flag for given, flag in self.flags.items() if keys[: len(given)] == given), None):
            return flag
        path = "".join(f"[{key}]" if isinstance(key, int) else f".{one_line(key, 60)}" for key in keys)
        return f"{self.place(keys)}: {path.removeprefix('.')}" if keys else self.place(keys)


class Problems:
    """Collects a file's mistakes, so that all are reported at once."""

    def __init__(self, source: TaskOrigin) -> None:
        self._source = source
        self._found: list[tuple[int, str]] = []

    def add(self, keys: Keys, message: str) -> None:
        self._found.append((self._source.line(keys), f"{self._source.where(*keys)}: {message}"))

    def add_at_line(self, line: int, message: str) -> None:
        self._found.append((line, f"{self._source.name}:{line}: {message}"))

    def add_invalid(self, errors: Sequence[ErrorDetails], data: Mapping[str, Any], shape: Shape) -> None:
        # A value that fits no branch of a union has an error for each. The last branch is the most telling.
        by_place = {_written_keys(error, data): error for error in errors}
        for number, (keys, error) in enumerate(by_place.items()):
            # Suggestions are slow, and only the first errors are shown.
            self.add(keys, _explain(error, keys, shape) if number < 10 * _MOST_SHOWN else error["msg"])

    def raise_any(self) -> None:
        lines = list(dict.fromkeys(text for _, text in sorted(self._found, key=lambda found: found[0])))
        if len(lines) == 1:
            raise ConfigError(lines[0])
        if lines:
            more = [f"and {len(lines) - _MOST_SHOWN:,} more"] if len(lines) > _MOST_SHOWN else []
            heading = f"{self._source.name} has {len(lines):,} mistakes:"
            raise ConfigError("\n  ".join([heading, *lines[:_MOST_SHOWN], *more]))


def suggest(word: str, choices: Iterable[str], noun: str) -> str:
    """Returns "Did you mean ...?" for a close match, or else lists the choices."""
    spellings = {choice.lower(): choice for choice in choices}
    if nearest := difflib.get_close_matches(word.lower()[:100], spellings, 1, 0.7):
        return f"Did you mean {spellings[nearest[0]]!r}?"
    return listing(list(spellings.values()), noun)


def listing(choices: Sequence[str], noun: str) -> str:
    shown = ", ".join(one_line(choice, 60) for choice in choices[:40]) + (", ..." if len(choices) > 40 else "")
    return f"The {noun} are: {shown}" if choices else f"There are no {noun}"


def _written_keys(error: ErrorDetails, data: Any) -> Keys:
    """Returns the error's location in the keys that the user wrote, without union branches or implied keys."""
    keys: list[str | int] = []
    for key in error["loc"]:
        in_list = isinstance(data, list) and isinstance(key, int) and key < len(data)
        if in_list or (isinstance(data, Mapping) and key in data):
            keys.append(key)
            data = data[key]
    return (*keys, error["loc"][-1]) if error["type"] == "missing" else tuple(keys)


def _explain(error: ErrorDetails, keys: Keys, root: Shape) -> str:
    """Words a validation error. It leaves out the value, which may be a key, unless a validator included it."""
    kind = error["type"]
    if kind == "extra_forbidden":
        return "unknown key. " + _key_advice(keys, root)
    if kind in ("literal_error", "enum"):
        choices = re.findall(r"'([^']*)'", error.get("ctx", {}).get("expected", ""))
        if choices:
            return "unknown value. " + suggest(str(error["input"]), choices, "choices")
    if kind == "string_type" and error["input"] is None:
        return "is empty"
    if kind == "too_long":
        return f"may have at most {error.get('ctx', {})['max_length']:,} entries"
    if kind == "model_type" and (known := _shape_at(keys, root).keys):
        return f"{_WORDING[kind]}. {listing(list(known), 'keys here')}"
    return _WORDING.get(kind) or re.sub(r"^(Input|String) should", "must", error["msg"].removeprefix("Value error, "))


def _key_advice(keys: Keys, root: Shape) -> str:
    word, parent = str(keys[-1]), _shape_at(keys[:-1], root)
    if "\xa0" in word:
        return "Replace the no-break spaces on this line with plain ones"
    advice = suggest(word, parent.keys or {}, "keys here")
    if " " in word and not advice.endswith("?"):
        return "If this is part of a text that holds ': ' or a comma, quote the whole text"
    if word in _SAMPLING_FIELDS and "parameters" in (parent.keys or {}):
        return f"Put it under `parameters`, as in `parameters: {{{word}: ...}}`"
    elsewhere = [path for path in _paths(root) if path[-1] == word]
    if elsewhere and not difflib.get_close_matches(word, parent.keys or {}, 1, 0.85):
        nearest = min(elsewhere, key=lambda path: (path[: len(keys) - 1] != keys[:-1], len(path)))
        return f"Did you mean {'.'.join(nearest)!r}{'' if nearest[1:] else ', at the top level'}?"
    return advice


def _shape_at(keys: Keys, shape: Shape) -> Shape:
    for key in keys:
        shape = shape.child(key)
    return shape


def _paths(shape: Shape) -> Iterator[tuple[str, ...]]:
    for key, child in (shape.keys or {}).items():
        yield (key,)
        yield from ((key, *rest) for rest in _paths(child))
