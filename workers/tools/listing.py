"""list_files, and the choice of files by path and glob that search_files shares with it."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase

import trio

from workers.models.messages import Json
from workers.tools.base import Effect, Tool, tool_spec
from workers.tools.lookup import find
from workers.tools.scope import ToolScope
from workers.tools.workspace import Parts, Workspace, as_tool_errors

_PAGE_PATHS = 500


def list_files(scope: ToolScope) -> Tool:
    async def run(arguments: Json) -> str:
        return await trio.to_thread.run_sync(_list, scope.files, arguments, abandon_on_cancel=True)

    optional = {"path": "string", "glob": "string", "offset": "integer"}
    spec = tool_spec("list_files", "List files recursively.", {}, optional)
    return Tool(spec, run, frozenset({Effect.READ}), repeatable=True)


def matching_files(files: Workspace, arguments: Json) -> Iterator[tuple[str, Parts | None]]:
    """Yield what `Workspace.walk` does, under the call's `path` and where its `glob` matches."""
    top = arguments.get("path") or "."
    globs = _fnmatch_patterns(arguments.get("glob") or "*")
    with as_tool_errors(top):
        start = find(files, top).parts
        for path, parts in files.walk(start):
            trio.from_thread.check_cancelled()
            steps = path.rstrip("/").split("/")
            names = (steps[-1], path, "/".join(steps[len(start) :]))
            if any(fnmatchcase(name, glob) for glob in globs for name in names):
                yield path, parts


def _list(files: Workspace, arguments: Json) -> str:
    offset = max(int(arguments.get("offset", 0)), 0)
    found = list(matching_files(files, arguments))
    page = [path + _size(files, parts) for path, parts in found[offset : offset + _PAGE_PATHS]]
    if (left := len(found) - offset - len(page)) > 0:
        page.append(f"[{left} more: narrow path or glob, or go on with offset={offset + len(page)}.]")
    return "\n".join(page) or (f"[No files after the first {len(found)}.]" if found else "[No files.]")


def _size(files: Workspace, parts: Parts | None) -> str:
    try:
        return f" ({size_text(os.lstat(files.root.joinpath(*parts)).st_size)})" if parts else ""
    except OSError:  # a link to nothing
        return ""


def size_text(size: int) -> str:
    if size < 1000:
        return f"{size} B"
    return f"{size / 1e3:.0f} kB" if size < 1e6 else f"{size / 1e6:.1f} MB"


def expand_braces(glob: str) -> list[str]:
    braces = re.search(r"\{([^{}]*)\}", glob)
    return [glob.replace(braces[0], choice, 1) for choice in braces[1].split(",")] if braces else [glob]


def _fnmatch_patterns(glob: str) -> set[str]:
    """Expand braces and **/, which fnmatch does not know. Its * already crosses folders."""
    globs = expand_braces(glob.removeprefix("./"))
    return {*globs, *(each.replace("**/", "") for each in globs)}
