"""Reads YAML or JSON into a tree that keeps each scalar as it was typed, and each value's line."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import yaml

MAX_DEPTH = 64
# Both count an alias at the size of what it stands for.
MAX_VALUES = 1_000_000
MAX_CHARACTERS = 64_000_000

_TOO_DEEP = f"values are nested more than {MAX_DEPTH} deep"
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_TEXT_TAG = "tag:yaml.org,2002:str"
_PROSE_KEYS = ("goal", "goals", "description", "instructions", "text", "fallback", "intents", "context")
_HASHTAG = re.compile(r" #[^\s#]")
_JSON_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"|[^\s,:{}\[\]]+|[{}\[\]\n]')


@dataclass(slots=True)
class Node:
    """A scalar, list or mapping of the file, with its line."""

    value: str | list[Node] | dict[str, Node]
    line: int  # of its key, if it has one
    plain: bool = False  # a scalar with no quotes, which may be meant as a number, a boolean or null


class ParseError(Exception):
    """A mistake that stops the file from being read."""

    def __init__(self, line: int, reason: str) -> None:
        super().__init__(reason)
        self.line = line


class ParseProblem(NamedTuple):
    """A mistake that does not stop the rest of the file from being read."""

    line: int
    message: str


def parse(text: str) -> tuple[Node, list[ParseProblem]]:
    builder = _TreeBuilder(text)
    try:
        return builder.document(), builder.problems
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text) from None
    except yaml.reader.ReaderError:
        found = yaml.reader.Reader.NON_PRINTABLE.search(text)
        line = text.count("\n", 0, found.start() if found else 0) + 1
        raise ParseError(line, "this line has a control character. Remove it") from None


class _Size(NamedTuple):
    values: int
    characters: int
    depth: int


class _TreeBuilder:
    """Builds the tree from parser events, so that a file past a limit is refused without reading the rest."""

    def __init__(self, text: str) -> None:
        self.problems: list[ParseProblem] = []
        self._text = text
        self._events: Iterator[Any] = _json_events(text) if _is_json(text) else yaml.parse(text, _LOADER)
        self._anchors: dict[str, tuple[Node, _Size]] = {}
        self._values = self._characters = self._deepest = 0

    def document(self) -> Node:
        root = None
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                node = self._node(event, 0, "")
                if node.value != "" and root is not None:
                    raise ParseError(node.line, "a second document starts here. Remove the `---` above it")
                root = node if node.value != "" else root
        return root or Node({}, 1)

    def _node(self, event: Any, depth: int, key: str) -> Node:
        line = event.start_mark.line + 1
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise ParseError(line, "this alias has no finished anchor above it. Quote text that starts with *")
            node, size = self._anchors[event.anchor or ""]
            self._grow(line, size.values, size.characters, depth + size.depth)
            return Node(node.value, line, node.plain)
        if event.tag not in (None, _TEXT_TAG):
            self.problems.append(ParseProblem(line, "YAML tags are not supported. Quote text that starts with !"))
        if event.anchor is None:
            return self._content(event, line, depth, key)
        values, characters, deepest, self._deepest = self._values, self._characters, self._deepest, depth
        node = self._content(event, line, depth, key)
        size = _Size(self._values - values, self._characters - characters, self._deepest - depth)
        self._anchors[event.anchor] = node, size
        self._deepest = max(deepest, self._deepest)
        return node

    def _content(self, event: Any, line: int, depth: int, key: str) -> Node:
        if isinstance(event, yaml.ScalarEvent):
            self._grow(line, 1, len(event.value), depth)
            plain = not event.style and event.tag is None
            end: Any = event.end_mark
            if plain and key in _PROSE_KEYS and event.value and _HASHTAG.match(self._text, end.index):
                advice = "the text would end at ' #', which starts a comment. Quote the text, or put a space after #"
                self.problems.append(ParseProblem(end.line + 1, f"{key}: {advice}"))
            return Node(event.value, line, plain)
        self._grow(line, 1, 0, depth)
        if isinstance(event, yaml.MappingStartEvent):
            return Node(self._mapping(depth + 1, flow=bool(event.flow_style)), line)
        return Node([self._node(item, depth + 1, key) for item in self._until_end()], line)

    def _mapping(self, depth: int, *, flow: bool) -> dict[str, Node]:
        entries: dict[str, Node] = {}
        inherited: dict[str, Node] = {}
        previous, previous_end = Node("", 0), -1
        for key_event in self._until_end():
            key = self._node(key_event, depth, "")
            if not isinstance(key.value, str):
                raise ParseError(key.line, "a key must be plain text. Quote text that starts with { or [")
            value_event = next(self._events)
            node = self._node(value_event, depth, key.value)
            node.line = key.line
            adjoins = flow and previous.plain and key_event.start_mark.index == previous_end + 1
            if adjoins and node.value == "" and key.value[:1].isdigit():
                # YAML reads {tokens: 200,000} as the value 200 and a key 000.
                previous.value, previous_end = f"{previous.value},{key.value}", key_event.end_mark.index
                continue
            if key.plain and key.value == "<<":
                inherited = _merged(node) | inherited
            elif key.value in entries:
                self.problems.append(
                    ParseProblem(key.line, f"{key.value}: repeats the key on line {entries[key.value].line}")
                )
            else:
                entries[key.value] = node
            previous, previous_end = node, value_event.end_mark.index
        return inherited | entries

    def _until_end(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _grow(self, line: int, values: int, characters: int, depth: int) -> None:
        self._values += values
        self._characters += characters
        self._deepest = max(self._deepest, depth)
        if depth > MAX_DEPTH:
            raise ParseError(line, _TOO_DEEP)
        if self._values > MAX_VALUES or self._characters > MAX_CHARACTERS:
            limit = f"{MAX_VALUES:,} values or {MAX_CHARACTERS:,} characters"
            raise ParseError(line, f"with its aliases expanded, the file has more than {limit}")


def _merged(node: Node) -> dict[str, Node]:
    merged: dict[str, Node] = {}
    for source in node.value if isinstance(node.value, list) else [node]:
        if not isinstance(source.value, dict):
            raise ParseError(node.line, "`<<` takes a mapping, or a list of mappings")
        merged = source.value | merged
    return merged


def _is_json(text: str) -> bool:
    if not text.lstrip().startswith("{"):
        return False
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def _json_events(text: str) -> Iterator[yaml.Event]:
    """Yields YAML events for JSON. libyaml refuses some valid JSON, such as an emoji's escaped surrogate pair."""
    mark: Any = yaml.Mark("", 0, 0, 0, None, 0)
    for match in _JSON_TOKEN.finditer(text):
        token = match[0]
        if token == "\n":
            mark = yaml.Mark("", 0, mark.line + 1, 0, None, 0)
        elif token in ("{", "["):
            yield (yaml.MappingStartEvent if token == "{" else yaml.SequenceStartEvent)(None, None, True, mark, mark)
        elif token in ("}", "]"):
            yield yaml.CollectionEndEvent(mark, mark)
        elif token[0] == '"':
            yield yaml.ScalarEvent(None, None, (False, True), json.loads(token), mark, mark, '"')
        else:
            yield yaml.ScalarEvent(None, None, (True, False), token, mark, mark)


def _syntax_error(error: yaml.MarkedYAMLError, text: str) -> ParseError:
    """Words a syntax error, with advice. It never quotes the line, which may hold a key."""
    number = error.problem_mark.line if error.problem_mark else 0
    if "nesting depth" in (error.problem or ""):  # libyaml looks ahead, and may meet its own limit first
        return ParseError(number + 1, _TOO_DEEP)
    line = next(iter(text.split("\n")[number:]), "")
    reason = f"not valid YAML: {error.problem}"
    if error.context_mark and error.context_mark.line != number:
        reason += f" ({error.context} from line {error.context_mark.line + 1})"
    if "\t" in line[: len(line) - len(line.lstrip())]:
        reason += ". Indent with spaces, not tabs"
    elif line.startswith("```"):
        reason += ". Remove the lines that start with ```"
    elif re.search(r"^ *\xa0|:\xa0", text, re.MULTILINE):
        reason += ". Replace the file's no-break spaces with plain ones"
    elif re.search(r"^\s*//", text, re.MULTILINE):
        reason += ". Start a comment with #, not //"
    elif re.search(r"[{\[].*\$\{", line):
        reason += '. Quote a value that holds ${ inside {...} or [...], as in {usd: "${input.cap}"}'
    elif "alias" in (error.context or ""):
        reason += '. Quote text that starts with *, as in "*.txt"'
    elif "escape" in (error.problem or "") or "hexdecimal" in (error.problem or ""):
        reason += ". Put text with backslashes in single quotes"
    else:
        reason += ". Check the indentation, and quote text that holds ': ' or starts with a symbol"
    return ParseError(number + 1, reason)
