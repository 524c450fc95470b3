"""Decides which roles work in trees of their own."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from budgets.errors import ConfigError
from orchestrator.task.load import Task
from orchestrator.task.schema import WorkTree
from orchestrator.trees.git import git_version
from workers.tools.base import Effect, Tool
from workers.tools.catalog import BUILT_IN

EDITORS = frozenset({"write_file", "edit_file", "shell"})
_OLDEST_GIT = (2, 38)  # for `merge-tree --write-tree`
_TOUCH_FILES = (Effect.READ, Effect.WRITE, Effect.SHELL)


def wants_own_trees(task: Task, repository: Path | None, on_fleet: bool) -> bool:
    """Whether the task's setting and its place allow them. Raises ConfigError if it asks for what it cannot have."""
    obstacles = {
        "the workspace is not in a git repository. Run `git init` there": repository is None,
        "a copy can be mounted only in the sandbox. Remove `sandbox: none`": task.file.sandbox == "none",
        "a fleet's workers share one tree. Run the task on one machine": on_fleet,
    }
    obstacle = next((text for text, holds in obstacles.items() if holds), None)
    if obstacle and task.file.workers.tree is WorkTree.OWN:
        raise ConfigError(f"{task.where('workers', 'tree')}: {obstacle}, or use `tree: shared`.")
    return not obstacle and task.file.workers.tree is not WorkTree.SHARED


def roles_with_own_trees(
    task: Task, by_role: Mapping[str, Sequence[Tool]], agents: Collection[str]
) -> tuple[frozenset[str], str | None]:
    """The roles that can write, or none and a warning if their other tools would not see the copy. Blocks."""
    roles = frozenset(role for role, tools in by_role.items() if role in agents or EDITORS & {t.name for t in tools})
    tools = (tool for role in sorted(roles) for tool in by_role[role] if tool.name not in BUILT_IN)
    outside = next((tool.name for tool in tools if not tool.effects.isdisjoint(_TOUCH_FILES)), None)
    if outside and task.file.workers.tree is None:
        return frozenset(), (
            f"Workers will edit the workspace in place, since the tool {outside} would not see a private copy. "
            "If it needs none of the workspace's files, set `workers.tree: own`. Or else set `shared`."
        )
    if roles and git_version() < _OLDEST_GIT:
        raise ConfigError(
            f"{task.where('workers')}: a private tree for each worker needs git 2.38 or later. "
            "Install that, or set `workers.tree: shared` to edit the workspace in place."
        )
    return roles, None
