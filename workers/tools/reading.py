"""read_file, and the whole text of a workspace file."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import BinaryIO, TypeVar

import trio

from workers.documents.extraction import MAX_DOCUMENT_BYTES
from workers.documents.images import image_text, is_image
from workers.documents.marks import MARK, SCANNED_PAGE, page_mark
from workers.models.base import Model
from workers.models.messages import Json, ToolSpec
from workers.tools.base import MAX_OUTPUT_CHARS, Effect, Tool, ToolError, tool_spec
from workers.tools.lines import FileLines, file_lines, is_extracted, split_lines, until_cancelled
from workers.tools.lookup import find
from workers.tools.scope import ToolScope
from workers.tools.versions import note_read
from workers.tools.viewing import current_viewer, list_pages, picture_label
from workers.tools.workspace import Parts, as_tool_errors

T = TypeVar("T")

PAGE_CHARS = 40_000
PICTURES_A_CALL = 4
LINE_NUMBER = re.compile(r"^(\d+)\|", re.MULTILINE)
_NUMBERED_EVERY = 5  # no line is more than two from a number, for a fifth of the cost of numbering all
_ALL_NUMBERED_SIZE = 2000  # characters; here numbers cost little, and small models answer better with them
_QUICK_BYTES = 128 * 1024  # reading this much text is cheaper than a trip to a thread
_EMPTY = "[The file is empty.]"
_NOTES = re.compile(r"(?:\n\[(?:Lines \d+-\d+\. There is more|Its path in the workspace|You are not shown)[^\n]*\])+\Z")
_DESCRIPTION = "Read text, PDF or Office files, 40000 characters a call. N| marks line N."
_WITH_SIGHT = " It shows images and scans too. see_page shows a PDF's page as a picture, for charts, ticks or layout."
_TO_SEE = re.compile(rf"(\[Page (\d+)\]\s){re.escape(SCANNED_PAGE)}")
_OFFSET = {"offset": "integer"}
_PAGING = _OFFSET | {"limit": "integer"}


def read_file(scope: ToolScope) -> Tool:
    async def run(arguments: Json) -> str:
        path, offset = arguments["path"], _offset(arguments)
        most_pictures = PICTURES_A_CALL if current_viewer().sees else 0
        page = partial(_page, offset=offset, limit=int(arguments.get("limit", 0)), most_pictures=most_pictures)
        with as_tool_errors(path):
            try:
                found = find(scope.files, path)
            except FileNotFoundError:
                note_read(scope.files.locate(path), None)
                raise
            name = "/".join(found.parts)
            if (wanted := int(arguments.get("see_page", 0))) > 0 and _has_pages(scope, found.parts):
                return await _see(scope, name, wanted) + found.note
            text, has_pages = await _read(
                scope, found.parts, lambda source: (page(source), source.is_document), from_start=offset == 1
            )
            return (await _with_pictures(scope, name, text) if has_pages else text) + found.note

    spec = tool_spec("read_file", _DESCRIPTION, {"path": "string"}, _PAGING | {"see_page": "integer"})
    return Tool(spec, run, frozenset({Effect.READ}), repeatable=True)


def offered_to(model: Model, spec: ToolSpec) -> ToolSpec:
    """A tool as this model is told of it. read_file has only the arguments that the model can use."""
    if spec.description != _DESCRIPTION:
        return spec
    if model.quirks.fills_options:  # it would fill in `limit`, and then never ask for the rest
        return tool_spec(spec.name, _DESCRIPTION, {"path": "string"}, _OFFSET)
    if model.sight:
        return replace(spec, description=_DESCRIPTION + _WITH_SIGHT)
    return tool_spec(spec.name, _DESCRIPTION, {"path": "string"}, _PAGING)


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


def _has_pages(scope: ToolScope, parts: Parts) -> bool:
    """False for plain text, for which a model may have filled in `see_page` only because it was offered."""
    with scope.files.open(parts) as file:
        return _needs_parsing(scope, "/".join(parts), file)


def _needs_parsing(scope: ToolScope, name: str, file: BinaryIO) -> bool:
    head = os.pread(file.fileno(), 16, 0)
    return is_extracted(scope, name, head) or is_image(name, head)


async def _see(scope: ToolScope, name: str, page: int) -> str:
    viewer = current_viewer()
    if not await viewer.look(scope, name, [page]):
        raise ToolError(viewer.unread.pop().why)  # its text may be all there is to it, so nothing is known to be missed
    return f"{page_mark(page)}\n{picture_label(name, page)}"


async def _with_pictures(scope: ToolScope, name: str, text: str) -> str:
    """Show the pages of this part of a document that need to be seen. Each one's label takes its warning's place."""
    viewer = current_viewer()
    seen = await viewer.look(scope, name, [int(page) for _, page in _TO_SEE.findall(text)])
    text = _TO_SEE.sub(lambda at: at[1] + picture_label(name, int(at[2])) if int(at[2]) in seen else at[0], text)
    if viewer.unread:
        text = f"{text.rstrip()}\n[You are not shown the pictures of {list_pages(viewer.unread)}. Do not guess.]"
    return text


def _lines(scope: ToolScope, file: BinaryIO, name: str) -> FileLines:
    head = os.pread(file.fileno(), 16, 0)
    if is_extracted(scope, name, head) or not is_image(name, head):
        return file_lines(scope, file, name)
    text = image_text(file.read(min(os.fstat(file.fileno()).st_size, MAX_DOCUMENT_BYTES) + 1), name)
    return FileLines(split_lines(text), len(text), is_document=True, has_marks=True)


async def _read(scope: ToolScope, parts: Parts, render: Callable[[FileLines], T], *, from_start: bool = True) -> T:
    """Render a file's lines: at once if it is a small text file, or else in a thread."""
    name = "/".join(parts)

    def in_thread() -> T:
        with scope.files.open(parts) as file:
            note_read(parts, file, from_start=from_start)
            source = _lines(scope, file, name)
            return render(replace(source, lines=until_cancelled(source.lines)))

    with scope.files.open(parts) as file:
        if os.fstat(file.fileno()).st_size <= _QUICK_BYTES and not _needs_parsing(scope, name, file):
            note_read(parts, file, from_start=from_start)
            return render(file_lines(scope, file, name))
    return await trio.to_thread.run_sync(in_thread, abandon_on_cancel=True)


def numbering_step(source: FileLines) -> int:
    return 1 if source.size <= _ALL_NUMBERED_SIZE else _NUMBERED_EVERY


def _page(source: FileLines, offset: int, limit: int, most_pictures: int) -> str:
    """Return one page. Only a file with no marks to cite has its lines numbered throughout."""
    every = numbering_step(source)
    page: list[str] = []
    size = number = pictures = 0
    mark = ""
    for number, line in enumerate(source.lines, 1):
        if number < offset:
            if source.is_document and MARK.match(line):
                mark = f"{line.rstrip()} "
            continue
        if number == offset > 1:
            line = f"{number}|{'' if MARK.match(line) else mark}{line}"
        elif not number % every and not source.has_marks and (not page or page[-1].endswith("\n")):
            line = f"{number}|{line}"
        size += len(line)
        pictures += source.is_document and SCANNED_PAGE in line
        if size > PAGE_CHARS or 0 < limit <= len(page) or 0 < most_pictures < pictures:
            text = "".join(page).removesuffix("\n")
            return f"{text}\n[Lines {offset}-{number - 1}. There is more: go on with offset={number}.]"
        page.append(line)
    if number and not page:
        raise ToolError(f"offset {offset} is past the end: the file has {number} lines.")
    return "".join(page) or _EMPTY
