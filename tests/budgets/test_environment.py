import pytest

from budgets.amounts import Budget
from budgets.environment import budgets_from_env
from budgets.errors import ConfigError

TOKENS = "ORCHESTRATE_TASK_BUDGET_TOKENS"
TURNS = "ORCHESTRATE_TASK_BUDGET_TURNS"


def test_all_eight_variables_are_read():
    values = {"TASK": ("200k", "100", "$2.50", "10m"), "INTENT": ("40,000", "10", "0.05", "30")}
    env = {
        f"ORCHESTRATE_{level}_BUDGET_{name}": value
        for level, row in values.items()
        for name, value in zip(("TOKENS", "TURNS", "USD", "SECONDS"), row, strict=True)
    }
    assert budgets_from_env(env, strict=True) == (Budget(200_000, 100, 2.5, 600), Budget(40_000, 10, 0.05, 30))


def test_the_default_is_the_real_environment(monkeypatch):
    monkeypatch.setenv(TOKENS, "5k")
    assert budgets_from_env()[0].tokens == 5000
    assert budgets_from_env({})[0].tokens is None


@pytest.mark.parametrize("value", ["0", "", "  "])
def test_zero_and_empty_are_unlimited(value):
    assert budgets_from_env({TOKENS: value}, strict=True) == (Budget(), Budget())


def test_an_unreadable_value_warns_and_leaves_the_others():
    with pytest.warns(UserWarning, match=TOKENS):
        assert budgets_from_env({TOKENS: "lots", TURNS: "7"})[0] == Budget(turns=7)


def test_strict_names_every_unreadable_value():
    with pytest.raises(ConfigError, match=f"{TOKENS}: 'lots'.*\n{TURNS}: '-1'"):
        budgets_from_env({TOKENS: "lots", TURNS: "-1"}, strict=True)


@pytest.mark.parametrize(
    "name",
    [
        "ORCHESTRATE_TASK_BUDGET_TOKEN",
        "ORCHESTRATE_BUDGET_TOKENS",
        "ORCHESTRATE_TASK_BUGDET_TOKENS",
        "ORCHESTRATE_TASK_TOKENS",
        "ORCHESTRATOR_TASK_BUDGET_TOKENS",
        TOKENS.lower(),
    ],
)
def test_a_misspelt_variable_does_not_pass_silently(name):
    with pytest.raises(ConfigError, match=f"{name} .* Did you mean {TOKENS}"):
        budgets_from_env({name: "5k"}, strict=True)


def test_other_variables_are_left_alone():
    env = {"ORCHESTRATE_DATABASE_URL": "sqlite://", "ORCHESTRATE_TASK_ID": "1", "MY_BUDGET_USD": "x"}
    assert budgets_from_env(env, strict=True) == (Budget(), Budget())
