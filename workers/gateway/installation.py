"""Finds the files that an installed program needs, so that the sandbox can show those and little else."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from workers.tools.sandbox import PROGRAM_FOLDERS
from workers.tools.toolchains import pieces_of

_LONGEST_SHEBANG = 256


def installed_paths(program: Path, search_path: str) -> list[Path]:
    """The program, its npm packages or virtual environment, and its interpreter. Never `/` or the home folder."""
    home, paths = Path.home(), dict.fromkeys(_paths(program, search_path, set()))
    wanted = [path for path in paths if path.exists() and not home.is_relative_to(path)]
    outside = [path for path in wanted if not any(path.is_relative_to(folder) for folder in PROGRAM_FOLDERS)]
    return [path for path in outside if not any(other in path.parents for other in outside)]


def _paths(program: Path, search_path: str, seen: set[Path]) -> Iterator[Path]:
    if program in seen:
        return
    seen.add(program)
    yield from (program, *_package_of(program))
    if program.is_symlink():
        yield from _paths(Path(os.path.abspath(program.parent / os.readlink(program))), search_path, seen)
    elif interpreter := _interpreter(program, search_path):
        yield from _paths(interpreter, search_path, seen)


def _package_of(program: Path) -> list[Path]:
    """What the program was installed with, less the configuration, which can hold tokens."""
    if modules := [folder for folder in program.parents if folder.name == "node_modules"]:
        return modules[-1:]
    prefix = program.parent.parent
    is_python = program.name.startswith("python") and any(prefix.glob("lib/python3*/os.py"))
    is_installed = program.parent.name == "bin" and (is_python or (prefix / "pyvenv.cfg").exists())
    return pieces_of(prefix, Path.home()) if is_installed else []


def _interpreter(script: Path, search_path: str) -> Path | None:
    try:
        with script.open("rb") as file:
            first_line = file.readline(_LONGEST_SHEBANG)
    except OSError:
        return None
    words = [word for word in os.fsdecode(first_line[2:]).split() if not word.startswith("-")]
    if not (first_line.startswith(b"#!") and words):
        return None
    found = shutil.which(words[1], path=search_path) if Path(words[0]).name == "env" and words[1:] else words[0]
    return Path(found) if found else None
