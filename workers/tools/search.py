"""list_files and search_files."""

from __future__ import annotations

import math
import re
import time
from collections.abc import Iterator
from fnmatch import fnmatchcase
from itertools import islice
from typing import TYPE_CHECKING

import trio

from workers.decoding import Unreadable
from workers.messages import Json
from workers.tools.base import Effect, Tool, ToolError, tool_spec
from workers.tools.lines import file_lines, until_cancelled
from workers.tools.scope import ToolScope
from workers.tools.workspace import Parts, Workspace, as_tool_errors

if TYPE_CHECKING:
    from regex import Pattern

_PAGE_PATHS = 500
_MOST_MATCHES = 100
_EXCERPT_CHARS = 240
_LINE_SECONDS = 0.5
_SEARCH_SECONDS = 30.0
_LONGEST_PATTERN = 2000
_MOST_REPEATS = 2000


def list_files(scope: ToolScope) -> Tool:
    async def run(arguments: Json) -> str:
        return await trio.to_thread.run_sync(_list, scope.files, arguments, abandon_on_cancel=True)

    optional = {"path": "string", "glob": "string", "offset": "integer"}
    spec = tool_spec("list_files", "List the workspace's files, recursively.", {}, optional)
    return Tool(spec, run, frozenset({Effect.READ}), repeatable=True)


def search_files(scope: ToolScope) -> Tool:
    async def run(arguments: Json) -> str:
        return await trio.to_thread.run_sync(_search, scope, arguments, abandon_on_cancel=True)

    description = "Find lines matching a regex; (?i) ignores case."
    spec = tool_spec("search_files", description, {"pattern": "string"}, {"path": "string", "glob": "string"})
    return Tool(spec, run, frozenset({Effect.READ}), repeatable=True)


def _list(files: Workspace, arguments: Json) -> str:
    offset = max(int(arguments.get("offset", 0)), 0)
    paths = [path for path, _ in _matching_files(files, arguments)]
    page = paths[offset : offset + _PAGE_PATHS]
    if (left := len(paths) - offset - len(page)) > 0:
        page.append(f"[{left} more: narrow path or glob, or go on with offset={offset + len(page)}.]")
    return "\n".join(page) or "[No files.]"


def _search(scope: ToolScope, arguments: Json) -> str:
    files = scope.files
    pattern = _compile(arguments["pattern"])
    deadline = time.monotonic() + _SEARCH_SECONDS
    found: list[str] = []
    for path, parts in _matching_files(files, arguments):
        if parts is None:
            continue
        try:
            for match in islice(_matches(scope, path, parts, pattern, deadline), _MOST_MATCHES + 1 - len(found)):
                found.append(match)
        except TimeoutError:
            note = f"The search was too slow and stopped in {path}. Simplify the pattern, or narrow path or glob."
            raise ToolError("\n".join([*found, note])) from None
        except (OSError, ToolError, Unreadable):  # binary, unreadable or gone
            continue
        if len(found) > _MOST_MATCHES:
            found[-1] = "[More lines match. Narrow the pattern, path or glob.]"
            break
    return "\n".join(found) or "[No matches.]"


def _matching_files(files: Workspace, arguments: Json) -> Iterator[tuple[str, Parts | None]]:
    top = arguments.get("path") or "."
    globs = _fnmatch_patterns(arguments.get("glob") or "*")
    with as_tool_errors(top):
        start = files.locate(top)
        for path, parts in files.walk(start):
            trio.from_thread.check_cancelled()
            steps = path.rstrip("/").split("/")
            names = (steps[-1], path, "/".join(steps[len(start) :]))
            if any(fnmatchcase(name, glob) for glob in globs for name in names):
                yield path, parts


def _fnmatch_patterns(glob: str) -> set[str]:
    """Expand {a,b} and **/, which fnmatch does not know. Its * already crosses folders."""
    globs = [glob.removeprefix("./")]
    if braces := re.search(r"\{([^{}]*)\}", globs[0]):
        globs = [globs[0].replace(braces[0], choice, 1) for choice in braces[1].split(",")]
    return {*globs, *(each.replace("**/", "") for each in globs)}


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


def _matches(scope: ToolScope, path: str, parts: Parts, pattern: Pattern[str], deadline: float) -> Iterator[str]:
    with scope.files.open(parts) as file:
        carried = ""  # the end of an overlong line's last part, so that a match across the cut is found
        for number, line in enumerate(until_cancelled(file_lines(scope, file, path).lines), 1):
            if time.monotonic() > deadline:
                raise TimeoutError
            text = carried + line.rstrip("\r\n")
            # Giving up the interpreter lock costs more than matching a short line.
            match = pattern.search(text, timeout=_LINE_SECONDS, concurrent=len(text) > 1000)
            carried = "" if match or line.endswith("\n") else line[-_EXCERPT_CHARS:]
            if match:
                start = max(0, min(match.start() - _EXCERPT_CHARS // 3, len(text) - _EXCERPT_CHARS))
                end = start + _EXCERPT_CHARS
                yield f"{path}:{number}:{'…' if start else ''}{text[start:end]}{'…' if end < len(text) else ''}"
