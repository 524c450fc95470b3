"""Runs git on a working tree without obeying the tree's own repository, which a worker could have written to."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

_TIMEOUT_SECONDS = 300
# These outrank every .gitattributes, so a file is taken byte for byte and cannot be passed off as binary.
_ATTRIBUTES = "* -text -filter -ident -working-tree-encoding !eol !diff !merge !conflict-marker-size\n"
_IDENTITY = {
    f"GIT_{who}_{what}": value
    for who in ("AUTHOR", "COMMITTER")
    for what, value in (("NAME", "orchestrate"), ("EMAIL", "orchestrate@localhost"))
}
OWN_SETTINGS_ONLY = {"GIT_CONFIG_NOSYSTEM": "1", "GIT_ATTR_NOSYSTEM": "1"} | _IDENTITY


class GitError(Exception):
    """Git is missing, or failed."""


def repository_root(folder: Path) -> Path | None:
    """The top of the working tree that a folder lies in."""
    return next((each for each in (folder, *folder.parents) if os.path.lexists(each / ".git")), None)


def ask_repository(top: Path, *arguments: str) -> str:
    """Read paths, refs or settings of a real repository, by a command that runs nothing and reads no index."""
    env = {name: os.environ[name] for name in ("HOME", "XDG_CONFIG_HOME") if name in os.environ}
    with suppress(GitError):
        return os.fsdecode(run_git(arguments, top, env)).removesuffix("\n")
    return ""


def repository_of(workspace: Path) -> Path | None:
    """The top of the working tree that a workspace belongs to. One that ignores the workspace is not its own."""
    top = repository_root(workspace)
    if top and top != workspace and ask_repository(top, "check-ignore", "--no-index", f"{workspace}/"):
        return None
    return top


def obeyed_by_git(top: Path, workspace: Path) -> list[Path]:
    """The folder of hooks and the included settings that a repository has among the workspace's files."""
    hooks, settings = (ask_repository(top, "rev-parse", "--git-path", name) for name in ("hooks", "config"))
    included = ask_repository(top, "config", "--local", "-z", "--path", "--get-regexp", r"^include(if\..*)?\.path$")
    named = [top / hooks, *((top / settings).parent / each.partition("\n")[2] for each in included.split("\0")[:-1])]
    root, real = workspace.resolve(), [Path(os.path.realpath(path)) for path in named if hooks]
    return [path for path in real if root in path.parents and ".git" not in path.relative_to(root).parts]


def git_version() -> tuple[int, ...]:
    """Empty if git is not installed."""
    return tuple(map(int, re.findall(r"\d+", ask_repository(Path("/"), "version"))[:2]))


def nul_ended(records: Iterable[str]) -> bytes:
    return b"".join(os.fsencode(record) + b"\0" for record in records)


class PrivateGit:
    """A git directory of our own. Configuration is what makes git run programs, and this one reads only its own."""

    def __init__(self, folder: Path, root: Path, index: Path | None = None) -> None:
        self.root, self.directory = root, folder / "git"
        self._index = index or self.directory / "index"
        self._objects, self.excludes = folder / "objects", folder / "excludes"  # which last from run to run
        self.ignore_rules = (f"--exclude-from={self.excludes}", "--exclude-per-directory=.gitignore")

    def reset(self) -> None:
        """Make the directory anew for a run, so that nothing found in its place is obeyed."""
        if os.path.lexists(self.directory):
            shutil.rmtree(self.directory)
        for folder in reversed(self.directory.parents[:3]):  # snapshots hold copies of files that may be private
            folder.mkdir(0o700, parents=True, exist_ok=True)
        (self.directory / "info").mkdir(parents=True)
        (self.directory / "info/attributes").write_text(_ATTRIBUTES)
        self.run("init", "--quiet", "--template=")

    def borrow(self) -> None:
        """Take the repository's ignore lists, and use its objects, so that only what is not committed is stored."""
        shared = ask_repository(self.root, "rev-parse", "--git-common-dir")
        if shared and ask_repository(self.root, "rev-parse", "--show-object-format") == "sha1":
            (self._objects / "info/alternates").write_bytes(os.fsencode(self.root / shared / "objects"))
        personal = ask_repository(self.root, "config", "--path", "core.excludesFile")
        lists = [personal or Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git/ignore")]
        lists += [Path(shared, "info/exclude")] if shared else []
        patterns = [(self.root / each).read_bytes() for each in lists if os.path.isfile(self.root / each)]
        self.excludes.write_bytes(b"\n".join(patterns))

    def tracked(self) -> list[str]:
        """The paths in the repository's own index, or none if it is in a form that needs the repository to read."""
        if index := ask_repository(self.root, "rev-parse", "--git-path", "index"):
            with suppress(GitError):
                return self.paths("ls-files", "-z", index=self.root / index)
        return []

    def paths(self, *arguments: str, index: Path | None = None, tree: Path | None = None) -> list[str]:
        """Run a command that prints NUL-ended paths."""
        return os.fsdecode(self.run(*arguments, index=index, tree=tree)).split("\0")[:-1]

    def run(
        self,
        *arguments: str,
        records: Iterable[str] = (),
        index: Path | None = None,
        tree: Path | None = None,
        fine: int = 0,
    ) -> bytes:
        """Run a command with NUL-ended `records` as its input. `tree` stands in for the working tree.

        An exit status of `fine` is no failure.
        """
        env = {
            "GIT_DIR": str(self.directory),
            "GIT_WORK_TREE": str(tree or self.root),
            "GIT_INDEX_FILE": str(index or self._index),
            "GIT_OBJECT_DIRECTORY": str(self._objects),
        }
        return run_git(arguments, tree or self.root, env | OWN_SETTINGS_ONLY, nul_ended(records), fine)


def run_git(arguments: tuple[str, ...], folder: Path, env: dict[str, str], data: bytes = b"", fine: int = 0) -> bytes:
    # A relative entry of PATH would be looked up in the workspace.
    path = os.pathsep.join(filter(os.path.isabs, os.get_exec_path()))
    if (program := shutil.which("git", path=path)) is None:
        raise GitError("git is not installed")
    try:
        ran = subprocess.run(
            [program, *arguments],
            cwd=folder,
            env=env,
            input=data,
            capture_output=True,
            timeout=_TIMEOUT_SECONDS,
            start_new_session=True,  # away from the terminal and its Ctrl-C
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise GitError(f"git {arguments[0]} failed: {error}") from None
    if ran.returncode not in (0, fine):
        raise GitError(f"git {arguments[0]} failed: {ran.stderr.decode(errors='replace').strip()[:300]}")
    return ran.stdout
