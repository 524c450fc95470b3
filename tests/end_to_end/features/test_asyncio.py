"""Tasks that are awaited under asyncio."""

import asyncio
import threading
from contextvars import ContextVar

import pytest

import orchestrator
from budgets.prompt import Contribution
from orchestrator import Capability, Stage
from tests.end_to_end.features.scripts import in_stages, statuses, turns
from tests.support.provider import API_KEY, KEY_VARIABLE, call, say, steps, team

REQUEST_ID = ContextVar("request_id")
FETCHING = team(in_stages(), steps(call("fetch"), say("Done.")))


@pytest.fixture(autouse=True)
def _key(monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, API_KEY)


def start(job, **options):
    return asyncio.create_task(orchestrator.run_async(job.write(), database=job.database, **options))


def run(job, **options):
    return asyncio.run(orchestrator.run_async(job.write(), database=job.database, **options))


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.005)


def test_all_the_callers_code_runs_on_its_loop_and_in_its_context(job_for):
    job, seen, kinds = job_for(FETCHING, intents=["Work."], approve=["fetch"]), {}, []

    def note(name):
        seen[name] = asyncio.get_running_loop(), REQUEST_ID.get()

    async def fetch() -> str:
        await asyncio.sleep(0)
        note("tool")
        return "Fetched."

    async def approve(name, arguments):
        note("approver")
        return True

    async def source(scope):
        note("source")
        return "News."

    async def handler(turn):
        note("handler")
        turn.contributions.append(Contribution("news", source=source))

    def on_event(event):
        note("listener")
        kinds.append(event["kind"])

    async def main():
        REQUEST_ID.set("r1")
        extra = Capability("extra", [Stage("extra")], {"extra": handler})
        result = await start(job, tools=[fetch], approve=approve, capabilities=[extra], on_event=on_event)
        assert kinds[-1] == "task_ended"
        return result, asyncio.get_running_loop()

    result, loop = asyncio.run(main())
    assert (result.status, result.warnings, turns(job)[-1].results) == ("completed", [], ["Fetched."])
    assert seen == dict.fromkeys(("tool", "approver", "source", "handler", "listener"), (loop, "r1"))


@pytest.mark.parametrize("error", [ValueError("no"), SystemExit(3), asyncio.CancelledError()])
def test_a_failing_tool_fails_only_its_call(job_for, error):
    async def fetch() -> str:
        raise error

    job = job_for(FETCHING, intents=["Work."])
    assert (run(job, tools=[fetch]).status, statuses(job, "fetch")) == ("completed", ["error"])


def test_a_tool_that_times_out_is_cancelled(job_for):
    cancelled = []

    async def fetch() -> str:
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.append(len(turns(job)))

    def worker(request):
        return call("fetch") if not (request.step and cancelled) else say("Done.")

    job = job_for(team(in_stages(), worker), intents=["Work."], tools={"fetch": {"timeout": 0.05}})
    assert run(job, tools=[fetch]).intents[0]["status"] == "done"


def test_a_failing_listener_is_dropped_with_a_warning(job_for):
    def on_event(event):
        raise ValueError("no")

    async def fetch() -> str:  # by now the loop has called the listener
        return "Fetched."

    result = run(job_for(FETCHING, intents=["Work."]), tools=[fetch], on_event=on_event)
    assert result.warnings == ["An event listener failed and gets no more events: ValueError: no"]


def test_a_mistake_is_raised_to_the_caller(job_for):
    with pytest.raises(orchestrator.ConfigError, match="wokers"):
        run(job_for(FETCHING, wokers={}))


def test_cancelling_lets_the_call_in_flight_come_in_and_sends_no_other(job_for):
    asked, may_reply = threading.Event(), threading.Event()

    def worker(request):
        asked.set()
        may_reply.wait(60)
        return steps(call("record_fact", text="Seen."), say("Done."))(request)

    job = job_for(team(in_stages(), worker), intents=["Work."])

    async def main():
        running = start(job)
        await until(asked.is_set)
        running.cancel()
        await asyncio.sleep(0.05)
        assert not running.done()
        may_reply.set()
        with pytest.raises(asyncio.CancelledError):
            await running
        assert job.rows("SELECT status FROM tasks") == [("interrupted",)]
        assert job.rows("SELECT status FROM llm_usage") == [("ok",)]
        return await orchestrator.resume_async(job.task_id, database=job.database)

    assert asyncio.run(main()).status == "completed"
    assert [turn.step for turn in turns(job)] == [0, 1]
    job.reconcile()


def test_cancelling_twice_cuts_the_call_off(job_for):
    job = job_for(FETCHING, intents=["Work."])
    job.provider.faults = lambda _: "stall"

    async def main():
        running = start(job)
        await until(lambda: job.provider.bill)
        while not running.done():
            running.cancel()
            await asyncio.sleep(0.005)
        assert running.cancelled()

    asyncio.run(main())
    assert job.rows("SELECT t.status, u.status FROM tasks t, llm_usage u") == [("interrupted", "unknown")]


def test_cancelling_at_once_spends_nothing_and_leaves_no_thread(job_for):
    job = job_for(FETCHING, intents=["Work."])

    async def main():
        running = start(job)
        await asyncio.sleep(0)
        running.cancel()
        await asyncio.wait([running])
        assert running.cancelled()
        await until(lambda: all(thread.name != "orchestrate" for thread in threading.enumerate()))

    asyncio.run(main())
    assert not job.provider.bill
