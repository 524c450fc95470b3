"""Tasks in separate processes share one budget."""

import signal
from contextlib import ExitStack
from datetime import timedelta

import pytest

from budgets.errors import ConfigError
from orchestrator.pools.definitions import set_pool
from orchestrator.store.database import open_database, utc_now
from tests.support.job import Job
from tests.support.promises import assert_nothing_lost, first, is_wrap_up
from tests.support.survey import Survey, codes_in, codes_paid_for


def create_pool(url, name, **settings):
    with open_database(url) as db:
        set_pool(db, name, **settings)


def run_together(jobs):
    with ExitStack() as stack:
        commands = [stack.enter_context(job.start()) for job in jobs]
        return [command.wait().result for command in commands]


@pytest.fixture
def sharing(tmp_path, serve):
    """Makes one job for each pool named, all on one database and one bill."""

    def make(database, *pools):
        survey = Survey(200, size=8000)
        provider = serve(survey.model, latency=0.05, jitter=0.5)
        return [
            Job(tmp_path / str(number), provider, survey, database=database, budget={"pool": pool})
            for number, pool in enumerate(pools)
        ]

    return make


def test_processes_stay_under_a_pool_together_use_it_and_each_answer(sharing, database_url):
    create_pool(database_url, "team", tokens=500_000)
    jobs = sharing(database_url, "team", "team", "team")
    results, provider = run_together(jobs), jobs[0].provider
    assert 350_000 <= provider.tokens <= 500_000
    assert [(result["status"], result["stop_reason"]) for result in results] == [("wrapped_up", "pool")] * 3
    assert sum(map(is_wrap_up, provider.requests)) == 3
    assert codes_in(" ".join(result["answer"] for result in results)) == codes_paid_for(provider)
    assert not jobs[0].rows("SELECT 1 FROM leases WHERE open")
    jobs[0].reconcile()


def test_a_pool_inside_another_is_held_to_both(sharing, database_url):
    create_pool(database_url, "company", nanousd=800_000_000)
    create_pool(database_url, "customer", tokens=80_000, parent="company")
    jobs = sharing(database_url, "customer", "company")
    inner, _ = run_together(jobs)
    assert 0 < inner["spent"]["tokens"] <= 80_000
    assert 0.55 <= jobs[0].provider.usd <= 0.8
    jobs[0].reconcile()


def test_a_task_s_own_cap_holds_inside_a_larger_pool(surveying, sqlite_url):
    create_pool(sqlite_url, "team", tokens=5_000_000)
    job = surveying(100, database=sqlite_url, budget={"pool": "team", "task": {"tokens": 100_000}})
    result = job.run_here()
    assert result.stop_reason == "token_budget"
    assert 65_000 <= job.provider.tokens <= 100_000
    assert_nothing_lost(job, result.answer)


def test_an_empty_pool_exits_2_and_says_when_it_refills(surveying, sqlite_url):
    create_pool(sqlite_url, "team", tokens=80_000, per="day")
    job = surveying(100, database=sqlite_url, budget={"pool": "team"})
    job.run_here()
    requests, outcome = len(job.provider.bill), job.run()
    assert (outcome.code, len(job.provider.bill)) == (2, requests)
    assert f"{utc_now() + timedelta(days=1):%Y-%m-%d} 00:00 UTC" in outcome.stderr
    assert job.value("SELECT count(*) FROM tasks") == 1


def test_a_refusal_names_the_pool_that_is_empty(surveying, sqlite_url):
    create_pool(sqlite_url, "company", tokens=80_000)
    create_pool(sqlite_url, "customer", nanousd=50 * 10**9, per="day", parent="company")
    job = surveying(100, database=sqlite_url, budget={"pool": "customer"})
    job.run_here()
    with pytest.raises(ConfigError, match=r"^Pool 'company' cannot admit .* It never refills") as refusal:
        job.run_here()
    assert "customer" not in str(refusal.value)


def test_a_task_that_its_pool_ended_goes_on_once_the_pool_is_raised(surveying, database_url):
    create_pool(database_url, "team", tokens=80_000)
    job = surveying(40, database=database_url, budget={"pool": "team"})
    assert job.run_here().stop_reason == "pool"
    with pytest.raises(ConfigError, match="never refills"):
        job.resume_here()
    create_pool(database_url, "team", tokens=800_000)
    assert codes_in(job.resume_here().answer) == job.survey.codes
    job.reconcile()


def test_a_dead_process_s_slice_comes_back_but_not_its_call_in_flight(surveying, database_url):
    create_pool(database_url, "team", tokens=150_000)
    job = surveying(100, database=database_url, budget={"pool": "team"})
    job.provider.faults = first(1, lambda _: True, "stall")
    job.start().signal_when(lambda: job.provider.bill, signal.SIGKILL)
    drawn, held = job.value("SELECT tokens FROM leases"), job.value("SELECT held_tokens FROM llm_usage")
    assert drawn >= held + 20_000
    job.task["budget"]["reserve"] = {"tokens": 1000}
    result = job.run_here()
    assert 150_000 - drawn < result.spent.tokens <= 150_000 - held
    assert job.rows("SELECT input_tokens + output_tokens FROM llm_usage WHERE status = 'unknown'") == [(held,)]
