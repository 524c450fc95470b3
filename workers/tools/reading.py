"""read_file, and the whole text of a workspace file."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress

import trio

from workers.documents.extraction import is_document
from workers.documents.marks import MARK
from workers.messages import Json
from workers.tools.base import MAX_OUTPUT_CHARS, Effect, Tool, ToolError, tool_spec
from workers.tools.lines import file_lines, split_lines, until_cancelled
from workers.tools.lookup import find
from workers.tools.scope import ToolScope
from workers.tools.workspace import Parts, as_tool_errors

PAGE_CHARS = 40_000
NUMBERED_EVERY = 5  # no line is more than two from a number, for a fifth of the cost of numbering all
LINE_NUMBER = re.compile(r"^(\d+)\|", re.MULTILINE)
_QUICK_BYTES = 128 * 1024  # reading this much text is cheaper than a trip to a thread
_SMALL_BYTES = 4000  # a turn costs about as much as reading this
_TINY_LIMIT = 10
_EMPTY = "[The file is empty.]"
_NOTES = re.compile(r"(?:\n\[(?:Lines \d+-\d+\. There is more|Its path in the workspace)[^\n]*\])+\Z")
_DESCRIPTION = "Read a text, PDF, Word or Excel file, 40,000 characters a call. N| marks line N; offset is a line."


def read_file(scope: ToolScope) -> Tool:
    async def run(arguments: Json) -> str:
        path, offset, limit = arguments["path"], _offset(arguments), int(arguments.get("limit", 0))
        with as_tool_errors(path):
            found = find(scope.files, path)
            name = "/".join(found.parts)
            with scope.files.open(found.parts) as file:
                size = os.fstat(file.fileno()).st_size
                if size <= _QUICK_BYTES and not is_document(name, os.pread(file.fileno(), 8, 0)):
                    if size <= _SMALL_BYTES and offset == 1 and limit <= _TINY_LIMIT:
                        limit = 0  # small models fill in every argument, and then never ask for the rest
                    return _page(file_lines(scope, file, name).lines, offset, limit) + found.note
            page = await trio.to_thread.run_sync(_read_slow, scope, found.parts, offset, limit, abandon_on_cancel=True)
            return page + found.note

    spec = tool_spec("read_file", _DESCRIPTION, {"path": "string"}, {"offset": "integer", "limit": "integer"})
    return Tool(spec, run, frozenset({Effect.READ}), repeatable=True)


async def workspace_text(scope: ToolScope, path: str) -> str:
    """Return a workspace file's whole text, with no line numbers, confined as read_file is. Raises ToolError."""

    def read() -> str:
        parts = find(scope.files, path).parts
        with scope.files.open(parts) as file:
            lines, size = [], 0
            for line in until_cancelled(file_lines(scope, file, "/".join(parts)).lines):
                lines.append(line)
                size += len(line)
                if size > MAX_OUTPUT_CHARS:
                    raise ToolError(f"{path} has more than {MAX_OUTPUT_CHARS:,} characters.")
            return "".join(lines)

    with as_tool_errors(path):
        return await trio.to_thread.run_sync(read, abandon_on_cancel=True)


def lines_shown(arguments: Json, text: str) -> range:
    """The numbers of the lines that a read_file result shows. `text` is the result, or the start of it."""
    first = _offset(arguments)
    count = 0 if text.startswith(_EMPTY) else sum(1 for _ in split_lines(_NOTES.sub("", text)))
    return range(first, first + count)


def _offset(arguments: Json) -> int:
    with suppress(TypeError, ValueError, OverflowError):
        return max(int(arguments.get("offset", 1)), 1)
    return 1


def _read_slow(scope: ToolScope, parts: Parts, offset: int, limit: int) -> str:
    with scope.files.open(parts) as file:
        source = file_lines(scope, file, "/".join(parts))
        return _page(until_cancelled(source.lines), offset, limit, source.is_document)


def _page(lines: Iterator[str], offset: int, limit: int, document: bool = False) -> str:
    """Return one page. A document is cited by its marks, so only a text file's lines are numbered throughout."""
    page: list[str] = []
    size = number = 0
    mark = ""
    for number, line in enumerate(lines, 1):
        if number < offset:
            if document and MARK.match(line):
                mark = f"{line.rstrip()} "
            continue
        if number == offset > 1:
            line = f"{number}|{'' if MARK.match(line) else mark}{line}"
        elif not number % NUMBERED_EVERY and not document and page[-1].endswith("\n"):
            line = f"{number}|{line}"
        size += len(line)
        if size > PAGE_CHARS or 0 < limit <= len(page):
            text = "".join(page).removesuffix("\n")
            return f"{text}\n[Lines {offset}-{number - 1}. There is more: go on with offset={number}.]"
        page.append(line)
    if number and not page:
        raise ToolError(f"offset {offset} is past the end: the file has {number} lines.")
    return "".join(page) or _EMPTY
