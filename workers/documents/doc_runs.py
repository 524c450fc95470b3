"""What anydoc does not read in a DOC file: its characters' looks, check boxes, headers, comments and text boxes.

Offsets, and the sizes of fields, are those of [MS-DOC].
"""

from __future__ import annotations

import re
from bisect import bisect
from collections.abc import Callable, Iterator
from functools import cache
from itertools import accumulate, pairwise
from struct import unpack_from

from workers.documents.notation import Look, lowered, moved_by, raised, symbol_font, symbols
from workers.documents.ppt_runs import StyledRun

_PAGE = 512
_OPERAND_BYTES = (1, 1, 2, 4, 2, 2, None, 3)
_STYLE, _SCRIPT, _POSITION, _FONT, _SYMBOL, _FIELD_DATA = 0x4A30, 0x2A48, 0x4845, 0x4A4F, 0x6A09, 0x6A03
_DELETED, _HIDDEN, _DOUBLY_STRUCK = 0x0800, 0x083C, 0x2A53
_CODECS = {1: "cp1252", 2: "utf-16-le"}
_NOTHING = 0x1F  # an optional hyphen, which keeps a character's place and is not shown
_PARTS = {2: "Headers and footers", 4: "Comments", 6: "Text boxes", 7: "Text boxes"}  # by their order in the file
_NO_TEXT = re.compile(r"\x13[^\x13-\x15]*[\x14\x15]|[\x00-\x06\x08\x13-\x15\x1f]")  # a field's code, and anchors
_UNSHOWN_FIELD = re.compile("\x13 *(?:FORMCHECKBOX|(EMBED Equation\\.[^\x13-\x15]{1,40}))[ \x01\x14]*\x15")
_BY_DEFAULT = 25  # as the state of a check box
_FIELD_MARKS = (b"\x13", b"\x14", b"\x15")  # its code, its result and its end


class DocFile:
    """`document` is the stream WordDocument, and `stream` gives any other."""

    def __init__(self, document: bytes, stream: Callable[[str], bytes]) -> None:
        self._document, self._stream = document, cache(stream)
        self._table = stream("1Table" if document[0x0B] & 2 else "0Table")
        self._pieces, self._fonts, self._styles = list(self._read_pieces()), self._read_fonts(), self._read_styles()
        self._formatted = list(self._read_formatted())
        self.runs = [StyledRun(start, end, width, self._look(own)) for start, end, width, own in self._formatted]

    def as_shown(self) -> bytes:
        """The stream with what is deleted or hidden blanked out, and with some fields written as text."""
        copy = bytearray(self._document)
        for start, end, width, look in self.runs:
            for at in range(start, end, width) if look.is_hidden else ():
                if (code := int.from_bytes(copy[at : at + width], "little")) >= 0x1E or code == ord("\t"):
                    copy[at : at + width] = _NOTHING.to_bytes(width, "little")
        for start, end, width in self._pieces:
            units = memoryview(self._document)[start:end].cast("H" if width == 2 else "B")
            for field in _UNSHOWN_FIELD.finditer("".join(map(chr, units))):
                first, last = (start + width * at for at in field.span())
                words = "[Unread equation]" if field[1] else self._box(first, last)
                copy[first:last] = words.ljust(len(field[0]), chr(_NOTHING)).encode(_CODECS[width])
        return bytes(copy)

    def other_parts(self, document: bytes) -> Iterator[str]:
        text = b"".join(
            document[start:end] if width == 2 else document[start:end].decode("cp1252", "replace").encode("utf-16-le")
            for start, end, width in self._pieces
        )
        for index, (start, end) in enumerate(pairwise(accumulate(unpack_from("<8I", document, 0x4C), initial=0))):
            if index in _PARTS:
                part = _NO_TEXT.sub("", text[2 * start : 2 * end].decode("utf-16-le", "replace"))
                if lines := list(filter(str.strip, part.replace("\x07", " | ").replace("\x1e", "-").splitlines())):
                    yield from (f"[{_PARTS[index]}]", *lines)

    def _box(self, start: int, end: int) -> str:
        first, last = (bisect(self._formatted, at - 1, key=lambda run: run[0]) for at in (start, end))
        for *_, own in self._formatted[first:last]:
            if _FIELD_DATA in own:
                data, at = self._stream("Data"), own[_FIELD_DATA] + 0x48
                bits, _, _, name_length = unpack_from("<4H", data, at)
                state = data[at + 10 + 2 * name_length] if (bits >> 2) & 31 == _BY_DEFAULT else (bits >> 2) & 31
                return "[x]" if state else "[ ]"
        return "[?]"

    def _look(self, own: dict[int, int]) -> Look:
        found = self._styles.get(own.get(_STYLE, -1), {}) | own
        position = {1: raised, 2: lowered}.get(found.get(_SCRIPT, 0)) or moved_by(found.get(_POSITION, 0))
        if _SYMBOL in found:  # whose character is only a placeholder
            position = _sign(self._fonts.get(found[_SYMBOL] & 0xFFFF), found[_SYMBOL] >> 16 & 0xFFFF, position)
        is_struck, is_hidden = found.get(_DOUBLY_STRUCK, 0) & 1, (found.get(_DELETED, 0) | found.get(_HIDDEN, 0)) & 1
        font = None if _SYMBOL in found else self._fonts.get(found.get(_FONT, -1))
        return Look(position, bool(is_struck), bool(is_hidden), font)

    def _part(self, offset: int) -> bytes:
        at, size = unpack_from("<II", self._document, offset)
        return self._table[at : at + size]

    def _read_pieces(self) -> Iterator[tuple[int, int, int]]:
        """The text's bytes in their order, and how many make a character."""
        part = self._part(0x1A2)
        while part[0] == 1:
            part = part[3 + unpack_from("<H", part, 1)[0] :]
        count = (len(part) - 9) // 12
        for index, (first, last) in enumerate(pairwise(unpack_from(f"<{count + 1}I", part, 5))):
            (at,) = unpack_from("<I", part, 11 + 4 * count + 8 * index)
            start, width = ((at ^ 1 << 30) // 2, 1) if at >> 30 & 1 else (at, 2)
            yield start, start + width * (last - first), width

    def _read_fonts(self) -> dict[int, str | None]:
        part, at, fonts = self._part(0x112), 4, dict[int, str | None]()
        while at < len(part):
            name = part[at + 40 : at + 1 + part[at]].decode("utf-16-le", "replace").split("\0")[0]
            fonts[len(fonts)], at = symbol_font(name), at + 1 + part[at]
        return fonts

    def _read_styles(self) -> dict[int, dict[int, int]]:
        """The properties of each character style."""
        part, styles = self._part(0xA2), dict[int, dict[int, int]]()
        header, count, name_at = unpack_from("<3H", part)
        at = 2 + header
        for index in range(count):
            style = part[at + 2 : at + 2 + unpack_from("<H", part, at)[0]]
            at += 2 + len(style) + len(style) % 2
            if style and style[2] & 0xF == 2:
                own = style[name_at + 6 + 2 * unpack_from("<H", style, name_at)[0] :]
                styles[index] = styles.get(unpack_from("<H", style, 2)[0] >> 4, {}) | _properties(own)
        return styles

    def _read_formatted(self) -> Iterator[tuple[int, int, int, dict[int, int]]]:
        """The bytes of text that have properties, but for fields' codes."""
        part, pieces, is_code = self._part(0xFA), sorted(self._pieces), False
        count = (len(part) - 4) // 8
        for number in unpack_from(f"<{count}I", part, 4 * (count + 1)):
            page = self._document[number * _PAGE : (number + 1) * _PAGE]
            edges = unpack_from(f"<{page[-1] + 1}I", page)
            for (start, end), half in zip(pairwise(edges), page[4 * len(edges) :], strict=False):
                own = _properties(page[2 * half + 1 :][: page[2 * half]]) if half else {}
                for first, last, width in pieces[max(bisect(pieces, (start,)) - 1, 0) : bisect(pieces, (end,))]:
                    if end - start == width and (code := self._document[start:end].rstrip(b"\0")) in _FIELD_MARKS:
                        is_code = code == _FIELD_MARKS[0]
                    elif own and last > start and (not is_code or _FIELD_DATA in own):
                        yield max(start, first), min(end, last), width, own


@cache  # so that equal signs make equal looks
def _sign(font: str | None, code: int, position: Callable[[str], str] | None) -> Callable[[str], str]:
    return lambda text: (position or str)(symbols(chr(code), font) * len(text))


def _properties(packed: bytes) -> dict[int, int]:
    at, found = 0, {}
    while at + 2 < len(packed):
        (kind,) = unpack_from("<H", packed, at)
        size = _OPERAND_BYTES[kind >> 13] or 1 + packed[at + 2]
        found[kind] = int.from_bytes(packed[at + 2 : at + 2 + size], "little", signed=True)
        at += 2 + size
    return found
