"""Takes the workspace's files into a git tree."""

from __future__ import annotations

import os
import stat
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import PurePosixPath

from orchestrator.trees.git import PrivateGit
from workers.tools.base import ToolError
from workers.tools.workspace import Workspace

LARGEST_FILE_BYTES = 20_000_000


@dataclass(frozen=True, slots=True)
class TreeSnapshot:
    """The workspace at one moment. Its paths are relative to the top of the repository."""

    tree: str
    too_large: dict[str, str]  # the size and time of each file that is not in the tree
    ignored: list[str]  # files, and folders with their slash


class Snapshots:
    """Takes snapshots of what tools can see and git does not ignore, repositories within the workspace included."""

    def __init__(self, git: PrivateGit, files: Workspace) -> None:
        self._git, self._files = git, files
        self._steps = files.root.relative_to(git.root).parts

    def take(self, also: Collection[str], leave_out: Collection[str] = ()) -> TreeSnapshot:
        """`also` are files to take even if they are ignored. `leave_out` are others not to take even if not."""
        git, left_out = self._git, set(leave_out)
        listed, ignored = self._list("", "/".join(self._steps) or ".")
        wanted = [path for path in listed if not left_out or left_out.isdisjoint(_with_folders(path))]
        taken, too_large = set(), {}
        for path, status in self._visible({*wanted, *also}):
            if status.st_size > LARGEST_FILE_BYTES:
                too_large[path] = f"{status.st_size}@{status.st_mtime_ns}"
            else:
                taken.add(path)
        # The index is kept between snapshots, so that a file that has not been touched is not read again.
        git.run("update-index", "--force-remove", "-z", "--stdin", records=set(git.paths("ls-files", "-z")) - taken)
        git.run("update-index", "--add", "--remove", "--replace", "-z", "--stdin", records=sorted(taken))
        return TreeSnapshot(git.run("write-tree").decode().strip(), too_large, ignored)

    def _list(self, top: str, within: str = ".") -> tuple[list[str], list[str]]:
        """The files of a working tree that are not ignored, and what is. `git add` would run git in nested ones."""
        git = self._git

        def ls_files(*options: str) -> list[str]:
            lists = (f"--exclude-from={git.excludes}", "--exclude-per-directory=.gitignore")
            arguments = ("ls-files", "-z", "--others", *lists, *options, "--", f":(literal){within}")
            return [top + path for path in git.paths(*arguments, index=git.directory / "empty", tree=git.root / top)]

        entries = ls_files()
        files = [path for path in entries if not path.endswith("/")]
        ignored = ls_files("--ignored", "--directory")
        # A folder that holds only ignored files is listed beside them, though it is not ignored itself.
        holders = {folder for path in ignored for folder in _with_folders(path) if folder != path}
        ignored = [path for path in ignored if path not in holders]
        for repository in (path for path in entries if path.endswith("/")):
            more_files, more_ignored = self._list(repository)
            files += more_files
            ignored += more_ignored
        return files, ignored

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


def _with_folders(path: str) -> list[str]:
    return [path, *(f"{folder}/" for folder in PurePosixPath(path).parents)]
