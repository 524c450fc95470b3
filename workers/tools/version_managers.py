"""Finds the programs behind pyenv's and nodenv's shims, which do not work without the rest of the home folder."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

_VERSION_FILES = {"pyenv": ".python-version", "nodenv": ".node-version"}
_MOST_BYTES = 64 * 1024


def behind_shims(folder: str, workspace: Path, env: Mapping[str, str]) -> list[str]:
    """The folders that stand for one of PATH in this workspace: itself, or those of the versions that it selects."""
    root = Path(folder).parent
    if Path(folder).name != "shims":
        return [folder]
    for manager, file in _VERSION_FILES.items():
        if manager in root.name or env.get(f"{manager.upper()}_ROOT") == str(root):
            files = [*(each / file for each in (workspace, *workspace.parents)), root / "version"]
            text = env.get(f"{manager.upper()}_VERSION") or next(filter(None, map(small_text, files)), "")
            names = re.findall(r"[^\s:]+", re.sub(r"#.*", "", text))
            return [str(version / "bin") for name in names if (version := _installed(root / "versions", name))]
    return []


def small_text(path: Path) -> str:
    """The start of a regular file, or nothing."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return os.fsdecode(file.read(_MOST_BYTES))
    return ""


def _installed(versions: Path, name: str) -> Path | None:
    """The version of that name, or else the latest that it begins: 3.12 stands for 3.12.4."""
    installed = {path.name: path for path in versions.glob("*")}
    later = [each for each in installed if re.fullmatch(rf"{re.escape(name)}(\.\d+)+", each)]
    latest = max(later, key=lambda each: [*map(int, re.findall(r"\d+", each))], default="")
    return installed.get(name) or installed.get(latest)
