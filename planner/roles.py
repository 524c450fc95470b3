"""The kinds of worker that the planner can choose from."""

from __future__ import annotations

from dataclasses import dataclass

from budgets.amounts import Budget, format_usd
from budgets.ledger import Ledger


@dataclass(frozen=True, slots=True)
class Role:
    name: str
    description: str
    model: str
    tools: tuple[str, ...]
    budget: Budget
    window: int | None = None  # its model's, in tokens
    takes_files: bool = True  # whether the planner may attach the workspace's files to its intents

    def summary(self, ledger: Ledger) -> str:
        facts = [f"model {self.model}", f"tools: {', '.join(self.tools) or 'none'}"]
        if self.window and self.takes_files:  # so that the planner can choose a `split`
            facts.append(f"window {self.window} tokens")
        budget = self.budget
        caps = [f"{n:g} {unit}" for n, unit in ((budget.turns, "turns"), (budget.seconds, "seconds")) if n]
        if budget.tokens:
            caps.append(f"{budget.tokens} tokens")
        if budget.nanousd:
            caps.append(format_usd(budget.nanousd))
        if caps:
            facts.append(f"at most {', '.join(caps)} an intent")
        if mean := ledger.estimates.observed(self.name):
            cost = f", {format_usd(mean.nanousd)}" if mean.nanousd else ""
            facts.append(f"so far {mean.tokens} tokens{cost} an intent")
        return f"- {self.name}: {self.description + ' ' if self.description else ''}({'; '.join(facts)})"
