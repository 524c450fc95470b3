"""Tells what a worker has done with git, from the files of its repository. Git is never run in that."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from orchestrator.trees.git import GitError, PrivateGit
from workers.tools.base import ToolError
from workers.tools.workspace import Workspace

_MOST_BYTES = 256 * 1024**2


class WorkerGit:
    """The repository at the top of a copy. `scratch` is a file that the worker cannot reach. Its methods block."""

    def __init__(self, git: PrivateGit, scratch: Path) -> None:
        self._git, self._scratch = git, scratch

    def forced(self) -> list[str]:
        """The files that are staged though they are ignored, as after `git add -f` or `git mv`."""
        return self._staged("--cached", "--ignored", *self._git.ignore_rules)

    def is_used(self) -> bool:
        """Whether it may have work that the files lack, in a stash or on a branch."""
        return any(action for _, _, action in self._moves())

    def may_have_conflicted(self) -> bool:
        actions = {action for _, _, action in self._moves()}
        return bool(
            actions - {"", "commit", "checkout"} or self._staged("--unmerged") or self._staged("--resolve-undo")
        )

    def has_left_its_start(self) -> bool:
        """Whether a reset or a checkout has put HEAD on a commit that does not come from the first that it had."""
        moves = self._moves()
        descendants = {new for _, new, _ in moves[:1]}
        for old, new, action in moves:
            if old in descendants and action not in ("reset", "checkout"):
                descendants.add(new)
        return bool(moves) and moves[-1][1] not in descendants

    def _moves(self) -> list[tuple[str, str, str]]:
        """HEAD's log: from where, to where, and by which command. Our own entry names none."""
        lines = (line.partition("\t") for line in self._read("logs", "HEAD").decode(errors="replace").split("\n"))
        return [(ids[0], ids[1], text.partition(":")[0]) for start, _, text in lines if (ids := start.split())[1:]]

    def _staged(self, *options: str) -> list[str]:
        if index := self._read("index"):
            self._scratch.write_bytes(index)
            with suppress(GitError):
                return self._git.paths("ls-files", "-z", *options, index=self._scratch)
        return []

    def _read(self, *parts: str) -> bytes:
        with suppress(OSError, ToolError), Workspace(self._git.root, (), ()).open((".git", *parts)) as file:
            return file.read(_MOST_BYTES)
        return b""
