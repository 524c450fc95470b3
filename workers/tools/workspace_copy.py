"""Lets tools work in an intent's private copy of the workspace, under the workspace's own paths."""

from __future__ import annotations

import errno
import os
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

from workers.tools.base import ToolRefused
from workers.tools.workspace import Parts, Workspace

_MOST_LINKS = 40


@dataclass(frozen=True)
class WorkspaceCopy:
    """A folder that stands in for the workspace."""

    folder: Path
    borrowed: Mapping[Parts, Path]  # what is not copied but shown read-only, by its place in the copy
    git_mounts: Mapping[Path, list[str]]  # bubblewrap's arguments for what its repositories need from outside it
    on_write: Callable[[Parts], None]  # is told of each file that a file tool is about to write
    _views: dict[Workspace, CopiedWorkspace] = field(default_factory=dict, init=False, repr=False)

    def view_of(self, original: Workspace) -> CopiedWorkspace:
        if original not in self._views:
            self._views[original] = CopiedWorkspace(original, self)
        return self._views[original]


# Tools are shared by a task's workers, so the caller's copy comes this way. It is unset in a shared tree.
current_copy: ContextVar[WorkspaceCopy | None] = ContextVar("current_copy", default=None)


class CopiedWorkspace(Workspace):
    """The workspace as a command in the sandbox finds it, with a copy mounted at `root`."""

    def __init__(self, original: Workspace, copy: WorkspaceCopy) -> None:
        super().__init__(original.root, original.hidden, original.read_only)
        self._original, self.copy = original, copy

    def locate(self, path: str, *, writing: bool = False) -> Parts:
        parts = super().locate(path, writing=writing)
        if writing:
            if self.is_borrowed(parts):
                raise ToolRefused(f"{path} is read-only: it is installed, or too large to copy.")
            self.copy.on_write(parts)
        return parts

    def open(self, parts: Parts) -> BinaryIO:
        if source := self.copy.borrowed.get(parts):  # a large file, for which the copy has only a mount point
            return self._original.open(source.relative_to(self.root).parts)
        return super().open(parts)

    def is_borrowed(self, parts: Parts) -> bool:
        return any(parts[:depth] in self.copy.borrowed for depth in range(1, len(parts) + 1))

    def _start_of(self, parts: Parts) -> tuple[Path, Parts]:
        for depth in range(1, len(parts) + 1):
            if source := self.copy.borrowed.get(parts[:depth]):
                return source, parts[depth:]
        return self.copy.folder, parts

    def _resolve(self, path: str) -> str:
        resolved, pending, links = Path("/"), list(reversed(Path(path).parts)), 0
        while pending:
            step = resolved.parent if (name := pending.pop()) == ".." else resolved / name
            inside = step.is_relative_to(self.root)
            stored = self.on_disk(step.relative_to(self.root).parts) if inside else step
            if not os.path.islink(stored):
                resolved = step
            elif (links := links + 1) > _MOST_LINKS:
                raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
            else:
                pending += reversed(Path(os.readlink(stored)).parts)
        return str(resolved)

    @cached_property
    def all_hidden(self) -> tuple[Path, ...]:
        """Hidden files are not copied, so only those that are borrowed or lie outside need a cover."""
        places = {source: self.root.joinpath(*parts) for parts, source in self.copy.borrowed.items()}
        hidden = [path for path in self._original.all_hidden if not path.is_relative_to(self.root)]
        for path in self._original.all_hidden:
            hidden += (places[each] / path.relative_to(each) for each in (path, *path.parents) if each in places)
        return tuple(hidden)

    @cached_property
    def _hard_linked(self) -> frozenset[tuple[int, int]]:
        return self._original._hard_linked
