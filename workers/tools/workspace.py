"""Confines the file tools to the workspace."""

from __future__ import annotations

import fnmatch
import os
import re
import stat
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

from workers.documents.decoding import Unreadable
from workers.tools.base import ToolError, ToolRefused

STATE_FOLDER = ".orchestrate"
HIDDEN_FOLDERS = (STATE_FOLDER, ".ssh", ".aws", ".azure", ".gnupg", ".kube", ".envs", ".secrets")
KEY_FILES = (
    *(".env", ".env.*", ".env-*", ".env_*", "*.env", "*.env.local", "*.env.bak", ".env~", ".envrc*", ".flaskenv"),
    *(".dev.vars*", ".netrc", "_netrc", ".npmrc", ".pypirc", ".pgpass", ".my.cnf", ".git-credentials", ".htpasswd"),
    *("id_rsa*", "id_dsa*", "id_ecdsa*", "id_ed25519*", "*.pem", "*.key", "*.p12", "*.pfx", "*.ppk", "*.jks"),
    *("credentials.json", "client_secret*.json", "service[-_]account*.json", "kubeconfig", ".vault-token", ".s3cfg"),
    *("secrets.json", "secrets.toml", "secrets.yaml", "secrets.yml", "*.tfstate", "*.tfstate.backup"),
    *("terraform.tfvars", "secret*.tfvars"),
)
# Templates, and the public halves of keys. Without its certificates, a program in the sandbox could not use TLS.
HARMLESS_FILES = (
    *("*.example", "*.sample", "*.template", "example.env", "sample.env", "template.env"),
    *("*.pub", "*cert.pem", "*certs.pem", "ca.pem", "*bundle.pem", "*chain.pem", "roots.pem"),
)
_KEY_NAME, _HARMLESS_NAME = (
    re.compile("|".join(map(fnmatch.translate, globs)), re.IGNORECASE) for globs in (KEY_FILES, HARMLESS_FILES)
)
# Listed, but entered only when asked for by path.
_BULKY = frozenset({".git", ".hg", ".venv", "node_modules", "__pycache__", ".mypy_cache", ".ruff_cache", ".tox"})

Parts = tuple[str, ...]  # a path below the workspace, free of links and of ".."


def holds_keys(name: str) -> bool:
    """Whether a file or a folder of this name is one that people keep keys in."""
    return bool(_KEY_NAME.match(name)) and not _HARMLESS_NAME.match(name)


def _is_key_store(name: str, path: str) -> bool:
    return holds_keys(name) and not os.path.isdir(path)  # a folder .env is a virtualenv


def _prefix(path: str | Path) -> str:
    """End a path with a slash, so that startswith means "lies in". Fold it, as some file systems ignore case."""
    return os.path.join(path, "").casefold()


def _entries(folder: Path) -> Iterator[os.DirEntry[str]]:
    """Yield everything below a folder, without following links or entering the folder of our own state."""
    pending = [str(folder)]
    while pending:
        with suppress(OSError), os.scandir(pending.pop()) as entries:
            for entry in entries:
                yield entry
                if entry.is_dir(follow_symlinks=False) and entry.name != STATE_FOLDER:
                    pending.append(entry.path)


@contextmanager
def as_tool_errors(path: str) -> Iterator[None]:
    """Turn complaints about a path or its file into a tool's error."""
    try:
        yield
    except Unreadable as error:
        raise ToolRefused(f"{error}.") from None
    except OSError as error:
        raise ToolError(f"{path}: {error.strerror or error}.") from None
    except ValueError as error:  # a NUL or half a surrogate pair
        raise ToolError(f"{path!r}: {error}.") from None


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


class Workspace:
    """A Workspace decides which paths tools may touch, and opens them without following links out of it."""

    def __init__(self, root: Path, hidden: Iterable[Path], read_only: Iterable[Path]) -> None:
        self.root = Path(os.path.realpath(root))
        self.hidden = tuple(Path(os.path.realpath(path)) for path in hidden)
        self.read_only = tuple(Path(os.path.realpath(path)) for path in read_only)
        self._inside = os.path.join(self.root, "")
        self._hidden = tuple(map(_prefix, self.hidden))
        self._read_only = tuple(map(_prefix, self.read_only))

    def locate(self, path: str, *, writing: bool = False) -> Parts:
        """Resolve a path from the model. Raises ToolRefused if it leads somewhere that is not allowed."""
        asked = os.path.join(self._inside, path)
        real = os.path.join(self._resolve(asked), "")
        if not real.startswith(self._inside):
            raise ToolRefused(f"{path} is outside the workspace. Use a path relative to it.")
        parts = tuple(real[len(self._inside) :].split(os.sep)[:-1])
        if self.is_hidden(parts) or _is_key_store(os.path.basename(asked), str(self.on_disk(parts))):
            raise ToolRefused(f"{path} is hidden from tools.")
        if writing and real.casefold().startswith(self._read_only):
            raise ToolRefused(f"{path} is read-only.")
        if writing and any(part.casefold() == ".git" for part in parts):
            raise ToolRefused(f"{path} is git's own, and cannot be written.")
        return parts

    def on_disk(self, parts: Parts) -> Path:
        """Where a file is stored. That is not below `root` if a copy stands in for the workspace."""
        start, rest = self._start_of(parts)
        return start.joinpath(*rest)

    def _start_of(self, parts: Parts) -> tuple[Path, Parts]:
        return self.root, parts

    def _resolve(self, path: str) -> str:
        return os.path.realpath(path)

    @contextmanager
    def folder(self, parts: Parts, *, create: bool = False) -> Iterator[int]:
        """Open a folder one step at a time, so that a link that a shell swaps in after `locate` is not followed."""
        start, rest = self._start_of(parts)
        descriptor = os.open(start, os.O_RDONLY | os.O_DIRECTORY)
        try:
            for name in rest:
                if create:
                    with suppress(FileExistsError):
                        os.mkdir(name, dir_fd=descriptor)
                parent = descriptor
                descriptor = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
                os.close(parent)
            yield descriptor
        finally:
            os.close(descriptor)

    def inspect(self, parts: Parts, folder: int) -> os.stat_result:
        """Stat a file in its open folder. Refuses all but regular files, and hard links to hidden ones."""
        name = "/".join(parts) or "."
        status = os.stat(parts[-1] if parts else ".", dir_fd=folder, follow_symlinks=False)
        if stat.S_ISDIR(status.st_mode):
            raise ToolError(f"{name} is a folder.")
        if not stat.S_ISREG(status.st_mode):
            raise ToolRefused(f"{name} is not a regular file.")
        if status.st_nlink > 1 and _identity(status) in self._hard_linked:
            raise ToolRefused(f"{name} is hidden from tools.")
        return status

    def open(self, parts: Parts) -> BinaryIO:
        with self.folder(parts[:-1]) as folder:
            # Look before opening: closing any descriptor of the database would drop SQLite's locks on it.
            self.inspect(parts, folder)
            return open(os.open(parts[-1], os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder), "rb")

    def walk(self, top: Parts) -> Iterator[tuple[str, Parts | None]]:
        """Yield each visible file's path and parts, shallowest first. A folder that is not entered has no parts."""
        if not self.on_disk(top).is_dir():
            self.open(top).close()
            yield "/".join(top), top
            return
        pending = deque([top])
        while pending:
            parent = pending.popleft()
            with suppress(OSError), self.folder(parent) as folder:
                for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
                    parts = (*parent, entry.name)
                    path = "/".join(parts)
                    with suppress(OSError, ToolError):
                        if self.is_hidden(parts):
                            continue
                        if entry.is_symlink():
                            target = self.locate(path)
                            yield (f"{path}/", None) if self.on_disk(target).is_dir() else (path, target)
                        elif not entry.is_dir():
                            self.inspect(parts, folder)
                            yield path, parts
                        elif entry.name in _BULKY:
                            yield f"{path}/", None
                        else:
                            pending.append(parts)

    @cached_property
    def all_hidden(self) -> tuple[Path, ...]:
        """List every hidden path for the sandbox, which cannot hide by name. This runs once, before any command."""
        links = []
        if inodes := {inode for _, inode in self._hard_linked}:
            for entry in _entries(self.root):
                if entry.inode() in inodes and _identity(entry.stat(follow_symlinks=False)) in self._hard_linked:
                    links.append(Path(entry.path))
        return (*self._hidden_by_name, *links)

    @cached_property
    def repositories(self) -> list[Path]:
        """The working trees in the workspace before any command ran, outermost first."""
        return sorted(path.parent for path in self._notable if path.name == ".git")

    @cached_property
    def _hidden_by_name(self) -> tuple[Path, ...]:
        return (*self.hidden, *(Path(os.path.realpath(path)) for path in self._notable if path.name != ".git"))

    @cached_property
    def _notable(self) -> list[Path]:
        return [
            Path(entry.path)
            for entry in _entries(self.root)
            if entry.name == ".git" or entry.name.casefold() in HIDDEN_FOLDERS or _is_key_store(entry.name, entry.path)
        ]

    @cached_property
    def _hard_linked(self) -> frozenset[tuple[int, int]]:
        """The hidden files that have a second name somewhere."""
        linked = set()
        for top in self._hidden_by_name:
            for path in (str(top), *(entry.path for entry in _entries(top))):
                with suppress(OSError):
                    status = os.lstat(path)
                    if stat.S_ISREG(status.st_mode) and status.st_nlink > 1:
                        linked.add(_identity(status))
        return frozenset(linked)

    def is_hidden(self, parts: Parts) -> bool:
        path = self._inside + os.sep.join(parts)
        if _prefix(path).startswith(self._hidden) or any(part.casefold() in HIDDEN_FOLDERS for part in parts):
            return True
        return bool(parts) and holds_keys(parts[-1]) and not os.path.isdir(self.on_disk(parts))
