"""read_file, and the numbering of lines that search_files shares with it."""

from __future__ import annotations

import io
import os
from collections.abc import Iterator
from functools import partial
from typing import BinaryIO

import trio

from workers.decoding import decode, is_binary, sniff
from workers.messages import Json
from workers.tools.base import Effect, Tool, ToolError, ToolRefused, tool_spec
from workers.tools.scope import ToolScope
from workers.tools.workspace import Workspace, as_tool_errors

PAGE_CHARS = 40_000
LINE_CHARS = 10_000  # a longer line counts as several, so that line numbers can page through a file with no line ends
_SMALL_BYTES = 128 * 1024  # reading this much is cheaper than a trip to a thread
_HEAD_BYTES = 1024 * 1024
_EMPTY = "[The file is empty.]"


def read_file(scope: ToolScope) -> Tool:
    async def run(arguments: Json) -> str:
        path = arguments["path"]
        offset, limit = max(int(arguments.get("offset", 1)), 1), int(arguments.get("limit", 0))
        with as_tool_errors(path):
            with scope.files.open(scope.files.locate(path)) as file:
                size = os.fstat(file.fileno()).st_size
                if size <= PAGE_CHARS and offset == 1 and limit <= 0:  # one page, so no lines need counting
                    return decode(_head(file, path)) or _EMPTY
                if size <= _SMALL_BYTES:
                    return _page(lines(file, path), offset, limit)
            job = partial(_read_large, scope.files, path, offset, limit)
            return await trio.to_thread.run_sync(job, abandon_on_cancel=True)

    description = "Read a text file. offset and limit count lines."
    spec = tool_spec("read_file", description, {"path": "string"}, {"offset": "integer", "limit": "integer"})
    return Tool(spec, run, frozenset({Effect.READ}), repeatable=True)


def lines(file: BinaryIO, path: str) -> Iterator[str]:
    """A text file's lines, in bounded memory."""
    head = _head(file, path)
    stream: io.TextIOBase
    if len(head) < _HEAD_BYTES:
        stream = io.StringIO(decode(head))
    else:
        form = sniff(head)
        file.seek(len(form.bom))
        stream = io.TextIOWrapper(file, form.encoding, "replace", newline="\n" if form.newline == "\n" else None)
    with stream:
        yield from iter(partial(stream.readline, LINE_CHARS), "")


def _head(file: BinaryIO, path: str) -> bytes:
    head = file.read(min(os.fstat(file.fileno()).st_size + 1, _HEAD_BYTES))
    if is_binary(head):
        raise ToolRefused(f"{path} is a binary file, not text.")
    return head


def until_cancelled(source: Iterator[str]) -> Iterator[str]:
    """Lets a thread that trio has abandoned stop early."""
    for count, line in enumerate(source):
        if not count % 1024:
            trio.from_thread.check_cancelled()
        yield line


def _read_large(files: Workspace, path: str, offset: int, limit: int) -> str:
    with files.open(files.locate(path)) as file:
        return _page(until_cancelled(lines(file, path)), offset, limit)


def _page(source: Iterator[str], offset: int, limit: int) -> str:
    page: list[str] = []
    size = number = 0
    for number, line in enumerate(source, 1):
        if number < offset:
            continue
        size += len(line)
        if size > PAGE_CHARS or 0 < limit <= len(page):
            text = "".join(page).removesuffix("\n")
            return f"{text}\n[Lines {offset}-{number - 1}. There is more: go on with offset={number}.]"
        page.append(line)
    if number and not page:
        raise ToolError(f"offset {offset} is past the end: the file has {number} lines.")
    return "".join(page) or _EMPTY
