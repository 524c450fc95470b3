"""What the planner knows of the workspace: an overview for its prompt, and the files that its globs match."""

from __future__ import annotations

import os
import re
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Any

from budgets.bounds import largest_fit, utf8_size
from planner.board import Intent
from workers.tools.base import ToolError
from workers.tools.excerpts import FileExcerpt
from workers.tools.listing import expand_braces, size_text
from workers.tools.lookup import find
from workers.tools.workspace import Workspace

MOST_LISTED = 100_000
MOST_NAMES = 60  # of one folder; of a larger one only a sample is named
MOST_ALIKE = 8  # and so it is of more files than this whose names differ only in their numbers
SAMPLE = 3
NAME_CHARS = 120
TOP_NAMES = 20  # the top folder's files say most about a workspace, so they are the last to go
SHORTEST_LINE = 20  # bytes

Sizes = Mapping[str, int]  # bytes, by path


class WorkspaceFiles:
    """The files that tools could read. If workers can change them, each round lists them again."""

    def __init__(self, workspace: Workspace, may_change: bool, off_loop: Callable[..., Awaitable[Any]]) -> None:
        self._workspace, self._off_loop = workspace, off_loop
        self._sizes: Sizes | None = None
        self._stamps: dict[str, tuple[int, int]] = {}  # of the last listing: each file's size and time
        self._at_start: Mapping[str, tuple[int, int]] | None = None
        self.may_change = may_change

    async def note_start(self) -> None:
        """Call this before any worker runs."""
        if self.may_change:
            await self._off_loop(self._listed)
            self._at_start = self._stamps

    async def refresh(self) -> list[str] | None:
        """List the files again. Returns those that have changed since the start, or None if that is not known."""
        if not self.may_change:
            return None
        self._sizes = None
        await self._off_loop(self._listed)
        before, now = self._at_start, self._stamps
        if before is None or MOST_LISTED in (len(before), len(now)):
            return None
        return sorted({path for path, _ in before.items() ^ now.items() if "_cache/" not in path})

    async def overview(self, size: int) -> str:
        return str(await self._off_loop(lambda: describe(self._listed(), size)))

    async def match(self, patterns: Sequence[str]) -> list[str]:
        """The files that these paths, folders and globs name. Raises ToolError for one that names none."""
        found = await self._off_loop(lambda: [*map(self._entries, patterns)]) if patterns else []
        return list(dict.fromkeys(path for paths in found for path in paths))

    def size_of(self, paths: Iterable[str]) -> int:
        """The bytes of these files, by the last listing."""
        sizes, excerpts = self._sizes or {}, (FileExcerpt.of(path, self._workspace.root) for path in paths)
        return sum(excerpt.size_in(sizes.get(excerpt.path, 0)) for excerpt in excerpts)

    def _listed(self) -> Sizes:
        if (sizes := self._sizes) is None:
            workspace, sizes, stamps = self._workspace, {}, {}
            task_files = {str(path) for path in workspace.read_only}
            with suppress(OSError, ToolError):
                for path, parts in workspace.walk(()):
                    if len(sizes) == MOST_LISTED:
                        break
                    if parts and (real := os.path.join(workspace.root, *parts)) not in task_files:
                        with suppress(OSError):
                            status = os.stat(real)
                            sizes[path], stamps[path] = status.st_size, (status.st_size, status.st_mtime_ns)
            self._sizes, self._stamps = sizes, stamps
        return sizes

    def _entries(self, pattern: str) -> list[str]:
        excerpt = FileExcerpt.of(pattern.strip(), self._workspace.root)
        if excerpt.problem:
            raise ToolError(f"Nothing was added: {excerpt.problem}.")
        return excerpt.of_each(self._match(excerpt.path))

    def _match(self, pattern: str) -> list[str]:
        sizes, wanted = self._listed(), pattern.strip().removeprefix("./").rstrip("/")
        if wanted in sizes:
            return [wanted]
        with suppress(OSError, ValueError, ToolError):  # forgiven as read_file forgives, and found even if not listed
            parts = find(self._workspace, wanted).parts
            wanted = "/".join(parts) or "."
            if self._workspace.root.joinpath(*parts).is_file():
                return [wanted]
        inside = "" if wanted == "." else f"{wanted}/"
        found = [path for path in sizes if path.startswith(inside)] or _globbed(sizes, wanted)
        if not found and "/" not in wanted:  # a bare name or *.txt, for files that are all in folders
            found = _globbed(sizes, f"**/{wanted}")
        if not found:
            raise ToolError(f"Nothing was added: no file of the workspace matches {pattern[:200]!r}.")
        if len(sizes) >= MOST_LISTED:
            raise ToolError(f"Nothing was added: the workspace has over {MOST_LISTED} files, so name each by its path.")
        return sorted(found)


def measure_files(intents: Iterable[Intent], workspace: Path) -> None:
    """Set each unfinished intent's `file_bytes`, so that one with large files does not keep small ones waiting."""

    @cache
    def size(path: str) -> int:
        try:
            excerpt = FileExcerpt.of(path, workspace)
            return excerpt.size_in(os.stat(workspace / excerpt.path).st_size)
        except OSError:  # its worker will say so
            return 0

    for intent in intents:
        if intent.files and intent.status != "done":
            intent.file_bytes = sum(map(size, intent.files))


def _globbed(sizes: Sizes, glob: str) -> list[str]:
    steps = [re.sub(r"(\*\*/)+", "**/", each).split("/") for each in expand_braces(glob)]
    return [path for path in sizes if any(_matches(path.split("/"), each) for each in steps)]


def _matches(names: list[str], steps: list[str]) -> bool:
    """Match as a shell does: * stays within a folder, ** crosses any number, and neither matches a leading dot."""
    if not steps or not names:
        return not steps and not names
    if steps[0] == "**":
        return _matches(names, steps[1:] or ["*"]) or (names[0][0] != "." and _matches(names[1:], steps))
    visible = names[0][0] != "." or steps[0].startswith(".")
    return visible and fnmatchcase(names[0], steps[0]) and _matches(names[1:], steps[1:])


def describe(sizes: Sizes, size: int) -> str:
    """A line for each folder. To fit `size` bytes, fewer files are named, and then the deepest folders are merged."""
    if not sizes:
        return "The workspace has no files."
    at_least = "at least " if len(sizes) >= MOST_LISTED else ""
    heading = f"The workspace has {at_least}{_amount(sizes)}:"
    for depth in (None, 3, 2, 1):
        folders = _by_folder(sizes, depth)
        if len(folders) * SHORTEST_LINE <= size and (lines := _lines(folders, size)):
            return "\n".join([heading, *lines])
    largest = sorted(folders, key=lambda name: -len(folders[name]))
    lines = [_line(name, folders[name], 1) for name in largest[: size // SHORTEST_LINE]]
    kept = largest_fit(0, len(lines), lambda count: utf8_size("\n".join(lines[:count])) <= size) or 0
    return "\n".join([heading, *lines[:kept], f"and {len(folders) - kept} more folders"])


def _by_folder(sizes: Sizes, depth: int | None) -> dict[str, dict[str, int]]:
    """The files of each folder, with those below `depth` merged. Dot files and dot folders come last."""
    folders: dict[str, dict[str, int]] = defaultdict(dict)
    for path in sorted(sizes, key=lambda path: (path.startswith("."), path)):
        folder = "".join(f"{name}/" for name in path.split("/")[:-1][: 1 if path.startswith(".") else depth])
        folders[folder][path[len(folder) :]] = sizes[path]
    return dict(sorted(folders.items(), key=lambda item: (item[0].startswith("."), item[0])))


def _lines(folders: Mapping[str, Sizes], size: int) -> list[str] | None:
    """The lines with as many names as fit, or None if they are too long even with one each."""
    for names, top_names, whole_paths in (
        (MOST_NAMES, MOST_NAMES, True),
        *((names, max(names, TOP_NAMES), False) for names in (MOST_NAMES, 20, 10, 5, 3, 1)),
        (1, 1, False),
    ):
        lines = [_line(name, files, names if name else top_names, whole_paths) for name, files in folders.items()]
        if utf8_size("\n".join(lines)) <= size:
            return lines
    return None


def _line(folder: str, files: Sizes, most_names: int, whole_paths: bool = False) -> str:
    is_series = len(files) > MOST_ALIKE and len({re.sub(r"\d+", "", name) for name in files}) == 1
    count = min(most_names, SAMPLE) if is_series or len(files) > MOST_NAMES else most_names
    # A folder's largest files say most about it, and are the dearest to attach.
    by_size = folder and count < len(files) and not is_series
    names = (sorted(files, key=lambda name: -files[name]) if by_size else list(files))[:count]
    if is_series and len(names) > 1:
        names[-1] = max(files, key=lambda name: (len(name), name))
    prefix = folder if whole_paths else ""
    listed = ", ".join(f"{_printable(prefix + name)} ({size_text(files[name])})" for name in names)
    head = f"{_printable(folder)}: " if folder and not whole_paths else ""
    if len(names) == len(files):
        return head + listed
    # It opens with a glob that matches them all, since a small model copies what it sees.
    kinds = Counter(os.path.splitext(name)[1] for name in files)
    below = "**/" if any("/" in name for name in files) else ""
    glob = f"{folder}{below}*{next(iter(kinds)) if len(kinds) == 1 else ''}"
    counts = "".join(f"; {count} {_printable(kind)}" for kind, count in kinds.most_common(3) if kind and len(kinds) > 1)
    return f"{_printable(glob)} ({_amount(files)}{counts}), such as {listed}"


def _amount(files: Sizes) -> str:
    return f"{len(files)} file{'' if len(files) == 1 else 's'}, {size_text(sum(files.values()))}"


def _printable(name: str) -> str:
    return (name if name.isprintable() else ascii(name))[:NAME_CHARS]
