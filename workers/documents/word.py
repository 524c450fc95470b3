"""The text of a Word document, as it reads with its tracked changes accepted."""

from __future__ import annotations

import io
from collections.abc import Iterator
from typing import Any

import docx
from docx.oxml import parse_xml

from workers.decoding import Unreadable
from workers.documents.archives import check_archive
from workers.documents.marks import page_mark

_PAGE_BREAK = "\f"  # which XML cannot hold, so no text is taken for one
_CHARACTERS = {"tab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
# Formatting, removed text, and the second copy of a text box that Word keeps for old readers.
_SKIPPED = frozenset({"pPr", "rPr", "del", "moveFrom", "Fallback"})
_OTHER_PARTS = ("header", "footer", "footnotes", "endnotes", "comments")
_W = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"


def read(data: bytes, name: str) -> Iterator[str]:
    check_archive(data, name)
    document = docx.Document(io.BytesIO(data))
    # Word notes where each page ended when it saved. Other programs leave only the breaks that were typed.
    laid_out = next(document.element.iter(f"{_W}lastRenderedPageBreak"), None) is not None
    pages = [_tidy(page) for page in _text(document.element, laid_out).split(_PAGE_BREAK)]
    others = dict.fromkeys(_other_parts(document.part))
    if not any(pages):
        raise Unreadable(f"{name} has no text. If it holds scans, run OCR on them first")
    for number, page in enumerate(pages, 1):
        yield f"{page_mark(number)}\n{page}".rstrip()
    yield from others


def _other_parts(main: Any) -> Iterator[str]:
    for kind in _OTHER_PARTS:
        for link in main.rels.values():
            if link.reltype.endswith(f"/{kind}") and not link.is_external:
                text = _text(parse_xml(link.target_part.blob), laid_out=False).replace(_PAGE_BREAK, "\n")
                if text := _tidy(text):
                    yield f"[{kind.title()}]\n{text}"


def _text(element: Any, laid_out: bool) -> str:
    tag = str(element.tag).rpartition("}")[2]
    if tag in _SKIPPED:
        return ""
    if tag == "t":
        return element.text or ""
    if tag == "lastRenderedPageBreak":
        return _PAGE_BREAK
    if tag == "br" and element.get(f"{_W}type") == "page" and not laid_out:
        return _PAGE_BREAK
    if tag in ("footnoteReference", "endnoteReference"):
        return f"[^{element.get(f'{_W}id')}]"
    parts = [_text(child, laid_out) for child in element]
    if tag == "tr":
        return _row(parts)
    text = "".join(parts)
    if tag == "tc":
        return text.strip("\n").replace("\n", " ") + " | "
    if tag in ("footnote", "endnote") and text.strip():
        return f"[^{element.get(f'{_W}id')}] {text.lstrip()}"
    return text + "\n" if tag == "p" else text or _CHARACTERS.get(tag, "")


def _row(cells: list[str]) -> str:
    """A page break in a row is noted in each of its cells, and counts once."""
    breaks = max((cell.count(_PAGE_BREAK) for cell in cells), default=0)
    return _PAGE_BREAK * breaks + "".join(cells).replace(_PAGE_BREAK, "").removesuffix(" | ") + "\n"


def _tidy(text: str) -> str:
    return "\n".join(line.rstrip() for line in text.split("\n") if line.strip())
