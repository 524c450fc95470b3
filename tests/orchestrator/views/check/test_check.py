"""`orchestrate check` refuses what `run` would, touches nothing, and forecasts from the rows."""

import json
import os
import re
import sys
from unittest import mock

import pytest
from typer.testing import CliRunner

from budgets.errors import ConfigError
from orchestrator.cli import build_app
from orchestrator.pools.definitions import set_pool
from orchestrator.store.database import open_database
from tests.support.job import Job
from tests.support.provider import Provider
from tests.support.survey import Survey

SURVEY = Survey(documents=12, per_intent=3)


@pytest.fixture
def provider():
    with Provider(SURVEY.model) as provider:
        yield provider


@pytest.fixture
def job(tmp_path, provider):
    return Job(tmp_path, provider, SURVEY, seeded=True)


def text_of(job, *flags):
    with mock.patch.dict(os.environ, job._environment(), clear=True), mock.patch("sys.dont_write_bytecode"):
        return CliRunner().invoke(build_app(), ["check", str(job.write()), *flags], catch_exceptions=False).stdout


def check(job, *flags):
    return json.loads(text_of(job, "--json", *flags))


def test_it_calls_nothing_and_leaves_nothing_behind(job, provider):
    job.env |= {"ORCHESTRATE_DATABASE_URL": "", "XDG_CACHE_HOME": str(job.folder / "cache"), "HF_HUB_OFFLINE": "1"}
    job.task["planner"] = {"model": {"provider": "local", "name": "nobody/no-model"}}
    job.write()
    before = set(job.folder.rglob("*"))
    outcome = job.run("check", "task.yaml")
    assert (outcome.code, outcome.stderr) == (0, "")
    assert "no earlier runs" in outcome.stdout and "4 seeded" in outcome.stdout
    assert set(job.folder.rglob("*")) == before and not provider.bill and not provider.counting_requests
    assert job.run("check", "task.yaml", "--tokens", "9").code == 2


@pytest.mark.parametrize(
    ("keys", "env", "named"),
    [
        ({"gaol": "x"}, {}, "gaol"),
        ({}, {"SCRIPTED_API_KEY": ""}, "SCRIPTED_API_KEY"),
        ({}, {"ORCHESTRATE_TASK_BUDGET_TOKENS": "lots"}, "lots"),
        ({}, {"ORCHESTRATE_DATABASE_URL": "mysql://x"}, "mysql"),
        ({}, {"ORCHESTRATE_DATABASE_URL": "sqlite:////dev/null/x.db"}, "database"),
        ({"intents": [{"for_each": "*.none", "description": "${item}"}]}, {}, "none"),
        ({"workers": {"tools": ["raed_file"]}}, {}, "raed_file"),
        ({"workers": {"tools": ["write_file"]}, "effects": ["read"]}, {}, "not granted"),
        ({"budget": {"task": {"tokens": 5000}}}, {}, "minimum"),
        ({"budget": {"intent": {"tokens": 50}}}, {}, "minimum"),
        ({"budget": {"pool": "nowhere"}}, {}, "nowhere"),
    ],
)
def test_it_refuses_what_run_refuses(job, provider, keys, env, named):
    job.task |= keys
    job.env |= env
    for attempt in (lambda: check(job), job.run_here):
        with pytest.raises(ConfigError, match=named):
            attempt()
    assert not provider.bill


def test_it_refuses_an_mcp_server_that_fails_its_handshake(job):
    job.task |= {"workers": {}, "mcpServers": {"mute": {"command": sys.executable, "args": ["-c", ""], "tools": ["a"]}}}
    with pytest.raises(ConfigError, match="MCP server mute is not available"):
        check(job)


def test_it_says_where_each_cap_came_from_and_what_was_dropped(job):
    job.task |= {"budget": {"task": {"tokens": "1M", "turns": 90, "usd": 3}}, "approve": ["read_file"]}
    job.task |= {"prompt_share": 0.01, "context": [{"id": "atlas", "text": "word " * 9000}]}
    job.env["ORCHESTRATE_TASK_BUDGET_TURNS"] = "80"
    record = check(job, "--tokens", "600k")
    task, worker = record["budget"]["task"], record["plans"][0]
    assert (task["tokens"], task["turns"], task["usd"]) == (600_000, 80, 3)
    assert (task["from"]["tokens"], task["from"]["turns"]) == ("--tokens", "ORCHESTRATE_TASK_BUDGET_TURNS")
    assert "task.yaml:" in task["from"]["usd"]
    assert (record["reserve"]["tokens"], record["reserve"]["turns"]) == (30_000, 4)
    assert list(worker["prompt"]["dropped"]) == ["atlas"] and worker["prompt"]["tokens"] <= worker["prompt"]["limit"]
    assert worker["tools"][0]["effects"] == ["read"] and "each call is approved" in worker["tools"][0]["preconditions"]
    assert "dropped    atlas: " in text_of(job)


def test_the_smallest_budget_is_where_refusals_end(job):
    assert check(job, "--usd", re.search(r"workable budget is .*(\$[\d.]+)", text_of(job))[1])
    smallest = check(job)["smallest_budget"]["tokens"]
    assert check(job, "--tokens", str(smallest))["forecast"]["ceiling"]["tokens"] == smallest
    with pytest.raises(ConfigError, match=f"{smallest:,}"):
        check(job, "--tokens", str(smallest - 1))


def test_a_ceiling_follows_from_whatever_bounds_the_task(job, provider):
    assert set(check(job)["forecast"]["ceiling"].values()) == {None} and "nothing limits" in text_of(job)
    assert check(job, "--tokens", "1M")["forecast"]["ceiling"]["usd"] == provider.price["output"]
    assert check(job, "--intent-tokens", "20k")["forecast"]["ceiling"]["tokens"] is None  # a planner can add more
    job.task["planner"] = "none"
    assert check(job, "--intent-tokens", "20k")["forecast"]["ceiling"]["tokens"] == 80_000


def test_the_forecast_comes_from_earlier_runs_of_the_same_plan(tmp_path, provider, database_url):
    job = Job(tmp_path, provider, SURVEY, seeded=True, database=database_url, budget={"task": {"tokens": "900k"}})
    first = check(job)
    assert (first["forecast"]["earlier_runs"], first["forecast"]["cost"]) == (0, None)
    spent = [job.run_here().spent.tokens for _ in range(2)]
    assert first["plan_digest"] == job.value("SELECT DISTINCT plan_digest FROM tasks")
    forecast = check(job)["forecast"]
    assert [forecast["cost"][end]["tokens"] for end in ("low", "high")] == sorted(spent)
    assert forecast["earlier_runs"] == 2 and 0 < forecast["minimum"]["tokens"] < min(spent)

    each = job.value("SELECT sum(input_tokens + output_tokens) FROM llm_usage WHERE intent_id IS NOT NULL") / 8
    tight = ("--tokens", str(int(20_000 + 2 * each + each / 2)))
    assert check(job, *tight)["forecast"]["intents_bought"] == {"low": 2, "high": 2}
    assert "about 2 intents: too few for the 4 seeded" in text_of(job, *tight)
    job.task["workers"]["instructions"] = "Another plan."
    assert check(job)["forecast"]["earlier_runs"] == 0


def test_a_pool_sets_the_ceiling_and_can_refuse(job):
    job.task["budget"] = {"pool": "team"}
    with open_database(job.database) as db:
        set_pool(db, "team", tokens=500_000)
        spent = job.run_here().spent.tokens
        assert check(job)["forecast"]["ceiling"]["tokens"] == 500_000 - spent
        set_pool(db, "team", tokens=spent + 1000)
    for attempt in (lambda: check(job), job.run_here):
        with pytest.raises(ConfigError, match="cannot admit the task: it has 1,000 tokens left"):
            attempt()
