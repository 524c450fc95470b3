"""The task file's keys."""

from __future__ import annotations

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from workers.models.settings import ModelSettings
from workers.tools.base import Effect
from workers.tools.settings import HttpSettings, McpServerSettings, ShellSettings, ToolSettings


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, populate_by_name=True)


class Limits(Section):
    """Caps as written: None says nothing, and 0 is unlimited."""

    tokens: int | None = None
    turns: int | None = None
    usd: float | None = None
    seconds: float | None = None


class Amounts(Section):
    tokens: int | None = None
    turns: int | None = None
    usd: float | None = None


class BudgetSection(Section):
    task: Limits = Limits()
    intent: Limits = Limits()
    reserve: Amounts = Amounts()
    estimate: Amounts = Amounts()
    pool: str | None = None


class GoalSection(Section):
    text: str
    check: str | None = None  # a shell command; exit status 0 proves the goal
    timeout: float = 600


class PlannerSection(Section):
    model: ModelSettings | None = None
    instructions: str = ""


class RoleSection(Section):
    """What a role leaves unset, it takes from `workers`."""

    description: str = ""
    model: ModelSettings | None = None
    instructions: str | None = None
    tools: list[str] | None = None
    max_turns: int | None = None
    budget: Limits = Limits()


class WorkersSection(Section):
    model: ModelSettings | None = None
    instructions: str = ""
    concurrency: int = 8
    max_turns: int = 40
    tools: list[str] | None = None  # None: read_file, list_files and search_files
    context: Literal["auto", "keep", "mask"] = "auto"


class ContextSection(Section):
    """Exactly one of `text` and `file`."""

    id: str | None = None
    text: str | None = None
    file: str | None = None  # a path or a glob, relative to the task file
    fallback: str | None = None
    priority: int = 0
    pinned: bool = False
    to: list[str] | None = None  # "planner", "workers" or role names; None is everyone


class IntentSection(Section):
    description: str
    name: str | None = None
    for_each: str | None = None
    priority: int = 0
    depends_on: list[str] = []
    role: str | None = None
    output_schema: dict[str, Any] | None = None


class TaskFile(Section):
    goal: str
    goals: list[GoalSection] = []
    workspace: str | None = None
    model: ModelSettings | None = None
    planner: PlannerSection | Literal["none"] = PlannerSection()
    workers: WorkersSection = WorkersSection()
    roles: dict[str, RoleSection] = {}
    budget: BudgetSection = BudgetSection()
    intents: list[IntentSection] = []
    context: list[ContextSection] = []
    prompt_share: float | None = None
    output_schema: dict[str, Any] | None = None
    effects: list[Effect] | None = None  # None grants what the named tools need
    tools: dict[str, ToolSettings] = {}
    approve: list[str] = []
    sandbox: Literal["bubblewrap", "none"] = "bubblewrap"
    shell: ShellSettings = ShellSettings()
    http: HttpSettings = HttpSettings()
    mcp_servers: dict[str, McpServerSettings] = Field({}, alias="mcpServers")
