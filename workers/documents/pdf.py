"""The text of a PDF."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing

import pypdfium2  # type: ignore[import-untyped]
from pypdfium2 import raw

from workers.decoding import Unreadable
from workers.documents.marks import SCANNED_PAGE, page_mark


def read(data: bytes, name: str) -> Iterator[str]:
    try:
        document = pypdfium2.PdfDocument(data)
    except pypdfium2.PdfiumError as error:
        if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            raise Unreadable(f"{name} is encrypted. Save a copy with no password") from None
        raise
    has_text = False
    with closing(document):
        document.init_forms()
        for number, page in enumerate(document, 1):
            yield page_mark(number)
            if text := _page_text(document, page, number - 1):
                has_text = True
                yield text
            elif next(page.get_objects(), None):
                yield SCANNED_PAGE
            page.close()
    if not has_text:
        raise Unreadable(f"{name} has no text. If it is a scan, run OCR on it first")


def _page_text(document: pypdfium2.PdfDocument, page: pypdfium2.PdfPage, index: int) -> str:
    # What was typed into a form is not part of the page until it is flattened, and the page is loaded again.
    if document.formenv and raw.FPDFPage_Flatten(page, raw.FLAT_NORMALDISPLAY) == raw.FLATTEN_SUCCESS:
        page = document[index]
    text: str = page.get_textpage().get_text_range()
    return text.replace("\r\n", "\n").replace("\ufffe", "-").strip()  # U+FFFE is a hyphen at the end of a line
