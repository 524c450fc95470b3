"""However a run ends, it has a result, and preparing it leaves the caller's loop free."""

import sqlite3
from contextlib import asynccontextmanager, closing
from functools import partial

import pytest
import trio

import orchestrator
from orchestrator.lifecycle.run import Observer
from orchestrator.lifecycle.start import start_task
from orchestrator.options import Options
from orchestrator.store.database import open_database
from planner.scheduler import Scheduler
from tests.end_to_end.features.scripts import in_stages
from tests.support.job import Job
from tests.support.provider import API_KEY, KEY_VARIABLE, Provider, call, say, steps, team
from workers.models.connect import connect

WORKER = steps(call("record_fact", text="Seen."), say("Done."))


@pytest.fixture
def job(tmp_path, monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, API_KEY)
    with Provider(team(in_stages(["Work."]), WORKER)) as provider:
        yield Job(tmp_path, provider)


async def test_the_callers_loop_runs_while_the_database_is_locked(job):
    open_database(job.database).close()
    with closing(sqlite3.connect(job.folder / "runs.db", isolation_level=None)) as rival:
        rival.execute("BEGIN IMMEDIATE")
        async with trio.open_nursery() as nursery:
            nursery.start_soon(partial(orchestrator.run_async, job.write(), database=job.database))
            await trio.sleep(1)  # a run that blocked the loop would wait for this lock until it gave up
            assert not job.provider.bill
            rival.execute("COMMIT")
    assert job.value("SELECT status FROM tasks") == "completed"


async def test_a_task_cancelled_as_its_answer_is_stored_is_completed_by_a_resume(job, monkeypatch):
    run = Scheduler.run

    async def cancelled_at_the_end(*arguments):
        await run(*arguments)
        scope.cancel()
        await trio.sleep_forever()

    monkeypatch.setattr(Scheduler, "run", cancelled_at_the_end)
    with trio.CancelScope() as scope:
        await orchestrator.run_async(job.write(), database=job.database)
    assert job.value("SELECT status FROM tasks") == "interrupted"
    calls, answer = len(job.provider.bill), job.value("SELECT answer FROM tasks")
    result = await orchestrator.resume_async(job.task_id, database=job.database)
    assert (result.status, result.stop_reason, result.answer) == ("completed", "finished", answer)
    assert len(job.provider.bill) == calls and job.value("SELECT status FROM tasks") == "completed"


def test_an_error_that_nobody_expected_gives_a_failed_result_with_the_board(job, monkeypatch):
    def break_once_a_fact_is_stored(event):
        if event["kind"] == "intent_ended":
            monkeypatch.setattr(Scheduler, "_start_round", lambda *_: 1 / 0)

    result = job.run_here(on_event=break_once_a_fact_is_stored)
    assert (result.status, result.stop_reason) == ("failed", "error")
    assert result.error == "ZeroDivisionError: division by zero" and "Seen." in result.answer
    monkeypatch.undo()
    assert job.resume_here().status == "completed"
    job.reconcile()


async def test_neither_a_broken_view_nor_a_fault_in_tidying_up_costs_the_result(job):
    @asynccontextmanager
    async def fails_to_close(*arguments):
        async with connect(*arguments) as client:
            yield client
        raise OSError("cannot close")

    async def broken(task_run):
        raise ValueError("cannot draw")

    events = []
    options = Options(database=job.database, connect=fails_to_close, on_event=events.append)
    result = await start_task(job.write(), options, [Observer(lambda task_run: None, broken)])
    warnings = " ".join(event["message"] for event in events if event["kind"] == "warning")
    assert result.status == "completed" and "cannot draw" in warnings and "cannot close" in warnings
