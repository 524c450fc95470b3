"""The text of a PDF."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import closing

import pypdfium2  # type: ignore[import-untyped]
from pypdfium2 import raw

from workers.documents.decoding import Unreadable
from workers.documents.marks import SCANNED_PAGE, page_mark

_SPLIT_WORD = re.compile(r"(?<!\w)(\w*)\ufffe(?=(\w*))")  # PDFium's sign for a hyphen at the end of a line


def read(data: bytes, name: str) -> Iterator[str]:
    try:
        document = pypdfium2.PdfDocument(data)
    except pypdfium2.PdfiumError as error:
        if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            raise Unreadable(f"{name} is encrypted. Save a copy with no password") from None
        raise
    with closing(document):
        document.init_forms()
        pages = [_page_text(document, index) for index in range(len(document))]
    if all(text in ("", SCANNED_PAGE) for text in pages):
        raise Unreadable(f"{name} has no text. If it is a scan, run OCR on it first")
    words = {word.casefold() for text in pages for word in re.findall(r"\w+", text)}

    def rejoined(match: re.Match[str]) -> str:
        """A word that is also written whole was only split to fit the line. Any other may own its hyphen."""
        return match[1] if (match[1] + match[2]).casefold() in words else f"{match[1]}-"

    for number, text in enumerate(pages, 1):
        yield f"{page_mark(number)}\n{_SPLIT_WORD.sub(rejoined, text)}".rstrip()


def _page_text(document: pypdfium2.PdfDocument, index: int) -> str:
    if document.formenv:  # what was typed into a form is not part of the page until that is flattened
        with closing(document[index]) as page:
            raw.FPDFPage_Flatten(page, raw.FLAT_NORMALDISPLAY)
    with closing(document[index]) as page:
        text = "\n".join(page.get_textpage().get_text_range().splitlines()).strip()
        return text or (SCANNED_PAGE if next(page.get_objects(), None) else "")
