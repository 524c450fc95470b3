"""Writes changes into the workspace, a file at a time, in a way that can be repeated after a kill."""

from __future__ import annotations

import hashlib
import os
import shutil
import stat
from collections.abc import Mapping
from contextlib import suppress

from orchestrator.trees.git import PrivateGit
from orchestrator.trees.merging import EXECUTABLE, LINK, NO_FILE, Blob, Difference, contents
from workers.tools.workspace import Parts, Workspace

DRAFT = ".orchestrate-landing.tmp"
_OTHER = Blob("", "")  # a socket, say


def write_changes(git: PrivateGit, files: Workspace, changes: Mapping[str, Difference]) -> list[str]:
    """Make each file that is in its old state new. Returns those that are in neither, which are left as they are."""
    texts, depth = (
        contents(git, (change.new for change in changes.values())),
        len(files.root.relative_to(git.root).parts),
    )
    overtaken = []
    # What goes comes first, since a folder may take a file's place, or a file a folder's.
    for path, change in sorted(changes.items(), key=lambda item: item[1].new != NO_FILE):
        parts = tuple(path.split("/"))[depth:]
        if not (_remove(files, parts, change) if change.new == NO_FILE else _put(files, parts, change, texts)):
            overtaken.append(path)
    return overtaken


def _remove(files: Workspace, parts: Parts, change: Difference) -> bool:
    with suppress(FileNotFoundError, NotADirectoryError), files.folder(parts[:-1]) as folder:
        with suppress(FileNotFoundError):
            os.unlink(DRAFT, dir_fd=folder)
        if (found := _found(parts[-1], folder)).id == change.old.id:
            os.unlink(parts[-1], dir_fd=folder)
        elif found != NO_FILE:
            return False
    for depth in reversed(range(1, len(parts))):
        with suppress(OSError), files.folder(parts[: depth - 1]) as folder:
            with files.folder(parts[:depth]) as inner:
                if os.listdir(inner) == ["__pycache__"]:  # with which it would still import, as a namespace
                    shutil.rmtree("__pycache__", dir_fd=inner)
            os.rmdir(parts[depth - 1], dir_fd=folder)  # if that has left it empty
    return True


def _put(files: Workspace, parts: Parts, change: Difference, texts: Mapping[str, bytes]) -> bool:
    name, (old, new) = parts[-1], change
    with files.folder(parts[:-1], create=True) as folder:
        with suppress(FileNotFoundError):
            os.unlink(DRAFT, dir_fd=folder)
        if (found := _found(name, folder)) == new or found.id != old.id:
            return found == new
        try:
            if new.mode == LINK:
                os.symlink(texts[new.id], DRAFT, dir_fd=folder)
            else:
                before = os.lstat(name, dir_fd=folder) if found.mode not in (LINK, NO_FILE.mode) else None
                _write_draft(folder, texts[new.id], change, before)
            if _found(name, folder) != found:  # saved in this very moment
                return False
            with suppress(OSError):
                os.rmdir(name, dir_fd=folder)
            os.replace(DRAFT, name, src_dir_fd=folder, dst_dir_fd=folder)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(DRAFT, dir_fd=folder)
    return True


def _write_draft(folder: int, data: bytes, change: Difference, before: os.stat_result | None) -> None:
    """A file keeps its owner and its mode, but for a change in whether it can be run."""
    runs = change.new.mode == EXECUTABLE
    mode = 0o600 if before else 0o777 if runs else 0o666
    with open(os.open(DRAFT, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=folder), "wb") as file:
        if before:
            mode = stat.S_IMODE(before.st_mode)
            if change.old.mode != change.new.mode:
                mode = mode | (mode & 0o444) >> 2 if runs else mode & ~0o111
            with suppress(OSError):  # only root may give a file away
                os.fchown(file.fileno(), before.st_uid, before.st_gid)
            os.fchmod(file.fileno(), mode)
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def _found(name: str, folder: int) -> Blob:
    """The file as git would store it. To git, a folder is no file."""
    try:
        mode = os.lstat(name, dir_fd=folder).st_mode
    except FileNotFoundError:
        return NO_FILE
    if stat.S_ISLNK(mode):
        kind, data = LINK, os.fsencode(os.readlink(name, dir_fd=folder))
    elif stat.S_ISREG(mode):
        with open(os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder), "rb") as file:
            kind, data = EXECUTABLE if mode & 0o100 else "100644", file.read()
    else:
        return NO_FILE if stat.S_ISDIR(mode) else _OTHER
    return Blob(kind, hashlib.sha1(b"blob %d\0%b" % (len(data), data), usedforsecurity=False).hexdigest())
