"""--output-dir: the answer, the artifacts, a JSON line for each intent, and the patches."""

from __future__ import annotations

import errno
import json
import os
import re
import tempfile
from contextlib import ExitStack, suppress
from itertools import chain
from pathlib import Path

from budgets.errors import ConfigError
from orchestrator.bulk.result_json import in_pieces, result_json
from orchestrator.outputs import replacing
from orchestrator.result import Result
from orchestrator.trees.tracker import Patch

LONGEST_NAME = 120
_NAMES = ("answer.md", "answer.json", "result.json", "intents.jsonl", "changes.patch")


def prepare_folder(folder: Path) -> Path:
    """Find out before any spend whether it can be written, and where it really is."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise ConfigError(f"--output-dir: cannot write in {folder}: {error.strerror}. Name another folder.") from None
    return folder.resolve()


def replaced_in(folder: Path) -> list[Path]:
    """The files that a run may write over or remove."""
    return [*(folder / name for name in _NAMES), *folder.glob("artifacts/*"), *_intents_patches(folder)]


def write_outputs(result: Result, folder: Path, patch: Patch | None = None) -> None:
    """`folder` is what `prepare_folder` gave. If it lies in the workspace, a worker may have removed or replaced it."""
    if os.path.realpath(folder) != str(folder):
        raise OSError(errno.ELOOP, "a link has taken its place during the run")
    folder.mkdir(parents=True, exist_ok=True)
    answer, other = ("answer.md", "answer.json") if result.output is None else ("answer.json", "answer.md")
    is_stale = _is_earlier_answer(folder / other)
    texts = {
        "result.json": result_json(result),
        answer: chain(in_pieces(result.answer), "\n"),
        "intents.jsonl": (json.dumps(intent) + "\n" for intent in result.intents),
    }
    artifacts, taken = folder / "artifacts", set[str]()
    texts |= {f"artifacts/{_file_name(each['name'], taken)}": iter([each["content"]]) for each in result.artifacts}
    patches = {folder / "patches" / f"{label}.patch": text for label, text in patch.of_intents.items()} if patch else {}
    for subfolder in (*([artifacts] if result.artifacts else []), *([folder / "patches"] if patches else [])):
        if subfolder.is_symlink():
            subfolder.unlink()
        subfolder.mkdir(exist_ok=True)
    if patch and patch.text is not None:
        patches[folder / "changes.patch"] = patch.text
    with ExitStack() as drafts:  # no file is replaced until all are written
        for name, pieces in texts.items():
            with drafts.enter_context(replacing(folder / name)).open("xb") as file:
                file.writelines(piece.encode(errors="replace") for piece in pieces)
        for path, text in patches.items():
            drafts.enter_context(replacing(path)).write_bytes(text)
    for path in set(_intents_patches(folder) if patch else ()) - patches.keys():  # an earlier task's
        path.unlink()
    if is_stale:
        (folder / other).unlink()


def _intents_patches(folder: Path) -> list[Path]:
    found = () if (folder / "patches").is_symlink() else folder.glob("patches/i*.patch")
    return [path for path in found if re.fullmatch(r"i\d+", path.stem)]


def _is_earlier_answer(path: Path) -> bool:
    """Whether the file is as an earlier run wrote it, by the result.json beside it."""
    record = path.with_name("result.json")
    with suppress(OSError, ValueError, LookupError, TypeError):
        if path.is_file() and record.is_file():
            return path.read_bytes() == f"{json.loads(record.read_bytes())['answer']}\n".encode(errors="replace")
    return False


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
