"""One private copy of the workspace, which intents use in turn."""

from __future__ import annotations

import json
import os
import re
import shutil
import stat
import subprocess
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from orchestrator.trees.git import PrivateGit, nul_ended
from orchestrator.trees.history import make_repository
from orchestrator.trees.ignored import BUILDS, IgnoredFiles
from orchestrator.trees.merging import Blob, files_of
from orchestrator.trees.snapshots import CACHES, Snapshots, TreeSnapshot, with_folders
from orchestrator.trees.worker_git import WorkerGit
from workers.tools.workspace import Parts, Workspace
from workers.tools.workspace_copy import WorkspaceCopy

_OBJECTS_AT = Path("/run/history")
_RULES_ABOVE = (".gitignore", ".gitattributes")
_UNTOUCHED = 946_684_800  # the time that a file is given, to see whether a worker touches it
_DELETING_SECONDS = 2.0  # that are waited for. A large copy takes longer, and goes in the background


@dataclass(slots=True)
class Tenancy:
    """Whose work is in a copy. It is on disk for as long as the copy has work that may be nowhere else."""

    label: str
    left_out: list[str]  # of snapshots, whatever a worker does to .gitignore
    copied: dict[str, int]  # the ignored files that it was given, with their times
    empty: list[str] = field(default_factory=list)  # the folders that it was given with no file
    committed: dict[str, Blob] = field(default_factory=dict)  # what the user's HEAD has in place of uncommitted files


class TreeCopy:
    """A folder that stands for the top of the repository, with only the workspace in it. Its methods block."""

    def __init__(self, place: Path, store: Path, root: Path, files: Workspace) -> None:
        self._place, self._root, self._files = place, root, files
        self._top, self._steps = place / "tree", files.root.relative_to(root).parts
        self.folder = self._top.joinpath(*self._steps)
        self._git = PrivateGit(store, self._top, place / "index")
        self.worker_git = WorkerGit(self._git, place / "their-index")
        self._borrowed: dict[Parts, Path] = {}
        self._git_mounts: dict[Path, list[str]] = {}
        self._has_git = False
        self.tenancy = Tenancy("", [], {})

    def for_tools(self) -> WorkspaceCopy:
        return WorkspaceCopy(self.folder, self._borrowed, self._git_mounts, self._note_written)

    def fill(self, label: str, now: TreeSnapshot, empty: list[str], base: str, with_git: bool) -> None:
        """Hold `base`, and nothing of the last intent's. `now` gives what is in no tree. `move_to` must follow."""
        self.folder.mkdir(parents=True, exist_ok=True)
        (self._place / "written").unlink(missing_ok=True)
        wanted = set(files_of(self._git, base))
        for path, entry in self._entries(lambda entry: entry.name != ".git"):
            if entry.name == ".git" or not (entry.is_dir(follow_symlinks=False) or path in wanted):
                _delete(Path(entry.path))
        for folder, _, _ in os.walk(self.folder, topdown=False):
            with suppress(OSError):
                os.rmdir(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self._check_out(base)
        for path in empty:
            if self._is_real(self._top / path) and self._is_shown(path.removesuffix("/")):
                with suppress(OSError):
                    (self._top / path).mkdir(parents=True, exist_ok=True)
        ignored = IgnoredFiles(self._files, self.folder)
        ignored.bring(now, len(self._steps))
        self._borrowed, self._has_git = ignored.borrowed, with_git
        self.tenancy = Tenancy(label, [*now.ignored, *now.too_large], ignored.copied, empty)

    def move_to(self, now: TreeSnapshot, base: str, tree: str, undecided: Collection[str]) -> None:
        """Hold another tree, and begin the repository anew at `base`, so that nothing undoes what others landed."""
        self.vacate()
        self._git_mounts.clear()
        if self._has_git:
            for _, entry in self._entries(lambda entry: entry.name != ".git"):
                if entry.name == ".git":
                    _delete(Path(entry.path))
            _delete(self._top / ".git")
        self._show_rules_above()
        if self._has_git:
            self._check_out(base)
            self._make_repositories(now, base)
        self._check_out(tree)
        for path in now.read_only:
            if self._is_real(file := self._top / path) and file.is_file():
                file.chmod(file.stat().st_mode & ~0o222)
        for path in undecided:
            if self._is_real((file := self._top / path).parent):
                with suppress(FileNotFoundError):
                    os.utime(file, (_UNTOUCHED, _UNTOUCHED), follow_symlinks=False)
        self.occupy()

    def is_untouched(self, path: str) -> bool:
        """Whether a file that was undecided still is."""
        return os.path.lexists(self._top / path) and (self._top / path).lstat().st_mtime == _UNTOUCHED

    def dropped(self) -> dict[str, Blob]:
        """If the worker has reset or checked out its way off the uncommitted work, the files that it has instead."""
        if not (self.tenancy.committed and self.worker_git.has_left_its_start()):
            return {}
        return {path: Blob(*blob) for path, blob in self.tenancy.committed.items()}

    def keep_repository(self, shelf: Path) -> None:
        if self.worker_git.is_used():
            _delete(shelf)
            shelf.parent.mkdir(exist_ok=True)
            (self._top / ".git").rename(shelf)

    def take_repository(self, shelf: Path, wanted: bool) -> None:
        """Go on with the one that was kept, or else delete that."""
        if wanted and self._has_git and shelf.exists():
            _delete(self._top / ".git")
            shelf.rename(self._top / ".git")
        _delete(shelf)

    def restore(self, tree: str) -> None:
        """Undo what a check did to the files."""
        self.snapshot()
        self._check_out(tree)
        self.occupy()

    def snapshot(self) -> str:
        """What git does not ignore, and even if it does, what a file tool has written or the worker has staged."""
        for _, entry in self._entries(_holds_work):
            if entry.is_file(follow_symlinks=False) and not os.access(entry.path, os.R_OK):
                os.chmod(entry.path, entry.stat().st_mode | stat.S_IRUSR)  # or it would look deleted
        root = self._files.root
        hidden = [self.folder / path.relative_to(root) for path in self._files.hidden if path.is_relative_to(root)]
        given = {*self.tenancy.left_out, *("/".join((*self._steps, name)) for name in self.tenancy.copied)}
        staged = (path for path in self.worker_git.forced() if path not in given and _is_source(path))
        also = [*self._git.paths("ls-files", "-z"), *self.written(), *staged]
        snapshots = Snapshots(self._git, Workspace(self.folder, hidden, ()))
        return snapshots.take(also, self.tenancy.left_out, any_size=lambda _: True).tree

    def written(self) -> list[str]:
        listing = self._place / "written"
        return os.fsdecode(listing.read_bytes()).split("\0")[:-1] if listing.exists() else []

    def set_aside(self, into: Path) -> list[str]:
        """Undo what commands have done and the last snapshot lacks, so that a check cannot rest on it.

        Returns the paths in the workspace of the files and empty folders that are moved `into` the other folder.
        """
        taken, copied, found = set(self._git.paths("ls-files", "-z")), self.tenancy.copied, []
        folders, parents = [], set()
        for path, entry in self._entries(self._is_searched):
            parents.add(path.rpartition("/")[0])
            if entry.is_dir(follow_symlinks=False) and _holds_work(entry):
                folders.append(path)
            if path in taken or entry.name in (*CACHES, ".git") or not entry.is_file(follow_symlinks=False):
                continue
            name, status = self._in_workspace(path), entry.stat()
            if copied.get(name) != status.st_mtime_ns and (status.st_size or path not in self.tenancy.left_out):
                (into / name).parent.mkdir(parents=True, exist_ok=True)
                os.replace(entry.path, into / name)
                found.append(name)
        again, written = IgnoredFiles(self._files, self.folder), set(map(self._in_workspace, self.written()))
        for name in copied.keys() - written:
            if not os.path.lexists(self.folder / name) and self._is_real(self.folder / name):
                with suppress(OSError):
                    again.copy_if_small(tuple(name.split("/")))
        copied.update(again.copied)
        given = {*self.tenancy.empty, *self.tenancy.left_out}
        for path in reversed(folders):
            is_new = not (self._root / path).exists()
            if is_new or given.isdisjoint(with_folders(f"{path}/")):
                with suppress(OSError):
                    os.rmdir(self._top / path)
                    if is_new and path not in parents:
                        (into / self._in_workspace(path)).mkdir(parents=True, exist_ok=True)
                        found.append(f"{self._in_workspace(path)}/")
        return sorted(found)

    def occupy(self) -> None:
        write_json(self._place / "tenancy.json", asdict(self.tenancy))

    def vacate(self) -> None:
        (self._place / "tenancy.json").unlink(missing_ok=True)

    def recover(self) -> bool:
        """Take up a copy that a killed process has left. False if it holds no work."""
        if not (record := self._place / "tenancy.json").exists():
            return False
        self.tenancy = Tenancy(**json.loads(record.read_text()))
        (self._place / "index.lock").unlink(missing_ok=True)
        return True

    def _note_written(self, parts: Parts) -> None:
        if "node_modules" not in parts:
            with (self._place / "written").open("ab") as listing:
                listing.write(nul_ended(["/".join((*self._steps, *parts))]))

    def _check_out(self, tree: str) -> None:
        self._git.run("read-tree", "--reset", "-u", tree)
        self.folder.mkdir(parents=True, exist_ok=True)

    def _is_real(self, path: Path) -> bool:
        return os.path.realpath(path) == str(path)

    def _is_searched(self, folder: os.DirEntry[str]) -> bool:
        """A new folder that has a build folder's name may hold sources."""
        if folder.name not in BUILDS:
            return _holds_work(folder)
        original = self._root / os.path.relpath(folder.path, self._top)
        return not (original.exists() or os.path.exists(f"{folder.path}/CACHEDIR.TAG"))

    def _in_workspace(self, path: str) -> str:
        return "/".join(path.split("/")[len(self._steps) :])

    def _is_shown(self, path: str) -> bool:
        steps, depth = tuple(path.split("/")), len(self._steps)
        return steps[:depth] == self._steps and not self._files.is_hidden(steps[depth:])

    def _show_rules_above(self) -> None:
        """A subfolder is ruled by the folders above it too."""
        for depth in range(len(self._steps)):
            for name in _RULES_ABOVE:
                path = Path(*self._steps[:depth], name)
                if self._is_real(self._root / path) and (self._root / path).is_file():
                    shutil.copyfile(self._root / path, self._top / path)
                    self._git_mounts[self._root / path] = ["--ro-bind", str(self._top / path), str(self._root / path)]

    def _make_repositories(self, now: TreeSnapshot, base: str) -> None:
        files, made = set(files_of(self._git, base)), set[str]()
        left_out = [*now.installed, *now.too_large]
        for number, top in enumerate(sorted(["", *now.repositories], reverse=True)):  # the innermost first
            if not (self._is_real(self._top / top) and (self._top / top).is_dir()):
                continue
            own, nested = _take_below(files, top), _take_below(made, top)
            names = (re.sub(r"[\\*?\[ ]", r"\\\g<0>", path[len(top) :]) for path in left_out if path.startswith(top))
            excludes = self._git.excludes.read_bytes() + os.fsencode("".join(f"\n/{name}" for name in names) + "\n")
            place = _OBJECTS_AT / str(number)
            mounts, committed = make_repository(self._root / top, self._top / top, own, nested, excludes, place)
            self._git_mounts.update(mounts)
            if not top:
                self.tenancy.committed = {path: blob for path, blob in committed.items() if self._is_shown(path)}
            made.add(top.removesuffix("/"))
        if self._steps:
            self._git_mounts[self._root / ".git"] = ["--bind", str(self._top / ".git"), str(self._root / ".git")]

    def _entries(self, enters: Callable[[os.DirEntry[str]], bool]) -> Iterator[tuple[str, os.DirEntry[str]]]:
        """All in the copy, by its path from the top. A folder that a worker has closed is opened again."""
        pending, start = [str(self.folder)], len(str(self._top)) + 1
        for folder in pending:
            if not os.access(folder, os.R_OK | os.W_OK | os.X_OK):
                os.chmod(folder, 0o755)
            for entry in list(os.scandir(folder)):
                if entry.is_dir(follow_symlinks=False) and enters(entry):
                    pending.append(entry.path)
                yield entry.path[start:], entry


def _holds_work(folder: os.DirEntry[str]) -> bool:
    return folder.name not in CACHES and folder.name not in (".git", "node_modules")


def _is_source(path: str) -> bool:
    return CACHES.isdisjoint(steps := path.split("/")) and "node_modules" not in steps


def _take_below(paths: set[str], folder: str) -> Collection[str]:
    """Take the paths in a folder out of the set, and give them relative to it."""
    found = {path for path in paths if path.startswith(folder)}
    paths -= found
    return {path[len(folder) :] for path in found}


def write_json(path: Path, value: object) -> None:
    """After a kill or a power cut, the file is whole: the old one or the new."""
    with (draft := path.with_suffix(".tmp")).open("w") as file:
        json.dump(value, file, default=str)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def _delete(path: Path) -> None:
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
    else:
        shutil.rmtree(path, ignore_errors=True)
        if path.exists():
            _start_deleting([path]).wait()


def clear_away(folder: Path) -> None:
    """Delete a folder of copies, and what an earlier try has left. Its name is free at once."""
    with suppress(FileNotFoundError):
        folder.rename(folder.with_name(f"trash-{os.urandom(4).hex()}"))
    if trash := list(folder.parent.glob("trash-*")):
        with suppress(subprocess.TimeoutExpired):
            _start_deleting(trash).wait(_DELETING_SECONDS)


def _start_deleting(paths: list[Path]) -> subprocess.Popen[bytes]:
    script = 'rm -rf -- "$@" || { chmod -R u+rwX -- "$@"; rm -rf -- "$@"; }'  # a worker may have closed a folder
    quiet = subprocess.DEVNULL
    return subprocess.Popen(
        ["/bin/sh", "-c", script, "sh", *paths],
        stdin=quiet,
        stdout=quiet,
        stderr=quiet,
        cwd="/",
        env={"PATH": os.defpath},
        start_new_session=True,
    )
