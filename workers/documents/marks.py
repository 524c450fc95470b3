"""The lines that mark pages, slides and sheets in a document's text."""

from __future__ import annotations

import re

MARK = re.compile(r"^\[(?:(?:Page|Slide) (\d+)|Sheet (.+))\]$", re.MULTILINE)
SCANNED_PAGE = "[This page has a scan, a picture or characters that are not in its text.]"
_TO_SEE = re.compile(rf"^\[Page (\d+)\]\n{re.escape(SCANNED_PAGE)}$", re.MULTILINE)


def page_mark(number: int) -> str:
    return f"[Page {number}]"


def slide_mark(number: int) -> str:
    return f"[Slide {number}]"


def with_notes_marked(slides: str) -> str:
    return re.sub(r"(?m)(?:^>.*\n?)+", "[Speaker's notes]\n\\g<0>", slides)


def sheet_mark(name: str) -> str:
    return f"[Sheet {name}]"


def pages_to_see(text: str) -> list[int]:
    """The pages of a document that its text does not do justice to."""
    return list(map(int, _TO_SEE.findall(text)))
