import pytest

from budgets.amounts import Budget
from budgets.errors import ConfigError
from orchestrator.task.limits import resolve_budgets

FILE = "goal: g\nbudget:\n  task: {tokens: 1k, turns: 1, usd: 1, seconds: 1}\n  intent: {turns: 5}"


def test_a_flag_beats_the_environment_which_beats_the_file(load, write, monkeypatch):
    write(".env", "ORCHESTRATE_TASK_BUDGET_USD=4\nORCHESTRATE_TASK_BUDGET_TURNS=4")
    monkeypatch.setenv("ORCHESTRATE_TASK_BUDGET_TOKENS", "2k")
    monkeypatch.setenv("ORCHESTRATE_TASK_BUDGET_TURNS", "2")
    monkeypatch.setenv("ORCHESTRATE_TASK_BUDGET_SECONDS", "")
    budgets = resolve_budgets(load(FILE), {"task.tokens": "3k", "intent.usd": "$0.05"})
    assert (budgets.task, budgets.intent) == (Budget(3000, 2, 4, 1), Budget(turns=5, usd=0.05))
    assert budgets.origins == {
        "task.tokens": "--tokens",
        "task.turns": "ORCHESTRATE_TASK_BUDGET_TURNS",
        "task.usd": "ORCHESTRATE_TASK_BUDGET_USD in .env",
        "task.seconds": "task.yaml:3",
        "intent.turns": "task.yaml:4",
        "intent.usd": "--intent-usd",
    }


def test_zero_is_unlimited_wherever_it_is_written(load, monkeypatch):
    monkeypatch.setenv("ORCHESTRATE_TASK_BUDGET_TURNS", "0")
    budgets = resolve_budgets(load(FILE.replace("usd: 1", "usd: 0")), {"task.tokens": "0"})
    assert budgets.task == Budget(seconds=1)


def test_every_unreadable_cap_is_refused_even_if_it_is_beaten(load, monkeypatch):
    monkeypatch.setenv("ORCHESTRATE_TASK_BUDGET_TOKENS", "lots")
    monkeypatch.setenv("ORCHESTRATE_TASK_BUDGET_DOLLARS", "5")
    with pytest.raises(ConfigError) as raised:
        resolve_budgets(load(FILE), {"task.tokens": "5k", "intent.turns": "", "task.usdd": "1"})
    for named in ("BUDGET_TOKENS: 'lots'", "BUDGET_DOLLARS is not", "--intent-turns: ''", "'task.usdd' is not a cap"):
        assert named in str(raised.value)
