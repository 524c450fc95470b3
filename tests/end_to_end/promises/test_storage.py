"""The database misbehaves in the middle of a run."""

import resource
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from unittest import mock

import pytest

from budgets.amounts import NOTHING
from orchestrator.pools.definitions import set_pool
from orchestrator.pools.leases import open_lease
from orchestrator.store.database import open_database, utc_now
from orchestrator.store.journal import SqlJournal
from tests.support.promises import eventually
from tests.support.provider import call, say, team
from tests.support.survey import codes_in

LOCK_SECONDS = 1


def run_beside(job, disturb):
    """Runs the job, and disturbs it from another thread once it is under way."""

    def when_under_way():
        eventually(lambda: len(job.provider.bill) >= 6)
        disturb()

    with ThreadPoolExecutor(1) as thread:
        disturbance = thread.submit(when_under_way)
        result = job.run_here()
    disturbance.result()
    return result


def test_under_a_foreign_write_lock_no_request_goes_without_its_row_and_no_reply_is_lost(surveying):
    job = surveying(40, concurrency=2, provider={"latency": 0.02})

    def hold_the_lock():
        with closing(sqlite3.connect(job.folder / "runs.db", timeout=60)) as rival:
            rival.execute("BEGIN IMMEDIATE")
            time.sleep(LOCK_SECONDS)
            [[rows]] = rival.execute("SELECT count(*) FROM llm_usage")
            assert len(job.provider.bill) <= rows < 48

    assert codes_in(run_beside(job, hold_the_lock).answer) == job.survey.codes
    job.reconcile()


def test_a_postgres_restart_mid_run_loses_nothing(surveying, private_postgres):
    with open_database(private_postgres.url()) as db:
        set_pool(db, "team", tokens=5_000_000)
    job = surveying(40, concurrency=2, database=private_postgres.url(), provider={"latency": 0.02})
    job.task["budget"] = {"pool": "team"}

    def restart():
        private_postgres.stop()
        assert len(job.provider.bill) < 48
        private_postgres.start()

    assert codes_in(run_beside(job, restart).answer) == job.survey.codes
    job.reconcile()


def test_dropped_connections_do_not_cost_a_task_its_lease(surveying, postgres, postgres_url):
    job = surveying(40, concurrency=2, database=postgres_url, provider={"latency": 0.02}, budget={"pool": "team"})

    def drop_and_draw():
        """A rival draws on the pool just when the task has no lock."""
        postgres.execute(f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = '{name}'")
        open_lease(db, id="rival", task_id="rival", pool="team", now=utc_now()).draw(*[NOTHING] * 3, False, utc_now())

    with open_database(postgres_url) as db, mock.patch.object(SqlJournal, "_keep_lock"):
        name = db.engine.url.database
        set_pool(db, "team", tokens=5_000_000)
        assert codes_in(run_beside(job, drop_and_draw).answer) == job.survey.codes
    job.reconcile()


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="only Linux can limit another process's files")
def test_a_full_disk_stops_the_task_cleanly_and_resumably(surveying):
    """A limit on the size of files stands in for the disk."""
    job = surveying(100, concurrency=2, provider={"latency": 0.02})
    with job.start() as command:
        command.until(lambda: len(job.provider.bill) >= 20)
        resource.prlimit(command.process.pid, resource.RLIMIT_FSIZE, (100_000, 100_000))
        outcome = command.wait()
    assert (outcome.code, outcome.json["status"], outcome.json["stop_reason"]) == (1, "failed", "storage_error")
    assert "full" in outcome.stderr and "Traceback" not in outcome.stderr
    assert codes_in(outcome.json["answer"])
    assert len(job.provider.bill) <= job.value("SELECT count(*) FROM llm_usage")
    job.provider.latency = 0
    assert codes_in(job.resume_here().answer) == job.survey.codes
    job.reconcile(exact=False)


def test_nul_bytes_and_lone_surrogates_pass_through_a_run_and_a_resume(scripted, database_url):
    odd = "a\x00b\ud800c"

    def planner(request):
        if "Result" in request.text:
            return call("finish", answer=f"Answer {odd}")
        return (
            call("add_intents", intents=[{"description": odd, "name": odd}]) if "none yet" in request.text else say(odd)
        )

    def worker(request):
        notes = call("record_fact", text=odd, source=odd) + call("save_artifact", name=odd, content=odd)
        return (
            say(f"Result {odd}") if request.step else say(odd) + notes + call(odd) + call("read_file", path="odd.txt")
        )

    job = scripted(team(planner, worker), database=database_url)
    (job.workspace / "odd.txt").write_bytes(b"text " * 4000 + b"a\x00b\xed\xa0\x80c")
    job.provider.faults = lambda request: "quota" if request.number == 3 else None
    assert job.run_here().status == "failed"
    outcome = job.run("resume", job.task_id)
    assert (outcome.code, outcome.stdout[:8]) == (0, "Answer a")
    text = job.value("SELECT text FROM facts")
    assert [letter for letter in text if letter in "abc"] == ["a", "b", "c"]
    job.reconcile()
