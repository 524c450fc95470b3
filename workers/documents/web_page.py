"""Converts HTML to Markdown, with links that http_get can follow."""

from __future__ import annotations

import re
from collections.abc import Iterator
from urllib.parse import urljoin

from bs4 import BeautifulSoup, Tag
from bs4.dammit import EncodingDetector
from markdownify import MarkdownConverter

from workers.documents.decoding import decode_declared
from workers.documents.notation import MERGED_LEFT, MERGED_UP, in_cell, lowered, raised, tick_box
from workers.documents.page_styles import apply_styles

_NOT_TEXT = ["script", "style", "template", "svg", "iframe"]
_LONGEST_LINK = 200  # in a file or a message, where a longer one tracks the reader
_WIDEST_SPAN = 100


def read(data: bytes, name: str, encoding: str | None = None) -> Iterator[str]:
    text = decode_declared(data, name, declared_encoding(data) or encoding)
    yield "[The text of an HTML page, without its markup.]"
    yield html_to_text(text)


def declared_encoding(html: bytes) -> str | None:
    return EncodingDetector.find_declared_encoding(html, is_html=True)


def html_to_text(html: str, url: str = "") -> str:
    page = BeautifulSoup(f"<html>{html}", "lxml")  # the tag stops a warning that a short page looks like a URL
    sheets = "".join(sheet.text for sheet in page.find_all("style"))
    for tag in page.find_all(_NOT_TEXT):
        tag.decompose()
    apply_styles(page, sheets)
    for tag in page.find_all(["img", "input", "select", "sup", "sub"]):
        if (text := _as_text(tag)) is not None:
            tag.replace_with(text)
    for tag in page.find_all("strike"):
        tag.name = "del"
    if page.title and page.title.text.strip():
        page.title.name = "h1"
    for link in page.find_all("a", href=True):
        target = str(link["href"])
        try:
            absolute = urljoin(url, target)
        except ValueError:
            absolute = ""
        is_kept = absolute.startswith("http") and not target.startswith("#") and (url or len(target) <= _LONGEST_LINK)
        link.attrs = {"href": absolute} if is_kept else {}
    for table in page.find_all("table"):
        _square_off(table, page)
    converter = MarkdownConverter(heading_style="ATX", escape_asterisks=False, escape_underscores=False)
    try:
        text = converter.convert_soup(page)
    except RecursionError:  # thousands of unclosed tags
        text = page.get_text("\n")
    return re.sub(r"\n\s*\n", "\n\n", text).strip()


def _as_text(tag: Tag) -> str | None:
    if tag.name in ("sup", "sub"):
        return None if tag.find("a") and "[" in tag.text else (raised if tag.name == "sup" else lowered)(tag.text)
    if tag.name == "select":
        return ", ".join(option.text for option in tag.find_all("option", selected=True))
    if (kind := str(tag.get("type", "text")).lower()) in ("checkbox", "radio"):
        return tick_box(tag.has_attr("checked"))
    return "" if kind in ("hidden", "password") else str(tag.get("alt" if tag.name == "img" else "value", ""))


def _square_off(table: Tag, page: BeautifulSoup) -> None:
    """Give each row a cell for every column, or turn a table that only lays out the page into plain blocks."""
    groups = [table, *table.find_all(["thead", "tbody", "tfoot"], recursive=False)]
    rows = [row for group in groups for row in group.find_all("tr", recursive=False)]
    cells = [row.find_all(["td", "th"], recursive=False) for row in rows]
    if table.find("table") or max(map(len, cells), default=0) < 2:
        for tag in [*groups, *rows, *(cell for row_cells in cells for cell in row_cells)]:
            tag.name = "div"
        return
    covered: dict[int, tuple[int, str]] = {}  # by column: the last row that a merged cell covers, and its mark
    for number, (row, own) in enumerate(zip(rows, cells, strict=True)):
        row.clear()
        column = 0
        while own or column <= max((at for at, (last, _) in covered.items() if last >= number), default=-1):
            last, mark = covered.get(column, (-1, ""))
            if last >= number or not own:
                cell = page.new_tag("td")
                cell.string = mark if last >= number else ""
            else:
                cell = own.pop(0)
                last = number + _span(cell, "rowspan") - 1
                covered |= {column + n: (last, MERGED_LEFT if n else MERGED_UP) for n in range(_span(cell, "colspan"))}
                cell.attrs = {}
                for text in cell.find_all(string=re.compile(r" \| ")):
                    text.replace_with(in_cell(text))
            row.append(cell)
            column += 1


def _span(cell: Tag, attribute: str) -> int:
    given = str(cell.get(attribute, ""))
    return min(max(int(given[:4]), 1), _WIDEST_SPAN if attribute == "colspan" else 9999) if given.isdecimal() else 1
