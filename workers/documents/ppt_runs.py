"""Where a PPT file has raised, lowered and symbol text, which anydoc reads as plain."""

from __future__ import annotations

from collections.abc import Iterator
from struct import unpack_from
from typing import NamedTuple

from workers.documents.notation import Look, lowered, raised, symbol_font

# Offsets, and the sizes of fields, are those of [MS-PPT].
_CHARACTER_BYTES, _STYLES = {0x0FA0: 2, 0x0FA8: 1}, 0x0FA1
_BEFORE_TABS = {0xF: 2, 1 << 5: 4} | {1 << bit: 2 for bit in (4, 6, 7, 8, 10, 11, 12, 13, 14, 15)}
_TABS, _AFTER_TABS = 1 << 20, {1 << 16: 2, 7 << 17: 2, 1 << 21: 2}
_FONT_NAME, _FONT, _SYMBOL_FONT, _POSITION = 0x0FB7, 1 << 16, 1 << 23, 1 << 19
_CHARACTER_FIELDS = (0xFFFF, _FONT, 1 << 21, 1 << 22, _SYMBOL_FONT, 1 << 17, 1 << 18, _POSITION)
_COLOUR = 1 << 18


class StyledRun(NamedTuple):
    """Bytes of a stream's text that have one look."""

    start: int
    end: int
    width: int  # of a character, in bytes
    look: Look


def ppt_runs(document: bytes) -> Iterator[StyledRun]:
    """`document` is the stream PowerPoint Document."""
    at, text, width, fonts = 0, range(0), 1, dict[int | None, str | None]()
    while at + 8 <= len(document):
        version, kind, size = unpack_from("<HHI", document, at)
        at += 8
        if kind in _CHARACTER_BYTES:
            text, width = range(at, at + size), _CHARACTER_BYTES[kind]
        elif kind == _FONT_NAME:
            fonts[version >> 4] = symbol_font(document[at : at + 64].decode("utf-16-le", "replace").split("\0")[0])
        elif kind == _STYLES and text:
            for first, last, fields in _styles(document[at : at + size], len(text) // width):
                start, end = text.start + first * width, min(text.start + last * width, text.stop)
                is_private = width == 2 and set(document[start + 1 : end : 2]) == {0xF0}
                font = (is_private and fonts.get(fields.get(_SYMBOL_FONT))) or fonts.get(fields.get(_FONT))
                shift = fields.get(_POSITION, 0)
                yield StyledRun(start, end, width, Look(raised if shift > 0 else lowered if shift else None, font=font))
            text = range(0)
        if version & 0xF != 0xF:  # a container is entered
            at += size


def _styles(atom: bytes, characters: int) -> Iterator[tuple[int, int, dict[int, int]]]:
    """In characters. The styles of the paragraphs come first, and each field is there only if a mask says so."""

    def size(fields: dict[int, int]) -> int:
        return sum(length for bits, length in fields.items() if mask & bits)

    at = done = 0
    while done <= characters and at + 10 <= len(atom):
        count, _, mask = unpack_from("<IHI", atom, at)
        at, done = at + 10 + size(_BEFORE_TABS), done + count
        at += (2 + 4 * unpack_from("<H", atom, at)[0] if mask & _TABS else 0) + size(_AFTER_TABS)
    done = 0
    while done < characters and at + 8 <= len(atom):
        count, mask = unpack_from("<II", atom, at)
        at, fields = at + 8, {}
        for bits in _CHARACTER_FIELDS:
            if mask & bits:
                fields[bits] = unpack_from("<h", atom, at)[0]
                at += 4 if bits == _COLOUR else 2
        yield done, (done := done + count), fields
