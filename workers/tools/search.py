"""search_files."""

from __future__ import annotations

import math
import re
import time
import unicodedata
from collections import deque
from collections.abc import Iterator
from typing import TYPE_CHECKING

import trio

from workers.documents.decoding import Unreadable
from workers.documents.extraction import is_document
from workers.documents.marks import MARK, SCANNED_PAGE
from workers.models.messages import Json
from workers.tools.base import Effect, Tool, ToolError, tool_spec
from workers.tools.lines import FileLines, file_lines, until_cancelled
from workers.tools.listing import matching_files
from workers.tools.scope import ToolScope
from workers.tools.workspace import Parts

if TYPE_CHECKING:
    from regex import Match, Pattern

_MOST_MATCHES = 100
# Lines of context on each side, for up to so many matches. Around a few they save reads; around many they are noise.
_CONTEXT = {5: 2, 20: 1}
_WIDEST_CONTEXT = max(_CONTEXT.values())
_MOST_NAMED = 5  # of the files of each kind that could not be searched
_EXCERPT_CHARS = 240
_LINE_SECONDS = 0.5
_SEARCH_SECONDS = 25.0  # a document that is begun just before then can still be read within the call's deadline
_LONGEST_PATTERN = 2000
_MOST_REPEATS = 2000


def search_files(scope: ToolScope) -> Tool:
    async def run(arguments: Json) -> str:
        return await trio.to_thread.run_sync(lambda: _Search(scope, arguments).run(), abandon_on_cancel=True)

    description = "Find lines by regex; (?i) ignores case."
    spec = tool_spec("search_files", description, {"pattern": "string"}, {"path": "string", "glob": "string"})
    return Tool(spec, run, frozenset({Effect.READ}), repeatable=True)


class _Search:
    """One search. It shows a match as `path:12:text`, and a line around one as `path-13-text`, as grep does."""

    def __init__(self, scope: ToolScope, arguments: Json) -> None:
        self._scope, self._arguments = scope, arguments
        self._pattern = _compile(arguments["pattern"])
        self._deadline = time.monotonic() + _SEARCH_SECONDS
        self._found: list[tuple[int, str]] = []  # each line, after its distance from the nearest match
        self._matches = 0
        self._unread: list[str] = []  # in words, with the reason
        self._binary: list[str] = []
        self._folders: list[str] = []

    def run(self) -> str:
        for path, parts in matching_files(self._scope.files, self._arguments):
            if parts is None:
                self._folders.append(path)
                continue
            try:
                self._search_file(path, parts)
            except TimeoutError:
                advice = "Simplify the pattern, or narrow path or glob."
                if is_document(path) and time.monotonic() > self._deadline:
                    advice = "Search again to get further: documents are slow only the first time."
                raise ToolError(self._text(f"The search was too slow and stopped in {path}. {advice}")) from None
            if self._matches > _MOST_MATCHES:
                return self._text("[More lines match. Narrow the pattern, path or glob.]")
        return self._text("" if self._matches else "[No matches.]")

    def _search_file(self, path: str, parts: Parts) -> None:
        try:
            with self._scope.files.open(parts) as file:
                self._scan(path, file_lines(self._scope, file, path))
        except TimeoutError:
            raise
        except Unreadable as error:
            if is_document(path):
                self._unread.append(str(error).partition(". ")[0])  # without the advice, which is for a person
            else:
                self._binary.append(path)
        except (OSError, ToolError) as error:
            self._unread.append(f"{path}: {error.strerror}" if isinstance(error, OSError) else str(error).rstrip("."))

    def _scan(self, path: str, source: FileLines) -> None:
        recent: deque[tuple[int, str]] = deque(maxlen=_WIDEST_CONTEXT)
        near: dict[int, str] = {}  # the lines around matches, by number
        matches: dict[int, str] = {}
        mark, scanned_pages, shown_until = "", 0, 0
        try:
            for number, text, start in self._tried(source):
                if source.is_document:
                    mark = f"{text} " if MARK.match(text) else mark
                    scanned_pages += text == SCANNED_PAGE
                if start is not None:
                    self._matches += 1
                    if self._matches > _MOST_MATCHES:
                        break
                    matches[number] = ("" if MARK.match(text) else mark) + _excerpt(text, start)
                    near.update(recent)
                    shown_until = number + _WIDEST_CONTEXT
                elif number <= shown_until:
                    near[number] = text
                recent.append((number, text))
        finally:  # a search that runs out of time still shows what it has found
            for number in sorted(near | matches):
                if number in matches:
                    self._found.append((0, f"{path}:{number}:{matches[number]}"))
                elif near[number].strip():
                    distance = min(abs(number - match) for match in matches)
                    self._found.append((distance, f"{path}-{number}-{_excerpt(near[number], 0)}"))
        if scanned_pages:
            self._unread.append(f"the scans and pictures on {scanned_pages} of the pages of {path}")

    def _tried(self, source: FileLines) -> Iterator[tuple[int, str, int | None]]:
        """Yield each line's number and text, and where the pattern matches in it, if it does."""
        carried = ""  # the end of an overlong line's last part, so that a match across the cut is found
        for number, line in enumerate(until_cancelled(source.lines), 1):
            if time.monotonic() > self._deadline:
                raise TimeoutError
            text = carried + line.rstrip("\r\n")
            match = self._match(text)
            # No-break spaces, ligatures and accents stored apart look like what the model typed.
            if not match and (plain := unicodedata.normalize("NFKC", text)) != text:
                match = self._match(plain)
            carried = "" if match or line.endswith("\n") else line[-_EXCERPT_CHARS:]
            yield number, text, match.start() if match else None

    def _match(self, text: str) -> Match[str] | None:
        # Giving up the interpreter lock costs more than matching a short line.
        return self._pattern.search(text, timeout=_LINE_SECONDS, concurrent=len(text) > 1000)

    def _text(self, ending: str) -> str:
        context = next((lines for most, lines in _CONTEXT.items() if self._matches <= most), 0)
        lines = [line for distance, line in self._found if distance <= context]
        left_out = [_some(self._unread, "; ")] if self._unread else []
        if self._binary:
            left_out.append(f"binary files {_some(self._binary, ', ')}")
        if self._folders and not self._matches:  # with matches, to name .git each time would only cost tokens
            left_out.append(f"{_some(self._folders, ', ')} unless given as path")
        note = "; ".join(left_out)
        return "\n".join(filter(None, [*lines, ending, note and f"[Not searched: {note}.]"]))


def _some(names: list[str], separator: str) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return separator.join(names[:_MOST_NAMED]) + more


def _excerpt(text: str, at: int) -> str:
    start = max(0, min(at - _EXCERPT_CHARS // 3, len(text) - _EXCERPT_CHARS))
    end = start + _EXCERPT_CHARS
    return f"{'…' if start else ''}{text[start:end]}{'…' if end < len(text) else ''}"


def _compile(pattern: str) -> Pattern[str]:
    import regex  # unlike re, it can give up on a match

    # The library unrolls counted repeats as it compiles, which has no timeout, and nested ones multiply.
    bare = re.sub(r"\s|#.*\n", "", pattern)
    counts = [(group, int(count[:10]) or 1) for group, count in re.findall(r"(\)?)\{0*(\d+)", bare)]
    of_groups = math.prod(count for group, count in counts if group)
    of_atoms = sum(count for group, count in counts if not group) or 1
    if len(pattern) > _LONGEST_PATTERN or of_groups * of_atoms > _MOST_REPEATS:
        raise ToolError("The pattern is too large. Shorten it, and use + in place of large {n} repeats.")
    try:
        return regex.compile(pattern)
    except (regex.error, RecursionError, ValueError) as error:
        raise ToolError(f"The pattern is not a valid regex: {error}. Escape special characters with \\.") from None
