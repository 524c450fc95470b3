"""A mistake costs nothing, and a key is never kept."""

import re

import pytest

from budgets.errors import ConfigError
from tests.support.promises import assert_nothing_lost, reporting_planner, worker_requests
from tests.support.provider import API_KEY, KEY_VARIABLE, call, say, steps, team

TOKENS = "ORCHESTRATE_TASK_BUDGET_TOKENS"


@pytest.mark.parametrize(
    ("keys", "env", "named"),
    [
        ({"budjet": {}}, {}, "budjet"),
        ({}, {TOKENS: "plenty"}, TOKENS),
        ({}, {TOKENS: "20000"}, "budget.reserve"),
        ({"budget": {"task": {"turns": 2}}}, {}, "budget.reserve"),
        ({"budget": {"task": {"usd": 0.01}}}, {}, "minimum"),
        ({"budget": {"intent": {"tokens": 500}}}, {}, "minimum"),
        ({"budget": {"pool": "nobody"}}, {}, "nobody"),
        ({"workers": {"tools": ["teleport"]}}, {}, "teleport"),
        ({"workers": {"tools": ["write_file"]}, "effects": ["read"]}, {}, "write"),
        ({"workspace": "elsewhere"}, {}, "elsewhere"),
        ({"intents": [{"description": "a", "depends_on": ["ghost"]}]}, {}, "ghost"),
        ({}, {KEY_VARIABLE: ""}, KEY_VARIABLE),
    ],
)
def test_a_mistake_is_named_before_any_spend(surveying, keys, env, named):
    job = surveying(1)
    job.task |= keys
    job.env |= env
    with pytest.raises(ConfigError, match=named):
        job.run_here()
    assert not job.provider.bill


def test_a_dollar_cap_on_an_unpriced_model_exits_2(surveying):
    job = surveying(1)
    del job.task["model"]["price"]
    outcome = job.run("run", "task.yaml", "--usd", "2")
    assert (outcome.code, outcome.stdout, job.provider.bill) == (2, "", [])
    assert "price" in outcome.stderr and "Traceback" not in outcome.stderr


@pytest.mark.parametrize("seeded", [True, False])
@pytest.mark.parametrize(("dimension", "too_little"), [("tokens", 100), ("turns", 1), ("usd", 0.001)])
def test_the_minimum_that_a_refusal_names_does_buy_work(surveying, dimension, too_little, seeded):
    job = surveying(10, size=200, seeded=seeded, budget={"task": {dimension: too_little}})
    with pytest.raises(ConfigError) as refusal:
        job.run_here()
    job.task["budget"]["task"][dimension] = re.search(r"minimum is (\S+?)\.? ", str(refusal.value))[1]
    result = job.run_here()
    assert worker_requests(job)
    assert_nothing_lost(job, result.answer)


def test_a_key_is_neither_stored_nor_printed_nor_shown_to_the_model(scripted):
    worker = steps(call("read_file", path="notes.txt"), say("Done."))
    job = scripted(team(reporting_planner, worker), intents=["Read the notes."])
    (job.workspace / "notes.txt").write_text(f"The key is {API_KEY}, so keep it safe.")
    outcome = job.run("run", "task.yaml", "--json", "--events", "--output-dir", "out")
    assert outcome.result["status"] == "completed"
    assert "keep it safe" in worker_requests(job)[-1].text
    files = [*job.folder.glob("runs.db*"), *(path for path in (job.folder / "out").rglob("*") if path.is_file())]
    kept = b"".join(path.read_bytes() for path in files).decode(errors="replace")
    assert "keep it safe" in kept
    assert API_KEY not in kept + outcome.stdout + outcome.stderr + worker_requests(job)[-1].text
