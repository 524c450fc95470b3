"""Brings into a copy what is in no snapshot: ignored files, installed packages, and files that are too large."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from orchestrator.trees.snapshots import CACHES, LARGEST_FILE_BYTES, TreeSnapshot
from workers.tools.base import ToolError
from workers.tools.workspace import Parts, Workspace

BUILDS = frozenset({"build", "_build", "dist", "target", ".next", ".nuxt", ".svelte-kit", "coverage", "htmlcov"})
_MOST_FILES = 2000  # of an ignored folder that is copied
# Node finds a package's dependencies in the folders called node_modules above its real place.
_PACKAGES_AT = (".shown", "node_modules")


class IgnoredFiles:
    """Copies what is small, borrows what is not, and leaves out caches and large builds, which must be writable."""

    def __init__(self, files: Workspace, folder: Path) -> None:
        self._files, self._folder = files, folder
        self.borrowed: dict[Parts, Path] = {}  # by its place in the copy
        self.copied: dict[str, int] = {}  # each file's time

    def bring(self, snapshot: TreeSnapshot, depth: int) -> None:
        """`depth` is that of the workspace in its repository."""
        for path in (*snapshot.ignored, *snapshot.too_large):
            parts = tuple(path.removesuffix("/").split("/"))[depth:]
            if not parts or self._files.is_hidden(parts) or not CACHES.isdisjoint(parts):
                continue
            with suppress(OSError, ToolError):  # it has just gone, or is not for us to read
                if path in snapshot.installed and parts[-1] == "node_modules":
                    self._link_packages(parts)
                elif path in snapshot.installed or not (self.copy_if_small(parts) or self._is_build(parts)):
                    self._borrow(parts, parts)
        for folder in self._files.read_only:  # such as a virtualenv in .tox, which is left out with that
            if folder.is_relative_to(self._files.root) and folder.is_dir():
                parts = folder.relative_to(self._files.root).parts
                is_there = any(parts[: len(place)] == place for place in self.borrowed)
                if not (is_there or os.path.lexists(self._folder.joinpath(*parts)) or self._files.is_hidden(parts)):
                    with suppress(OSError):
                        if os.path.realpath(mount_point := self._folder.joinpath(*parts)) == str(mount_point):
                            self._borrow(parts, parts)

    def _is_build(self, parts: Parts) -> bool:
        """One that the task has made read-only is there to be read."""
        return not BUILDS.isdisjoint(parts) and self._files.on_disk(parts) not in self._files.read_only

    def _borrow(self, parts: Parts, place: Parts) -> None:
        source, mount_point = self._files.on_disk(parts), self._folder.joinpath(*place)
        if source.is_dir():
            mount_point.mkdir(parents=True, exist_ok=True)
        else:
            self._files.open(parts).close()
            mount_point.parent.mkdir(parents=True, exist_ok=True)
            mount_point.touch()
        self.borrowed[place] = source

    def _link_packages(self, parts: Parts) -> None:
        """A folder of links to the packages, in which tools can make their caches."""
        self._borrow(parts, (*parts, *_PACKAGES_AT))
        source, copy = self._files.on_disk(parts), self._folder.joinpath(*parts)
        pending = os.listdir(source)
        for name in pending:
            if (source / name).is_symlink():  # such as to a package of the workspace, which is then the copy's
                (copy / name).symlink_to(os.readlink(source / name))
            elif "/" not in name and (name == ".bin" or name.startswith("@")) and (source / name).is_dir():
                (copy / name).mkdir()
                pending += (f"{name}/{inner}" for inner in os.listdir(source / name))
            elif name not in CACHES:
                (copy / name).symlink_to("../" * name.count("/") + "/".join((*_PACKAGES_AT, name)))

    def copy_if_small(self, top: Parts) -> bool:
        found = {parts: self._files.on_disk(parts).lstat() for parts in islice(self._below(top), _MOST_FILES + 1)}
        if len(found) > _MOST_FILES or sum(status.st_size for status in found.values()) > LARGEST_FILE_BYTES:
            return False
        for parts, status in found.items():
            source, copy = self._files.on_disk(parts), self._folder.joinpath(*parts)
            with suppress(OSError, ToolError):
                copy.parent.mkdir(parents=True, exist_ok=True)
                if source.is_symlink():
                    copy.symlink_to(os.readlink(source))
                elif source.is_dir():
                    copy.mkdir(exist_ok=True)
                    continue
                else:
                    with self._files.open(parts) as file, copy.open("xb") as draft:
                        shutil.copyfileobj(file, draft)
                shutil.copystat(source, copy, follow_symlinks=False)
                self.copied["/".join(parts)] = status.st_mtime_ns
        return True

    def _below(self, parts: Parts) -> Iterator[Parts]:
        yield parts
        if (path := self._files.on_disk(parts)).is_dir() and not path.is_symlink():
            for name in os.listdir(path):
                if name not in CACHES and name != ".git" and not self._files.is_hidden((*parts, name)):
                    yield from self._below((*parts, name))
