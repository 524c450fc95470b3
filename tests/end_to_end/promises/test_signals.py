"""Ctrl-C, SIGTERM and `orchestrate stop`."""

import fcntl
import signal

import pytest

from tests.support.promises import assert_nothing_lost, eventually, is_write_back, reporting_planner
from tests.support.provider import call, say, steps, team
from tests.support.survey import codes_in

SIGNALS = [signal.SIGINT, signal.SIGTERM]


@pytest.mark.parametrize("number", SIGNALS)
def test_one_signal_settles_the_calls_in_flight_and_says_how_to_go_on(surveying, number):
    job = surveying(30, concurrency=2, provider={"latency": 0.05})
    outcome = job.start().signal_when(lambda: len(job.provider.bill) >= 16, number)
    assert (outcome.code, outcome.json["status"]) == (128 + number, "interrupted")
    assert codes_in(outcome.json["answer"])
    assert f"orchestrate resume {job.task_id}" in outcome.stderr
    assert not any(map(is_write_back, job.provider.requests))
    job.reconcile(exact=False)
    assert not job.rows("SELECT 1 FROM llm_usage WHERE status = 'unknown'")
    job.provider.latency = 0
    assert codes_in(job.resume_here().answer) == job.survey.codes
    assert job.value("SELECT count(*) FROM llm_usage WHERE intent_id IS NOT NULL AND status = 'ok'") == 6 * 6


@pytest.mark.parametrize("number", SIGNALS)
def test_a_second_signal_waits_for_no_call(surveying, number):
    job = surveying(5, provider={"faults": lambda _: "stall"})
    with job.start() as command:
        command.until(lambda: job.provider.bill)
        command.process.send_signal(number)
        command.until(lambda: job.rows("SELECT 1 FROM events WHERE kind = 'warning'"))
        outcome = command.signal_when(lambda: True, number)
    assert outcome.code == 128 + number
    assert job.rows("SELECT status FROM llm_usage") == [("pending",)]
    job.provider.faults = {}
    assert codes_in(job.resume_here().answer) == job.survey.codes


def test_sigterm_cuts_a_call_off_after_the_grace_that_was_set(surveying):
    job = surveying(5, provider={"faults": lambda _: "stall"})
    job.env["ORCHESTRATE_GRACE_SECONDS"] = "0.2"
    outcome = job.start().signal_when(lambda: job.provider.bill, signal.SIGTERM)
    assert outcome.code == 143 and "the calls in flight get 0.2 s" in outcome.json["warnings"][0]
    assert job.rows("SELECT status FROM llm_usage") == [("unknown",)]


def test_ctrl_c_waits_for_a_call_whatever_the_grace(surveying):
    def slow(request):
        eventually(lambda: job.rows("SELECT 1 FROM events WHERE kind = 'warning'"))
        return say("Done.")

    asked = []
    job = surveying(5, worker=lambda request: asked.append(request) or slow(request), seeded=True)
    outcome = job.start("run", "task.yaml", "--grace", "0", "--quiet").signal_when(lambda: asked, signal.SIGINT)
    assert outcome.code == 130 and "waiting for the calls in flight" in outcome.stderr
    job.reconcile()


def test_another_process_stops_a_task_and_waits_for_its_answer(surveying):
    job = surveying(600, 300, size=100, seeded=True, provider={"latency": 0.05})
    with job.start() as command:
        command.until(lambda: len(job.provider.bill) >= 6)
        stop = job.run("stop", job.task_id[:5], "--wait")
        assert stop.code == 0 and "It has ended, with the status wrapped_up." in stop.stdout
        outcome = command.wait()
    assert (outcome.result["status"], outcome.result["stop_reason"]) == ("wrapped_up", "stopped")
    assert f"orchestrate resume {job.task_id}\n" in outcome.stderr
    assert_nothing_lost(job, outcome.result["answer"])
    job.reconcile()


def is_locked(path):
    with path.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


@pytest.mark.parametrize("signals", [[signal.SIGTERM], [signal.SIGINT, signal.SIGTERM], [signal.SIGKILL]])
def test_no_child_process_is_left(scripted, signals):
    """A grandchild holds a lock for as long as it lives."""
    holder = "import fcntl, time; f = open('alive'); fcntl.flock(f, fcntl.LOCK_EX); time.sleep(60)"
    worker = steps(call("shell", command=f'python3 -c "{holder}" & wait'), say("Done."))
    job = scripted(team(reporting_planner, worker), intents=["Sleep."], workers={"tools": ["shell"]}, sandbox="none")
    alive = job.workspace / "alive"
    alive.touch()
    with job.start() as command:
        command.until(lambda: is_locked(alive))
        for number in signals:
            command.process.send_signal(number)
        assert command.wait().code != 0
    eventually(lambda: not is_locked(alive))
