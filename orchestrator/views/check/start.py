"""How a run would start: its first workers, and their output caps."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from budgets.amounts import Amount
from budgets.ledger import DEFAULT_ROLE
from budgets.policy.admission import Admission, first_workers
from budgets.policy.holds import Economy, size_call
from budgets.policy.sizing import BudgetSizing
from budgets.rules import effective_budget
from orchestrator.compile.compiled_task import CompiledTask
from orchestrator.compile.sizing import first_demand
from planner.board import Intent


class Start(NamedTuple):
    workers: int
    wanted: int  # by `concurrency`, as far as there are intents for them
    next_worker: Admission
    output_caps: Mapping[str, int]  # of each built-in role's first call


def start_of(compiled: CompiledTask, sizing: BudgetSizing, pool: Amount, intents: Sequence[Intent]) -> Start:
    """Asks the policy what a run will ask it. With no intent seeded, the planner is taken to fill every worker."""
    roles, concurrency = compiled.roles, compiled.task.file.workers.concurrency
    ledger = sizing.ledger(compiled.budgets.task, compiled.budgets.intent)
    ledger.take_grant(pool, pool)
    ledger.want_reserve(sizing.wrap_up)
    ready = [intent for intent in intents if not (intent.depends_on or intent.row_of)][:concurrency]
    wanted = [(i.role, effective_budget(i.budget or roles[i.role].budget, roles[i.role].budget)) for i in ready]
    wanted = wanted or [(DEFAULT_ROLE, roles[DEFAULT_ROLE].budget)] * concurrency
    workers, next_worker = first_workers(ledger, wanted)
    caps = {}
    for name in (name for name in roles if name not in compiled.agents):
        demand, room = first_demand(compiled, name), ledger.spendable.at_most(roles[name].budget.ceiling())
        sized = size_call(demand, Economy.NONE, room, ledger.share_of(workers))
        caps[name] = sized.output_cap if sized else demand.caps.least
    return Start(workers, len(wanted), next_worker, caps)
