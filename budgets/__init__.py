"""Budgets, and the ledger that holds a task to them."""

from budgets.amounts import Budget, Usage
from budgets.environment import budgets_from_env
from budgets.ledger import Ledger
from budgets.rules import effective_budget, wrapup_margin

__all__ = ["Budget", "Ledger", "Usage", "budgets_from_env", "effective_budget", "wrapup_margin"]
