"""read_file, and the whole text of a workspace file."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

import trio

from workers.documents.extraction import is_document
from workers.documents.marks import MARK
from workers.models.messages import Json, ToolSpec
from workers.tools.base import MAX_OUTPUT_CHARS, Effect, Tool, ToolError, tool_spec
from workers.tools.lines import FileLines, file_lines, split_lines, until_cancelled
from workers.tools.lookup import find
from workers.tools.scope import ToolScope
from workers.tools.versions import note_read
from workers.tools.workspace import Parts, as_tool_errors

PAGE_CHARS = 40_000
LINE_NUMBER = re.compile(r"^(\d+)\|", re.MULTILINE)
_NUMBERED_EVERY = 5  # no line is more than two from a number, for a fifth of the cost of numbering all
_ALL_NUMBERED_SIZE = 2000  # characters; here numbers cost little, and small models answer better with them
_QUICK_BYTES = 128 * 1024  # reading this much text is cheaper than a trip to a thread
_EMPTY = "[The file is empty.]"
_NOTES = re.compile(r"(?:\n\[(?:Lines \d+-\d+\. There is more|Its path in the workspace)[^\n]*\])+\Z")
_DESCRIPTION = "Read text, PDF or Office files, 40000 characters a call. N| marks line N."


def read_file(scope: ToolScope) -> Tool:
    async def run(arguments: Json) -> str:
        path, offset = arguments["path"], _offset(arguments)
        page = partial(_page, offset=offset, limit=int(arguments.get("limit", 0)))
        with as_tool_errors(path):
            try:
                found = find(scope.files, path)
            except FileNotFoundError:
                note_read(scope.files.locate(path), None)
                raise
            return await _read(scope, found.parts, page, from_start=offset == 1) + found.note

    spec = tool_spec("read_file", _DESCRIPTION, {"path": "string"}, {"offset": "integer", "limit": "integer"})
    return Tool(spec, run, frozenset({Effect.READ}), repeatable=True)


def without_limit(spec: ToolSpec) -> ToolSpec:
    """read_file as it is offered to a model that would fill in `limit`, and then never ask for the rest."""
    if spec.description != _DESCRIPTION:
        return spec
    return tool_spec(spec.name, _DESCRIPTION, {"path": "string"}, {"offset": "integer"})


async def workspace_text(
    scope: ToolScope, path: str, shown: Callable[[FileLines], Iterator[str]] = lambda source: source.lines
) -> str:
    """Return a workspace file's whole text, or what `shown` makes of it, confined as read_file is. Raises ToolError."""

    def whole(source: FileLines) -> str:
        lines, size = [], 0
        for line in shown(source):
            lines.append(line)
            size += len(line)
            if size > MAX_OUTPUT_CHARS:
                raise ToolError(f"{path} has more than {MAX_OUTPUT_CHARS:,} characters.")
        return "".join(lines)

    with as_tool_errors(path):
        return await _read(scope, find(scope.files, path).parts, whole)


def lines_shown(arguments: Json, text: str) -> range:
    """The numbers of the lines that a read_file result shows. `text` is the result, or the start of it."""
    first = _offset(arguments)
    count = 0 if text.startswith(_EMPTY) else sum(1 for _ in split_lines(_NOTES.sub("", text)))
    return range(first, first + count)


def _offset(arguments: Json) -> int:
    with suppress(TypeError, ValueError, OverflowError):
        return max(int(arguments.get("offset", 1)), 1)
    return 1


async def _read(scope: ToolScope, parts: Parts, render: Callable[[FileLines], str], *, from_start: bool = True) -> str:
    """Render a file's lines: at once if it is a small text file, or else in a thread."""
    name = "/".join(parts)

    def in_thread() -> str:
        with scope.files.open(parts) as file:
            note_read(parts, file, from_start=from_start)
            source = file_lines(scope, file, name)
            return render(replace(source, lines=until_cancelled(source.lines)))

    with scope.files.open(parts) as file:
        if os.fstat(file.fileno()).st_size <= _QUICK_BYTES and not is_document(name, os.pread(file.fileno(), 8, 0)):
            note_read(parts, file, from_start=from_start)
            return render(file_lines(scope, file, name))
    return await trio.to_thread.run_sync(in_thread, abandon_on_cancel=True)


def numbering_step(source: FileLines) -> int:
    return 1 if source.size <= _ALL_NUMBERED_SIZE else _NUMBERED_EVERY


def _page(source: FileLines, offset: int, limit: int) -> str:
    """Return one page. A document is cited by its marks, so only a text file's lines are numbered throughout."""
    every = numbering_step(source)
    page: list[str] = []
    size = number = 0
    mark = ""
    for number, line in enumerate(source.lines, 1):
        if number < offset:
            if source.is_document and MARK.match(line):
                mark = f"{line.rstrip()} "
            continue
        if number == offset > 1:
            line = f"{number}|{'' if MARK.match(line) else mark}{line}"
        elif not number % every and not source.is_document and (not page or page[-1].endswith("\n")):
            line = f"{number}|{line}"
        size += len(line)
        if size > PAGE_CHARS or 0 < limit <= len(page):
            text = "".join(page).removesuffix("\n")
            return f"{text}\n[Lines {offset}-{number - 1}. There is more: go on with offset={number}.]"
        page.append(line)
    if number and not page:
        raise ToolError(f"offset {offset} is past the end: the file has {number} lines.")
    return "".join(page) or _EMPTY
