"""Follows what a task changes in a git workspace, over all its runs, and gives that as a patch."""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import NamedTuple

from orchestrator.trees.git import GitError, PrivateGit, repository_root
from orchestrator.trees.merging import amended, differences, files_of, patch_between
from orchestrator.trees.snapshots import LARGEST_FILE_BYTES, Snapshots, TreeSnapshot
from orchestrator.trees.work import WorkLog
from workers.tools.workspace import STATE_FOLDER, Workspace

_MOST_NAMED = 10
_FAILURES = (GitError, OSError, ValueError)


class Patch(NamedTuple):
    """What a task changed, and warnings of what that leaves out. There is no text outside git, or after a failure."""

    text: bytes | None
    warnings: tuple[str, ...] = ()
    of_intents: Mapping[str, bytes] = {}  # by label, for each that changed a tree of its own, landed or not


@dataclass(slots=True)
class _State:
    """What is kept between a task's runs."""

    root: Path
    base: TreeSnapshot
    end: TreeSnapshot | None = None  # None while a run is going on, and after a crash
    from_the_start: bool = True

    @classmethod
    def load(cls, folder: Path) -> _State | None:
        if not (folder / "state.json").exists():
            return None
        stored = json.loads((folder / "state.json").read_text())
        end = stored["end"] and TreeSnapshot(**stored["end"])
        return cls(Path(stored["root"]), TreeSnapshot(**stored["base"]), end, stored["from_the_start"])

    def save(self, folder: Path) -> None:
        draft = folder / "state.tmp"
        draft.write_text(json.dumps(asdict(self), default=str))
        draft.replace(folder / "state.json")


def snapshot_folder(task_folder: Path, task_id: str) -> Path:
    """Where a task's snapshots are kept, which tools cannot see."""
    return task_folder / STATE_FOLDER / "changes" / task_id


def stored_patch(folder: Path) -> Patch:
    """The changes up to the end of a task's last run, for `git apply` at the top of the repository. Blocks."""
    try:
        if log := WorkLog.load(folder):
            git = PrivateGit(folder, log.root)
            git.reset()
            return Patch(log.landed_patch(git), (), log.patches(git))
        state = _State.load(folder)
        if state is None or state.end is None:
            return Patch(None)
        large = sorted({path for path, _ in state.base.too_large.items() ^ state.end.too_large.items()})
        git = PrivateGit(folder, state.root)
        git.reset()
        text = patch_between(git, state.base.tree, state.end.tree, large)
    except _FAILURES as error:
        return _failure(str(error))
    warnings = []
    if large:
        names = ", ".join(large[:_MOST_NAMED])
        warnings.append(f"changes.patch leaves out changed files of over {LARGEST_FILE_BYTES // 10**6} MB: {names}")
    if not state.from_the_start:
        warnings.append(f"changes.patch lacks what earlier runs changed: {folder} had no snapshot of theirs.")
    return Patch(text, tuple(warnings))


def changes_in_place(folder: Path) -> tuple[str, str | None] | None:
    """The trees before and after a task's runs in a shared tree, if it has had any. A kill leaves no second."""
    state = _State.load(folder)
    return (state.base.tree, state.end.tree if state.end else None) if state else None


def check_is_private(folder: Path, files: Workspace) -> None:
    real = folder.resolve()
    if real.is_relative_to(files.root) and not files.is_hidden(real.relative_to(files.root).parts):
        raise GitError(f"{folder} leads to a folder that workers can change")


def _failure(problem: str) -> Patch:
    return Patch(None, (f"changes.patch could not be written: {problem}.",))


class ChangeTracker:
    """Takes a snapshot as each run begins and ends. Its methods block, and a failure shows only in the patch."""

    def __init__(self, files: Workspace, folder: Path) -> None:
        self._files, self._folder = files, folder
        self._state: _State | None = None
        self._problem: str | None = None

    def begin(self, resumed: bool) -> None:
        with self._noting_failure():
            check_is_private(self._folder, self._files)
            self._state = _State.load(self._folder)
            if self._state:
                PrivateGit(self._folder, self._state.root).reset()
                self._leave_out_changes_between_runs(self._state)
            elif top := repository_root(self._files.root):
                self._start(top, resumed)

    def end(self) -> None:
        with self._noting_failure():
            if state := self._state:
                state.end = self._snapshot(state)
                state.save(self._folder)
                shutil.rmtree(PrivateGit(self._folder, state.root).directory)  # its index can be large

    def disarm_new_submodules(self) -> list[Path]:
        """Rename the `.git` of each repository that a command has made and added to the user's index.

        The user's `git status` would go into it, and run whatever it is configured to.
        """
        if (state := self._state) is None or state.end is None:
            return []
        new = {path.removesuffix("/") for path in state.end.repositories if path not in state.base.repositories}
        if not new:
            return []
        git = PrivateGit(self._folder, state.root)
        git.reset()
        made = [state.root / path for path in sorted(new.intersection(git.tracked()))]
        made = [top for top in made if top not in self._files.repositories]
        return [(top / ".git").rename(top / f".git-disabled-{os.urandom(2).hex()}") for top in made]

    def patch(self) -> Patch:
        return _failure(self._problem) if self._problem else stored_patch(self._folder)

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except _FAILURES as error:
            self._state, self._problem = None, str(error)

    def _start(self, root: Path, resumed: bool) -> None:
        git = PrivateGit(self._folder, root)
        git.reset()
        git.borrow()
        (self._folder.parent / ".gitignore").write_text("*\n")
        base = Snapshots(git, self._files).take(also=git.tracked())
        if any(self._files.root.is_relative_to(root / path) for path in base.ignored):
            shutil.rmtree(self._folder)  # the repository around the workspace is not the workspace's
            return
        self._state = _State(root=root, base=base, from_the_start=not resumed)
        self._state.save(self._folder)

    def _snapshot(self, state: _State) -> TreeSnapshot:
        """Take the files of the base, whatever a worker has done to .gitignore, and the new ones."""
        git = PrivateGit(self._folder, state.root)
        known = files_of(git, state.base.tree)
        return Snapshots(git, self._files).take([*known, *state.base.too_large], leave_out=state.base.ignored)

    def _leave_out_changes_between_runs(self, state: _State) -> None:
        """Move the base along with what the user has changed since the last run, in files that the task has not."""
        if state.end is None:
            return
        git, now = PrivateGit(self._folder, state.root), self._snapshot(state)
        ours = differences(git, state.base.tree, state.end.tree)
        theirs = differences(git, state.end.tree, now.tree)
        tree = amended(git, state.base.tree, {path: change.new for path, change in theirs.items() if path not in ours})
        state.base, state.end = replace(state.base, tree=tree), None
        state.save(self._folder)
