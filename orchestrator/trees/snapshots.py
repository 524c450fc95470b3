"""Takes the workspace's files into a git tree."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from orchestrator.trees.git import PrivateGit
from workers.tools.base import ToolError
from workers.tools.workspace import Workspace

LARGEST_FILE_BYTES = 20_000_000
# Made again whenever they are missing. They are never copied, and what a worker leaves in them is not kept.
CACHES = frozenset(
    {"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".tox", ".nox", ".coverage"}
    | {".cache", ".vite", ".vite-temp", ".turbo", ".parcel-cache", ".eslintcache", ".nyc_output", ".gradle"}
)
_CACHE = re.compile(rf"(?:[^/]+/)*?(?:{'|'.join(map(re.escape, CACHES))})/|(?:[^/]+/)+?(?=CACHEDIR\.TAG$)")
_INSTALLED = re.compile(r"(?:[^/]+/)*?node_modules/|(?:[^/]+/)+?(?=pyvenv\.cfg$|conda-meta/)")


@dataclass(frozen=True, slots=True)
class TreeSnapshot:
    """The workspace at one moment. Its paths are relative to the top of the repository."""

    tree: str
    too_large: dict[str, str]  # the size and time of each file that is not in the tree
    ignored: list[str]  # files, and folders with their slash
    installed: list[str] = field(default_factory=list)  # those of the folders that are virtualenvs or node_modules
    repositories: list[str] = field(default_factory=list)  # folders with a .git of their own
    read_only: list[str] = field(default_factory=list)  # files that nobody may write, which a tree does not record


class Snapshots:
    """Takes snapshots of what tools can see and git does not ignore, repositories within the workspace included."""

    def __init__(self, git: PrivateGit, files: Workspace) -> None:
        self._git, self._files = git, files
        self._steps = files.root.relative_to(git.root).parts

    def take(
        self, also: Collection[str], leave_out: Collection[str] = (), any_size: Callable[[str], bool] = lambda _: False
    ) -> TreeSnapshot:
        """`also` are files to take even if they are ignored. `leave_out` are others not to take even if not."""
        git = self._git
        listed, ignored, repositories = self._list("", "/".join(self._steps) or ".")
        installed = self._installed([*listed, *ignored])
        made = self._outermost({*installed, *(match[0] for path in listed if (match := _CACHE.match(path)))}, also)
        installed &= made
        ignored = [*(path for path in ignored if made.isdisjoint(with_folders(path))), *sorted(made)]
        left_out = {*leave_out, *made}
        wanted = [path for path in listed if not left_out or left_out.isdisjoint(with_folders(path))]
        taken, too_large, read_only = set(), {}, []
        for path, status in self._visible({*wanted, *also}):
            if status.st_size > LARGEST_FILE_BYTES and not any_size(path):
                too_large[path] = f"{status.st_size}@{status.st_mtime_ns}"
            else:
                taken.add(path)
                if not status.st_mode & 0o222:
                    read_only.append(path)
        # The index is kept between snapshots, so that a file that has not been touched is not read again.
        git.run("update-index", "--force-remove", "-z", "--stdin", records=set(git.paths("ls-files", "-z")) - taken)
        git.run("update-index", "--add", "--remove", "--replace", "-z", "--stdin", records=sorted(taken))
        tree = git.run("write-tree").decode().strip()
        return TreeSnapshot(tree, too_large, ignored, sorted(installed), repositories, read_only)

    def empty_folders(self, ignored: Collection[str]) -> list[str]:
        """The folders that are not ignored, and have no file in the last snapshot."""
        within = f":(literal){'/'.join(self._steps) or '.'}"
        others = self._git.paths("ls-files", "-z", "--others", "--directory", *self._git.ignore_rules, "--", within)
        found, skipped = [path for path in others if path.endswith("/") and not _CACHE.match(path)], set(ignored)
        for folder in found:  # git names only the outermost
            if folder not in skipped and not self._files.is_hidden(Path(folder).parts[len(self._steps) :]):
                with suppress(OSError), os.scandir(self._git.root / folder) as entries:
                    inner = (entry.name for entry in entries if entry.is_dir(follow_symlinks=False))
                    found += (f"{folder}{name}/" for name in inner if name not in CACHES and name != ".git")
        return [folder for folder in found if folder not in skipped]

    def _installed(self, paths: list[str]) -> set[str]:
        """The folders of installed packages. Like caches, they count as ignored even if no rule says so."""
        found = {match[0] for path in paths if (match := _INSTALLED.match(path))}
        for folder in (path for path in paths if path.endswith("/")):
            if any(os.path.exists(self._git.root / folder / mark) for mark in ("pyvenv.cfg", "conda-meta")):
                found.add(folder)
        return found

    def _outermost(self, folders: set[str], wanted: Collection[str]) -> set[str]:
        """Those below the workspace's own that have none of the `wanted` files."""
        starts = tuple(found := {folder for folder in folders if folder.count("/") > len(self._steps)})
        found.difference_update(*(with_folders(path) for path in wanted if path.startswith(starts)))
        return {folder for folder in found if found.isdisjoint(with_folders(folder)[1:])}

    def _list(self, top: str, within: str = ".") -> tuple[list[str], list[str], list[str]]:
        """A working tree's files that are not ignored, what is, and its nested repositories.

        `git add` would run git in those.
        """
        git = self._git

        def ls_files(*options: str) -> list[str]:
            arguments = ("ls-files", "-z", "--others", *git.ignore_rules, *options, "--", f":(literal){within}")
            return [top + path for path in git.paths(*arguments, index=git.directory / "empty", tree=git.root / top)]

        entries = ls_files()
        files = [path for path in entries if not path.endswith("/")]
        ignored = ls_files("--ignored", "--directory")
        # A folder that holds only ignored files is listed beside them, though it is not ignored itself.
        holders = {folder for path in ignored for folder in with_folders(path) if folder != path}
        ignored = [path for path in ignored if path not in holders]
        repositories = []
        for repository in (path for path in entries if path.endswith("/")):
            more_files, more_ignored, nested = self._list(repository)
            repositories += [repository, *nested]
            files += more_files
            ignored += more_ignored
        return files, ignored, repositories

    def _visible(self, paths: Collection[str]) -> Iterator[tuple[str, os.stat_result]]:
        """The paths that are links or readable files in the workspace, and are not hidden from tools."""
        depth = len(self._steps)
        is_real = cache(lambda folder: os.path.realpath(folder) == folder)
        for path in paths:
            steps, full = tuple(path.split("/")), os.path.join(self._git.root, path)
            if steps[:depth] != self._steps or self._files.is_hidden(steps[depth:]):
                continue
            try:
                status = os.lstat(full)
                if not is_real(os.path.dirname(full)):
                    continue
                if stat.S_ISREG(status.st_mode) and status.st_nlink > 1:
                    self._files.open(steps[depth:]).close()  # which refuses a second name of a hidden file
            except (OSError, ToolError):
                continue
            if stat.S_ISLNK(status.st_mode) or (stat.S_ISREG(status.st_mode) and os.access(full, os.R_OK)):
                yield path, status


def with_folders(path: str) -> list[str]:
    return [path, *(path[: slash.end()] for slash in re.finditer("/(?=.)", path))]
