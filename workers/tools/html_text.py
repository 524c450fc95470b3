"""Converts HTML to Markdown, with links that http_get can follow."""

from __future__ import annotations

import re
from urllib.parse import urljoin

from bs4 import BeautifulSoup
from bs4.dammit import EncodingDetector
from markdownify import MarkdownConverter

_NOT_TEXT = ["script", "style", "template", "svg", "iframe", "select"]


def declared_encoding(html: bytes) -> str | None:
    return EncodingDetector.find_declared_encoding(html, is_html=True)


def html_to_text(html: str, url: str) -> str:
    page = BeautifulSoup(f"<html>{html}", "html.parser")  # the tag stops a warning that a short page looks like a URL
    for tag in page.find_all(_NOT_TEXT):
        tag.decompose()
    for image in page.find_all("img"):
        image.replace_with(str(image.get("alt", "")))
    if page.title:
        page.title.name = "h1"
    for link in page.find_all("a", href=True):
        target = str(link["href"])
        try:
            absolute = urljoin(url, target)
        except ValueError:
            absolute = ""
        link.attrs = {"href": absolute} if absolute.startswith("http") and not target.startswith("#") else {}
    converter = MarkdownConverter(heading_style="ATX", escape_asterisks=False, escape_underscores=False)
    try:
        text = converter.convert_soup(page)
    except RecursionError:  # thousands of unclosed tags
        text = page.get_text("\n")
    return re.sub(r"\n{3,}", "\n\n", text).strip()
