"""Sets a run up as a fleet's coordinator, which plans here and works elsewhere."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING

from budgets.errors import ConfigError
from orchestrator.compile.compiled_task import PLANNER, CompiledTask
from orchestrator.fleet import require_fleet
from orchestrator.options import Options
from orchestrator.store.database import Database
from workers.documents.decoding import Warn
from workers.models.base import Client, Model
from workers.models.messages import Reply, Request

if TYPE_CHECKING:
    from orchestrator.fleet.temporal import Temporal


def reach_fleet(options: Options, compiled: CompiledTask, db: Database) -> AbstractAsyncContextManager[Temporal]:
    """Connect to Temporal, or raise ConfigError for a task that no fleet could run."""
    assert options.temporal
    if options.tools or options.capabilities:
        raise ConfigError(
            "Tools and capabilities that are passed from Python cannot reach a fleet's workers. "
            "Declare the tools under `tools:` in the task file, or run without Temporal."
        )
    if compiled.toolbox.needs_approval:
        raise ConfigError(
            f"{compiled.task.where('approve')}: nobody can approve a call on a fleet's worker. "
            "Remove `approve` or the tools that it names, or run without --temporal."
        )
    require_fleet(postgres=not db.path)
    from orchestrator.fleet.temporal import connect_temporal

    return connect_temporal(options.temporal)


class _Elsewhere:
    """Stands for a model that only workers call."""

    async def send(self, request: Request) -> Reply:
        raise AssertionError("a coordinator calls only the planner's model")

    async def count(self, request: Request) -> int | None:
        return None


def for_planning_only(options: Options, compiled: CompiledTask) -> Options:
    """Return options under which no key is needed but the planner's."""
    planner = compiled.plans.get(PLANNER)

    def connect(model: Model, env: Mapping[str, str], notify: Warn) -> AbstractAsyncContextManager[Client]:
        is_planners = planner and model in planner.model.chain
        return options.connect(model, env, notify) if is_planners else nullcontext(_Elsewhere())

    return replace(options, connect=connect)
