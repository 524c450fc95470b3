"""Decides which tools each role has, and opens them."""

from __future__ import annotations

import re
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from budgets.errors import ConfigError
from budgets.ledger import DEFAULT_ROLE
from orchestrator.compile.agents import agent_settings
from orchestrator.compile.tree_choice import EDITORS, roles_with_own_trees, wants_own_trees
from orchestrator.options import Options
from orchestrator.task.load import Task
from orchestrator.task.problems import suggest
from orchestrator.task.schema import TaskFile
from orchestrator.trees.git import obeyed_by_git, repository_of
from workers.documents.decoding import Warn
from workers.models.base import Model
from workers.models.connect import model_secrets
from workers.runtime.redaction import SHORTEST_SECRET
from workers.tools.base import Tool
from workers.tools.catalog import DEFAULT_TOOLS, declared_names, open_tools
from workers.tools.scope import ToolScope
from workers.tools.toolchains import find_toolchains

# Under the vaguer names only a long value counts: a password such as "postgres" is also a word of ordinary text.
_KEY_VARIABLE = re.compile(r"(?i)\w*API_?KEY=[^/\s]\S*|\w*(KEY|TOKEN|SECRET|PASSWORD)(_BEDROCK)?=[^/\s]\S{19,}")


@dataclass(frozen=True)
class Toolbox:
    """A Toolbox holds a task's open tools, by role."""

    scope: ToolScope
    by_role: Mapping[str, Sequence[Tool]]
    needs_approval: frozenset[str]
    shares_tree: bool  # several workers run at once, and some can change the workspace's files
    own_trees: frozenset[str] = frozenset()  # the roles whose intents each work in a private copy

    @cached_property
    def scope_of_checks(self) -> ToolScope:
        """A goal's check runs what workers wrote, in the workspace itself. It may commit only where they may."""
        return replace(self.scope, may_commit=False) if self.own_trees else self.scope

    @property
    def tools(self) -> list[Tool]:
        return [tool for of_role in self.by_role.values() for tool in of_role]


@asynccontextmanager
async def open_toolbox(
    task: Task, models: Mapping[str, Model], options: Options, private: Sequence[Path], notify: Warn
) -> AsyncIterator[Toolbox]:
    """Open every role's tools until the block ends. `private` names the database's files, which tools cannot see."""
    file = task.file
    keys = model_secrets(models.values(), task.env) | _keys_in(task.env)
    repository = await options.threads.run(repository_of, task.workspace)
    private_trees = wants_own_trees(task, repository, bool(options.temporal))
    obeyed = await options.threads.run(obeyed_by_git, repository, task.workspace) if repository else []
    scope = ToolScope(
        workspace=task.workspace,
        folder=task.folder,
        hidden=(*private, task.folder / ".env", *(path for path in obeyed if not path.exists())),
        read_only=(*filter(None, [task.path]), *obeyed),
        env=task.env,
        secrets=tuple(sorted((key for key in keys if len(key) >= SHORTEST_SECRET), key=len, reverse=True)),
        sandbox=file.sandbox,
        shell=file.shell,
        http=file.http,
        mcp_servers=file.mcp_servers,
        settings=file.tools,
        functions=options.tools,
        notify=notify,
        encoding=file.encoding,
        repository=repository,
        is_editable=not EDITORS.isdisjoint(_listed(file)),
        toolchains=await options.threads.run(find_toolchains, task.workspace, task.env, file.sandbox != "none"),
    )
    names = _names_by_role(task, models, scope)
    names.update((role, []) for role in agent_settings(file))  # an outside agent brings its own
    wanted = list(dict.fromkeys(name for listed in names.values() for name in listed))
    async with open_tools(wanted, scope, _places(task)) as opened:
        by_role = {
            role: list({tool.name: tool for name in listed for tool in opened[name]}.values())
            for role, listed in names.items()
        }
        by_name = {tool.name: (tool,) for tools in opened.values() for tool in tools} | dict(opened)
        for index, name in enumerate(file.approve):
            if not by_name.get(name):
                hint = suggest(name, [known for known, tools in by_name.items() if tools], "tools")
                raise ConfigError(f"{task.where('approve', index)}: no worker has a tool {name!r} to approve. {hint}")
        needs_approval = frozenset(tool.name for name in file.approve for tool in by_name[name])
        own_trees = frozenset[str]()
        if private_trees:
            own_trees, warning = await options.threads.run(roles_with_own_trees, task, by_role, agent_settings(file))
            if warning:
                notify(warning)
        shares_tree = not own_trees and _several_at_once(file) and not EDITORS.isdisjoint(by_name)
        yield Toolbox(scope, by_role, needs_approval, shares_tree, own_trees)


def _keys_in(env: Mapping[str, str]) -> set[str]:
    """The keys that the task does not use, which a file or an outside agent may show all the same."""
    return {value.strip() for name, value in env.items() if _KEY_VARIABLE.fullmatch(f"{name}={value.strip()}")}


def _several_at_once(file: TaskFile) -> bool:
    one_intent = len(file.intents) == 1 and not (file.intents[0].for_each or file.intents[0].split)
    return file.workers.concurrency > 1 and not (file.planner == "none" and one_intent)


def _named(tools: list[str] | str | None) -> list[str]:
    return tools if isinstance(tools, list) else []


def _listed(file: TaskFile) -> set[str]:
    return {name for tools in (file.workers.tools, *(r.tools for r in file.roles.values())) for name in _named(tools)}


def _places(task: Task) -> dict[str, str]:
    """Where each tool is defined, or else listed."""
    file = task.file
    lists: dict[tuple[str, ...], list[str]] = {("roles", name): _named(role.tools) for name, role in file.roles.items()}
    lists[("workers",)] = _named(file.workers.tools)
    places = {name: task.where(*keys, "tools", n) for keys, names in lists.items() for n, name in enumerate(names)}
    return places | {name: task.where("tools", name) for name, settings in file.tools.items() if settings.function}


def _names_by_role(task: Task, models: Mapping[str, Model], scope: ToolScope) -> dict[str, list[str]]:
    file = task.file
    listed = _listed(file)
    listed |= {server for server, settings in file.mcp_servers.items() if not listed.isdisjoint(settings.tools)}
    unlisted = [name for name in declared_names(scope) if name not in listed]

    def inherited(role: str) -> list[str]:
        if file.workers.tools is None:
            return [*(DEFAULT_TOOLS if models[role].tools else ()), *unlisted]
        if file.workers.tools == "none":
            return []
        # Passing a function names it, so it is not left out for want of a line in the file.
        return [*file.workers.tools, *(name for name in unlisted if name not in file.tools | file.mcp_servers)]

    names = {DEFAULT_ROLE: inherited(DEFAULT_ROLE)}
    return names | {
        name: inherited(name) if role.tools is None else _named(role.tools) for name, role in file.roles.items()
    }
