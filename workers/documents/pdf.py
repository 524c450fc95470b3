"""The text of a PDF."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import cache
from itertools import pairwise

import pypdfium2  # type: ignore[import-untyped]
from liteparse import LiteParse, ParsedPage, ParseError

from workers.documents.decoding import Unreadable, encrypted
from workers.documents.extraction import MAX_SECONDS
from workers.documents.marks import SCANNED_PAGE, page_mark
from workers.documents.notation import LOOKS_LOST, PRIVATE_SIGNS
from workers.documents.pdf_notes import page_notes, struck_areas
from workers.documents.pdf_styles import PageGlyphs

_MOST_PAGES = 1_000_000  # the library would stop at 1,000, and say nothing
_SECONDS_FOR_LOOKS = MAX_SECONDS / 2  # after which the rest is read without them, so that the file is read at all
_LARGE_PICTURES = 0.25  # of a page's area
_FULL_OF_TEXT = 0.5  # so that the picture can only be a watermark or a background
_MANY_SHAPES = 10  # on a page with no text: a drawing, or letters that were turned into outlines
_NO_CHARACTER = re.compile("[\x00-\x08\x0b\x0e-\x1f\ufffd]")  # a glyph that its font does not explain
# The usual signs of symbol fonts, for where another font stands in and the file no longer says which was meant.
_BULLET, _SYMBOL_MINUS = re.compile(r"(^ *|  |- )[\uf0b7\uf0a7\uf0d8\uf076](?=\s)", re.MULTILINE), "\uf02d"
_SPLIT_WORD = re.compile(r"(?<![\w-])([^\W\d]+)-\n([a-z]\w*)(?![^\n]*  )")  # and no table's row follows
_LEFTWARD = re.compile("[\u0590-\u08ff\ufb1d-\ufefc]")  # Hebrew, Arabic and their like
_NUMBER = re.compile(r"\d+")


def read(data: bytes, name: str) -> Iterator[str]:
    data = data[max(data.find(b"%PDF-", 0, 1024), 0) :]
    drawn = cache(lambda: pypdfium2.PdfDocument(data))  # not before liteparse, whose errors are the ones that we word
    deadline = time.monotonic() + _SECONDS_FOR_LOOKS
    pages = [_page_text(page, drawn, time.monotonic() < deadline) for page in _pages(data, name)]
    if not any(pages):
        raise Unreadable(f"{name} has only blank pages")
    words = {word.casefold() for text in pages for word in re.findall(r"\w+", text)}

    def rejoined(match: re.Match[str]) -> str:
        """A word that is also written whole was only split to fit the line. Any other may own its hyphen."""
        return match[1] + ("" if (match[1] + match[2]).casefold() in words else "-") + match[2]

    for number, text in enumerate(pages, 1):
        yield f"{page_mark(number)}\n{_SPLIT_WORD.sub(rejoined, text)}".rstrip()


def check_signature(data: bytes, name: str) -> None:
    """Call this before liteparse, which would start an office program to convert anything but a PDF."""
    if not data.startswith(b"%PDF-"):
        raise Unreadable(f"{name} is broken, or is not what its name says: it does not begin as a PDF does")


def _pages(data: bytes, name: str) -> Iterator[ParsedPage]:
    check_signature(data, name)
    parser = LiteParse(
        ocr_enabled=False,
        output_format="markdown",
        image_mode="off",
        max_pages=_MOST_PAGES,
        keep_headers_footers=True,
        include_complexity=True,
        extract_annotations=True,
        extract_form_fields=True,
        extract_vector_graphics=True,
        emit_word_boxes=True,
        quiet=True,
    )
    try:
        for batch in parser.parse_batches(data):
            yield from batch.result.pages
    except ParseError as error:
        if re.search("password|security", str(error)):
            raise encrypted(name) from None
        raise


def _page_text(page: ParsedPage, drawn: Callable[[], pypdfium2.PdfDocument], has_time: bool) -> str:
    assert page.complexity and page.complexity.layout
    text = page.text
    # The laid-out text keeps tables whole but mixes columns of prose. Markdown parts those, but can lose figures.
    if page.complexity.layout.column_count > 1 and set(_NUMBER.findall(text)) <= set(_NUMBER.findall(page.markdown)):
        text = page.markdown
    text = _in_order(text, page)
    text = re.sub(r"\n{3,}", "\n\n", _NO_CHARACTER.sub("\ufffd", text)).strip("\n").rstrip()
    notes = list(page_notes(page, text))
    try:
        if text and has_time:
            with closing(drawn()[page.page_num - 1]) as same_page:
                glyphs = PageGlyphs(same_page)
                text, unplaced = glyphs.marked(text, struck_areas(page))
                text = text.translate(glyphs.signs())
            notes += (f"[In one place, with no spaces, the page reads: {words}]" for words in unplaced)
        elif text:
            notes.append(LOOKS_LOST)
    except pypdfium2.PdfiumError:
        notes.append(LOOKS_LOST)
    text = _BULLET.sub(r"\1•", text).replace(_SYMBOL_MINUS, "-")
    text, unknown = PRIVATE_SIGNS.subn("\ufffd", text)
    return "\n".join(filter(None, [SCANNED_PAGE if unknown or _must_be_seen(page) else "", text, *notes]))


def _in_order(text: str, page: ParsedPage) -> str:
    """Signs from a second font may be drawn before the rest of their line, which would part a tick from its label."""
    for item in page.text_items:
        if not item.rotation and any(a.x > b.x for a, b in pairwise(item.words)) and not _LEFTWARD.search(item.text):
            words = sorted(item.words, key=lambda word: word.x)
            is_whole = sorted(item.text.split()) == sorted(word.text for word in words)
            if is_whole and all(a.x + a.width < b.x + 1 and abs(a.y - b.y) < a.height / 2 for a, b in pairwise(words)):
                text = text.replace(item.text, " ".join(word.text for word in words), 1)
    return text


def _must_be_seen(page: ParsedPage) -> bool:
    about, drawing = page.complexity, page.vector_graphics
    assert about and drawing
    if not page.text.strip():
        return about.full_page_image or about.image_block_count > 0 or len(drawing.shapes) >= _MANY_SHAPES
    is_unread = not {"scanned", "garbled"}.isdisjoint(about.reasons) or bool(_NO_CHARACTER.search(page.text))
    return is_unread or (about.image_coverage > _LARGE_PICTURES and about.text_coverage < _FULL_OF_TEXT)
