"""The text of a Word document, as it reads with its tracked changes accepted."""

from __future__ import annotations

from collections.abc import Iterator
from xml.etree.ElementTree import Element

from workers.documents.archives import Archive
from workers.documents.decoding import Unreadable
from workers.documents.marks import page_mark
from workers.documents.notation import MERGED_LEFT, MERGED_UP, POSITIONS, Look, in_cell, moved_by, symbol_font, tick_box
from workers.documents.word_math import M, equation_part
from workers.documents.word_numbering import Numbering, W, by_attribute, value_at

_PAGE_BREAK = "\f"  # which XML cannot hold, so no text is taken for one
_CHARACTERS = {"tab": "\t", "ptab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
# Formatting, removed text, and the second copy of a text box that Word keeps for old readers.
_SKIPPED = frozenset({"pPr", "rPr", "sdtPr", "del", "moveFrom", "Fallback"})
_OTHER_PARTS = ("header", "footer", "footnotes", "endnotes", "comments")
_DRAWINGS = {"pic": "Picture", "chart": "Chart", "relIds": "Diagram", "OLEObject": "Embedded object"}
_MOST_COLUMNS = 64  # Word's own limit


def read(data: bytes, name: str) -> Iterator[str]:
    archive = Archive(data, name)
    document = archive.xml(archive.main_part)
    if not any((each.text or "").strip() for each in document.iterfind(".//{*}t")):
        raise Unreadable(f"{name} has no text. If it holds scans, save it as a PDF")
    walker = _Walker(*(next(iter(archive.linked(kind)), None) for kind in ("numbering", "styles")))
    for number, page in enumerate(walker.pages(document), 1):
        yield f"{page_mark(number)}\n{page}".rstrip()
    for kind in _OTHER_PARTS:
        texts = ("\n".join(walker.pages(part)).strip() for part in archive.linked(kind))
        yield from (f"[{kind.title()}]\n{text}" for text in dict.fromkeys(texts) if text)


def _under(look: Look, properties: Element | None) -> Look:
    for each in () if properties is None else properties:
        tag = each.tag.removeprefix(W)
        if tag == "vertAlign" and (each.get(f"{W}val") in POSITIONS or not value_at(properties, "position")):
            look = look._replace(position=POSITIONS.get(each.get(f"{W}val")))
        elif tag == "position" and (moved := each.get(f"{W}val", "")).removeprefix("-").isdecimal():
            look = look._replace(position=look.position or moved_by(int(moved)))
        elif tag == "strike" or (tag == "dstrike" and _is_on(each)):
            look = look._replace(is_struck=_is_on(each))
        elif tag == "vanish":
            look = look._replace(is_hidden=_is_on(each))
        elif tag == "rFonts":
            look = look._replace(font=symbol_font(each.get(f"{W}ascii", look.font)))
    return look


class _Walker:
    """Goes through a document's parts in their order."""

    def __init__(self, numbering: Element | None, styles: Element | None) -> None:
        self._numbering, self._styles = Numbering(numbering, styles), by_attribute(styles, "style", "styleId")
        self._laid_out = False

    def pages(self, part: Element) -> list[str]:
        # Word notes where each page ended when it saved. Other programs leave only the breaks that were typed.
        self._laid_out = part.find(f".//{W}lastRenderedPageBreak") is not None
        pages = self._text(part, Look()).replace("~~~~", "").split(_PAGE_BREAK)
        return ["\n".join(line.rstrip() for line in page.split("\n") if line.strip()) for page in pages]

    def _text(self, element: Element, look: Look) -> str:
        tag = element.tag.rpartition("}")[2]
        if tag in _SKIPPED or (tag == "tr" and element.find(f"{W}trPr/{W}del") is not None):
            return ""
        if (text := self._leaf(element, tag, look)) is not None:
            return text
        if tag == "r":
            look = _under(self._in_style(look, value_at(element, "rPr", "rStyle")), element.find(f"{W}rPr"))
        elif element.tag.startswith(M):
            return equation_part(element, lambda part: self._text(part, look))
        elif tag == "p":
            return self._paragraph(element)
        parts = [self._text(child, look) for child in element]
        text = "".join(parts)
        if tag == "tr":
            return _row([" | " * _count(element, "trPr", "gridBefore"), *parts])
        if tag == "tc":
            return _cell(element, text)
        if tag == "txbxContent":
            return f"[Text box: {text.strip()}]"
        if tag == "comment":
            return f"[Comment {element.get(f'{W}id')}] {element.get(f'{W}author', '')}: {text}"
        if tag in ("footnote", "endnote") and text.strip():
            return f"{_note_mark(element, tag)} {text.lstrip()}"
        return text

    def _leaf(self, element: Element, tag: str, look: Look) -> str | None:
        if tag == "t":
            return look.show(element.text or "")
        if tag == "sym":
            return look._replace(font=symbol_font(element.get(f"{W}font"))).show(
                chr(int(element.get(f"{W}char", "FFFD"), 16))
            )
        if tag == "lastRenderedPageBreak" or (tag == "br" and element.get(f"{W}type") == "page" and not self._laid_out):
            return _PAGE_BREAK
        if tag in ("footnoteReference", "endnoteReference"):
            return _note_mark(element, tag)
        if tag == "commentReference":
            return f"[Comment {element.get(f'{W}id')}]"
        if tag == "checkBox":
            states = [*element.iterfind(f"{W}checked"), *element.iterfind(f"{W}default")]
            return tick_box(bool(states) and _is_on(states[0]))
        if tag == "ddList":
            chosen = int(value_at(element, "result") or value_at(element, "default") or 0)
            return "".join(entry.get(f"{W}val", "") for entry in element.findall(f"{W}listEntry")[chosen : chosen + 1])
        return f"[{_DRAWINGS[tag]}, not shown]" if tag in _DRAWINGS else _CHARACTERS.get(tag)

    def _paragraph(self, element: Element) -> str:
        label = self._numbering.label(element) if element.find(f"{W}pPr/{W}rPr/{W}del") is None else ""
        look = self._in_style(Look(), value_at(element, "pPr", "pStyle"))
        text = "".join(self._text(child, look) for child in element)
        words = text.lstrip(_PAGE_BREAK)
        return f"{text.removesuffix(words)}{label}{words}\n"

    def _in_style(self, look: Look, style_id: str | None) -> Look:
        chain: list[Element] = []
        while (style := self._styles.get(style_id or "")) is not None and style not in chain:
            chain.append(style)
            style_id = value_at(style, "basedOn")
        for style in reversed(chain):
            look = _under(look, style.find(f"{W}rPr"))
        return look


def _note_mark(element: Element, tag: str) -> str:
    """Footnotes and endnotes are counted apart."""
    return f"[^{'e' * tag.startswith('end')}{element.get(f'{W}id')}]"


def _is_on(switch: Element) -> bool:
    return switch.get(f"{W}val") not in ("0", "false", "off")


def _count(element: Element, *path: str) -> int:
    return min(int(value_at(element, *path) or 0), _MOST_COLUMNS)


def _cell(element: Element, text: str) -> str:
    text = in_cell(text.strip("\n").replace("\n", " "))
    for tag, mark in (("vMerge", MERGED_UP), ("hMerge", MERGED_LEFT)):
        if element.find(f"{W}tcPr/{W}{tag}") is not None and value_at(element, "tcPr", tag) != "restart":
            text = mark + _PAGE_BREAK * text.count(_PAGE_BREAK)
    return f"{text} | " + f"{MERGED_LEFT} | " * (_count(element, "tcPr", "gridSpan") - 1)


def _row(cells: list[str]) -> str:
    """A page break in a row is noted in each of its cells, and counts once."""
    breaks = max(cell.count(_PAGE_BREAK) for cell in cells)
    return _PAGE_BREAK * breaks + "".join(cells).replace(_PAGE_BREAK, "").removesuffix(" | ") + "\n"
