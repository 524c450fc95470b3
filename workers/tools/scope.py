"""The settings and paths that tools are built from."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import trio

from budgets.errors import ConfigError
from workers.runtime.redaction import redact
from workers.tools.settings import HttpSettings, McpServerSettings, ShellSettings, ToolSettings
from workers.tools.toolchains import Toolchains
from workers.tools.workspace import Workspace
from workers.tools.workspace_copy import current_copy
from workers.tools.writers import Writers

VARIABLE = re.compile(r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}")
_MOST_WARNINGS = 10


@dataclass(frozen=True)
class ToolScope:
    """A ToolScope holds everything that one task's tools may know and reach."""

    workspace: Path
    folder: Path = field(default_factory=Path.cwd)  # the task file's
    hidden: tuple[Path, ...] = ()  # no tool may see or change these; they need not exist yet
    read_only: tuple[Path, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    secrets: tuple[str, ...] = field(default=(), repr=False)
    sandbox: Literal["bubblewrap", "none"] = "bubblewrap"
    shell: ShellSettings = field(default_factory=ShellSettings)
    http: HttpSettings = field(default_factory=HttpSettings)
    mcp_servers: Mapping[str, McpServerSettings] = field(default_factory=dict)
    settings: Mapping[str, ToolSettings] = field(default_factory=dict)
    functions: Sequence[Callable[..., Any]] = ()
    notify: Callable[[str], None] = lambda warning: None
    encoding: str | None = None  # of the workspace's text that is not Unicode
    is_editable: bool = False  # some worker can change the workspace's files
    toolchains: Toolchains = field(default_factory=Toolchains)
    repository: Path | None = None  # the top of the working tree that the workspace belongs to
    may_commit: bool = True  # whether a command in the workspace itself may commit to the user's repository
    writers: Writers = field(default_factory=Writers, init=False, repr=False)
    _warned: set[str] = field(default_factory=set, init=False, repr=False)

    @property
    def files(self) -> Workspace:
        """The workspace as the calling worker has it: its own copy, if it has one."""
        copy = current_copy.get()
        return copy.view_of(self.shared_files) if copy else self.shared_files

    @cached_property
    def shared_files(self) -> Workspace:
        # What the shell may not change, the file tools may not either. A mount around the workspace locks nothing.
        root = self.workspace.resolve()
        locked = [path for path in self.mounts if Path(os.path.realpath(path)).is_relative_to(root)]
        return Workspace(self.workspace, self.hidden, (*self.read_only, *locked, *self.toolchains.in_workspace))

    @cached_property
    def mounts(self) -> list[Path]:
        """shell.mounts as absolute paths, spelled as the user did."""
        entries = (os.path.expanduser(self.expand(entry, "shell.mounts")) for entry in self.shell.mounts)
        return [Path(os.path.abspath(self.folder / entry)) for entry in entries]

    def expand(self, text: str, place: str) -> str:
        """Replace ${VAR} and ${VAR:-default}. `place` is the task file's key, for the error."""

        def value(match: re.Match[str]) -> str:
            name, default = match.groups()
            if default is not None:
                return self.env.get(name) or default
            if name not in self.env:
                raise ConfigError(f"{place} uses ${{{name}}}, which is not set. Set it, or put it in .env.")
            return self.env[name]

        return VARIABLE.sub(value, text)

    def warn_once(self, warning: str) -> None:
        """Notify the user, from the event loop or one of its threads. After a few warnings the rest are dropped."""
        if warning in self._warned or len(self._warned) >= _MOST_WARNINGS:
            return
        self._warned.add(warning)
        if trio.lowlevel.in_trio_run():
            self.notify(warning)
        else:
            trio.from_thread.run_sync(self.notify, warning)

    def redact(self, text: str, also: Iterable[str] = ()) -> str:
        return redact(text, (*self.secrets, *also))
