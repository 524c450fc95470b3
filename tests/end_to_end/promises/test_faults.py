"""Providers fail, and the promises hold."""

import pytest

from tests.support.promises import (
    assert_nothing_lost,
    assert_one_wrap_up,
    first,
    intent_statuses,
    is_wrap_up,
    is_write_back,
    planner_requests,
    worker_requests,
)
from tests.support.provider import PROTOCOLS
from tests.support.survey import assignment, codes_in, codes_paid_for

ANY_FAULT = dict.fromkeys([429, 500, 529, 502, "drop", "cut", "stream-error", "no-usage", "bad-arguments"], 0.025)


def is_worker(request):
    return not request.is_planner


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_under_every_fault_at_once_the_cap_holds_and_the_rows_cover_the_bill(surveying, protocol):
    job = surveying(200, seeded=True, protocol=protocol, provider={"faults": ANY_FAULT}, concurrency=1)
    job.task["budget"] = {"task": {"tokens": 300_000}}
    result = job.run_here()
    assert sum(entry.fault is not None for entry in job.provider.bill) > 10
    assert job.provider.tokens <= result.spent.tokens <= 300_000
    assert result.status == "wrapped_up"
    assert len(codes_in(result.answer)) >= 0.9 * len(codes_paid_for(job.provider)) > 0
    job.reconcile(exact=False)


@pytest.mark.parametrize("fault", [408, 502, 504, 524, "drop", "cut", "stream-error", "no-usage"])
def test_an_outcome_that_was_lost_is_charged_at_its_hold(surveying, fault):
    job = surveying(2, seeded=True, provider={"faults": first(1, is_worker, fault)})
    assert codes_in(job.run_here().answer) == job.survey.codes
    [lost] = job.rows("SELECT * FROM llm_usage WHERE status <> 'ok'")
    assert lost.status == "unknown"
    assert lost.input_tokens + lost.output_tokens == lost.held_tokens >= job.provider.bill[0].charge.tokens
    job.reconcile(exact=False)


@pytest.mark.parametrize("fault", [429, 500, 503, 529])
def test_a_refusal_costs_a_turn_and_no_tokens(surveying, fault):
    job = surveying(2, seeded=True, provider={"faults": first(2, is_worker, fault)})
    result = job.run_here()
    assert codes_in(result.answer) == job.survey.codes
    assert (
        job.rows("SELECT status, input_tokens + output_tokens FROM llm_usage WHERE status <> 'ok'")
        == [("error", 0)] * 2
    )
    assert result.spent.turns == len(job.provider.bill)
    job.reconcile()


def test_retries_count_against_a_turn_cap(surveying):
    job = surveying(100, seeded=True, provider={"faults": {500: 0.3}}, budget={"task": {"turns": 30}})
    assert job.run_here().status == "wrapped_up"
    assert 24 <= len(job.provider.bill) <= 30
    job.reconcile()


def test_no_retry_comes_before_retry_after(surveying):
    job = surveying(1, seeded=True, provider={"faults": first(1, is_worker, 429), "retry_after": 0.4})
    job.run_here()
    refused, retried = job.provider.bill[:2]
    assert refused.fault == 429
    assert retried.at - refused.at >= 0.4


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("fault", [401, "quota"])
def test_a_bad_key_or_spent_credit_stops_the_task_unretried_and_resumably(surveying, protocol, fault):
    job = surveying(15, seeded=True, concurrency=1, protocol=protocol)
    job.provider.faults = lambda request: fault if request.number > 8 else None
    result = job.run_here()
    assert (result.status, result.stop_reason, len(job.provider.bill)) == ("failed", "provider_error", 9)
    assert len(codes_in(result.answer)) == 5
    job.provider.faults = {}
    assert codes_in(job.resume_here().answer) == job.survey.codes
    assert len(worker_requests(job)) == 3 * 6 + 1
    job.reconcile()


@pytest.mark.parametrize(("protocol", "other"), list(zip(PROTOCOLS, [*PROTOCOLS[1:], PROTOCOLS[0]], strict=True)))
def test_a_conversation_goes_to_another_protocol_and_back(surveying, serve, protocol, other):
    job = surveying(30, 30, seeded=True, protocol=protocol, provider={"signed": True})
    second = serve(job.survey.model, signed=True, latency=0.02)
    job.provider.faults = lambda request: 503 if request.number > 3 and len(second.bill) < 3 else None
    job.task["model"]["fallback"] = [second.settings(other)]
    result = job.run_here()
    assert codes_in(result.answer) == job.survey.codes
    assert second.bill[0].request.step == 3 and job.provider.bill[-1].request.is_planner
    assert not [entry.rejected for entry in job.provider.bill + second.bill if entry.rejected]
    assert result.spent.tokens == job.provider.tokens + second.tokens


def test_spent_credit_prints_what_is_known_and_exits_1(surveying):
    job = surveying(15, seeded=True, concurrency=1)
    job.provider.faults = lambda request: "quota" if request.number > 8 else None
    outcome = job.run("run", "task.yaml")
    assert (outcome.code, len(codes_in(outcome.stdout))) == (1, 5)
    assert "credit" in outcome.stderr and "Traceback" not in outcome.stderr
    assert f"orchestrate resume {job.task_id}" in outcome.stderr


def test_a_server_that_is_not_there_fails_the_task_at_no_cost(surveying, serve):
    job = surveying(10, seeded=True)
    with type(job.provider)(job.survey.model) as gone:
        job.task["model"] = gone.settings()
    result = job.run_here()
    assert (result.status, result.stop_reason, result.spent.tokens) == ("failed", "provider_error", 0)


def test_one_failing_worker_stops_no_other_and_the_planner_hears_of_it(surveying):
    job = surveying(15, seeded=True, provider={"faults": lambda request: 400 if 5 in assignment(request) else None})
    result = job.run_here()
    assert intent_statuses(job) == ["done", "failed", "done"]
    assert (result.status, len(codes_in(result.answer))) == ("completed", 10)
    heard = [request for request in planner_requests(job) if "add_intents" in request.tools]
    assert any("[failed" in request.text and "An injected fault" in request.text for request in heard)


def test_a_worker_whose_provider_fails_it_midway_still_writes_back(surveying):
    job = surveying(5, seeded=True, provider={"faults": first(3, lambda request: request.step == 3, "drop")})
    assert_nothing_lost(job, job.run_here().answer)


@pytest.mark.parametrize("fault", [500, "drop", "bad-arguments"])
def test_a_write_back_that_goes_wrong_once_loses_nothing(surveying, fault):
    job = surveying(120, 40, provider={"faults": first(1, is_write_back, fault)}, budget={"task": {"tokens": 200_000}})
    result = job.run_here()
    assert job.provider.tokens <= 200_000
    assert_nothing_lost(job, result.answer)
    assert_one_wrap_up(job)


@pytest.mark.parametrize("fault", [400, 500, "drop", "bad-arguments"])
def test_when_the_wrap_up_fails_code_answers_from_the_board(surveying, fault):
    failing = {"faults": lambda request: fault if is_wrap_up(request) else None}
    job = surveying(60, seeded=True, provider=failing, budget={"task": {"tokens": 80_000}})
    result = job.run_here()
    assert result.status == "wrapped_up"
    assert "Left undone: " in result.answer
    assert job.provider.tokens <= 80_000
    assert_nothing_lost(job, result.answer)
    job.reconcile(exact=fault != "drop")


@pytest.mark.parametrize(("fault", "times"), [(500, 6), ("drop", 3)])
def test_a_first_round_that_the_provider_fails_is_not_taken_for_finished_work(surveying, fault, times):
    job = surveying(10, provider={"faults": first(times, lambda request: request.is_planner, fault)})
    result = job.run_here()
    if result.status == "failed":
        result = job.resume_here()
    assert codes_in(result.answer) == job.survey.codes
