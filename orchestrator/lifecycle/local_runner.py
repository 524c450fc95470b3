"""Binds a blueprint's plans to live clients and tools."""

from __future__ import annotations

import inspect
import resource
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial

import trio

from budgets.bounds import Bounds
from budgets.ledger import Ledger, Meter
from orchestrator.compile.compiled_task import LAST_ROUND, PLANNER, Blueprint
from orchestrator.compile.prompts import load_texts
from orchestrator.events import Events
from orchestrator.options import Options
from workers.agent.agent import Agent
from workers.agent.notes import Note
from workers.agent.trimming import Masking
from workers.agent.worker import Worker
from workers.assignment import Assignment, Outcome
from workers.messages import Json
from workers.metering.model_session import Line
from workers.records import Journal
from workers.stopping import Brake
from workers.task_context import Approver, Shared
from workers.tools.base import Effect


@asynccontextmanager
async def connect_models(blueprint: Blueprint, options: Options, events: Events) -> AsyncIterator[Mapping[str, Line]]:
    """A line for each plan. Those with the same model share its client and its bounds."""
    _allow_many_sockets()
    async with AsyncExitStack() as stack:
        lines: dict[str, Line] = {}
        for name, plan in blueprint.plans.items():
            if name == LAST_ROUND:
                lines[name] = lines[PLANNER]
            elif same := next((line for line in lines.values() if line.model == plan.model), None):
                lines[name] = Line(plan.model, same.client, same.bounds)
            else:
                client = await stack.enter_async_context(options.connect(plan.model, blueprint.task.env, events.warn))
                lines[name] = Line(plan.model, client, Bounds(plan.model.price))
        yield lines


def _allow_many_sockets() -> None:
    """Each call in flight has a socket, and the usual soft limit is 1,024 or 256."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 10_240 if hard == resource.RLIM_INFINITY else min(hard, 65_536)
    if 0 < soft < wanted:
        with suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


class Team:
    """The agents of one task. As a Crew, it runs workers in this process."""

    def __init__(
        self,
        blueprint: Blueprint,
        lines: Mapping[str, Line],
        ledger: Ledger,
        journal: Journal,
        events: Events,
        options: Options,
    ) -> None:
        task, toolbox = blueprint.task, blueprint.toolbox
        self._context = task.file.workers.context
        self.shared = Shared(
            task.file.goal,
            task.workspace,
            ledger,
            journal,
            events,
            load_texts(),
            _approver(options),
            toolbox.scope.secrets,
        )
        self.agents = {
            name: Agent(
                plan,
                self.shared,
                lines[name],
                blueprint.counter(name),
                sink_for=partial(events.sink_for, plan.role),
                tools=toolbox.by_role.get(name, ()),
                needs_approval=toolbox.needs_approval,
                capabilities=options.capabilities,
            )
            for name, plan in blueprint.plans.items()
        }

    def hire(
        self, assignment: Assignment, meter: Meter, brake: Brake, on_note: Callable[[Note], None]
    ) -> Callable[[], Awaitable[Outcome]]:
        agent = self.agents[assignment.role]
        return Worker(agent, assignment, meter, brake, on_note, self._masking(agent)).run

    def _masking(self, agent: Agent) -> Masking:
        if self._context != "auto":
            return "always" if self._context == "mask" else "never"
        # A worker that edits files or runs commands needs the exact text of what it has read.
        edits = any(Effect.SHELL in tool.effects or tool.name in ("write_file", "edit_file") for tool in agent.tools)
        return "never" if edits else "when it pays"


def _approver(options: Options) -> Approver | None:
    if (ask := options.approve) is None:
        return None
    one_at_a_time = trio.Lock()

    async def approve(name: str, arguments: Json) -> bool:
        async with one_at_a_time:
            try:
                # In a list, since trio refuses a thread's result that is a coroutine.
                (answer,) = await trio.to_thread.run_sync(lambda: [ask(name, arguments)], abandon_on_cancel=True)
                return (await answer if inspect.isawaitable(answer) else answer) is True
            except Exception:
                return False

    return approve
