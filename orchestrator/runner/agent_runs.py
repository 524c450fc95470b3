"""Starts the worker runs of roles that an outside agent plays."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack

from budgets.ledger import Meter
from orchestrator.compile.agents import AgentRole
from orchestrator.options import Options
from workers.agent.agent import Agent
from workers.documents.decoding import Warn
from workers.gateway.input_bounds import InputBounds
from workers.gateway.routes import Routes
from workers.models.base import Client, Model, Wire
from workers.runtime.assignment import Assignment, Outcome
from workers.runtime.records import Note
from workers.runtime.stopping import StopSignal


class AgentRuns:
    """Gives each run of an outside agent its gateway, and connects it to any other models that it names."""

    def __init__(self, roles: Mapping[str, AgentRole], options: Options, notify: Warn) -> None:
        self.roles, self._options, self._notify = roles, options, notify
        self._bounds: defaultdict[str, InputBounds] = defaultdict(InputBounds)

    async def run(
        self, agent: Agent, assignment: Assignment, meter: Meter, stop: StopSignal, on_note: Callable[[Note], None]
    ) -> Outcome:
        # Imported late, since they load Hypercorn.
        from workers.gateway.calls import GatewayRole
        from workers.gateway.worker import AgentWorker

        name, options = assignment.role, self._options
        role = self.roles[name]
        assert role.program is not None
        async with AsyncExitStack() as clients:

            async def open_model(wire: Wire, model_name: str) -> tuple[Model, Client]:
                model = await options.threads.run(
                    role.other_model, agent.plan.model, wire, model_name, bool(options.console)
                )
                unpriced = f"The price of {model.name} is not known, so the dollars that are shown leave it out."
                for warning in (*model.warnings, *([unpriced] if agent.plan.model.price and not model.price else [])):
                    self._notify(warning)
                return model, await clients.enter_async_context(options.connect(model, role.task.env, self._notify))

            routes = Routes(agent.session, open_model)
            shared = GatewayRole(name, routes, role.max_turns, role.max_output_tokens, self._bounds[name], role.allowed)
            if console := options.console:
                console.accept(options.terminal, role.program.is_sandboxed)
            worker = AgentWorker(agent, role.program, shared, assignment, meter, stop, on_note, console, options.grace)
            return await worker.run()
