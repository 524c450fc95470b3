"""The task file's keys. After a change here, run `python -m orchestrator.task.json_schema`."""

from __future__ import annotations

from enum import StrEnum
from typing import Annotated, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    JsonValue,
    StrictBool,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)

from orchestrator.task.fields import (
    FilledText,
    MaxTurns,
    Name,
    Names,
    OrText,
    OutputSchema,
    Paths,
    PathText,
    Priority,
    RoleName,
    Share,
    Timeout,
    ToolNames,
    WrittenSeconds,
    WrittenTokens,
    WrittenTurns,
    WrittenUsd,
    text_means,
)
from workers.documents.decoding import EncodingName
from workers.gateway.settings import AgentSettings
from workers.models.settings import ModelSettings, SingleModelSettings
from workers.tools.base import Effect
from workers.tools.settings import HttpSettings, McpServerSettings, ShellSettings, ToolSettings

MAX_INTENTS = 100_000
DEFAULT_AGREEMENT = 0.95


class WorkTree(StrEnum):
    """Where workers change files."""

    OWN = "own"
    SHARED = "shared"


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, populate_by_name=True)


class Limits(Section):
    """Caps as written: a key that is left out says nothing, and 0 is unlimited."""

    tokens: WrittenTokens | None = Field(default=None, description="Input plus output, such as 200k.")
    turns: WrittenTurns | None = Field(default=None, description="Requests to a model, failed attempts included.")
    usd: WrittenUsd | None = Field(default=None, description="Dollars, such as 2.50.")
    seconds: WrittenSeconds | None = Field(default=None, description="A deadline, such as 600 or 10m.")


class Amounts(Section):
    tokens: WrittenTokens | None = Field(default=None, description="Input plus output, such as 2k.")
    turns: WrittenTurns | None = Field(default=None, description="Requests to a model.")
    usd: WrittenUsd | None = Field(default=None, description="Dollars, such as 0.05.")


class Reserve(Amounts):
    seconds: WrittenSeconds | None = Field(
        default=None, description="Time kept for write-backs and the answer, such as 2m."
    )


class BudgetSection(Section):
    task: Limits = Field(default=Limits(), description="The cap on the whole task, planner included.")
    intent: Limits = Field(default=Limits(), description="The cap on each worker run.")
    reserve: Reserve = Field(default=Reserve(), description="Replaces the floors of the wrap-up reserve.")
    estimate: Amounts = Field(default=Amounts(), description="Replaces the first estimate of one worker run.")
    pool: Name | None = Field(default=None, description="A shared budget, made by `orchestrate pool set`.")


class GoalSection(Section):
    text: FilledText = Field(description="What must be true at the end.")
    check: FilledText | None = Field(default=None, description="A shell command; exit status 0 proves the goal.")
    timeout: Timeout = Field(default=600, description="Seconds that the check may take.")


class PlannerSection(Section):
    model: ModelSettings | None = Field(default=None, description="The planner's model, if not the task's.")
    instructions: str = Field(default="", description="Added to the planner's prompt.")


class RoleSection(Section):
    """A named kind of worker. What it leaves unset, it takes from `workers`."""

    description: str = Field(default="", description="Tells the planner when to pick this role.")
    model: ModelSettings | None = Field(default=None, description="This role's model.")
    instructions: str | None = Field(default=None, description="Added to this role's prompt.")
    tools: ToolNames | None = Field(default=None, description="This role's tools, or `none`.")
    agent: AgentSettings | None = Field(default=None, description="An outside program to play this role, or `none`.")
    max_turns: MaxTurns | None = Field(default=None, description="The most turns of one run.")
    budget: Limits = Field(default=Limits(), description="The cap on each run of this role.")


class WorkersSection(Section):
    model: ModelSettings | None = Field(default=None, description="The workers' model, if not the task's.")
    instructions: str = Field(default="", description="Added to each worker's prompt.")
    concurrency: int = Field(default=8, ge=1, le=10_000, description="The most workers that run at once.")
    max_turns: MaxTurns = Field(default=40, description="The most turns of one run; the last is a write-back.")
    tools: ToolNames | None = Field(
        default=None, description="The workers' tools, or `none`. Default: read_file, list_files and search_files."
    )
    agent: AgentSettings | None = Field(
        default=None, description="An outside program to be the worker: a recipe such as codex, or a command."
    )
    tree: WorkTree | None = Field(
        default=None,
        description="`own`: each intent that can write works in a private copy, and only finished work lands. "
        "`shared`: all edit the workspace. Default: `own` in a git repository, in the sandbox.",
    )
    context: Literal["auto", "keep", "mask"] = Field(
        default="auto", description="Whether old tool results are masked to save money."
    )


class ContextSection(Section):
    """A text or a file to add to the prompts. It has exactly one of `text` and `file`."""

    id: Name | None = Field(default=None, description="Names the entry in `orchestrate check` and in receipts.")
    text: FilledText | None = Field(default=None, description="The text itself.")
    file: PathText | None = Field(default=None, description="A path or a glob, relative to the task file.")
    fallback: str | None = Field(default=None, description="A shorter text, for when the full one does not fit.")
    priority: Priority = Field(default=0, description="Higher is kept longer when the prompt is too large.")
    pinned: bool = Field(default=False, description="Never dropped.")
    to: Names | None = Field(default=None, description="planner, workers or role names. Default: everyone.")

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if (self.text is None) == (self.file is None):
            raise ValueError("needs exactly one of `text` and `file`")
        return self


class TableSection(Section):
    """How to read a table, where that cannot be told from the file."""

    header: StrictBool | Annotated[int, Field(ge=1, le=10_000)] | None = Field(
        default=None, description="false for a table with no header, or else the header's line."
    )
    sheet: Name | None = Field(default=None, description="The sheet of a workbook.")
    delimiter: str | None = Field(default=None, description="One character, `tab`, or `none` for one cell a line.")

    @field_validator("delimiter")
    @classmethod
    def _is_a_delimiter(cls, value: str | None) -> str | None:
        if value is not None and value not in ("tab", "none") and (len(value) != 1 or value in '"\\\r\n'):
            raise ValueError("must be one character such as ';', or `tab`, or `none`")
        return value


class CheaperSection(Section):
    """A model that is tried first, and keeps the rows that it is sure of."""

    model: SingleModelSettings = Field(description="The cheap model, as provider:name or in full.")
    agreement: Annotated[Share, Field(gt=0, lt=1)] = Field(
        default=DEFAULT_AGREEMENT,
        description="With 90% confidence, at least this share of the results are what the task's own model would give.",
    )
    fields: Names = Field(default=[], description="The fields of the result that must agree. Default: all of it.")


class IntentSection(Section):
    description: FilledText = Field(description="What one worker is to do.")
    name: Name | None = Field(default=None, description="What `depends_on` calls this intent.")
    for_each: PathText | None = Field(
        default=None, description="One intent for each file of a glob, or each row of a table."
    )
    table: TableSection | bool | None = Field(
        default=None, description="true takes `for_each` as rows, false as whole files, and a mapping says how to read."
    )
    each_result_of: Name | None = Field(
        default=None, description="One intent for each row of this intent that is done, with ${result.FIELD}."
    )
    where: dict[Name, JsonValue] = Field(
        default={}, description="Only rows whose result fields or columns have this value, or one of a list."
    )
    priority: Priority = Field(default=0, description="Higher runs first.")
    depends_on: Names = Field(default=[], description="Names of the intents whose results this one needs.")
    role: Name | None = Field(default=None, description="A name from `roles`.")
    output_schema: OutputSchema | None = Field(default=None, description="JSON Schema of this intent's result.")
    files: Paths = Field(
        default=[],
        description="Paths or globs in the workspace, whose text the worker is given. `a.py:10-40` gives those lines.",
    )
    split: int | None = Field(default=None, ge=1, description="One intent for every so many of the `files`.")
    check: FilledText | None = Field(
        default=None, description="A shell command that must pass, on the merged result, before this intent is done."
    )
    dedupe: StrictBool = Field(default=True, description="Under `tools: none`, rows that ask the same are bought once.")
    pack: int = Field(default=1, ge=1, le=1000, description="Rows in one call. Needs `tools: none`.")
    batch: StrictBool = Field(
        default=False, description="Half price through the provider's batch API, in up to a day. Needs `tools: none`."
    )
    cheaper: Annotated[CheaperSection, text_means("model"), OrText()] | None = Field(
        default=None,
        description="A cheap model keeps the rows that it is sure of. Needs `tools: none`.",
    )

    @property
    def has_rows(self) -> bool:
        return bool(self.for_each or self.each_result_of)

    @property
    def is_group(self) -> bool:
        """Whether it stands for many intents, so that one that depends on it is a summary."""
        return self.has_rows or bool(self.split)

    @field_validator("table", mode="wrap")
    @classmethod
    def _pick_table(cls, value: object, _: ValidatorFunctionWrapHandler) -> TableSection | bool | None:
        # Left to the union, each mistake would be reported once for each branch.
        return value if isinstance(value, bool | None) else TableSection.model_validate(value)

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        if self.table is not None and not self.for_each:
            raise ValueError("`table` says how to read `for_each`, so it needs one")
        if self.check and "${item" in self.check:
            raise ValueError("`check` is the same for every item: ${item} is replaced only in the `description`")
        if self.where and not self.each_result_of:
            raise ValueError("`where` chooses among the rows of `each_result_of`, so it needs one")
        if self.each_result_of and (self.for_each or self.split):
            raise ValueError("`each_result_of` gives the rows, so it takes no `for_each` or `split`")
        if self.split and not self.files:
            raise ValueError("`split` divides the `files`, so it needs some")
        if self.split and self.for_each:
            raise ValueError("takes `split` or `for_each`, not both")
        return self


class TaskFile(Section):
    """A task for orchestrate."""

    goal: FilledText = Field(description="What the task is for.")
    goals: list[Annotated[GoalSection, text_means("text"), OrText()]] = Field(
        default=[], max_length=1000, description="Criteria that the result reports as proven or not."
    )
    inputs: dict[str, str | None] | None = Field(
        default=None, description="Names for ${input.NAME} and `--set`, each with its default, or null for none."
    )
    encoding: EncodingName | None = Field(
        default=None, description="Of text that is not Unicode, such as cp1250. Default: detected."
    )
    workspace: PathText | None = Field(
        default=None, description="The folder that tools work in, relative to this file. Default: this file's folder."
    )
    model: ModelSettings | None = Field(default=None, description="The model, as provider:name or in full.")
    planner: PlannerSection | Literal["none"] = Field(
        default=PlannerSection(), description="The planner's settings, or `none` to run only the intents given here."
    )
    workers: WorkersSection = Field(default=WorkersSection(), description="The workers' settings.")
    roles: dict[RoleName, RoleSection] = Field(default={}, max_length=100, description="Named kinds of worker.")
    budget: BudgetSection = Field(default=BudgetSection(), description="Caps. Flags and the environment beat these.")
    labels: dict[Name, Name] = Field(
        default={}, max_length=100, description="Names and values to group and filter spend by, such as customer: acme."
    )
    intents: list[Annotated[IntentSection, text_means("description"), OrText()]] = Field(
        default=[], max_length=MAX_INTENTS, description="Work that is queued before the planner is asked."
    )
    context: list[Annotated[ContextSection, text_means("text"), OrText()]] = Field(
        default=[], description="Text and files to add to the prompts."
    )
    prompt_share: float | None = Field(
        default=None, gt=0, le=1, description="The share of the context window that a prompt may fill, such as 0.25."
    )
    output_schema: OutputSchema | None = Field(default=None, description="JSON Schema of the answer.")
    effects: list[Effect] | None = Field(
        default=None, description="What tools may do. Default: what the named tools need."
    )
    tools: dict[Name, ToolSettings] = Field(default={}, description="Python tools, and settings for any tool.")
    approve: list[Name] = Field(default=[], description="Tools that need a yes before each call.")
    sandbox: Literal["bubblewrap", "none"] = Field(
        default="bubblewrap", description="What shell commands and outside agents run in."
    )
    shell: ShellSettings = Field(default=ShellSettings.model_validate({}), description="Settings of the shell tool.")
    http: HttpSettings = Field(default=HttpSettings.model_validate({}), description="Settings of the http_get tool.")
    mcp_servers: dict[Name, McpServerSettings] = Field(
        default={}, alias="mcpServers", description="MCP servers whose tools workers may use."
    )

    @field_validator("planner", mode="wrap")
    @classmethod
    def _pick_planner(cls, value: object, _: ValidatorFunctionWrapHandler) -> PlannerSection | Literal["none"]:
        # Left to the union, each mistake would be reported once for each branch.
        if not isinstance(value, str):
            return PlannerSection.model_validate(value)
        if value.lower() != "none":
            raise ValueError("must be `none`, or a mapping with `model` or `instructions`")
        return "none"
