"""Reads citations of files, such as `src/a.py:10-40` and `lease.pdf, page 3`, out of text."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

_DASH = "[-\u2010-\u2015]"
_EXTENSION = r"(?a:\.[A-Za-z]\w{0,9}(?![\w/@-]|\.\w))"
# Something with an extension, unless it is the tail of a URL, of an address or of a longer word.
_PATH = rf"(?<![\w./\\@:~+%-])(?P<path>/?(?:[\w.@+-]{{1,255}}/){{0,40}}[\w.@+-]{{0,255}}{_EXTENSION})"
_LINES = r"(?::L?|#L|[`*]*,? \(?(?i:lines?) )"
_PAGES = r"(?:#page=|[`*]*[,:]? ?[(\[]?(?i:pages? |pp?\. ?))"
_SPAN = rf"(?P<first>\d{{1,9}})(?!\d)(?:(?:{_DASH}| to )L?(?P<last>\d{{1,9}})(?!\d))?"
_CITATION = re.compile(rf"{_PATH}(?:(?:(?P<lines>{_LINES})|{_PAGES}){_SPAN})?")


@dataclass(frozen=True, slots=True)
class Citation:
    """A path, with the lines or pages that are cited in it. With neither, it cites the whole file."""

    text: str  # as it was written
    start: int  # where it begins in the text that it was found in
    path: str
    lines: range | None = None
    pages: range | None = None


def find_citations(text: str) -> Iterator[Citation]:
    """Yield all that looks like a file's name, with its lines or pages. The path is not looked up."""
    for match in _CITATION.finditer(text):
        span = None
        if match["first"]:
            ends = int(match["first"]), int(match["last"] or match["first"])
            span = range(min(ends), max(ends) + 1)
        lines, pages = (span, None) if match["lines"] else (None, span)
        yield Citation(match[0], match.start(), match["path"].removeprefix("./"), lines, pages)
