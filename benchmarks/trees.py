"""Times a private tree's life in a made-up repository, and measures its disk.

python benchmarks/trees.py [NUMBER OF FILES ...]
"""

from __future__ import annotations

import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from orchestrator.trees.copies import TreeCopy
from orchestrator.trees.own_trees import OwnTrees
from workers.tools.workspace import Workspace

FILE_BYTES, FILES_A_FOLDER, FILES_CHANGED = 4000, 50, 10


def name_of(number: int) -> str:
    return f"package{number // FILES_A_FOLDER}/module{number}.py"


def make_repository(root: Path, files: int) -> None:
    generator = random.Random(1)
    for number in range(files):
        (path := root / name_of(number)).parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(f"x = 0x{generator.randbytes(16).hex()} \n" for _ in range(FILE_BYTES // 40)))
    identity = ("-c", "user.name=a", "-c", "user.email=a@example.com", "-c", "gc.auto=0")
    for command in ("init", "add .", "commit -m Start", "repack -ad"):
        subprocess.run(["git", *identity, *command.split()], cwd=root, check=True, capture_output=True)


def megabytes(folder: Path) -> str:
    return f"{int(subprocess.check_output(['du', '-sk', folder]).split()[0]) * 1024 / 1e6:,.1f} MB"


@contextmanager
def timed(step: str) -> Iterator[None]:
    started = time.perf_counter()
    yield
    print(f"  {step:<45}{time.perf_counter() - started:6.1f} s", flush=True)


def change_and_land(trees: OwnTrees, copy: TreeCopy, first: int) -> None:
    for number in range(first, first + FILES_CHANGED):
        (copy.folder / name_of(number)).write_text("changed = True\n")
    assert not trees.collect(copy) and not trees.merge(copy) and trees.land(copy, "", only_as_merged=False)
    trees.take_back(copy)


def measure(folder: Path, files: int) -> None:
    make_repository(root := folder / "workspace", files)
    print(f"{files:,} files")
    trees = OwnTrees(Workspace(root, (), ()), root, state := folder / "state/changes/task")
    with timed("The first copy"):
        trees.begin()
        first = trees.lend("i1", (), in_mid_run=False, with_git=True)
    with timed("Another copy"):
        second = trees.lend("i2", (), in_mid_run=False, with_git=True)
    print(f"  {'Disk of a copy':<45}{megabytes(second.folder.parent)}")
    with timed(f"Landing {FILES_CHANGED} files"):
        change_and_land(trees, first, 0)
    with timed("Landing them after another intent has landed"):
        change_and_land(trees, second, FILES_CHANGED)
    with timed("Reusing a copy"):
        third = trees.lend("i3", (), in_mid_run=False, with_git=True)
    trees.take_back(third)
    with timed("The wait at the end"):
        trees.end()
    with timed("Deleting two copies, in the background"):
        while any(state.glob("trash-*")):
            time.sleep(0.1)
    print(f"  {'Disk that is kept':<45}{megabytes(state)}")
    assert (root / name_of(FILES_CHANGED)).read_text() == "changed = True\n"


if __name__ == "__main__":
    for count in map(int, sys.argv[1:] or (5000, 50_000)):
        with tempfile.TemporaryDirectory() as scratch:
            measure(Path(scratch).resolve(), count)
