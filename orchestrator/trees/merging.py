"""Compares, amends and merges git trees. None of this touches a working file."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from orchestrator.trees.git import GitError, PrivateGit

_SIDES = ("workspace", "yours")  # what conflict markers call them
_OWN_MARKER = re.compile(rb"^(?:<{7} workspace|>{7} yours)\b", re.MULTILINE)
_ANY_MARKER = re.compile(rb"^(?:<{7}|>{7}) \S", re.MULTILINE)
_DIVIDER = re.compile(rb"^={7}\r?$", re.MULTILINE)


class Blob(NamedTuple):
    """A file in a tree."""

    mode: str
    id: str


NO_FILE = Blob("000000", "0" * 40)
LINK, EXECUTABLE = "120000", "100755"


class Difference(NamedTuple):
    old: Blob
    new: Blob


class Merge(NamedTuple):
    tree: str  # with markers in the text files that conflict
    conflicts: list[str]
    explanation: str = ""


def files_of(git: PrivateGit, tree: str) -> list[str]:
    return git.paths("ls-tree", "-r", "-z", "--name-only", "--full-tree", tree)


def differences(git: PrivateGit, old: str, new: str) -> dict[str, Difference]:
    return read_differences(git.paths("diff-tree", "-r", "-z", old, new)) if old != new else {}


def read_differences(fields: list[str]) -> dict[str, Difference]:
    """From the output of `diff-tree -r -z`."""
    found = {}
    for entry, path in zip(fields[::2], fields[1::2], strict=True):
        old_mode, new_mode, old_id, new_id, _ = entry.removeprefix(":").split()
        found[path] = Difference(Blob(old_mode, old_id), Blob(new_mode, new_id))
    return found


def patch_between(git: PrivateGit, old: str, new: str, leave_out: Iterable[str] = ()) -> bytes:
    """For `git apply` at the top of the repository."""
    excluded = (f":(exclude,literal){path}" for path in leave_out)
    return git.run("diff-tree", "-r", "--patch", "--binary", old, new, "--", *excluded)


def amended(git: PrivateGit, tree: str, files: Mapping[str, Blob]) -> str:
    if not files:
        return tree
    with tempfile.TemporaryDirectory(dir=git.directory) as folder:
        index = Path(folder, "index")
        git.run("read-tree", tree, index=index)
        entries = (f"{blob.mode} {blob.id}\t{path}" for path, blob in files.items())
        git.run("update-index", "-z", "--index-info", records=entries, index=index)
        return git.run("write-tree", index=index).decode().strip()


def contents(git: PrivateGit, blobs: Iterable[Blob]) -> dict[str, bytes]:
    """By id."""
    ids = list(dict.fromkeys(blob.id for blob in blobs if blob != NO_FILE))
    output, found, at = git.run("cat-file", "--batch", "-z", records=ids), {}, 0
    for id in ids:
        start = output.index(b"\n", at) + 1
        if not (size := output[at:start].split()[-1]).isdigit():
            raise GitError(f"git has lost the object {id}")
        found[id], at = output[start : start + int(size)], start + int(size) + 1
    return found


def merge(git: PrivateGit, base: str, workspace: str, yours: str) -> Merge:
    """Three-way. It names the sides by refs, so only one may run at a time."""
    if base in (workspace, yours) or workspace == yours:
        return Merge(yours if base == workspace else workspace, [])
    parent = git.run("commit-tree", "-m", "base", base).decode().strip()
    for name, tree in zip(_SIDES, (workspace, yours), strict=True):
        (git.directory / "refs/heads" / name).write_bytes(git.run("commit-tree", "-m", name, "-p", parent, tree))
    output = os.fsdecode(git.run("merge-tree", "--write-tree", "--name-only", "-z", *_SIDES, fine=1))
    tree, *fields = output.split("\0")
    if not tree:
        raise GitError("git merge-tree failed")
    conflicts = fields[: fields.index("")]
    explanation = "".join(field for field in fields if field.startswith("CONFLICT") and field.endswith("\n"))
    # A few kinds of conflict, such as a folder that was split in two, belong to no file.
    return Merge(tree, conflicts or (["."] if explanation else []), explanation.strip())


def one_sided(git: PrivateGit, base: str, workspace: str, yours: str, merged: Merge) -> list[str]:
    """The conflicts that no marker shows, as in binary files or with a deletion. The merge has only one side's file."""
    ours, theirs, result = (differences(git, base, tree) for tree in (workspace, yours, merged.tree))
    both = (path for path in merged.conflicts if path in ours and path in theirs and path in result)
    return [path for path in both if result[path] in (ours[path], theirs[path]) and result[path].new != NO_FILE]


def with_dividers(git: PrivateGit, conflicted: str, tree: str, conflicts: Collection[str]) -> list[str]:
    """The files of a conflict in which a middle marker is left. Such a line may also underline a heading."""
    changes = {path: change for path, change in differences(git, conflicted, tree).items() if path in conflicts}
    texts = contents(git, (blob for change in changes.values() for blob in change))

    def count(pattern: re.Pattern[bytes], blob: Blob) -> int:
        return len(pattern.findall(texts.get(blob.id, b"")))

    return [
        path
        for path, (old, new) in changes.items()
        if (clashes := count(_OWN_MARKER, old) // 2) and count(_DIVIDER, new) > count(_DIVIDER, old) - clashes
    ]


def with_markers(git: PrivateGit, changes: Mapping[str, Difference], of_any_merge: bool) -> list[str]:
    """The files that have gained a conflict marker, or that a merge has put out of a folder's way.

    Where the worker has merged nothing itself, markers that are not ours are its text: a test's, or a manual's.
    """
    texts = contents(git, (blob for change in changes.values() for blob in change))

    def markers(blob: Blob) -> int:
        return len((_ANY_MARKER if of_any_merge else _OWN_MARKER).findall(texts.get(blob.id, b"")))

    moved = tuple(f"~{side}" for side in _SIDES)
    return [
        path
        for path, (old, new) in changes.items()
        if markers(new) > markers(old) or (old == NO_FILE and path.endswith(moved))
    ]
