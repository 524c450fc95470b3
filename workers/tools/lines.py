"""A workspace file as lines, counted the same way for reading, searching and checking citations."""

from __future__ import annotations

import io
import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import BinaryIO

import trio

from workers.documents.decoding import decode, detect_encoding
from workers.documents.extraction import MAX_DOCUMENT_BYTES, is_document
from workers.documents.file_text import file_text, is_saved_page
from workers.documents.marks import MARK
from workers.tools.scope import ToolScope

LINE_CHARS = 10_000  # a longer line counts as several, so that line numbers can page through a file with no line ends
_WHOLE_BYTES = 1024 * 1024  # a larger text file is streamed
_SEARCHED_BYTES = 32 * 1024 * 1024  # how far it is searched for text that shows its encoding


@dataclass(frozen=True, slots=True)
class FileLines:
    """A file's lines, with their line ends. They can be gone through once, while the file is open."""

    lines: Iterator[str]
    size: int  # in characters, or in bytes for a file that is streamed
    is_document: bool = False
    has_marks: bool = False  # to cite it by. Any other file, an e-mail too, is cited by its lines


def file_lines(scope: ToolScope, file: BinaryIO, name: str) -> FileLines:
    """Read an open file in bounded memory. Blocks, and raises Unreadable."""
    size = os.fstat(file.fileno()).st_size
    head = file.read(min(size + 1, _WHOLE_BYTES))
    if is_extracted(scope, name, head):
        text = file_text(head + file.read(min(size, MAX_DOCUMENT_BYTES)), name, scope.encoding, is_page=True)
        return FileLines(split_lines(text), len(text), is_document=True, has_marks=bool(MARK.search(text)))
    if len(head) < _WHOLE_BYTES:
        text = decode(head, name, scope.encoding, scope.warn_once)
        return FileLines(split_lines(text), len(text))
    encoding = detect_encoding(_telling_part(file, head), name, scope.encoding, scope.warn_once)
    return FileLines(_streamed(file, encoding, has_lf=b"\n" in head), size)


def is_extracted(scope: ToolScope, name: str, head: bytes) -> bool:
    """Whether a file is read as a document. Workers that can change an HTML file must see it as it is."""
    return is_document(name, head) or (not scope.is_editable and is_saved_page(scope.workspace / name))


def split_lines(text: str) -> Iterator[str]:
    return iter(partial(io.StringIO(text).readline, LINE_CHARS), "")


def _telling_part(file: BinaryIO, head: bytes) -> bytes:
    """The first part of a file that is more than plain ASCII, or else its head."""
    part = head
    while part.isascii() and b"\0" not in part:
        if file.tell() >= _SEARCHED_BYTES or not (part := file.read(_WHOLE_BYTES)):
            return head
    return part + file.read(_WHOLE_BYTES)  # what tells may begin at the part's very end


def _streamed(file: BinaryIO, encoding: str, has_lf: bool) -> Iterator[str]:
    file.seek(0)
    with io.TextIOWrapper(file, encoding, "replace", newline="\n" if has_lf else None) as stream:
        for line in iter(partial(stream.readline, LINE_CHARS), ""):
            yield line.replace("\r\n", "\n")


def until_cancelled(lines: Iterator[str]) -> Iterator[str]:
    """Let a thread that trio has abandoned stop early."""
    for count, line in enumerate(lines):
        if not count % 1024:
            trio.from_thread.check_cancelled()
        yield line
