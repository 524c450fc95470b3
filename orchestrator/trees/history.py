"""Gives a copy a repository of its own, with the user's history and none of the user's hooks or settings."""

from __future__ import annotations

import os
import shutil
from collections.abc import Collection, Iterable
from pathlib import Path

from orchestrator.trees.git import OWN_SETTINGS_ONLY, ask_repository, nul_ended, run_git
from orchestrator.trees.merging import Blob, read_differences
from workers.tools.git_guard import git_folders

_CARRIED_OVER = r"^core\.(autocrlf|eol)$"  # without which files would look modified
_SUBMODULE = "160000"
_MESSAGE = "Uncommitted work in the workspace"


def make_repository(
    original: Path, copy: Path, files: Collection[str], nested: Collection[str], excludes: bytes, objects_at: Path
) -> tuple[dict[Path, list[str]], dict[str, Blob]]:
    """Make `copy`/.git, with `files` committed so that no `git checkout` or `git clean` undoes the user's work.

    `nested` are the folders that have their own already. Returns the mounts that show the history in the sandbox, at
    `objects_at`, and what the user's HEAD has in place of each file that is not committed. Git is never run in this
    repository again outside the sandbox, since a worker can configure it.
    """
    own, folders = copy / ".git", git_folders(original)

    def git(*arguments: str, records: Iterable[str] = ()) -> str:
        env = OWN_SETTINGS_ONLY | {"GIT_DIR": str(own), "GIT_WORK_TREE": str(copy)}
        return os.fsdecode(run_git(arguments, copy, env, nul_ended(records)))

    def ask(*arguments: str) -> str:
        return ask_repository(original, *arguments) if folders else ""

    hashes = ask("rev-parse", "--show-object-format") or "sha1"
    run_git(("init", "--quiet", "--template=", f"--object-format={hashes}"), copy, OWN_SETTINGS_ONLY)
    settings = [
        line.removeprefix("core.").replace(" ", " = ", 1)
        for line in ask("config", "--get-regexp", _CARRIED_OVER).splitlines()
    ]
    with (own / "config").open("a") as config:
        config.write("\n".join(["[core]", *settings, "[gc]", "auto = 0", ""]))
    (own / "info").mkdir()
    (own / "info/exclude").write_bytes(excludes)
    alternates, head = own / "objects/info/alternates", ask("rev-parse", "--quiet", "--verify", "HEAD")
    if folders:
        alternates.write_bytes(os.fsencode(folders.common / "objects"))
        refs = ask("for-each-ref", "--format=%(objectname) %(refname)", "refs/heads", "refs/tags", "refs/remotes")
        (own / "packed-refs").write_bytes(os.fsencode(refs and f"{refs}\n"))
        if (folders.common / "shallow").is_file():
            shutil.copyfile(folders.common / "shallow", own / "shallow")
    if (branch := ask("symbolic-ref", "--quiet", "HEAD")) or head:
        (own / "HEAD").write_bytes(os.fsencode(f"ref: {branch}\n" if branch else f"{head}\n"))

    git("read-tree", head or "--empty")
    entries = (entry.split("\t", 1) for entry in git("ls-files", "--stage", "-z").split("\0")[:-1])
    absent = [path for _, path in entries if path not in files and path not in nested]
    # What the user still has is not deleted. It is outside the workspace, hidden, too large, or a bare submodule.
    unseen = {path for path in absent if os.path.islink(original / path) or _is_file_or_empty(original / path)}
    git("update-index", "--force-remove", "-z", "--stdin", records=set(absent) - unseen)
    git("update-index", "--skip-worktree", "-z", "--stdin", records=unseen)
    git("update-index", "--add", "--replace", "-z", "--stdin", records=[*sorted(files), *nested])
    tree = git("write-tree").strip()
    changes = read_differences(git("diff-tree", "-r", "-z", head, tree).split("\0")[:-1]) if head else {}
    committed = {path: old for path, (old, new) in changes.items() if _SUBMODULE not in (old.mode, new.mode)}
    if changes or not head:
        git("update-ref", "HEAD", git("commit-tree", "-m", _MESSAGE, *(("-p", head) if head else ()), tree).strip())
    if not folders:
        return {}, {}
    alternates.write_bytes(os.fsencode(objects_at))
    shown = {objects_at: folders.common / "objects"} | {path: path for path in _alternates(folders.common / "objects")}
    mounts = {place: ["--ro-bind", str(path), str(place)] for place, path in shown.items()}
    return mounts, committed if hashes == "sha1" else {}  # our own store can borrow no others


def _is_file_or_empty(path: Path) -> bool:
    return os.path.isfile(path) or (os.path.isdir(path) and (os.path.lexists(path / ".git") or not os.listdir(path)))


def _alternates(objects: Path) -> list[Path]:
    """Where a clone that was made with --reference or --shared has the rest of its objects."""
    listing = objects / "info/alternates"
    named = [Path(line) for line in os.fsdecode(listing.read_bytes()).splitlines()] if listing.is_file() else []
    return [path for path in named if path.is_absolute() and path.resolve().name == "objects" and path.is_dir()]
