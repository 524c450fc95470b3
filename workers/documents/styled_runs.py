"""Where a DOC, PPT or RTF file has raised and lowered text, which anydoc reads as level."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from itertools import pairwise
from struct import unpack_from
from typing import NamedTuple

from workers.documents.notation import Style, lowered, moved_by, raised

_RTF_TOKEN = re.compile(rb"\\([a-z]+)(-?\d+)? ?|\\'..|\\.|[{}]|[^\\{}]+", re.DOTALL)
_RTF_POSITIONS = {b"super": raised, b"sub": lowered, b"nosupersub": None, b"plain": None}
_RTF_NO_TEXT = (b"*", b"pict", b"fonttbl", b"stylesheet", b"info", b"footnote")  # a note begins afresh

# Offsets, and the sizes of fields, are those of [MS-DOC] and [MS-PPT].
_DOC_PAGE = 512
_DOC_OPERAND_BYTES = (1, 1, 2, 4, 2, 2, None, 3)
_DOC_SCRIPT, _DOC_POSITION = 0x2A48, 0x4845
_FIELD_CODE, _FIELD_RESULT, _FIELD_END = 0x13, 0x14, 0x15
_PPT_CHARACTER_BYTES, _PPT_STYLES = {0x0FA0: 2, 0x0FA8: 1}, 0x0FA1
_PPT_BEFORE_TABS = {0xF: 2, 1 << 5: 4} | {1 << bit: 2 for bit in (4, 6, 7, 8, 10, 11, 12, 13, 14, 15)}
_PPT_TABS, _PPT_AFTER_TABS = 1 << 20, {1 << 16: 2, 7 << 17: 2, 1 << 21: 2}
_PPT_BEFORE_POSITION = {0xFFFF: 2, 1 << 18: 4} | {1 << bit: 2 for bit in (16, 17, 21, 22, 23)}
_PPT_POSITION = 1 << 19


class Run(NamedTuple):
    """Bytes of a stream's text that have one style."""

    start: int
    end: int
    style: Style


def rtf_runs(data: bytes) -> Iterator[Run]:
    groups: list[Style | None] = [None]
    for token in _RTF_TOKEN.finditer(data):
        word, first = token[1] or token[0].removeprefix(b"\\"), token[0][:1]
        if first == b"{":
            groups.append(groups[-1])
        elif first == b"}":
            groups[1:] = groups[1:-1]
        elif first != b"\\":
            if style := groups[-1]:
                yield Run(*token.span(), style)
        elif word in (b"up", b"dn"):
            groups[-1] = moved_by(int(token[2] or 6) * (1 if word == b"up" else -1))
        elif word in _RTF_POSITIONS or word in _RTF_NO_TEXT:
            groups[-1] = _RTF_POSITIONS.get(word) if token[2] != b"0" else None


def doc_runs(document: bytes, stream: Callable[[str], bytes]) -> Iterator[Run]:
    """`document` is the stream WordDocument, and `stream` gives any other."""
    table = stream("1Table" if document[0x0B] & 2 else "0Table")
    at, size = unpack_from("<II", document, 0xFA)
    count, is_code = (size - 4) // 8, False
    for number in unpack_from(f"<{count}I", table, at + 4 * (count + 1)):
        page = document[number * _DOC_PAGE : (number + 1) * _DOC_PAGE]
        edges = unpack_from(f"<{page[-1] + 1}I", page)
        for (start, end), half in zip(pairwise(edges), page[4 * len(edges) :], strict=False):
            if end - start <= 2 and document[start] in (_FIELD_CODE, _FIELD_RESULT, _FIELD_END):
                is_code = document[start] == _FIELD_CODE
            elif half and not is_code and (style := _doc_style(page[2 * half + 1 :][: page[2 * half]])):
                yield Run(start, end, style)


def _doc_style(properties: bytes) -> Style | None:
    at = 0
    style: Style | None = None
    while at + 2 < len(properties):
        (kind,) = unpack_from("<H", properties, at)
        size = _DOC_OPERAND_BYTES[kind >> 13] or 1 + properties[at + 2]
        value = int.from_bytes(properties[at + 2 : at + 2 + size], "little", signed=True)
        if kind == _DOC_SCRIPT:
            style = {1: raised, 2: lowered}.get(value, style)
        elif kind == _DOC_POSITION:
            style = style or moved_by(value)
        at += 2 + size
    return style


def ppt_runs(document: bytes) -> Iterator[Run]:
    """`document` is the stream PowerPoint Document."""
    at, text, width = 0, range(0), 1
    while at + 8 <= len(document):
        version, kind, size = unpack_from("<HHI", document, at)
        at += 8
        if kind in _PPT_CHARACTER_BYTES:
            text, width = range(at, at + size), _PPT_CHARACTER_BYTES[kind]
        elif kind == _PPT_STYLES and text:
            for start, end, style in _ppt_styles(document[at : at + size], len(text) // width):
                yield Run(text.start + start * width, min(text.start + end * width, text.stop), style)
            text = range(0)
        if version & 0xF != 0xF:  # a container is entered
            at += size


def _ppt_styles(atom: bytes, characters: int) -> Iterator[Run]:
    """In characters. The styles of the paragraphs come first, and each field is there only if a mask says so."""

    def size(fields: dict[int, int]) -> int:
        return sum(length for bits, length in fields.items() if mask & bits)

    at = done = 0
    while done <= characters and at + 10 <= len(atom):
        count, _, mask = unpack_from("<IHI", atom, at)
        at, done = at + 10 + size(_PPT_BEFORE_TABS), done + count
        at += (2 + 4 * unpack_from("<H", atom, at)[0] if mask & _PPT_TABS else 0) + size(_PPT_AFTER_TABS)
    done = 0
    while done < characters and at + 8 <= len(atom):
        count, mask = unpack_from("<II", atom, at)
        at += 8 + size(_PPT_BEFORE_POSITION)
        if mask & _PPT_POSITION:
            if position := unpack_from("<h", atom, at)[0]:
                yield Run(done, done + count, raised if position > 0 else lowered)
            at += 2
        done += count
