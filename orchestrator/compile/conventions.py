"""What an engineer would know before changing a project: its AGENTS.md, and the checks that will judge the work."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from budgets.prompt import Contribution, Layer
from orchestrator.compile.prompts import load_texts
from orchestrator.compile.toolbox import Toolbox
from orchestrator.compile.tree_choice import EDITORS
from orchestrator.task.load import Task
from workers.documents.decoding import Unreadable, decode
from workers.tools.base import ToolError
from workers.tools.scope import ToolScope
from workers.tools.toolchains import project_folders
from workers.tools.workspace import Workspace

NAME = "AGENTS.md"
MOST_BYTES = 32 * 1024  # of one file
MOST_NESTED = 20


def told_to_writers(task: Task, toolbox: Toolbox, agents: Collection[str]) -> dict[str, tuple[Contribution, ...]]:
    """What is added to the prompt of each role that can change files. Blocks."""
    editing = [role for role, tools in toolbox.by_role.items() if any(tool.name in EDITORS for tool in tools)]
    if not (writers := [*editing, *agents]):
        return {}
    return dict.fromkeys(writers, (*_conventions(task, toolbox.scope), *_goal_checks(task, toolbox.scope)))


def _conventions(task: Task, scope: ToolScope) -> list[Contribution]:
    """The AGENTS.md of each folder from the repository's top down to the workspace, and where others lie."""
    folders, texts, parts = project_folders(scope.files.root), load_texts(), []
    project = Workspace(folders[-1], scope.hidden, ())
    given = {(entry.text or "").strip() for entry in task.context if entry.to is None or "workers" in entry.to}
    for depth, folder in reversed([*enumerate(folders)]):
        text = scope.redact(_read(project, folder / NAME, scope.encoding)).strip()
        if text and text not in given:
            name = "../" * depth + NAME
            shown, pointer = f"{texts['conventions']} {name}:\n{text}", f"{texts['conventions']} {name}."
            parts.append(Contribution(f"project: {name}", shown, layer=Layer.CONTEXT, fallback=pointer))
    if nested := _nested(scope.files):
        text = f"{texts['nested-conventions']} {', '.join(nested[:MOST_NESTED])}"
        parts.append(Contribution(f"project: other {NAME}", text, layer=Layer.CONTEXT))
    return parts


def _goal_checks(task: Task, scope: ToolScope) -> list[Contribution]:
    lines = [f"- `{goal.check.strip()}`" for goal in task.file.goals if goal.check]
    text = scope.redact("\n".join([load_texts()["goal-checks"], *lines]))
    return [Contribution("project: checks", text, layer=Layer.CONTEXT, priority=1)] if lines else []


def _read(project: Workspace, path: Path, encoding: str | None) -> str:
    """Confined as a tool's read is, since the file may be a link to anything."""
    with suppress(OSError, ToolError, Unreadable), project.open(project.locate(str(path))) as file:
        text = decode(file.read(MOST_BYTES), NAME, encoding)
        return text.rpartition("\n")[0] + "\n[The file has more.]" if file.read(1) else text
    return ""


def _nested(files: Workspace) -> list[str]:
    found = (path.relative_to(files.root) for step in ("*", "*/*") for path in files.root.glob(f"{step}/{NAME}"))
    own = (path for path in found if path.parts[0][0] != "." and "node_modules" not in path.parts)
    return sorted(str(path) for path in own if str(path).isprintable())
