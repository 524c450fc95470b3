"""Keeps the files that a command writes from harming a task's inputs, or from being left half written."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path

from budgets.errors import ConfigError
from orchestrator.store.database import Database
from orchestrator.store.restore import Stored, restore_task
from orchestrator.store.tasks import TaskRow
from workers.models.messages import Json
from workers.tools.excerpts import FileExcerpt


def files_read(task: Json, state: Stored) -> Iterator[Path]:
    """The task file, its context, its tables, its items and its attached files."""
    yield from (Path(task["folder"], entry["file"] or entry["id"]) for entry in task["context"])
    yield from map(Path, filter(None, [task["path"], *state.items.tables]))
    items = chain((i.item_json for i in state.intents), (skipped.item for skipped in state.items.skipped))
    named = (json.loads(item) for item in items if item and item[0] in '"[')  # a path, a group of them, or a row
    workspace = Path(task["workspace"])
    for names in chain((intent.files for intent in state.intents), named):
        paths = [names] if isinstance(names, str) else names
        yield from (workspace / FileExcerpt.of(path, workspace).path for path in paths if isinstance(path, str))


def stored_files_read(db: Database, row: TaskRow) -> Iterator[Path]:
    spec = json.loads(row.spec)
    yield from map(Path, spec.get("tables", ()))
    if "task" in spec:  # pruning erases it
        yield from files_read(spec["task"], restore_task(db, row.id))


def refuse_overwriting(flag: str, targets: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Raise ConfigError if a target is one of the inputs, by any name. `inputs` is read only if a target exists."""
    existing = {identity: target for target in targets if (identity := _identity(target))}
    for path in inputs if existing else ():
        if (identity := _identity(path)) and identity in existing:
            raise ConfigError(f"{flag}: {existing[identity]} is a file that the task reads. Write somewhere else.")


def _identity(path: Path) -> tuple[int, int] | None:
    with suppress(OSError, ValueError):
        status = path.stat()
        return status.st_dev, status.st_ino
    return None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield the name for a draft, which takes the file's place and its mode if the block succeeds."""
    draft = path.with_name(f".orchestrate-{os.urandom(6).hex()}")
    try:
        yield draft
        if path.is_file() and not path.is_symlink():
            draft.chmod(path.stat().st_mode & 0o777)
        draft.replace(path)
    finally:
        with suppress(OSError):
            draft.unlink()
