"""Real processes are killed and resumed, and wrapped-up tasks are topped up."""

import signal
from collections import Counter
from types import SimpleNamespace

import pytest

from budgets import Budget
from budgets.amounts import Amount
from budgets.errors import ConfigError
from budgets.ledger import Ledger
from orchestrator.lifecycle import resume as resumption
from orchestrator.store.restore import Stored
from planner.board import Intent
from tests.support.promises import (
    assert_nothing_lost,
    assert_one_wrap_up,
    first,
    intent_statuses,
    is_wrap_up,
    is_write_back,
    reporting_planner,
    worker_requests,
)
from tests.support.provider import call, say, steps, team
from tests.support.survey import codes_in


def stalled(job):
    return lambda: any(entry.fault == "stall" for entry in job.provider.bill)


def bought_twice(job):
    asked = Counter((request.opening[:40], request.step) for request in worker_requests(job))
    return sum(asked.values()) - len(asked)


def test_the_stored_cap_spans_kills_and_only_calls_in_flight_are_bought_again(surveying, database_url):
    job = surveying(200, concurrency=3, database=database_url, provider={"latency": 0.02, "jitter": 0.9})
    command = job.start("run", "task.yaml", "--tokens", "300k")
    command.signal_when(lambda: len(job.provider.bill) >= 10, signal.SIGKILL)
    job.env["ORCHESTRATE_TASK_BUDGET_TOKENS"] = "5M"
    (job.folder / "task.yaml").unlink()
    job.start("resume", job.task_id).signal_when(lambda: len(job.provider.bill) >= 35, signal.SIGKILL)
    result = job.resume_here()
    assert result.status == "wrapped_up"
    assert job.provider.tokens <= result.spent.tokens <= 300_000
    assert bought_twice(job) <= job.value("SELECT count(*) FROM llm_usage WHERE status = 'unknown'") <= 6
    job.reconcile(exact=False)
    assert_one_wrap_up(job)
    assert_nothing_lost(job, result.answer)


def test_a_task_killed_in_its_first_call_starts_over(surveying, database_url):
    job = surveying(10, database=database_url, provider={"faults": first(1, lambda _: True, "stall")})
    job.start().signal_when(stalled(job), signal.SIGKILL)
    assert job.rows("SELECT status FROM llm_usage") == [("pending",)]
    assert codes_in(job.resume_here().answer) == job.survey.codes
    assert job.value("SELECT status FROM llm_usage ORDER BY id LIMIT 1") == "unknown"


def test_a_task_killed_before_its_intents_were_stored_starts_over(surveying, database_url):
    job = surveying(10, seeded=True, database=database_url)
    (job.folder / "sitecustomize.py").write_text(
        "import os, orchestrator.lifecycle.start as start\nstart.store_first_state = lambda *_: os.kill(os.getpid(), 9)"
    )
    job.env["PYTHONPATH"] = str(job.folder)
    assert job.run().code == -signal.SIGKILL
    assert intent_statuses(job) == []
    assert codes_in(job.resume_here().answer) == job.survey.codes


def test_a_wrap_up_that_may_have_been_billed_is_not_bought_again(surveying, database_url):
    job = surveying(60, database=database_url, budget={"task": {"tokens": 80_000}})
    job.provider.faults = first(1, is_wrap_up, "stall")
    job.start().signal_when(stalled(job), signal.SIGKILL)
    requests = len(job.provider.bill)
    result = job.resume_here()
    assert (result.status, result.stop_reason, len(job.provider.bill)) == ("wrapped_up", "token_budget", requests)
    assert_nothing_lost(job, result.answer)
    job.reconcile(exact=False)


def test_a_kill_during_a_write_back_loses_nothing(surveying):
    job = surveying(
        120, 40, budget={"task": {"tokens": 200_000}}, provider={"faults": first(1, is_write_back, "stall")}
    )
    job.start().signal_when(stalled(job), signal.SIGKILL)
    result = job.resume_here()
    assert result.spent.tokens <= 200_000
    assert_one_wrap_up(job)
    assert_nothing_lost(job, result.answer)


def test_a_tool_with_effects_whose_outcome_was_lost_is_reported_and_not_run_again(scripted, database_url):
    def worker(request):
        return say(request.results[0]) if request.results else call("pay")

    job = scripted(team(reporting_planner, worker), database=database_url, intents=["Pay."])
    job.task |= {"tools": {"pay": {"function": "bank:pay"}}, "workers": {"tools": ["pay"]}}
    (job.folder / "bank.py").write_text(
        "import os\n"
        "def pay():\n"
        "    with open('payments', 'a') as payments:\n"
        "        payments.write('paid')\n"
        "    os.kill(os.getpid(), 9)\n"
    )
    assert job.run().code == -signal.SIGKILL
    assert "may or may not have taken effect" in job.run("resume", job.task_id, "--json").result["answer"]
    assert (job.folder / "payments").read_text() == "paid"
    assert job.rows("SELECT status FROM tool_calls WHERE name = 'pay'") == [("unknown",)]


def test_a_live_task_refuses_a_second_owner_and_a_dead_one_s_is_free_at_once(scripted, database_url):
    job = scripted(team(reporting_planner, steps(say("Done."))), database=database_url, intents=["Work."])
    job.provider.faults = first(1, lambda _: True, "stall")
    with job.start() as owner:
        owner.until(stalled(job))
        rival = job.run("resume", job.task_id)
        assert (rival.code, len(job.provider.bill)) == (2, 1)
        assert "another process" in rival.stderr
    assert job.resume_here().status == "completed"


def test_list_shows_what_can_be_resumed(surveying):
    job = surveying(2)
    finished = job.run_here()
    job.provider.faults = lambda _: "quota"
    failed = job.run_here()
    job.provider.faults = lambda _: "stall"
    job.start().signal_when(stalled(job), signal.SIGKILL)
    listed = job.run("list", "--json").result
    assert [task["task_id"] for task in listed[1:]] == [failed.task_id, finished.task_id]
    assert [(task["live"], task["resumable"]) for task in listed] == [(False, True), (False, True), (False, False)]


@pytest.mark.parametrize(("dimension", "cap"), [("tokens", 70_000), ("turns", 16), ("usd", 0.2)])
def test_a_top_up_reopens_a_wrapped_up_task(surveying, database_url, dimension, cap):
    job = surveying(90, 15, database=database_url, budget={"task": {dimension: cap}})
    before = job.run_here()
    assert before.status == "wrapped_up" and "partial" in intent_statuses(job)
    requests = len(job.provider.bill)
    assert (job.resume_here().answer, len(job.provider.bill)) == (before.answer, requests)

    middle = job.resume_here(add=Budget(**{dimension: cap}))
    assert middle.status == "wrapped_up"
    assert before.spent[dimension] < middle.spent[dimension] <= 2 * cap
    assert codes_in(before.answer) < codes_in(middle.answer)

    after = job.resume_here(add=Budget(**{dimension: 20 * cap}))
    assert (after.status, codes_in(after.answer)) == ("completed", job.survey.codes)
    assert getattr(after.budget, dimension) == pytest.approx(22 * cap)
    assert job.value("SELECT count(*) FROM top_ups") == 2
    assert job.value("SELECT count(*) FROM tool_calls WHERE name = 'read_file' AND status = 'ok'") <= 90 + 6
    job.reconcile()


@pytest.mark.parametrize(("paused", "estimate"), [(5_000, 20_000), (40_000, 30_000)])
def test_an_intent_that_the_budget_cut_short_can_raise_the_estimate_but_not_lower_it(paused, estimate):
    intents = [
        Intent(1, "t-1", "Cut.", "worker", status="partial", stop_reason="task_budget", spent=Amount(paused, 3)),
        Intent(2, "t-2", "Whole.", "worker", status="done", spent=Amount(20_000, 6)),
    ]
    ledger = resumption._ledger(Ledger(), Stored([], intents), SimpleNamespace(seconds_used=0))
    assert ledger.estimate().tokens == estimate


def test_more_seconds_reopen_a_task_that_its_deadline_ended(surveying):
    job = surveying(30, 30, size=200, provider={"latency": 0.1}, budget={"task": {"seconds": 2}})
    assert job.run_here().stop_reason == "deadline"
    job.provider.latency = 0
    assert job.run("resume", job.task_id, "--add-seconds", "10m", "--json").codes == job.survey.codes
    assert job.value("SELECT cap_seconds FROM tasks") == 602


def test_a_top_up_that_buys_nothing_is_refused_with_one_that_does(surveying):
    job = surveying(90, budget={"task": {"tokens": 70_000}})
    before = job.run_here()
    with pytest.raises(ConfigError, match="no cap on turns"):
        job.resume_here(add=Budget(turns=5))
    with pytest.raises(ConfigError, match="--add-tokens") as refusal:
        job.resume_here(add=Budget(tokens=1))
    assert (job.value("SELECT count(*) FROM top_ups"), job.provider.tokens) == (0, before.spent.tokens)
    enough = int(str(refusal.value).rstrip(".").split()[-1])
    assert codes_in(before.answer) < codes_in(job.resume_here(add=Budget(tokens=enough)).answer)
