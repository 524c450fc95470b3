"""What cannot work is said, with the fix, before any spend."""

import sys

import pytest

from budgets.errors import ConfigError
from orchestrator.fleet import require_fleet
from orchestrator.lifecycle.start import start_task
from orchestrator.options import Options
from tests.support.fleet import free_port, said
from tests.support.job import Job
from tests.support.provider import API_KEY, KEY_VARIABLE, Provider, say, steps

ONE_INTENT = {"planner": "none", "intents": ["Greet."]}


def look_up(word: str) -> str:
    """Gives a word back."""
    return word


@pytest.mark.parametrize(
    ("keys", "options", "fix"),
    [
        ({}, {"database": "runs.db"}, "the same Postgres"),
        ({}, {}, "Cannot reach Temporal at 127.0.0.1"),
        ({}, {"tools": [look_up]}, "Declare the tools under `tools:`"),
        ({"approve": ["read_file"]}, {}, "nobody can approve"),
    ],
)
async def test_a_run_that_no_fleet_could_serve_is_refused(postgres_url, tmp_path, monkeypatch, keys, options, fix):
    pytest.importorskip("temporalio")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv(KEY_VARIABLE, API_KEY)
    with Provider(steps(say("Hello."))) as provider:
        job = Job(tmp_path, provider, **ONE_INTENT, **keys)
        given = {"database": postgres_url, "temporal": f"127.0.0.1:{free_port()}"} | options
        with pytest.raises(ConfigError, match=fix):
            await start_task(job.write(), Options(**given))
    assert provider.bill == []


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "temporalio", None)
    with pytest.raises(ConfigError, match="the `temporal` extra"):
        require_fleet(postgres=True)


def test_workers_that_cannot_serve_a_task_stop_it_and_say_why(fleet_for, postgres):
    fleet = fleet_for(Provider(steps(say("Hello."))), **ONE_INTENT)
    job, other = fleet.job, postgres.create_database()
    [astray] = fleet.add_workers(1, "--database", other)
    run = fleet.start()
    run.until(lambda: "is on another database" in said(run))
    assert "has no such task" in said(astray)
    del job.env[KEY_VARIABLE]
    astray.process.kill()
    [keyless] = fleet.add_workers(1)
    outcome = run.wait()
    assert (outcome.code, job.provider.bill) == (1, [])
    assert f"Worker {keyless.process.pid}@" in outcome.json["error"]
    assert f"{KEY_VARIABLE} is not set" in outcome.json["error"]
    postgres.drop_database(other)
