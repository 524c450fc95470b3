"""An entry of an intent's `files`: a path, or a path with a range of lines, such as a.py:10-40."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from workers.tools.base import ToolError
from workers.tools.lines import FileLines
from workers.tools.reading import numbering_step, workspace_text
from workers.tools.scope import ToolScope

_RANGE = re.compile(r"(.+?)(?::|#(?=L))L?(\d{1,9})(?: ?([-\u2013:]) ?L?(\d{1,9})?)?", re.DOTALL)
# These are quoted, translated or parsed more than they are cited by line, and numbers would leak into the result.
_NOT_SOURCE = (".txt", ".md", ".markdown", ".rst", ".csv", ".tsv", ".eml", ".srt", ".vtt")
_LEGEND = "[N| marks line N]\n"
_LINE_BYTES = 50  # of a usual line


class FileExcerpt(NamedTuple):
    """A file, or its lines from `first` to `last`."""

    path: str
    first: int | None = None
    last: int | None = None  # None is the file's end

    @classmethod
    def of(cls, entry: str, workspace: Path) -> FileExcerpt:
        """A file that has the whole entry for its name is meant whole."""
        found = _RANGE.fullmatch(entry)
        if not found or os.path.isfile(workspace / entry):
            return cls(entry)
        path, first, dash, last = found.groups()
        return cls(path, int(first), int(last) if last else None if dash else int(first))

    def __str__(self) -> str:
        return self.path if self.first is None else f"{self.path}:{self.first}-{self.last or ''}"

    @property
    def problem(self) -> str | None:
        if self.first is not None and not 1 <= self.first <= (self.first if self.last is None else self.last):
            return f"{self.path}: lines count from 1, and a range runs upward, such as {self.path}:10-40"
        return None

    def of_each(self, paths: list[str]) -> list[str]:
        """The entries for the same lines of the files that its path has matched."""
        return [str(self._replace(path=path)) for path in paths]

    def size_in(self, file_bytes: int) -> int:
        """About how many of its file's bytes it has."""
        return min(file_bytes, (self.last - self.first + 1) * _LINE_BYTES) if self.first and self.last else file_bytes


async def excerpt_text(scope: ToolScope, entry: str) -> str:
    """An entry's text as a worker is shown it: source is numbered as read_file numbers it. Raises ToolError."""
    excerpt = FileExcerpt.of(entry, scope.files.root)
    return await workspace_text(scope, excerpt.path, partial(_shown, excerpt))


def _shown(excerpt: FileExcerpt, source: FileLines) -> Iterator[str]:
    first = excerpt.first or 1
    is_numbered = not source.is_document and (excerpt.first or not excerpt.path.lower().endswith(_NOT_SOURCE))
    step, number, starts_line = numbering_step(source), 0, True
    for number, line in enumerate(islice(source.lines, first - 1, excerpt.last), first):
        if is_numbered and number == first:
            yield f"{_LEGEND}{number}|{line}"
        else:
            yield f"{number}|{line}" if is_numbered and starts_line and not number % step else line
        starts_line = line.endswith("\n")
    if excerpt.first and not number:
        raise ToolError(f"{excerpt.path} ends before line {first}.")
