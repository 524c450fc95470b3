"""Marks what is raised, lowered or struck out on a PDF's page. liteparse has no place for a single character."""

from __future__ import annotations

import ctypes
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import groupby, pairwise
from typing import NamedTuple

import pypdfium2  # type: ignore[import-untyped]
from liteparse.types import AnnotationRect
from pypdfium2 import raw

from workers.documents.notation import PRIVATE_SIGNS, Style, lowered, raised, struck, symbol_font, symbols

_NUMBER = re.compile(r"(?:(\S)(?:\r\n)?)?(\d)(?:\d*(\d))?(?=(?:\r\n)?(\S)|)")  # with what stands on either side
_COMPARED = re.compile(
    r"[^\s*~_|#\\\x00-\x1f\ud800-\U0010ffff]"
)  # which both libraries give, and Markdown does not add
_DASHES = str.maketrans("\u2212\u2010\u2011\u2012\u2013\u2014", "-" * 6)
_WORDS = re.compile(r"[^*~|\n]+")  # between Markdown's own marks
_SHIFT, _GAP, _SMALLER = (0.07, 0.7), 0.2, 0.92  # of the font's size
_CONTEXTS = [sides for width in (0, 3, 12, 40) for sides in dict.fromkeys([(width, width), (width, 0), (0, width)])]


class _Glyph(NamedTuple):
    at: int  # in the page's characters
    size: float
    height: float  # of its baseline
    box: tuple[float, float, float, float]  # left, bottom, right, top

    def touches(self, other: _Glyph) -> bool:
        size, (a, b) = max(self.size, other.size), (self.box, other.box)
        gap = max(a[0] - b[2], b[0] - a[2], a[1] - b[3], b[1] - a[3])
        return gap < _GAP * size and abs(self.height - other.height) < size


class PageGlyphs:
    """A page's characters, in the order in which they are drawn."""

    def __init__(self, page: pypdfium2.PdfPage) -> None:
        self._page, self._text = page, page.get_textpage()
        buffer = (ctypes.c_ushort * (2 * self._text.count_chars() + 1))()
        length = raw.FPDFText_GetText(self._text, 0, self._text.count_chars(), buffer)
        self._characters = "".join(map(chr, buffer[: max(length - 1, 0)]))
        self._is_plain = len(self._characters) == self._text.count_chars()  # no character takes two places, or none

    def marked(self, text: str, struck_areas: Iterable[AnnotationRect]) -> tuple[str, list[str]]:
        """The page's `text` with the marks, and the marked words that could not be told from their likes in it."""
        styles = dict(self._shifted()) | {at: struck for area in struck_areas for at in self._inside(area)}
        if not styles:
            return text, []
        order = [at for at in self._by_lines() if _COMPARED.match(self._characters[at])]
        ours, our_styles = (
            "".join(self._characters[at] for at in order).translate(_DASHES),
            list(map(styles.get, order)),
        )
        places = [found.start() for found in _COMPARED.finditer(text)]
        theirs = "".join(text[at] for at in places).translate(_DASHES)
        marks: dict[int, tuple[int, Style]] = {}
        unplaced, end = [], 0
        for style, run in groupby(our_styles):
            start, end = end, end + len(list(run))
            if style and (found := _located(start, end, ours, our_styles, theirs)):
                marks |= {places[at]: (places[at + end - start - 1] + 1, style) for at in found}
            elif style and style(ours[start:end]) != ours[start:end]:
                unplaced.append(f"{ours[max(start - 12, 0) : start]}{style(ours[start:end])}{ours[end : end + 12]}")
        return _with_marks(text, marks), list(dict.fromkeys(unplaced))

    def signs(self) -> dict[int, str]:
        """What the private characters of symbol fonts stand for, where the page leaves no doubt."""
        meanings, name = defaultdict[str, set[str]](set), ctypes.create_string_buffer(128)
        for at in (at for run in PRIVATE_SIGNS.finditer(self._characters) for at in range(*run.span())):
            name.value = b""
            raw.FPDFText_GetFontInfo(self._text, self._index(at), name, len(name), None)
            meanings[self._characters[at]].add(symbols(self._characters[at], symbol_font(name.value.decode("latin-1"))))
        return {ord(sign): found.pop() for sign, found in meanings.items() if len(found) == 1}

    def _shifted(self) -> Iterator[tuple[int, Style]]:
        """Only words with a digit are looked at, since a look at every character would double the time of a page."""
        end = 0
        for number in _NUMBER.finditer(self._characters):
            if number.start(2) < end:
                continue
            origins = [self._origin(at) for group in (1, 2, 3, 4) if (at := number.start(group)) >= 0]
            if not any(0.3 < abs(a[0] - b[0]) < 200 and 0.3 < abs(a[1] - b[1]) < 200 for a, b in pairwise(origins)):
                continue
            first = self._glyph(number.start(2))
            word = [*reversed(list(self._beside(first, -1))), first, *self._beside(first, 1)]
            base, end = max(word, key=lambda glyph: glyph.size), word[-1].at + 1
            for glyph in word:
                shift = (glyph.height - base.height) / (base.size or 1)
                if _SHIFT[0] < abs(shift) < _SHIFT[1] and (glyph.size < _SMALLER * base.size or shift > _GAP):
                    yield glyph.at, raised if shift > 0 else lowered

    def _beside(self, glyph: _Glyph, step: int) -> Iterator[_Glyph]:
        """The rest of a word, in one direction. pdfium often takes a raised character for a new line."""
        for at in range(glyph.at + step, len(self._characters) if step > 0 else -1, step):
            if not self._characters[at].isspace():
                if not glyph.touches(glyph := self._glyph(at)):
                    return
                yield glyph
            elif not raw.FPDFText_IsGenerated(self._text, self._index(at)):
                return

    def _inside(self, area: AnnotationRect) -> Iterator[int]:
        """`area` is measured as liteparse does, from the top left of the page as it is shown."""
        (x1, y1), (x2, y2) = self._on_page(area.x, area.y), self._on_page(area.x + area.width, area.y + area.height)
        (left, right), (bottom, top) = sorted((x1, x2)), sorted((y1, y2))
        return (at for at, x, y in self._middles if left < x < right and bottom < y < top)

    @cached_property
    def _middles(self) -> list[tuple[int, float, float]]:
        printed = (found.start() for found in re.finditer(r"\S", self._characters))
        boxes = ((at, self._text.get_charbox(self._index(at), loose=True)) for at in printed)
        return [(at, (left + right) / 2, (bottom + top) / 2) for at, (left, bottom, right, top) in boxes]

    def _on_page(self, x: float, y: float) -> tuple[float, float]:
        (width, height), point = self._page.get_size(), (ctypes.c_double(), ctypes.c_double())
        raw.FPDF_DeviceToPage(
            self._page, 0, 0, int(100 * width), int(100 * height), 0, int(100 * x), int(100 * y), *point
        )
        return point[0].value, point[1].value

    def _by_lines(self) -> Iterator[int]:
        """The characters from the top left, as the rows of a table are read however it was drawn."""
        lines: list[tuple[float, float, list[int]]] = []
        for piece in re.finditer(r"\S+(?: \S+)*", self._characters):
            first = self._glyph(piece.start())
            if not (lines and first.touches(self._glyph(lines[-1][2][-1]))):
                lines.append((-round(first.height), first.box[0], []))
            lines[-1][2].extend(range(*piece.span()))
        return (at for *_, line in sorted(lines) for at in line)

    def _index(self, at: int) -> int:
        return at if self._is_plain else int(raw.FPDFText_GetCharIndexFromTextIndex(self._text, at))

    def _origin(self, at: int) -> tuple[float, float]:
        x, y = ctypes.c_double(), ctypes.c_double()
        raw.FPDFText_GetCharOrigin(self._text.raw, self._index(at), x, y)
        return x.value, y.value

    def _glyph(self, at: int) -> _Glyph:
        index, matrix, (x, y) = self._index(at), raw.FS_MATRIX(), self._origin(at)
        raw.FPDFText_GetMatrix(self._text, index, matrix)
        size = abs(raw.FPDFText_GetFontSize(self._text, index)) * math.hypot(matrix.c, matrix.d)
        height = (y * matrix.a - x * matrix.b) / (math.hypot(matrix.a, matrix.b) or 1)  # whichever way the text runs
        return _Glyph(at, size, height, self._text.get_charbox(index, loose=True))


def _with_marks(text: str, marks: dict[int, tuple[int, Style]]) -> str:
    """`marks` has the end and the style of each run, by its start. What the text already marks is left as it is."""
    pieces, done = [], 0
    for start, (end, style) in sorted(marks.items()):
        for words in _WORDS.finditer(text, max(start, done), end):
            line = text[text.rfind("\n", 0, words.start()) + 1 : words.start()]
            if not (line.count("~~") % 2 if style is struck else line.endswith(("^{", "_{"))):
                pieces += [text[done : words.start()], style(words[0])]
                done = words.end()
    return "".join(pieces) + text[done:]


def _located(start: int, end: int, ours: str, styles: list[Style | None], theirs: str) -> list[int]:
    """Where a run of `ours` is in `theirs`, by enough of its neighbours to tell it from any that has no such style."""
    run = styles[start:end]
    for before, after in _CONTEXTS:
        before = min(before, start)
        wanted = ours[start - before : end + after]
        is_alike = all(styles[at + before : at + before + len(run)] == run for at in _places(wanted, ours))
        if is_alike and ours.count(wanted) == theirs.count(wanted):
            return [at + before for at in _places(wanted, theirs)]
    return []


def _places(part: str, text: str) -> Iterator[int]:
    at = -1
    while (at := text.find(part, at + 1)) >= 0:
        yield at
