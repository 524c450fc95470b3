"""The lines that mark pages and sheets in a document's text."""

from __future__ import annotations

import re

MARK = re.compile(r"^\[(?:Page (\d+)|Sheet (.+))\]$", re.MULTILINE)
SCANNED_PAGE = "[This page has no text. It may be a scan.]"


def page_mark(number: int) -> str:
    return f"[Page {number}]"


def sheet_mark(name: str) -> str:
    return f"[Sheet {name}]"
