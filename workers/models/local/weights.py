"""Finds a model's GGUF file, downloading and converting it once into the user's cache."""

from __future__ import annotations

import hashlib
import os
import re
import shutil
from collections.abc import Callable
from pathlib import Path

from budgets.errors import ConfigError
from workers.models.base import Model

Notify = Callable[[str], None]

_READY = "ready"  # written last, it names the GGUF file; a folder without it holds only the remains of an attempt


def gguf_path(model: Model, notify: Notify = lambda text: None) -> Path:
    """The model's GGUF file. The first call may take minutes; later ones use no network."""
    if (path := model.options.get("path")) and Path(path).is_file():
        return Path(path)
    folder = _cache_folder(model)
    try:
        return _finished(folder) or _build(model, folder, notify)
    except OSError as error:
        raise ConfigError(
            f"Could not store {model.name} in {folder}: {error}. Free some space, or move it with XDG_CACHE_HOME."
        ) from error


def tokenizer_path(model: Model) -> Path | None:
    """The model's tokenizer.json, if it is on this machine."""
    path = Path(model.options.get("path") or _cache_folder(model)) / "tokenizer.json"
    return path if path.is_file() else None


def _cache_folder(model: Model) -> Path:
    identity = model.name
    if path := model.options.get("path"):  # a folder whose files change is converted again
        files = sorted(file for file in Path(path).iterdir() if file.suffix in (".json", ".jinja", ".safetensors"))
        identity = repr([(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files])
    label = re.sub(r"[^\w.-]+", "-", Path(model.name).name)[:80]
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "orchestrate" / "models"
    return root / f"{label}-{hashlib.sha256(identity.encode()).hexdigest()[:12]}"


def _finished(folder: Path) -> Path | None:
    if not (folder / _READY).is_file():
        return None
    path = folder / (folder / _READY).read_text("utf-8")
    return path if path.is_file() else None


def _build(model: Model, folder: Path, notify: Notify) -> Path:
    from filelock import FileLock, Timeout

    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / "lock")  # the system releases it if its holder is killed
    try:
        lock.acquire(blocking=False)
    except Timeout:
        notify(f"Waiting for another process that is preparing {model.name}.")
        lock.acquire()
    try:
        if path := _finished(folder):
            return path
        (folder / _READY).unlink(missing_ok=True)
        path = _obtain(model, folder, notify)
        (folder / "ready.partial").write_text(path.relative_to(folder).as_posix(), "utf-8")
        (folder / "ready.partial").replace(folder / _READY)
        return path
    finally:
        lock.release()


def _obtain(model: Model, folder: Path, notify: Notify) -> Path:
    from workers.models.local.convert import Checkpoint
    from workers.models.local.hub import Repository
    from workers.models.local.progress import ProgressBar

    if path := model.options.get("path"):
        source = Path(path)
        checkpoint = Checkpoint(model.name, source)
    else:
        repository = Repository(model.name)
        notify(f"Downloading {model.name}. This happens once.")
        if files := repository.gguf_files():
            repository.download(files, folder)
            return folder / files[0]
        # The original weights are of no use once converted, so they stay out of the hub client's own cache.
        source = folder / "download"
        repository.download(repository.description_files(), source)
        checkpoint = Checkpoint(model.name, source)
        repository.download(repository.safetensors_files(), source)

    notify(f"Converting {model.name} for llama.cpp. This happens once.")
    target = folder / "model.gguf"
    with ProgressBar(desc="Converting", unit="B", unit_scale=True) as bar:
        checkpoint.convert(target, bar.move_to)
    with target.open("r+b") as file:
        os.fsync(file.fileno())
    Path(shutil.copy(source / "tokenizer.json", folder / "tokenizer.partial")).replace(folder / "tokenizer.json")
    shutil.rmtree(folder / "download", ignore_errors=True)
    return target
