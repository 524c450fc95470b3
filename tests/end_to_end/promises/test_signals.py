"""Ctrl-C and SIGTERM."""

import fcntl
import signal

import pytest

from tests.support.promises import eventually, is_write_back, reporting_planner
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
