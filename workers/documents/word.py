"""The text of a Word document, as it reads with its tracked changes accepted."""

from __future__ import annotations

import io
from collections.abc import Iterator
from typing import Any

import docx
from docx.oxml import parse_xml

from workers.documents.archives import check_archive
from workers.documents.decoding import Unreadable
from workers.documents.marks import page_mark
from workers.documents.word_numbering import Numbering, W

_PAGE_BREAK = "\f"  # which XML cannot hold, so no text is taken for one
_CHARACTERS = {"tab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
# Formatting, removed text, and the second copy of a text box that Word keeps for old readers.
_SKIPPED = frozenset({"pPr", "rPr", "del", "moveFrom", "Fallback"})
_OTHER_PARTS = ("header", "footer", "footnotes", "endnotes", "comments")


def read(data: bytes, name: str) -> Iterator[str]:
    check_archive(data, name)
    document = docx.Document(io.BytesIO(data))
    # Word notes where each page ended when it saved. Other programs leave only the breaks that were typed.
    laid_out = next(document.element.iter(f"{W}lastRenderedPageBreak"), None) is not None
    numbering = Numbering(*(next(_parts(document, kind), None) for kind in ("numbering", "styles")))
    pages = [_tidy(page) for page in _text(document.element, numbering, laid_out).split(_PAGE_BREAK)]
    if not any(pages):
        raise Unreadable(f"{name} has no text. If it holds scans, run OCR on them first")
    for number, page in enumerate(pages, 1):
        yield f"{page_mark(number)}\n{page}".rstrip()
    for kind in _OTHER_PARTS:
        texts = (_tidy(_text(part, numbering, False).replace(_PAGE_BREAK, "\n")) for part in _parts(document, kind))
        yield from (f"[{kind.title()}]\n{text}" for text in dict.fromkeys(texts) if text)


def _parts(document: Any, kind: str) -> Iterator[Any]:
    for link in document.part.rels.values():
        if link.reltype.endswith(f"/{kind}") and not link.is_external:
            yield parse_xml(link.target_part.blob)


def _text(element: Any, numbering: Numbering, laid_out: bool) -> str:
    tag = str(element.tag).rpartition("}")[2]
    if tag in _SKIPPED or (tag == "tr" and element.find(f"{W}trPr/{W}del") is not None):
        return ""
    if tag == "t":
        return element.text or ""
    if tag == "lastRenderedPageBreak" or (tag == "br" and element.get(f"{W}type") == "page" and not laid_out):
        return _PAGE_BREAK
    if tag in ("footnoteReference", "endnoteReference"):
        return f"[^{element.get(f'{W}id')}]"
    label = numbering.label(element) if tag == "p" and element.find(f"{W}pPr/{W}rPr/{W}del") is None else ""
    parts = [_text(child, numbering, laid_out) for child in element]
    text = "".join(parts)
    if tag == "p":
        words = text.lstrip(_PAGE_BREAK)
        return f"{text.removesuffix(words)}{label}{words}\n"
    if tag == "tr":
        return _row(parts)
    if tag == "tc":
        return text.strip("\n").replace("\n", " ") + " | "
    if tag in ("footnote", "endnote") and text.strip():
        return f"[^{element.get(f'{W}id')}] {text.lstrip()}"
    return text or _CHARACTERS.get(tag, "")


def _row(cells: list[str]) -> str:
    """A page break in a row is noted in each of its cells, and counts once."""
    breaks = max((cell.count(_PAGE_BREAK) for cell in cells), default=0)
    return _PAGE_BREAK * breaks + "".join(cells).replace(_PAGE_BREAK, "").removesuffix(" | ") + "\n"


def _tidy(text: str) -> str:
    return "\n".join(line.rstrip() for line in text.split("\n") if line.strip())
