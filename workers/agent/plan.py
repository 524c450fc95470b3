"""The invocation plan: all that is fixed about a role before its first call. Compiling one is pure."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from budgets.errors import ConfigError
from budgets.prompt import CompiledPrompt
from workers.agent.capabilities import Capability, Stage, prompting
from workers.models.base import Model
from workers.models.messages import Json, ToolSpec
from workers.tools.base import Effect, Tool


@dataclass(frozen=True, slots=True)
class PlannedTool:
    spec: ToolSpec
    effects: frozenset[Effect] = frozenset()
    preconditions: tuple[str, ...] = ()

    @classmethod
    def of(cls, tool: Tool, needs_approval: bool) -> PlannedTool:
        conditions = tool.preconditions
        if needs_approval:
            conditions += ("each call is approved",)
        if not tool.write_back:
            conditions += ("the budget is not yet reached",)
        return cls(tool.spec, tool.effects, conditions)


@dataclass(frozen=True, slots=True)
class Plan:
    role: str
    model: Model
    prompt: CompiledPrompt
    tools: tuple[PlannedTool, ...]
    response_format: Json | None  # the JSON Schema of its answer; None is text
    max_turns: int
    stages: tuple[Stage, ...]
    effects: frozenset[Effect]
    digest: str = ""


def compile_plan(
    role: str,
    model: Model,
    prompt: CompiledPrompt,
    tools: Sequence[PlannedTool],
    *,
    max_turns: int,
    granted: Collection[Effect] | None = None,
    response_format: Json | None = None,
    capabilities: Sequence[Capability] = (),
) -> Plan:
    """Check a role's tools and stages against its effects. If `granted` is None, it has those that its tools need."""
    capabilities = [prompting(prompt), *capabilities]
    needed = {effect for tool in tools for effect in tool.effects}
    effects = frozenset({Effect.MODEL_CALL, *(needed if granted is None else granted)})
    narrowed_by = ""
    for capability in capabilities:
        if capability.effects is not None:
            effects &= _effects(capability.effects, capability)
            narrowed_by += f", as narrowed by capability {capability.name!r}"
    stages = _stages(capabilities)

    wants = [("calling its model", {Effect.MODEL_CALL}), *((f"tool {t.spec.name}", set(t.effects)) for t in tools)]
    wants += [(f"stage {stage.name}", _effects(stage.effects, c)) for c in capabilities for stage in c.stages]
    for what, wanted in wants:
        if lacking := wanted - effects:
            raise ConfigError(
                f"{role}: {what} needs the effect {', '.join(sorted(lacking))}, which is not granted (granted: "
                f"{', '.join(sorted(effects)) or 'none'}{narrowed_by}). Grant it in `effects`, or do without it."
            )
    if tools and not model.tools:
        raise ConfigError(
            f"{role}: {model.name} cannot call tools, so it cannot use {tools[0].spec.name}. "
            "Remove its `tools`, or name a model that can."
        )
    if response_format is not None:
        check_serves_schema(role, model)
    plan = Plan(role, model, prompt, tuple(tools), response_format, max_turns, stages, effects)
    return replace(plan, digest=_digest(plan))


def check_serves_schema(role: str, model: Model) -> None:
    if not (model.tools or model.json_schema):
        raise ConfigError(
            f"{role}: {model.name} can neither call tools nor be held to a schema, so it cannot serve an "
            "output_schema. Name another model, or remove the schema."
        )


def _effects(names: Collection[str], capability: Capability) -> set[Effect]:
    try:
        return {Effect(name) for name in names}
    except ValueError as error:
        raise ConfigError(f"capability {capability.name!r}: {error}. Use {', '.join(Effect)}.") from None


def _stages(capabilities: Sequence[Capability]) -> tuple[Stage, ...]:
    stages: dict[str, Stage] = {}
    for capability in capabilities:
        for stage in capability.stages:
            if not callable(capability.handlers.get(stage.name)):
                raise ConfigError(
                    f"capability {capability.name!r}: stage {stage.name!r} has no handler. Add it to `handlers`."
                )
            if stages.setdefault(stage.name, stage) is not stage:
                raise ConfigError(f"capability {capability.name!r}: another stage is named {stage.name!r}. Rename it.")
    return tuple(stages.values())


def _digest(plan: Plan) -> str:
    """Hash all that shapes the requests, which leaves out the server's address and its prices."""
    model = plan.model
    identity = [
        [plan.role, plan.max_turns, plan.response_format, sorted(plan.effects)],
        [model.provider, model.name, model.wire, model.context_window, model.max_output_tokens, model.reasoning],
        [[t.spec.name, t.spec.description, t.spec.parameters, sorted(t.effects)] for t in plan.tools],
        [[stage.name, sorted(stage.effects), stage.config] for stage in plan.stages],
    ]
    return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()
