"""--output-dir: the answer, the artifacts, a JSON line for each intent, and the patch."""

from __future__ import annotations

import errno
import json
import os
import re
import tempfile
from collections.abc import Iterable
from itertools import chain
from pathlib import Path

from budgets.errors import ConfigError
from orchestrator.result import Result
from orchestrator.views.result_json import in_pieces, result_json

LONGEST_NAME = 120


def prepare_folder(folder: Path) -> Path:
    """Find out before any spend whether it can be written, and where it really is."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise ConfigError(f"--output-dir: cannot write in {folder}: {error.strerror}. Name another folder.") from None
    return folder.resolve()


def write_outputs(result: Result, folder: Path, patch: bytes | None = None) -> None:
    """`folder` is what `prepare_folder` gave. If it lies in the workspace, a worker may have removed or replaced it."""
    if os.path.realpath(folder) != str(folder):
        raise OSError(errno.ELOOP, "a link has taken its place during the run")
    folder.mkdir(parents=True, exist_ok=True)
    structured = result.output is not None
    _write(folder / ("answer.json" if structured else "answer.md"), chain(in_pieces(result.answer), "\n"))
    (folder / ("answer.md" if structured else "answer.json")).unlink(missing_ok=True)
    _write(folder / "result.json", result_json(result))
    _write(folder / "intents.jsonl", (json.dumps(intent) + "\n" for intent in result.intents))
    if patch is not None:
        (folder / "changes.patch").unlink(missing_ok=True)
        with (folder / "changes.patch").open("xb") as file:
            file.write(patch)
    artifacts, taken = folder / "artifacts", set[str]()
    if result.artifacts:
        if artifacts.is_symlink():
            artifacts.unlink()
        artifacts.mkdir(exist_ok=True)
    for artifact in result.artifacts:
        _write(artifacts / _file_name(artifact["name"], taken), [artifact["content"]])


def _file_name(name: str, taken: set[str]) -> str:
    """A model chose the name, so it is made one plain, visible file name that no other artifact has."""
    plain = re.sub(r"[^\w.-]+", "_", name).strip("._-").encode()[-LONGEST_NAME:].decode(errors="ignore")
    stem, suffix = os.path.splitext(plain.lstrip(".-") or "artifact")
    candidate, number = stem + suffix, 1
    while candidate.casefold() in taken:
        number += 1
        candidate = f"{stem}-{number}{suffix}"
    taken.add(candidate.casefold())
    return candidate


def _write(path: Path, pieces: Iterable[str]) -> None:
    """Anew, so as not to follow a link that was left under this name."""
    path.unlink(missing_ok=True)
    with path.open("x", encoding="utf-8", errors="replace", newline="") as file:
        file.writelines(pieces)
