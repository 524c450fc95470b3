"""A result as indented JSON, in pieces, so that 100,000 intents are never all in memory as text."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import replace

from orchestrator.result import Result

_TEXT_CHARS = 100_000
_indented = json.JSONEncoder(indent=2).encode


def in_pieces(text: str) -> Iterator[str]:
    """A text in parts, so that writing it takes no copy of the whole."""
    return (text[at : at + _TEXT_CHARS] for at in range(0, len(text), _TEXT_CHARS))


def result_json(result: Result) -> Iterator[str]:
    """Joined, the pieces are `json.dumps(result.to_dict(), indent=2)` and a line end."""
    lists = {"undone": result.undone, "intents": result.intents}
    separator = "{"
    for name, value in replace(result, undone=[], intents=[]).to_dict().items():
        yield f'{separator}\n  "{name}": '
        separator = ","
        if lists.get(name):
            for index, entry in enumerate(lists[name]):
                yield ("," if index else "[") + f"\n{_indented(entry)}".replace("\n", "\n    ")
            yield "\n  ]"
        elif isinstance(value, str):
            yield '"'
            yield from (json.dumps(piece)[1:-1] for piece in in_pieces(value))
            yield '"'
        else:
            yield _indented(value).replace("\n", "\n  ")
    yield "\n}\n"
