"""Finds the path that a model meant, when it made up a root or changed a name's case. Only reads are forgiven."""

from __future__ import annotations

import os
import unicodedata
from contextlib import suppress
from dataclasses import dataclass

from workers.tools.base import ToolError
from workers.tools.workspace import Parts, Workspace

_USUAL_ROOTS = frozenset({"workspace", "workdir", "work", "project", "repo", "app", "sandbox"})


@dataclass(frozen=True, slots=True)
class Found:
    """Where a path leads, and a line that tells the model so if that is not what it wrote."""

    parts: Parts
    note: str = ""


def find(files: Workspace, path: str) -> Found:
    """Resolve a path for reading. One that leads nowhere is corrected if exactly one visible path fits it."""
    try:
        parts = files.locate(path)
        os.lstat(files.on_disk(parts))
    except (ToolError, FileNotFoundError):
        matches = {match for steps in _without_root(files, path) for match in _in_any_case(files, steps)}
        if len(matches) != 1:
            raise
        parts = matches.pop()
        return Found(parts, f"\n[Its path in the workspace is {'/'.join(parts) or '.'}]")
    return Found(parts)


def _without_root(files: Workspace, path: str) -> list[list[str]]:
    """The path's steps, whole and with each start taken off that could be a made-up root."""
    steps = [step for step in path.replace("\\", "/").split("/") if step not in ("", ".")]
    if ".." in steps:
        return []
    roots = _USUAL_ROOTS | {_folded(files.root.name)}
    named = next((index + 1 for index, step in enumerate(steps) if _folded(step) in roots), None)
    if path.startswith(("/", "~/")):
        return [steps[cut:] for cut in range(named + 1 if named else max(len(steps), 1))]
    return [steps, steps[1:]] if named == 1 else [steps]


def _in_any_case(files: Workspace, steps: list[str]) -> list[Parts]:
    """The visible paths that are spelled like this but for case. A name that is there as written has no rivals."""
    matches: list[Parts] = [()]
    for step in steps:
        parents, matches = matches, []
        for parent in parents:
            names = []
            with suppress(OSError), files.folder(parent) as folder:
                names = [name for name in os.listdir(folder) if _folded(name) == _folded(step)]
            for name in [step] if step in names else names:
                with suppress(ToolError):
                    matches.append(files.locate("/".join((*parent, name))))
    return [parts for parts in matches if os.path.lexists(files.on_disk(parts))]


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
