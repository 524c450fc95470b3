"""`orchestrate check` refuses what `run` would, touches nothing, and forecasts from the rows."""

import json
import os
import re
import sys
from unittest import mock

import pytest
from typer.testing import CliRunner

from budgets import Budget
from budgets.errors import ConfigError
from orchestrator.cli import build_app
from orchestrator.pools.definitions import set_pool
from orchestrator.store.database import open_database
from tests.support.job import Job
from tests.support.programs import require
from tests.support.provider import Provider, say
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
    assert outcome.stdout.startswith("The task can run.") and "digest" not in outcome.stdout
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
    assert "dropped    atlas: " in text_of(job, "--verbose") and "worker: atlas" in text_of(job)


def test_the_smallest_budget_is_where_refusals_end(job):
    assert check(job, "--usd", re.search(r"workable budget is .*(\$[\d.]+)", text_of(job, "-v"))[1])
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
    assert [forecast["cost"][end]["tokens"] for end in ("low", "high")] == pytest.approx(sorted(spent), abs=4)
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


LABEL = {"type": "object", "properties": {"label": {"type": "string"}}}


@pytest.fixture
def table_job(tmp_path):
    entry = {"for_each": "rows.csv", "description": "Label: ${item.text}", "output_schema": LABEL}
    with Provider(lambda request: say('{"label": "x"}')) as provider:
        job = Job(tmp_path, provider, planner="none", workers={"tools": "none"}, intents=[entry])
        (job.workspace / "rows.csv").write_text("text\n" + "Late.\n" * 3 + f"{'the card came late ' * 300}\n" * 12)
        (job.workspace / "terms.txt").write_text("Refunds take ten days. " * 200)
        yield job


@pytest.mark.parametrize(("tools", "files"), [("none", []), (["read_file"], []), ("none", ["terms.txt"])])
def test_the_sample_is_what_the_model_is_sent(table_job, tools, files):
    table_job.task["workers"]["tools"], table_job.task["intents"][0]["files"] = tools, files
    record = check(table_job)
    table_job.run_here(limit=1)
    [request], sample = table_job.provider.requests, record["sample"]
    assert (sample["user"], sample["output_schema"]) == (request.opening, request.output_schema)
    assert sample["system"].split() == request.system.split()
    assert bool(record["suggestions"]) == (tools != "none") and "| Label: Late." in text_of(table_job)


@pytest.mark.parametrize("files", [[], ["terms.txt"]])
def test_a_trial_on_short_rows_forecasts_the_long_ones(table_job, files):
    table_job.task["intents"][0]["dedupe"] = False
    trial = table_job.run_here(limit=3)
    table_job.task["intents"][0]["files"] = files
    forecast = check(table_job)["forecast"]
    half = forecast["cost"]["high"]["usd"] / 2
    tight = check(table_job, "--usd", f"{half:.4f}")
    assert "cannot finish" in tight["warnings"][0] and tight["forecast"]["intents_bought"]["high"] < 15
    assert check(table_job, "--reuse", trial.task_id)["reused_intents"] == (0 if files else 3)
    spent = table_job.run_here().spent.tokens
    assert forecast["minimum"]["tokens"] <= forecast["cost"]["low"]["tokens"] == pytest.approx(spent, rel=0.25)


def test_the_rows_that_a_cap_is_said_to_buy_are_those_that_a_run_buys(table_job):
    (table_job.workspace / "rows.csv").write_text("text\n" + "Late.\n" * 40)
    table_job.task["intents"][0]["dedupe"] = False
    trial = table_job.run_here(limit=2)
    cap = round(check(table_job)["smallest_budget"]["usd"] + 10 * trial.spent.usd, 4)
    said = check(table_job, "--usd", str(cap))["forecast"]["intents_bought"]["low"]
    done = sum(intent["status"] == "done" for intent in table_job.run_here(budget=Budget(usd=cap)).intents)
    assert 15 < done < 40 and said == pytest.approx(done, rel=0.2)


@pytest.mark.parametrize(
    ("command", "missing"),
    [
        ("no-such-program -q", "no-such-program"),
        ("cd . && A=1 timeout 5 no-such-program | cat", "no-such-program"),
        ("true\n./no-such-script", "./no-such-script"),
        (f"{sys.executable} -m no_such_module", "no_such_module"),
        ("no-such-program || true", None),
        ("PATH=$PATH:. no-such-program", None),
        ("touch ran; if test -f 'a b'; then echo $(pwd) >&2; fi # no-such-program", None),
    ],
)
def test_it_finds_a_check_whose_program_is_missing_and_runs_none(job, command, missing):
    job.task |= {"sandbox": "none", "goals": [{"text": "It works", "check": command}]}
    if missing:
        with pytest.raises(ConfigError, match=rf"goals\[0\].check: .*'{missing}'.* is not found"):
            check(job)
    else:
        assert not check(job)["warnings"] and not (job.workspace / "ran").exists()


def test_a_program_must_be_inside_the_sandbox(job):
    require("bwrap")
    (tools := job.folder / "venv/bin").mkdir(parents=True)
    (tools / "verify").touch(0o755)
    job.env["PATH"] = f"{tools}:{os.environ['PATH']}"
    job.task["goals"] = [{"text": "It works", "check": "verify"}]
    with pytest.raises(ConfigError, match=r"shell\.mounts"):
        check(job)
    job.task["shell"] = {"mounts": ["venv"]}
    assert not check(job)["warnings"]


def test_it_says_how_many_workers_start_and_the_output_cap_that_they_get(job, provider):
    job.task["model"] |= {"reasoning": True, "max_output_tokens": 16_384}
    job.task["workers"]["concurrency"], job.task["budget"] = 3, {"task": {"usd": 0.4}}
    record = check(job)
    assert (record["workers"]["at_first"], record["workers"]["held_back"]["reason"]) == (1, "running_workers")
    assert "1 of 3 start at once" in text_of(job) and "output cap 4,096 under this budget" in text_of(job, "-v")
    job.run()
    [worker] = [plan for plan in record["plans"] if plan["name"] == "worker"]
    assert provider.requests[0].max_output == worker["first_output_cap"] == 4096
