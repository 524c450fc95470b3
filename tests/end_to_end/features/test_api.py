import asyncio
import json

import pytest
import trio

import orchestrator
from budgets import Budget
from tests.end_to_end.features.scripts import in_stages, turns
from tests.support.provider import API_KEY, KEY_VARIABLE, call, say, steps, team

WORKER = steps(call("record_fact", text="Seen."), say("Done."))


@pytest.fixture(autouse=True)
def _key(monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, API_KEY)


async def test_tasks_given_as_mappings_run_side_by_side_under_trio(job_for):
    job, results = job_for(team(in_stages(), WORKER), intents=["Work."]), []

    async def run():
        task = job.task | {"workspace": job.workspace}
        results.append(await orchestrator.run_async(task, database=job.database))

    async with trio.open_nursery() as nursery:
        for _ in range(3):
            nursery.start_soon(run)
    assert [result.status for result in results] == ["completed"] * 3
    assert sum(result.spent.tokens for result in results) == job.provider.tokens
    job.reconcile()


async def test_a_cancelled_run_can_be_resumed(job_for):
    job = job_for(WORKER, planner="none", intents=["One.", "Two."], workers={"concurrency": 1})
    with trio.CancelScope() as scope:

        def stop(event):
            if event["kind"] == "intent_ended":
                scope.cancel()

        await orchestrator.run_async(job.write(), database=job.database, on_event=stop)
    assert scope.cancelled_caught and job.value("SELECT status FROM tasks") == "interrupted"
    result = await orchestrator.resume_async(job.task_id, database=job.database)
    assert result.status == "completed" and not result.undone and len(turns(job, "One")) == 2


def test_a_top_up_needs_the_same_functions_and_does_only_what_is_left(job_for):
    def stamp():
        return "Stamped."

    job = job_for(steps(call("stamp"), say("Done.")), planner="none", intents=[f"Work {n}." for n in range(6)])
    job.task["budget"] = {"task": {"turns": 1000}}
    first = job.run_here(budget=Budget(turns=6), tools=[stamp])
    assert (first.status, first.budget) == ("wrapped_up", Budget(turns=6))
    with pytest.raises(orchestrator.ConfigError, match="tool stamp"):
        orchestrator.resume(first.task_id, add=Budget(turns=50), database=job.database)
    second = orchestrator.resume(first.task_id, add=Budget(turns=50), database=job.database, tools=[stamp])
    assert (second.status, second.undone, second.budget) == ("completed", [], Budget(turns=56))
    assert second.spent.turns == len(job.provider.bill) <= 14


def test_events_tell_the_run_from_start_to_end_and_nothing_is_printed(job_for, capfd):
    job, events = job_for(team(in_stages(["Work."]), WORKER)), []
    result = job.run_here(on_event=events.append)
    kinds = [event["kind"] for event in json.loads(json.dumps(events))]
    assert (kinds[0], kinds[-1]) == ("task_started", "task_ended") and kinds.count("call") == result.spent.turns
    assert kinds.index("intent_started") < kinds.index("fact") < kinds.index("intent_ended")
    assert {event["task_id"] for event in events} == {result.task_id} and capfd.readouterr() == ("", "")


def test_a_broken_listener_does_not_cost_the_run(job_for):
    assert job_for(team(in_stages(["Work."]), WORKER)).run_here(on_event=lambda event: 1 / 0).status == "completed"


def test_a_bad_key_is_a_result_and_not_an_exception(job_for):
    job = job_for(WORKER)
    job.env[KEY_VARIABLE] = "sk-made-up-and-wrong"
    result = job.run_here()
    assert (result.status, result.stop_reason) == ("failed", "provider_error") and "sk-made-up" not in result.error


@pytest.mark.parametrize("cap", [{"tokens": 60_000}, {"task": {"usd": 0.2}}, 0.2, 0, {}, "200k"])
def test_a_cap_that_is_not_a_budget_is_refused_and_not_ignored(job_for, cap):
    job = job_for(team(in_stages(), WORKER), intents=["Work."])
    with pytest.raises(orchestrator.ConfigError, match="budget must be a Budget"):
        job.run_here(budget=cap)
    with pytest.raises(orchestrator.ConfigError, match="add must be a Budget"):
        orchestrator.resume("t0", add=cap, database=job.database)
    assert not job.provider.bill


def test_other_mistaken_arguments_are_named(job_for):
    job = job_for(team(in_stages(), WORKER), intents=["Work."])
    with pytest.raises(orchestrator.ConfigError, match="database must be a URL"):
        job.run_here(database=job.folder / "runs.db")
    with pytest.raises(TypeError, match="tokens must be a number"):
        Budget(tokens="200k")
    assert not job.provider.bill


def test_a_task_runs_beside_asyncio_in_a_thread(job_for):
    job = job_for(team(in_stages(), WORKER), intents=["Work."])
    running = asyncio.to_thread(orchestrator.run, job.write(), database=job.database)
    assert asyncio.run(running).status == "completed"
