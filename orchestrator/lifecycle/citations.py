"""Checks that the workspace files, lines and pages that an answer cites exist."""

from __future__ import annotations

import re
import time
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice, takewhile
from pathlib import PurePosixPath

from workers.documents.citations import Citation, find_citations
from workers.documents.decoding import Unreadable
from workers.documents.marks import MARK
from workers.tools.base import ToolError
from workers.tools.lines import file_lines
from workers.tools.lookup import find
from workers.tools.scope import ToolScope
from workers.tools.workspace import Parts

_MOST_CHARS = 2_000_000
_MOST_FILES = 200_000
_MOST_NAMED = 10
# A name with any other ending is taken for a file only if the workspace has such files: db.local:5432 is a host.
_USUAL_SUFFIXES = "c cpp cs csv docx go h html java js json log md pdf php py rb sql toml ts tsx txt xlsx xml yaml yml"
# A name with no line or page may be a proposal, or a product such as Node.js, unless it is given as a source.
_AS_A_SOURCE = re.compile(r"(?:[(\[]|\b(?:sources?|see|per|according to|cited in)\b[*\"]*:?)[\s`*\"]*\Z", re.IGNORECASE)
# In ASCII alone, since Chinese and Japanese put no space between a name and the words before it.
_LAST_WORD = re.compile(r"[\w.@+-]*\Z", re.ASCII)
_ASCII_END = re.compile(r"[ -~]*\Z")


def check_citations(answer: str, scope: ToolScope, other_names: Collection[str], seconds: float) -> str | None:
    """Return a warning that names the citations that point nowhere, if any do. Blocks for about `seconds` at most.

    `other_names` are those of files that may be cited though they are not in the workspace, such as artifacts.
    """
    answer, deadline = answer[:_MOST_CHARS], time.monotonic() + seconds
    cited = [citation for citation in find_citations(answer) if _is_citation(citation, answer)]
    if not cited:
        return None
    files = _CitedFiles(scope, other_names, deadline)
    problems: dict[str, None] = {}
    for citation in takewhile(lambda _: time.monotonic() < deadline, cited):
        if problem := files.problem_with(citation, answer):
            problems[f"{citation.text} ({problem})"] = None
    if not problems:
        return None
    more = f", and {len(problems) - _MOST_NAMED} more" if len(problems) > _MOST_NAMED else ""
    return f"The answer has citations that point nowhere: {'; '.join(islice(problems, _MOST_NAMED))}{more}."


def _is_citation(citation: Citation, answer: str) -> bool:
    before = answer[max(citation.start - 24, 0) : citation.start]
    return bool(citation.lines or citation.pages or _AS_A_SOURCE.search(before))


@dataclass(frozen=True, slots=True)
class _Extent:
    """How far a file goes. A count is None where there is nothing certain to hold a citation to."""

    lines: int | None = None
    pages: int | None = None

    def problem_with(self, citation: Citation) -> str | None:
        for cited, count, unit in ((citation.lines, self.lines, "line"), (citation.pages, self.pages, "page")):
            if cited and count is not None and not 1 <= cited[0] <= cited[-1] <= count:
                return f"the file has {count:,} {unit}{'' if count == 1 else 's'}"
        return None


class _CitedFiles:
    """The workspace's files, found by as much of their paths as an answer gives."""

    def __init__(self, scope: ToolScope, other_names: Collection[str], deadline: float) -> None:
        self._others = set(map(_last_word, other_names))
        self._scope, self._deadline = scope, deadline
        self._extents: dict[Parts, _Extent] = {}
        self._by_last_word: dict[str, list[tuple[str, Parts]]] = defaultdict(list)
        self._suffixes = {f".{suffix}" for suffix in _USUAL_SUFFIXES.split()}
        self._listed_all = True
        for count, (path, parts) in enumerate(scope.files.walk(())):
            if count >= _MOST_FILES or time.monotonic() > deadline:
                self._listed_all = False
                break
            if parts:
                self._by_last_word[_last_word(path)].append((path.casefold(), parts))
                self._suffixes.add(PurePosixPath(path).suffix.casefold())

    def problem_with(self, citation: Citation, answer: str) -> str | None:
        problems = [self._extent(parts, citation).problem_with(citation) for parts in self._meant(citation, answer)]
        if problems:
            return problems[0] if all(problems) else None
        if _last_word(citation.path) in self._others:
            return None
        is_file = PurePosixPath(f"x{citation.path}").suffix.casefold() in self._suffixes
        return "no such file in the workspace" if is_file and self._listed_all else None

    def _meant(self, citation: Citation, answer: str) -> Iterable[Parts]:
        with suppress(OSError, ValueError, ToolError):
            return [find(self._scope.files, citation.path).parts]
        cited = _matched(_ASCII_END, citation.path.casefold())
        end = answer.index(citation.path, citation.start) + len(citation.path)
        written = answer[max(end - 1000, 0) : end].casefold()

        def fits(path: str) -> bool:
            # The citation gives only the end of the path, or the path has a space and its start went unnoticed.
            steps = path.split("/")
            tails = ("/".join(steps[cut:]) for cut in range(len(steps)))
            return any(len(tail) >= len(cited) and written.endswith(tail) for tail in tails)

        return [parts for path, parts in self._by_last_word.get(_last_word(cited), ()) if fits(path)]

    def _extent(self, parts: Parts, citation: Citation) -> _Extent:
        if not (citation.lines or citation.pages):
            return _Extent()
        if parts not in self._extents:
            self._extents[parts] = _Extent()
            with suppress(OSError, ToolError, Unreadable):
                self._extents[parts] = self._measure(parts)
        return self._extents[parts]

    def _measure(self, parts: Parts) -> _Extent:
        name, lines, pages = "/".join(parts), 0, 0
        with self._scope.files.open(parts) as file:
            source = file_lines(self._scope, file, name)
            for line in source.lines:
                lines += 1
                if source.is_document and (mark := MARK.match(line)) and mark[1]:
                    pages += 1
                if not lines % 1024 and time.monotonic() > self._deadline:
                    return _Extent()
        return _Extent(lines, pages or None)


def _last_word(path: str) -> str:
    return _matched(_LAST_WORD, path.rpartition("/")[2].casefold())


def _matched(pattern: re.Pattern[str], text: str) -> str:
    match = pattern.search(text)
    return match[0] if match else ""
