"""Compiles a task into one plan for each role. Every mistake in the configuration surfaces here, before any call."""

from __future__ import annotations

import hashlib
import re
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from budgets.amounts import DIMENSIONS, Budget
from budgets.counting import TokenCounter
from budgets.errors import ConfigError
from budgets.ledger import DEFAULT_ROLE
from budgets.prompt import CompiledPrompt, Contribution, Layer, Trust, compile_options, compile_prompt
from orchestrator.compile.agents import AGENT_EFFECTS, AgentRole, compile_agents
from orchestrator.compile.cheaper import CHEAPER, cheaper_role, cheaper_warning
from orchestrator.compile.conventions import told_to_writers
from orchestrator.compile.prompts import load_texts
from orchestrator.compile.row_terms import check_row_terms
from orchestrator.compile.toolbox import Toolbox, open_toolbox
from orchestrator.options import Options
from orchestrator.resources import resource_folder
from orchestrator.task.limits import Budgets
from orchestrator.task.load import Task
from orchestrator.task.problems import Keys
from orchestrator.task.schema import Limits, RoleSection, TaskFile
from orchestrator.task.steps import summed_groups
from planner.no_tools import NoToolsPlanner
from planner.plan_once import PlanOncePlanner
from planner.roles import Role
from planner.rounds import CALLS_A_ROUND, Planner
from planner.tools import PROVE_GOAL, add_intents_spec, finish_spec
from planner.workspace_files import WorkspaceFiles
from workers.agent.notes import NOTE_SPECS
from workers.agent.plan import Plan, PlannedTool, check_serves_schema, compile_plan
from workers.agent.worker_holds import reads
from workers.conversation.trimming import RECALL
from workers.documents.decoding import Warn
from workers.models.base import Model
from workers.models.logprobs import asking_for_logprobs
from workers.models.messages import Json, ToolSpec
from workers.models.resolve import resolve_model
from workers.models.schemas import REPAIRS, Schema
from workers.models.settings import ModelSettings
from workers.models.tokenizers import NamedEstimator, load_estimator
from workers.tools.base import Effect, Tool
from workers.tools.reading import offered_to
from workers.tools.shell import check_sandbox

PLANNER = "planner"
PARTS = " (parts)"  # ends the name of the role that folds a summary's rows
LAST_ROUND = "planner (last round)"


@dataclass(frozen=True)
class CompiledTask:
    """A task with its models resolved, its tools open and its prompts compiled."""

    task: Task
    budgets: Budgets
    roles: Mapping[str, Role]
    plans: Mapping[str, Plan]  # for each role and, if there is a planner, for PLANNER and LAST_ROUND
    estimators: Mapping[str, NamedEstimator]
    toolbox: Toolbox
    output_schema: Schema | None
    workspace_files: WorkspaceFiles
    agents: Mapping[str, AgentRole]  # the roles that an outside program plays

    @property
    def digest(self) -> str:
        """Runs with the same one forecast each other's cost, so it differs where rows are bought in another way."""
        ways = [f"{entry.pack} {entry.batch}" for entry in self.task.file.intents if entry.pack > 1 or entry.batch]
        return hashlib.sha256("".join([*(plan.digest for plan in self.plans.values()), *ways]).encode()).hexdigest()

    @property
    def offered_roles(self) -> dict[str, Role]:
        """Those that the planner may give work to."""
        return {name: role for name, role in self.roles.items() if not name.endswith((CHEAPER, PARTS))}

    @property
    def planner_class(self) -> type[Planner]:
        model = self.plans[PLANNER].model
        return NoToolsPlanner if not model.tools else PlanOncePlanner if model.quirks.plans_once else Planner

    def counter(self, name: str) -> TokenCounter:
        model = self.plans[name].model
        share = self.task.file.prompt_share
        return TokenCounter(self.estimators[name], model.context_window, share, model.max_output_tokens)


@asynccontextmanager
async def compile_task(
    task: Task, budgets: Budgets, options: Options, private: Sequence[Path], notify: Warn
) -> AsyncIterator[CompiledTask]:
    """Compile the task, and keep its tools open while it is in use. `private` lists the database's files."""
    file, threads = task.file, options.threads
    models = await threads.run(_resolve_models, task, options.temporal is not None)
    output_schema = _output_schema(task, options)
    async with open_toolbox(task, models, options, private, notify) as toolbox:
        redact = toolbox.scope.redact
        context = tuple(entry.model_copy(update={"text": redact(entry.text or "")}) for entry in task.context)
        task = replace(task, context=context)
        for key, entries in (("goals", file.goals), ("intents", file.intents)):
            if any(entry.check for entry in entries):
                with task.at(key):
                    await threads.run(check_sandbox, toolbox.scope)
        warnings: list[str] = []  # `notify` must be called on the event loop
        estimators = {name: await threads.run(load_estimator, model, warnings.append) for name, model in models.items()}
        agents = await threads.run(compile_agents, task, models, toolbox.scope, options, warnings.append)
        told = await threads.run(told_to_writers, task, toolbox, agents)
        warnings += (warning for model in models.values() for link in model.chain for warning in link.warnings)
        for warning in dict.fromkeys(warnings):
            notify(warning)
        compiler = _Compiler(task, options, models, estimators, toolbox)
        roles, plans = {}, {}
        for name, section in {DEFAULT_ROLE: RoleSection(), **file.roles}.items():
            tools, budget = toolbox.by_role[name], _role_budget(section.budget, budgets.intent)
            names = (f"those of {agents[name].name}",) if name in agents else tuple(tool.name for tool in tools)
            model, takes_files = models[name], _takes_files(file, options, tools)
            roles[name] = Role(name, section.description, model.name, names, budget, model.context_window, takes_files)
            planned = [PlannedTool.of(tool, tool.name in toolbox.needs_approval) for tool in tools]
            plans[name] = (
                compiler.agent_plan(name, section, told[name])
                if name in agents
                else compiler.worker_plan(name, section, planned, reads(tools), told.get(name, ()))
            )
        if file.planner != "none":
            budgeted = not (budgets.task.unlimited and all(role.budget.unlimited for role in roles.values()))
            budgeted |= file.budget.pool is not None
            adding = add_intents_spec(roles, budgeted, models[PLANNER].quirks.fills_options)
            plans |= compiler.planner_plans(adding, output_schema.definition if output_schema else None)
            estimators[LAST_ROUND] = estimators[PLANNER]
        for own in {file.intents[index].role or DEFAULT_ROLE: None for index, _ in summed_groups(file.intents)}:
            if plans[own].tools or own in agents:  # a part takes notes, and must not act for its summary
                name, lean = own + PARTS, file.roles.get(own, RoleSection()).model_copy(update={"tools": "none"})
                plans[name] = replace(compiler.worker_plan(own, lean, [], False, ()), role=name)
                roles[name], estimators[name] = replace(roles[own], name=name, tools=()), estimators[own]
        for index, intent in enumerate(file.intents):
            if intent.output_schema:
                with task.at("intents", index, "output_schema"):
                    check_serves_schema(role := intent.role or DEFAULT_ROLE, models[role])
        check_row_terms(task, models, roles, options)
        for index, intent in enumerate(file.intents):
            if intent.cheaper:
                own, name = intent.role or DEFAULT_ROLE, cheaper_role(intent, index)
                with task.at("intents", index, "cheaper"):
                    plans[name] = compiler.cheaper_plan(name, own)
                roles[name] = replace(roles[own], name=name, model=models[name].name)
                if advice := cheaper_warning(intent, models[own], models[name]):
                    notify(f"{task.where('intents', index, 'cheaper')}: {advice}")
        effects = {effect for tool in toolbox.tools for effect in tool.effects}
        effects |= AGENT_EFFECTS if agents else set()
        files = WorkspaceFiles(toolbox.scope.files, not effects.isdisjoint((Effect.WRITE, Effect.SHELL)), threads.run)
        yield CompiledTask(task, budgets, roles, plans, estimators, toolbox, output_schema, files, agents)


def _takes_files(file: TaskFile, options: Options, tools: Sequence[Tool]) -> bool:
    """The planner may not give files to a role that could send them away, unless that role may read them anyway."""
    effects = {effect for tool in tools for effect in tool.effects}
    grants = [file.effects, *(capability.effects for capability in options.capabilities)]
    granted = all(grant is None or Effect.READ in grant for grant in grants)
    return granted and (Effect.READ in effects or effects.isdisjoint((Effect.NETWORK, Effect.SHELL)))


@contextmanager
def _at_model(task: Task, *keys: str | int) -> Iterator[None]:
    """An error of `resolve_model` may open with a key, such as `model.fallback[0]`, which joins the place."""
    try:
        yield
    except ConfigError as error:
        named = re.match(r"model(\S*): ", str(error))
        inner = [int(key) if key.isdigit() else key for key in re.findall(r"[^.\[\]]+", named[1] if named else "")]
        raise ConfigError(f"{task.where(*keys, *inner)}: {str(error)[named.end() if named else 0 :]}") from None


def _resolve_models(task: Task, on_fleet: bool) -> dict[str, Model]:
    """Resolve each role's model. On a fleet a missing key is no error yet, since this process may never need it."""
    file = task.file
    Choice = tuple[ModelSettings | None, Keys]
    default: Choice = file.model, ("model",)
    workers: Choice = (file.workers.model, ("workers", "model")) if file.workers.model else default
    choices = {DEFAULT_ROLE: workers}
    choices |= {name: (r.model, ("roles", name, "model")) if r.model else workers for name, r in file.roles.items()}
    if file.planner != "none":
        choices[PLANNER] = (file.planner.model, ("planner", "model")) if file.planner.model else default
    for index, intent in enumerate(file.intents):
        if intent.cheaper:
            cheap = ModelSettings.model_construct(**dict(intent.cheaper.model))
            choices[cheaper_role(intent, index)] = cheap, ("intents", index, "cheaper", "model")
    resolved: dict[Keys, Model] = {}
    for settings, keys in choices.values():
        if keys not in resolved:
            with _at_model(task, *keys):
                config = resource_folder("config")
                resolved[keys] = resolve_model(
                    settings, env=task.env, config=config, folder=task.folder, needs_key=not on_fleet
                )
    models = {name: resolved[keys] for name, (_, keys) in choices.items()}
    return {name: asking_for_logprobs(m) if name.endswith(CHEAPER) else m for name, m in models.items()}


def _output_schema(task: Task, options: Options) -> Schema | None:
    given = options.output_schema or task.file.output_schema
    if given is None:
        return None
    if task.file.planner == "none":
        raise ConfigError(
            f"{task.where('output_schema')}: with `planner: none` no model writes the answer. "
            "Give the schema to an intent instead."
        )
    try:
        return Schema(given) if isinstance(given, dict) else Schema.of_class(given)
    except Exception as error:
        raise ConfigError(f"output_schema must be a JSON Schema or a pydantic class: {error}") from None


def _role_budget(own: Limits, default: Budget) -> Budget:
    """A role's cap replaces the default one, and its 0 lifts it."""
    return replace(default, **{name: cap or None for name in DIMENSIONS if (cap := getattr(own, name)) is not None})


@dataclass(frozen=True)
class _Compiler:
    task: Task
    options: Options
    models: Mapping[str, Model]
    estimators: Mapping[str, NamedEstimator]
    toolbox: Toolbox

    def worker_plan(
        self, role: str, section: RoleSection, tools: list[PlannedTool], can_read: bool, project: Sequence[Contribution]
    ) -> Plan:
        workers, model = self.task.file.workers, self.models[role]
        instructions = workers.instructions if section.instructions is None else section.instructions
        lean = (workers.tools if section.tools is None else section.tools) == "none"
        prompt = "worker-plain" if not model.tools else "worker-lean" if lean else "worker"
        parts = [*self._parts(role, prompt, instructions), *project]
        tools = [replace(tool, spec=offered_to(model, tool.spec)) for tool in tools]
        if model.tools and model.quirks.sees_goal:
            goal = f"The larger task: {self.task.file.goal}"
            parts.append(Contribution("goal", goal, layer=Layer.CONTEXT, pinned=True))
        if role in self.toolbox.own_trees:
            parts.append(Contribution("own tree", load_texts()["own-tree"], layer=Layer.CONTEXT, pinned=True))
        if self.toolbox.shares_tree and any(not tool.effects.isdisjoint((Effect.READ, Effect.WRITE)) for tool in tools):
            parts.append(Contribution("shared tree", load_texts()["shared-tree"], layer=Layer.CONTEXT, pinned=True))
        if model.tools and not lean:
            tools = [*tools, *map(PlannedTool, (*NOTE_SPECS, RECALL) if can_read else NOTE_SPECS)]
        return self._plan(role, parts, tools, section.max_turns or workers.max_turns, None)

    def cheaper_plan(self, name: str, role: str) -> Plan:
        """The plan of `role`, on the model that drafts its rows."""
        check_serves_schema(name, self.models[name])
        on_it = replace(self, models={role: self.models[name]}, estimators={role: self.estimators[name]})
        return replace(on_it.worker_plan(role, self.task.file.roles.get(role, RoleSection()), [], False, ()), role=name)

    def agent_plan(self, role: str, section: RoleSection, project: Sequence[Contribution]) -> Plan:
        """An outside agent has a system prompt and tools of its own. This text follows its intent."""
        file = self.task.file
        instructions = file.workers.instructions if section.instructions is None else section.instructions
        parts = self._parts(role, None, instructions)
        if [intent.description for intent in file.intents] != [file.goal]:
            parts.append(Contribution("goal", f"The larger task: {file.goal}", layer=Layer.CONTEXT, pinned=True))
            parts += project
        return self._plan(role, parts, [], section.max_turns or file.workers.max_turns, None)

    def planner_plans(self, add_intents: ToolSpec, schema: Json | None) -> dict[str, Plan]:
        file = self.task.file
        assert file.planner != "none"
        finish = finish_spec(schema, bool(file.goals))
        rounds: dict[str, tuple[str, list[ToolSpec], int, Json | None]]
        model = self.models[PLANNER]
        if model.tools and not model.quirks.plans_once:
            rounds = {
                PLANNER: (
                    "planner",
                    [add_intents, *([PROVE_GOAL] if file.goals else []), finish],
                    CALLS_A_ROUND,
                    schema,
                ),
                LAST_ROUND: ("planner-finish", [finish], 1 + REPAIRS, schema),
            }
        else:
            rounds = {
                PLANNER: ("planner-small", [add_intents], 1, None) if model.tools else ("planner-plain", [], 1, None),
                LAST_ROUND: ("planner-plain-finish", [], 1 + REPAIRS, schema),
            }
        plans = {}
        for name, (prompt, specs, calls, response_format) in rounds.items():
            parts = self._parts(PLANNER, prompt, file.planner.instructions)
            plans[name] = self._plan(PLANNER, parts, [PlannedTool(spec) for spec in specs], calls, response_format)
        return plans

    def _parts(self, role: str, prompt: str | None, instructions: str) -> list[Contribution]:
        parts, audiences = [], {PLANNER} if role == PLANNER else {"workers", role}
        if prompt:
            text = load_texts()[self.models[role].quirks.prompts.get(prompt, prompt)]
            parts.append(Contribution("system", text, layer=Layer.SYSTEM, trust=Trust.SYSTEM, pinned=True))
        parts += [Contribution("instructions", instructions, pinned=True)] if instructions.strip() else []
        for entry in self.task.context:
            if entry.to is None or not audiences.isdisjoint(entry.to):
                id = f"context: {entry.id}" if entry.id in ("system", "instructions", "goal") else entry.id
                part = Contribution(id or "", entry.text or "", layer=Layer.CONTEXT, fallback=entry.fallback)
                parts.append(replace(part, priority=entry.priority, pinned=entry.pinned))
        return parts

    def _plan(
        self, role: str, parts: list[Contribution], tools: list[PlannedTool], max_turns: int, schema: Json | None
    ) -> Plan:
        return compile_plan(
            role,
            self.models[role],
            self._prompt(role, parts),
            tools,
            max_turns=max_turns,
            granted=self.task.file.effects,
            response_format=schema,
            capabilities=self.options.capabilities,
        )

    def _prompt(self, role: str, parts: list[Contribution]) -> CompiledPrompt:
        model, share = self.models[role], self.task.file.prompt_share
        with self.task.at("prompt_share"):
            bound = compile_options(model.context_window, share, estimator=self.estimators[role])
            prompt = compile_prompt(parts, **bound)
        window, tokens = model.context_window, prompt.budget.total_tokens
        if window is not None and tokens + model.output_floor >= window:
            raise ConfigError(
                f"{self.task.where('context')}: the prompt for {role} has about {tokens:,} tokens, which leaves no "
                f"room in the window of {window:,}. Shorten it, or set `prompt_share` so that the least important "
                "parts are dropped."
            )
        return prompt
