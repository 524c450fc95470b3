"""Lends intents their copies, keeps what they change there, and lands what is finished."""

from __future__ import annotations

import shlex
import threading
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path

from orchestrator.trees.copies import TreeCopy, clear_away
from orchestrator.trees.git import PrivateGit
from orchestrator.trees.landing import write_changes
from orchestrator.trees.merging import (
    Blob,
    amended,
    differences,
    merge,
    one_sided,
    patch_between,
    with_dividers,
    with_markers,
)
from orchestrator.trees.snapshots import Snapshots, TreeSnapshot
from orchestrator.trees.tracker import changes_in_place, check_is_private
from orchestrator.trees.work import Work, WorkLog
from workers.runtime.changes import Changes, ChangeStatus, Rejection
from workers.runtime.stopping import IntentStop
from workers.tools.workspace import Workspace

_MOST_NAMED = 20
_CONFLICT = (
    "Nothing has landed: your changes conflict with others that were made meanwhile, in {files}. Your files now have "
    "both. Where lines clash, they stand between `<<<<<<< workspace` and `>>>>>>> yours`. Keep what both meant."
)
_UNDECIDED = (
    "Only one side's version could be kept of {files}. Write each as it should be, or delete it, or `touch` it to "
    "accept it as it is."
)


def named(paths: Sequence[str]) -> str:
    more = f" and {len(paths) - _MOST_NAMED:,} more" if len(paths) > _MOST_NAMED else ""
    return ", ".join(paths[:_MOST_NAMED]) + more


class OwnTrees:
    """A task's private trees. Its methods block, may be called from several threads, and raise GitError or OSError.

    An intent's work is `collect`ed from its copy, `merge`d with the workspace as that is now, and then `land`ed. The
    caller lets one intent at a time through the last two.
    """

    def __init__(self, files: Workspace, root: Path, folder: Path) -> None:
        self._files, self._folder = files, folder.resolve()
        self._git, self._log = PrivateGit(self._folder, root), WorkLog(root)
        self._depth = len(files.root.relative_to(root).parts)
        self._lock = threading.RLock()  # over the workspace, its index, merges and the log
        self._free: list[TreeCopy] = []
        self._numbers = count(1)
        self._set_aside: dict[str, set[str]] = {}
        self._warnings: list[str] = []

    def begin(self) -> None:
        """Finish a landing that a kill cut short, and keep the work in the copies that it left."""
        check_is_private(self._folder, self._files)
        self._git.reset()
        self._git.borrow()
        (self._folder.parent / ".gitignore").write_text("*\n")
        self._log = WorkLog.load(self._folder) or WorkLog(self._git.root)
        if not self._log.landings and (earlier := changes_in_place(self._folder)):
            self._log.landings.append((earlier[0], earlier[1] or self._snapshot().tree))
        self._log.save(self._folder)
        if self._log.landing:
            self._finish_landing()
        for place in sorted(self._folder.glob("copies/*")):
            if (copy := self._copy_at(place)).recover():
                self._keep(copy)
                copy.vacate()
        clear_away(self._folder / "copies")

    def end(self) -> None:
        """Make the kept patches fit the workspace as it is left, and clear away the copies that hold no work."""
        kept = {
            label: work for label, work in self._log.work.items() if work.status is ChangeStatus.KEPT and work.files
        }
        now = self._snapshot({path for work in kept.values() for path in work.files}).tree if kept else ""
        for label, work in kept.items():
            merged = merge(self._git, work.patch[0], now, work.patch[1])
            if not merged.conflicts and merged.tree != now and work.patch != (now, merged.tree):
                work.patch = now, merged.tree
                self._save(label)
        if not any(self._folder.glob("copies/*/tenancy.json")):
            clear_away(self._folder / "copies")
        (self._git.directory / "index").unlink(missing_ok=True)

    def lend(self, label: str, earlier: Sequence[str], *, in_mid_run: bool, with_git: bool) -> TreeCopy:
        """A copy with the intent's own kept work, or else that of the first of the `earlier` that has any."""
        with self._lock:
            has_repository = in_mid_run and label in self._log.work and self._shelf(label).exists()
            source = label if has_repository else self.source_of(label, earlier)
            kept = self._log.work[source] if source else None
            now = self._snapshot(kept.files if kept else ())
            empty = self._snapshots.empty_folders(now.ignored)
            work = Work(now.tree, now.tree, (now.tree, now.tree))
            if source and kept:
                work = replace(kept, inherited=[*kept.inherited, *([source] if source != label else [])])
                if not in_mid_run:
                    self._bring_up_to_date(work, now.tree)
            self._log.work[label] = work
            self._log.save(self._folder)
            copy = self._free.pop() if self._free else self._copy_at(self._folder / f"copies/{next(self._numbers)}")
        copy.fill(label, now, empty, work.base, with_git)
        copy.move_to(now, work.base, work.tree, work.undecided)
        copy.take_repository(self._shelf(label), has_repository)
        return copy

    def source_of(self, label: str, earlier: Sequence[str]) -> str | None:
        """The intent whose kept changes this one will start from."""
        work = self._log.work
        nearest = next((each for each in (label, *earlier) if each in work and work[each].files), None)
        return nearest if nearest and work[nearest].status is ChangeStatus.KEPT else None

    def take_back(self, copy: TreeCopy) -> None:
        """Keep whatever has not landed, and free the copy."""
        label = copy.tenancy.label
        work = self._log.work[label]
        if work.status is ChangeStatus.KEPT and self._log.landing != label:
            self._keep(copy)
        copy.vacate()
        with self._lock:
            if work.status is ChangeStatus.KEPT and not (work.files or self._shelf(label).exists()):
                del self._log.work[label]
            if files := sorted(self._set_aside.pop(label, ())):
                self._warnings.append(
                    f"{label} made files that cannot land, since they are ignored, hidden or empty folders. "
                    f"They are in {self._folder / 'ignored' / label}: {named(files)}"
                )
            self._free.append(copy)

    def collect(self, copy: TreeCopy) -> Rejection | None:
        """Store the copy's changes. Refuses them if a conflict is still open."""
        git, label = self._git, copy.tenancy.label
        work, tree = self._log.work[label], copy.snapshot()
        self._set_aside.setdefault(label, set()).update(copy.set_aside(self._folder / "ignored" / label))
        # With what was dropped taken out of the base too, its loss is no change of the worker's, and does not land.
        base = amended(git, work.base, copy.dropped() | self._ignored_originals(copy, work))
        changes = differences(git, base, tree)
        work.has_merged = work.has_merged or copy.worker_git.may_have_conflicted()
        undecided = list(filter(copy.is_untouched, work.undecided))
        unsettled = [*with_markers(git, changes, work.has_merged), *undecided]
        if work.conflicted:
            as_it_was = work.conflicts if tree == work.conflicted else []
            unsettled = sorted({*unsettled, *as_it_was, *with_dividers(git, work.conflicted, tree, work.conflicts)})
        with self._lock:
            work.base, work.tree, work.undecided = base, tree, undecided
            if not (unsettled and work.conflicted):
                work.patch, work.files = (base, tree), list(changes)
            if not unsettled:
                work.conflicted = None
            self._save(label)
        if not unsettled:
            return None
        return self._conflict(f"Nothing has landed: a conflict is still open in {self._named(unsettled)}.", work)

    def merge(self, copy: TreeCopy) -> Rejection | None:
        """Bring the copy up to the workspace, so that it holds just what would land."""
        label = copy.tenancy.label
        work = self._log.work[label]
        with self._lock:
            now = self._snapshot(work.files)
            if now.tree == work.base:
                return None
            merged = merge(self._git, work.base, now.tree, work.tree)
            copy.vacate()
            if merged.conflicts:
                work.conflicted = merged.tree
                work.undecided = one_sided(self._git, work.base, now.tree, work.tree, merged)
                work.conflicts = [path for path in merged.conflicts if path not in work.undecided]
            else:
                work.patch, work.files = (now.tree, merged.tree), list(differences(self._git, now.tree, merged.tree))
            work.base, work.tree = now.tree, merged.tree
            self._save(label)
        copy.move_to(now, work.base, work.tree, work.undecided)
        if not merged.conflicts:
            return None
        text = _CONFLICT.format(files=self._named(merged.conflicts))
        return self._conflict(f"{text}\n{merged.explanation[:2000]}", work)

    def restore(self, copy: TreeCopy) -> None:
        """Undo what a check did to the copy."""
        copy.restore(self._log.work[copy.tenancy.label].tree)

    def land(self, copy: TreeCopy, result: str, *, only_as_merged: bool) -> bool:
        """Write the merged work into the workspace. False if the user has changed that since, and it must be merged."""
        label = copy.tenancy.label
        work = self._log.work[label]
        with self._lock:
            before = self._snapshot(work.files).tree
            after = merge(self._git, work.base, before, work.tree)
            if after.conflicts or (only_as_merged and before != work.base):
                return False
            copy.vacate()
            work.result, self._log.landing = result, label
            self._log.landings.append((before, after.tree))
            self._log.save(self._folder)
            try:
                self._finish_landing()
            except OSError:  # a full disk, say, or a folder that is closed to us
                write_changes(self._git, self._files, differences(self._git, after.tree, before))
                self._log.landing = None
                self._log.landings.pop()
                self._log.save(self._folder)
                raise
        return True

    def has_changes(self, label: str) -> bool:
        return bool(self._log.work[label].files)

    def landed_result(self, label: str) -> str | None:
        """The result of an intent whose work has landed."""
        work = self._log.work.get(label)
        return work.result if work and work.status is ChangeStatus.LANDED else None

    def set_aside(self, label: str) -> list[str]:
        return sorted(self._set_aside.get(label, ()))

    def changes(self, label: str) -> Changes | None:
        if (work := self._log.work.get(label)) is None or not work.files:
            return None
        apply = ["apply", "--reject"] if work.conflicted else ["apply"]
        command = shlex.join(["git", "-C", str(self._git.root), *apply, str(self._patch_file(label))])
        kept = work.status is ChangeStatus.KEPT
        return Changes(work.status, tuple(map(self._in_workspace, work.files)), command if kept else None)

    def take_warnings(self) -> list[str]:
        return [self._warnings.pop(0) for _ in range(len(self._warnings))]

    def _keep(self, copy: TreeCopy) -> None:
        """The repository too, in which a worker that is cut short may have stashed its changes."""
        self.collect(copy)
        copy.keep_repository(self._shelf(copy.tenancy.label))

    def _conflict(self, text: str, work: Work) -> Rejection:
        advice = [_UNDECIDED.format(files=self._named(work.undecided))] if work.undecided else []
        return Rejection(IntentStop.CONFLICT, "\n".join([text, *advice]))

    def _bring_up_to_date(self, work: Work, workspace: str) -> None:
        """For a worker that starts afresh. A conflict is left for the landing, which explains it."""
        if work.tree == work.conflicted:
            (work.base, work.tree), work.conflicted, work.undecided = work.patch, None, []
        if not (merged := merge(self._git, work.base, workspace, work.tree)).conflicts:
            work.base, work.tree = workspace, merged.tree

    def _finish_landing(self) -> None:
        git, log, label = self._git, self._log, self._log.landing
        assert label is not None
        before, after = log.landings[-1]
        changes = differences(git, before, after)
        if overtaken := write_changes(git, self._files, changes):  # the user has edited these since it began
            now = self._snapshot(overtaken).tree
            edits = {path: change.new for path, change in differences(git, before, now).items() if path in overtaken}
            theirs = amended(git, before, edits)
            merged = merge(git, before, theirs, amended(git, before, {path: changes[path].new for path in overtaken}))
            rest = {path: change for path, change in differences(git, theirs, merged.tree).items() if path in overtaken}
            clean = {path: change for path, change in rest.items() if path not in merged.conflicts}
            if lost := sorted({*merged.conflicts, *write_changes(git, self._files, clean)}):
                self._warnings.append(
                    f"You edited {self._named(lost)} while the changes of {label} were landing. Your version stands, "
                    f"and theirs is in {self._patch_file(label)}."
                )
        for earlier in log.work[label].inherited:
            if earlier in log.work and log.work[earlier].status is ChangeStatus.KEPT:
                log.work[earlier].status = ChangeStatus.CONTINUED
        log.work[label].status, log.landing = ChangeStatus.LANDED, None
        log.save(self._folder)

    def _ignored_originals(self, copy: TreeCopy, work: Work) -> dict[str, Blob]:
        """The ignored files that a file tool has changed, as the copy was given them, so that they can be merged."""
        given, paths = copy.tenancy.copied, []
        for path in set(copy.written()) - set(work.files):
            with suppress(OSError):
                if given.get(self._in_workspace(path)) == (self._git.root / path).lstat().st_mtime_ns:
                    paths.append(path)
        if not paths:
            return {}
        with self._lock:
            found = differences(self._git, work.base, self._snapshot(paths).tree)
        return {path: found[path].new for path in paths if path in found}

    @property
    def _snapshots(self) -> Snapshots:
        return Snapshots(self._git, self._files)

    def _snapshot(self, changed: Collection[str] = ()) -> TreeSnapshot:
        """The workspace now. Files that intents have changed are in it even if they are ignored or large."""
        landed = (work.files for work in self._log.work.values() if work.status is ChangeStatus.LANDED)
        ours = set(changed).union(*landed)
        return self._snapshots.take([*self._git.tracked(), *ours], any_size=ours.__contains__)

    def _save(self, label: str) -> None:
        if (work := self._log.work[label]).files:
            self._patch_file(label).parent.mkdir(exist_ok=True)
            self._patch_file(label).write_bytes(patch_between(self._git, *work.patch))
        self._log.save(self._folder)

    def _copy_at(self, place: Path) -> TreeCopy:
        return TreeCopy(place, self._folder, self._git.root, self._files)

    def _shelf(self, label: str) -> Path:
        return self._folder / "repositories" / label

    def _patch_file(self, label: str) -> Path:
        return self._folder / "patches" / f"{label}.patch"

    def _in_workspace(self, path: str) -> str:
        return "/".join(path.split("/")[self._depth :]) or "."

    def _named(self, paths: Sequence[str]) -> str:
        return named([self._in_workspace(path) for path in paths])
