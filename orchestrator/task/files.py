"""Finds and reads the files that a task names."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path, PurePath

from budgets.errors import ConfigError
from workers.documents.decoding import Unreadable, Warn, decode
from workers.documents.extraction import MAX_DOCUMENT_BYTES, is_document
from workers.documents.file_text import file_text, is_saved_page
from workers.tools.workspace import HIDDEN_FOLDERS, holds_keys

MEGABYTE = 1_000_000


class GuessedEncodings:
    """Takes the warnings about encodings that were guessed, so that 400 files give one and not 400."""

    def __init__(self) -> None:
        self._messages: dict[str, None] = {}

    def __call__(self, message: str) -> None:
        self._messages[message] = None

    def warnings(self) -> list[str]:
        if len(messages := list(self._messages)) > 1:
            return [f"{messages[0]} The encoding of {len(messages):,} files was guessed in all."]
        return messages


@contextmanager
def readable() -> Iterator[None]:
    """Makes a file that has no text a mistake in the task."""
    try:
        yield
    except Unreadable as error:
        raise ConfigError(str(error)) from None


def read_text(path: Path, limit: int, name: str, warn: Warn | None) -> str:
    """Reads a plain text file."""
    with readable():
        return decode(read_bytes(path, limit, name), name, warn=warn)


def read_document(path: Path, limit: int, name: str, encoding: str | None, warn: Warn) -> str:
    """Reads a text file, or the text of a document. `limit` is on the text."""
    is_page = is_saved_page(path)
    data = read_bytes(path, MAX_DOCUMENT_BYTES if is_page or is_document(name) else limit, name)
    with readable():
        text = file_text(data, name, encoding, warn, is_page=is_page)
    if len(text) > limit:
        raise ConfigError(f"{name} has more text than the limit of {limit // MEGABYTE} MB")
    return text


def read_bytes(path: Path, limit: int, name: str) -> bytes:
    """Reads a file of at most `limit` bytes. Messages call it `name`."""
    try:
        with path.open("rb") as file:
            # Asking for `limit` bytes outright would allocate them for each small file.
            expected = min(os.fstat(file.fileno()).st_size or limit, limit)
            data = file.read(expected + 1)
            if len(data) > expected:
                data += file.read(limit + 1 - len(data))
    except (OSError, ValueError) as error:
        raise ConfigError(f"cannot read {name}: {getattr(error, 'strerror', None) or error}") from None
    if len(data) > limit:
        raise ConfigError(f"{name} is larger than the limit of {limit // MEGABYTE} MB")
    return data


def is_glob(pattern: str) -> bool:
    return any(symbol in pattern for symbol in "*?[")


def is_private(path: PurePath) -> bool:
    """Whether the path is, or lies in, something that holds keys or the record of runs."""
    return holds_keys(path.name) or any(part.lower() in (".env", ".git", *HIDDEN_FOLDERS) for part in path.parts)


def refuse_private(path: Path, name: str) -> None:
    if is_private(PurePath(name)) or is_private(PurePath(*Path(os.path.realpath(path)).parts[-2:])):
        raise ConfigError(f"{name} may hold keys, so it is never shown to a model")


def find_files(root: Path, pattern: str, *, most: int, task_file: Path | None) -> list[str]:
    """Returns the files under `root` that match, as sorted relative paths.

    Left out: private files, the task file, links that lead outside `root`, and hidden names that the pattern
    does not spell with their dot.
    """
    parts = PurePath(pattern).parts
    if not parts or PurePath(pattern).is_absolute() or ".." in parts:
        raise ConfigError(f"{pattern!r} must be a relative pattern that stays inside {root}")
    real_root = Path(os.path.realpath(root))
    excluded = task_file and Path(os.path.realpath(task_file))
    dotted = [part for part in parts if part.startswith(".")]

    def wanted(path: Path) -> bool:
        relative = path.relative_to(root)
        hidden = (part for part in relative.parts if part.startswith("."))
        if is_private(relative) or not all(any(fnmatchcase(part, dot) for dot in dotted) for part in hidden):
            return False
        real = Path(os.path.realpath(path))
        inside = real.is_relative_to(real_root) and not is_private(real.relative_to(real_root))
        return inside and real != excluded and os.path.isfile(real)

    try:
        whole = f"{pattern}/*" if parts[-1] == "**" else pattern
        candidates = [root / pattern] if os.path.isfile(root / pattern) else root.glob(whole)
        found = {path.relative_to(root).as_posix() for path in islice(filter(wanted, candidates), most + 1)}
    except (OSError, ValueError) as error:
        raise ConfigError(f"cannot search for {pattern!r}: {error}") from None
    if len(found) > most:
        raise ConfigError(f"{pattern!r} matches more than {most:,} files")
    if not found:
        hint = f". For that folder's files, write '{pattern.rstrip('/')}/*'" if os.path.isdir(root / pattern) else ""
        raise ConfigError(f"{pattern!r} matches no file that may be used in {root}{hint}")
    return sorted(found)
