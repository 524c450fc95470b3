"""Binds a compiled task's plans to live clients and tools."""

from __future__ import annotations

import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

import trio

from budgets.ledger import Ledger, Meter
from orchestrator.compile.compiled_task import LAST_ROUND, PLANNER, CompiledTask
from orchestrator.compile.prompts import load_texts
from orchestrator.events import Events
from orchestrator.options import Options
from orchestrator.runner.agent_runs import AgentRuns
from orchestrator.runner.reviews import AGENT_RUNS, run_reviewed, with_check
from workers.agent.agent import Agent
from workers.agent.worker import Worker
from workers.conversation.trimming import Masking
from workers.metering.model_session import ModelSession
from workers.metering.queue import HoldQueue
from workers.metering.task_context import Approver, TaskContext
from workers.metering.throttle import Throttles
from workers.models.base import Model
from workers.models.messages import Json
from workers.runtime.assignment import Assignment, Outcome
from workers.runtime.caller_loop import on_caller_loop
from workers.runtime.records import Journal, Note
from workers.runtime.stopping import StopSignal
from workers.tools.base import Effect


@asynccontextmanager
async def connect_models(
    compiled: CompiledTask, options: Options, events: Events, answered: Collection[str] = ()
) -> AsyncIterator[Mapping[str, ModelSession]]:
    """Open a session for each plan, and for each of its fallbacks. Those of one model share its client and bounds.

    `answered` names the models that have replied to this task in other processes, and so deserve patience.
    """
    async with AsyncExitStack() as stack:
        throttles = Throttles()
        opened: list[ModelSession] = []

        async def open_session(model: Model) -> ModelSession:
            if same := next((session for session in opened if session.model == model), None):
                return ModelSession(model, same.client, same.throttle, same)
            client = await stack.enter_async_context(options.connect(model, compiled.task.env, events.warn))
            opened.append(ModelSession(model, client, throttles.of(model)))
            opened[-1].throttle.has_answered |= model.name in answered
            return opened[-1]

        sessions: dict[str, ModelSession] = {}
        for name, plan in compiled.plans.items():
            if name == LAST_ROUND:
                sessions[name] = sessions[PLANNER]
            else:
                sessions[name] = await open_session(plan.model)
                sessions[name].fall_back_on([await open_session(model) for model in plan.model.fallbacks])
        yield sessions


class LocalRunner:
    """The Runner that runs workers in this process. It has the task's agents, the planner's among them."""

    def __init__(
        self,
        compiled: CompiledTask,
        sessions: Mapping[str, ModelSession],
        ledger: Ledger,
        journal: Journal,
        events: Events,
        options: Options,
    ) -> None:
        task, toolbox = compiled.task, compiled.toolbox
        self._context = task.file.workers.context
        self.context = TaskContext(
            task.file.goal,
            task.workspace,
            ledger,
            HoldQueue(ledger),
            journal,
            events,
            load_texts(),
            _approver(options),
            toolbox.scope.secrets,
        )
        self._agent_runs = AgentRuns(compiled.agents, options, events.warn)
        self._most_agent_runs = 1 if options.console else AGENT_RUNS  # `exec` runs the user's command once
        self.agents = {
            name: Agent(
                plan,
                self.context,
                sessions[name],
                compiled.counter(name),
                toolbox.scope,
                tools=toolbox.by_role.get(name, ()),
                needs_approval=toolbox.needs_approval,
                capabilities=options.capabilities,
            )
            for name, plan in compiled.plans.items()
        }

    def prepare(
        self, assignment: Assignment, meter: Meter, stop_signal: StopSignal, on_note: Callable[[Note], None]
    ) -> Callable[[], Awaitable[Outcome]]:
        agent = self.agents[assignment.role]
        assignment = with_check(assignment, agent.tool_scope, stop_signal)
        if assignment.role in self._agent_runs.roles:
            run = partial(self._agent_runs.run, agent, meter=meter, stop=stop_signal, on_note=on_note)
            return partial(run_reviewed, run, assignment, self.context, stop_signal, self._most_agent_runs)
        worker = Worker(agent, assignment, meter, stop_signal, on_note, self._masking(agent))
        worker.restore_prepaid()
        return worker.run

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
                return (await on_caller_loop(answer) if inspect.isawaitable(answer) else answer) is True
            except Exception:
                return False

    return approve
