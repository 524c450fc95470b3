"""What each intent of a task has changed in its own tree, and what has landed. This outlives the copies."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from orchestrator.trees.copies import write_json
from orchestrator.trees.git import PrivateGit
from orchestrator.trees.merging import amended, differences, merge, patch_between
from workers.runtime.changes import ChangeStatus

_FILE = "work.json"


@dataclass(slots=True)
class Work:
    """One intent's changes: those from the tree `base` to `tree`."""

    base: str
    tree: str
    patch: tuple[str, str]  # the same two, as they last were with no conflict open
    status: ChangeStatus = ChangeStatus.KEPT
    files: list[str] = field(default_factory=list)  # that the patch changes, from the top of the repository
    conflicted: str | None = None  # the tree that a conflict left, until that is settled
    conflicts: list[str] = field(default_factory=list)  # its files
    undecided: list[str] = field(default_factory=list)  # and those that hold only one side, until each is touched
    has_merged: bool = False  # the worker's own git may have left markers
    inherited: list[str] = field(default_factory=list)  # the intents whose changes it went on from
    result: str = ""  # the worker's, from the moment that its landing begins


@dataclass(slots=True)
class WorkLog:
    """A task's work, over all its runs."""

    root: Path
    work: dict[str, Work] = field(default_factory=dict)  # by label
    landings: list[tuple[str, str]] = field(default_factory=list)  # the workspace before and after each
    landing: str | None = None  # whose work is being written

    @classmethod
    def load(cls, folder: Path) -> WorkLog | None:
        if not (folder / _FILE).exists():
            return None
        stored = json.loads((folder / _FILE).read_text())
        work = {
            label: Work(**each | {"status": ChangeStatus(each["status"])}) for label, each in stored["work"].items()
        }
        return cls(Path(stored["root"]), work, stored["landings"], stored["landing"])

    def save(self, folder: Path) -> None:
        write_json(folder / _FILE, asdict(self))

    def patches(self, git: PrivateGit) -> dict[str, bytes]:
        return {label: patch_between(git, *work.patch) for label, work in self.work.items() if work.files}

    def landed_patch(self, git: PrivateGit) -> bytes:
        """All that has landed, without what the user changed in between, unless that was in the same lines."""
        if not self.landings:
            return b""
        start, end = self.landings[0]
        for before, after in self.landings[1:]:
            undone = merge(git, end, before, start)
            marked = differences(git, start, undone.tree) if undone.conflicts else {}
            start = amended(git, undone.tree, {path: marked[path].old for path in undone.conflicts if path in marked})
            end = after
        return patch_between(git, start, end)
