"""Reads the files that `context:` names."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from itertools import takewhile
from pathlib import Path, PurePath

from budgets.errors import ConfigError
from orchestrator.task.files import MEGABYTE, find_files, is_glob, read_document, refuse_private
from orchestrator.task.problems import Problems
from orchestrator.task.schema import ContextSection, TaskFile
from orchestrator.task.tables.table import places
from workers.documents.decoding import Warn
from workers.documents.marks import MARK, SCANNED_PAGE, pages_to_see

MAX_ENTRIES = 10_000
MAX_BYTES = 32 * MEGABYTE
_ONLY_TEXT = "`context` is text alone, so attach it with `files` for a model to see it"


def read_context(
    file: TaskFile, folder: Path, task_file: Path | None, problems: Problems, warn: Warn
) -> tuple[ContextSection, ...]:
    """Returns one entry for each text and each file, with `id` and `text` set. An empty one adds nothing."""
    entries: dict[str, ContextSection] = {}
    size = 0
    for index, section in enumerate(file.context):
        try:
            texts = (
                (id, str(path), read_document(path, MAX_BYTES, name, file.encoding, warn))
                for id, name, path in _files(section, folder, task_file)
            )
            typed = section.text and [(section.id or f"context-{index + 1}", None, section.text)]
            for name, source, text in typed or texts:
                if name in entries:
                    raise ConfigError(f"{name!r} is already in the context. Remove one, or give it another `id`")
                if SCANNED_PAGE in text and not MARK.sub("", text).replace(SCANNED_PAGE, "").strip():
                    raise ConfigError(f"{name} is a scan, with no text. {_ONLY_TEXT}")
                size += len(text)
                if size > MAX_BYTES or len(entries) == MAX_ENTRIES:
                    limit = f"{MAX_BYTES // MEGABYTE} MB or {MAX_ENTRIES:,} entries"
                    problems.add(("context", index), f"the context passes {limit}. Let workers read these files")
                    return ()
                if text.strip():
                    entries[name] = section.model_copy(update={"id": name, "text": text, "file": source})
        except ConfigError as error:
            problems.add(("context", index, "file") if section.file else ("context", index), str(error))
    return tuple(entries.values())


def unseen_pages(context: Iterable[ContextSection]) -> Iterator[str]:
    """Yields a warning for each document of the context whose text leaves something out."""
    for entry in context:
        if pages := pages_to_see(entry.text or ""):
            yield f"{entry.id}: the scans, pictures or symbols on {places('page', pages)} are not read. {_ONLY_TEXT}."


def _files(section: ContextSection, folder: Path, task_file: Path | None) -> Iterator[tuple[str, str, Path]]:
    """Yields the id, the name and the path of each file."""
    assert section.file is not None
    path = folder / os.path.expanduser(section.file)
    refuse_private(path, section.file)
    if os.path.isfile(path) or not is_glob(section.file):
        if os.path.exists(path) and not os.path.isfile(path):
            raise ConfigError(f"{section.file} is not a file. For the files in a folder, add /*")
        yield section.id or section.file, section.file, path
        return
    # The folders ahead of the first wildcard were typed by the user, so they may lead anywhere.
    parts = PurePath(section.file).parts
    base = PurePath(*takewhile(lambda part: not is_glob(part), parts))
    root = folder / os.path.expanduser(base)
    for match in find_files(root, "/".join(parts[len(base.parts) :]), most=MAX_ENTRIES, task_file=task_file):
        name = (base / match).as_posix()
        yield f"{section.id}:{name}" if section.id else name, name, root / match
