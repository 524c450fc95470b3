"""Tells whether a file has changed since a worker saw it, so that no worker writes over another's work unawares."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import BinaryIO

import trio

from workers.tools.base import ToolError
from workers.tools.workspace import Parts, Workspace

ABSENT = "absent"
_HASHED_BYTES = 8 * 1024 * 1024  # a larger file is known by its size and time


@dataclass(slots=True)
class FileVersions:
    """The versions of files, by path, that a worker knew before one tool call, and that the call read and wrote."""

    known: Mapping[str, str]
    read: dict[str, str] = field(default_factory=dict)
    wrote: dict[str, str] = field(default_factory=dict)

    async def current(self, files: Workspace) -> dict[str, str]:
        """The versions that the known files have now."""
        return await trio.to_thread.run_sync(
            lambda: {path: version_at(files, tuple(path.split("/"))) for path in self.known}, abandon_on_cancel=True
        )


# Tools are shared by a task's workers, so the caller's record comes this way. It is unset where nobody can write.
file_versions: ContextVar[FileVersions | None] = ContextVar("file_versions", default=None)


def note_read(parts: Parts, file: BinaryIO | None, *, from_start: bool = True) -> None:
    """Note the version of a file that is about to be read, or with no `file`, that it does not exist."""
    versions, path = file_versions.get(), "/".join(parts)
    # To read on in a file is not to see what has changed further up.
    if versions and (from_start or path not in versions.known):
        versions.read[path] = _version(file) if file else ABSENT


def note_written(files: Workspace, parts: Parts) -> None:
    if versions := file_versions.get():
        versions.wrote["/".join(parts)] = version_at(files, parts)


def is_stale(files: Workspace, parts: Parts) -> bool:
    """Whether the calling worker has seen this file, and it has changed since."""
    versions = file_versions.get()
    known = versions.known.get("/".join(parts)) if versions else None
    return known is not None and known != version_at(files, parts)


def version_at(files: Workspace, parts: Parts) -> str:
    try:
        with files.open(parts) as file:
            return _version(file)
    except (OSError, ToolError):
        return ABSENT


def _version(file: BinaryIO) -> str:
    status = os.fstat(file.fileno())
    if status.st_size > _HASHED_BYTES:
        return f"{status.st_size}@{status.st_mtime_ns}"
    return hashlib.sha256(os.pread(file.fileno(), status.st_size, 0)).hexdigest()[:16]
