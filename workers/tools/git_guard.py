"""Shows the user's repositories in a shared tree's sandbox, so that git works and nothing can be planted in them."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

# All that configures git or holds its programs. A missing one could be made, so it gets a harmless stand-in for as
# long as a command runs: a file with these bytes, or for None a folder.
_SETTINGS: dict[str, bytes | None] = {
    "config": b"",
    "config.worktree": b"",
    "commondir": b"./\n",  # which could name another folder, with other settings
    "gitdir": b"",
    **dict.fromkeys(("hooks", "info", "modules", "worktrees", "remotes", "branches", "objects/info")),
}
_SETTINGS_OF_WORKTREE = ("config.worktree", "commondir", "gitdir", "modules")


class GitFolders(NamedTuple):
    """Where a working tree's repository is. The two differ for a linked worktree."""

    own: Path
    common: Path


def git_folders(top: Path) -> GitFolders | None:
    """Follow a working tree's `.git`, without running git. A folder that a file names must name the tree in turn."""
    own = top / ".git"
    with suppress(OSError, ValueError):
        if own.is_file():
            own = (top / _text(own).removeprefix("gitdir: ")).resolve()
            named = re.findall(r'(?m)^\s*worktree = "?(.*?)"?$', _text(own / "config") + _text(own / "config.worktree"))
            if top not in [(own / _text(own / "gitdir")).resolve().parent, *((own / n).resolve() for n in named)]:
                return None
        own = own.resolve()
        common = (own / _text(own / "commondir")).resolve()
        if common in (own, own.parent.parent) and (own / "HEAD").exists() and (common / "objects").is_dir():
            return GitFolders(own, common)
    return None


def _text(file: Path) -> str:
    return os.fsdecode(file.read_bytes()).strip() if file.is_file() else ""


@dataclass
class GitGuard:
    """What the sandbox must mount of some repositories."""

    writable: list[Path] = field(default_factory=list)
    read_only: list[Path] = field(default_factory=list)
    stand_ins: dict[Path, bytes | None] = field(default_factory=dict)


def guard_repositories(root: Path, tops: Iterable[Path], may_commit: bool) -> GitGuard:
    """`tops` are the working trees around and in the workspace `root`, outermost first."""
    guard, within = GitGuard(), [root]
    for top in tops:
        if (top / ".git").is_file() and not (top / ".git").is_symlink():
            guard.read_only.append(top / ".git")
        if (folders := git_folders(top)) is None:
            continue
        if root.is_relative_to(top):
            within.append(folders.common)
        elif not any(map(folders.common.is_relative_to, within)):
            continue
        settings = {folders.own / name: _SETTINGS[name] for name in _SETTINGS_OF_WORKTREE}
        settings |= {folders.common / name: stand_in for name, stand_in in _SETTINGS.items() if name != "gitdir"}
        if folders.own == folders.common:
            del settings[folders.own / "gitdir"]
        # Seen from a subfolder, all other files look deleted, and a commit would say so. A link cannot be covered.
        if may_commit and top.is_relative_to(root) and not any(map(os.path.islink, settings)):
            guard.writable += [*folders, folders.common / "objects"]
            guard.read_only += settings
            guard.stand_ins |= settings
        else:
            guard.read_only += folders
    return guard
