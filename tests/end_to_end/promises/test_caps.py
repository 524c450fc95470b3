"""Each cap holds, is put to use, and ends in an answer with all that was paid for."""

import pytest

from orchestrator.store.database import open_database
from orchestrator.views.audit.verify import verify
from tests.support.promises import (
    assert_nothing_lost,
    assert_one_wrap_up,
    billed,
    intent_statuses,
    is_wrap_up,
    is_write_back,
    planner_requests,
    spend_by_worker,
    worker_requests,
)
from tests.support.provider import PROTOCOLS, call, say
from tests.support.rows import add, usage
from tests.support.survey import Survey, codes_in, lazy_worker

OVERLAPPING = {"latency": 0.004, "jitter": 0.9}


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_without_a_budget_all_is_done_no_prompt_mentions_one_and_the_rows_are_the_bill(surveying, protocol):
    job = surveying(40, protocol=protocol)
    result = job.run_here()
    assert (result.status, result.undone, codes_in(result.answer)) == ("completed", [], job.survey.codes)
    job.reconcile()
    assert (result.spent.tokens, result.spent.turns) == (job.provider.tokens, len(job.provider.bill))
    assert result.spent.usd == pytest.approx(job.provider.usd)
    shown = "".join(request.text + "".join(request.tools.values()) for request in job.provider.requests)
    assert "budget" not in shown.lower()
    planning = job.value("SELECT sum(input_tokens + output_tokens) FROM llm_usage WHERE intent_id IS NULL")
    assert planning < job.provider.tokens / 10


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize(
    ("dimension", "cap", "used", "reason"),
    [("tokens", 200_000, 0.8, "token_budget"), ("turns", 50, 0.8, "turn_budget"), ("usd", 0.6, 0.85, "usd_budget")],
)
def test_a_task_cap_holds_and_is_used(surveying, protocol, dimension, cap, used, reason):
    job = surveying(250, protocol=protocol, provider=OVERLAPPING, budget={"task": {dimension: cap}})
    result = job.run_here()
    assert used * cap <= billed(job, dimension) <= cap
    assert (result.status, result.stop_reason) == ("wrapped_up", reason)
    assert len(result.undone) == sum(status != "done" for status in intent_statuses(job)) > 0
    job.reconcile()
    assert_one_wrap_up(job)
    assert_nothing_lost(job, result.answer)
    assert all("[Task budget] remaining: tokens " in request.text for request in planner_requests(job))


@pytest.mark.parametrize("concurrency", [1, 64])
@pytest.mark.parametrize("counting", [True, False])
def test_neither_concurrency_nor_a_missing_counter_changes_what_a_cap_buys(surveying, concurrency, counting):
    provider = OVERLAPPING | {"counting": counting}
    job = surveying(320, seeded=True, concurrency=concurrency, protocol="anthropic", provider=provider)
    job.env["ORCHESTRATE_TASK_BUDGET_TOKENS"] = "200k"
    result = job.run_here()
    assert 160_000 <= job.provider.tokens <= 200_000
    job.reconcile()
    assert_nothing_lost(job, result.answer)


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize(("dimension", "cap", "used"), [("tokens", 30_000, 0.7), ("turns", 4, 1), ("usd", 0.1, 0.4)])
def test_an_intent_cap_holds_with_its_write_back_and_the_task_goes_on(surveying, protocol, dimension, cap, used):
    job = surveying(75, 25, protocol=protocol, budget={"intent": {dimension: cap}})
    result = job.run_here()
    spent = spend_by_worker(job, dimension)
    assert len(spent) == 3
    assert all(used * cap <= amount <= cap for amount in spent.values()), spent
    assert [(left["status"], left["stop_reason"]) for left in result.undone] == [("partial", "intent_budget")] * 3
    assert result.status == "completed"
    assert not any(map(is_wrap_up, job.provider.requests))
    job.reconcile()
    assert_nothing_lost(job, result.answer)


def test_an_audit_knows_the_intent_cap_that_a_run_had(surveying):
    job = surveying(10, 10, budget={"intent": {"turns": 4}})
    job.run_here()
    with open_database(job.database) as db:
        assert verify(db) == []
        add(db, "llm_usage", usage(intent_id=f"{job.task_id}-1"), task_id=job.task_id)
        assert [problem.detail for problem in verify(db)] == [f"intent {job.task_id}-1 spent 5 turns of 4 allowed"]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_deadline_ends_in_write_backs_and_a_wrap_up(surveying, protocol):
    job = surveying(80, 40, size=200, protocol=protocol, provider={"latency": 0.2}, budget={"task": {"seconds": 4}})
    result = job.run_here()
    assert (result.status, result.stop_reason) == ("wrapped_up", "deadline")
    assert job.provider.bill[-1].at - job.provider.bill[0].at < 4
    job.reconcile(exact=False)
    assert_one_wrap_up(job)
    assert_nothing_lost(job, result.answer)


def test_a_call_that_never_returns_is_cancelled_at_the_deadline_and_charged_at_its_hold(surveying):
    stalling = {"faults": lambda request: "stall" if "5 through 9" in request.opening[:40] else None}
    job = surveying(10, seeded=True, provider=stalling, budget={"task": {"seconds": 3}})
    result = job.run_here()
    assert (result.status, len(codes_in(result.answer))) == ("wrapped_up", 5)
    assert (True,) in job.rows(
        "SELECT input_tokens + output_tokens = held_tokens FROM llm_usage WHERE status = 'unknown'"
    )
    job.reconcile(exact=False)


def test_an_intent_deadline_ends_that_worker_with_a_write_back(surveying):
    job = surveying(39, 39, size=200, provider={"latency": 0.2}, budget={"intent": {"seconds": 3}})
    result = job.run_here()
    assert (result.status, [left["stop_reason"] for left in result.undone]) == ("completed", ["intent_deadline"])
    assert_nothing_lost(job, result.answer)


def test_the_last_turn_under_max_turns_is_a_write_back_with_no_budget(surveying):
    job = surveying(20, 20)
    job.task["workers"]["max_turns"] = 4
    result = job.run_here()
    assert [is_write_back(request) for request in worker_requests(job)] == [False, False, False, True]
    assert (len(codes_in(result.answer)), result.undone[0]["stop_reason"]) == (3, "max_turns")


def test_a_small_budget_does_work_once_its_reserve_is_lowered(surveying):
    budget = {"task": {"tokens": 19_000}, "reserve": {"tokens": 3000}}
    job = surveying(40, size=500, seeded=True, budget=budget)
    job.task["model"]["max_output_tokens"] = 300
    result = job.run_here()
    assert 10_000 < job.provider.tokens <= 19_000
    assert_one_wrap_up(job)
    assert_nothing_lost(job, result.answer)


def test_a_disobedient_model_is_refused_by_code(scripted):
    survey = Survey(120, 40)

    def disobedient(request):
        if is_write_back(request):
            return call("write_file", path="late.txt", content="late") + survey.model(request)
        if is_wrap_up(request):
            return call("add_intents", intents=[{"description": "One more."}]) + survey.model(request)
        return survey.model(request)

    job = scripted(disobedient, survey, workers={"tools": ["read_file", "write_file"]})
    job.task["budget"] = {"task": {"tokens": 150_000}}
    result = job.run_here()
    assert not (job.workspace / "late.txt").exists()
    assert len(intent_statuses(job)) == 3
    refused = {row.name for row in job.rows("SELECT name FROM tool_calls WHERE status = 'refused'")}
    assert refused == {"write_file", "add_intents"}
    assert job.provider.tokens <= 150_000
    job.reconcile()
    assert_one_wrap_up(job)
    assert_nothing_lost(job, result.answer)


def test_a_write_back_leaves_the_tools_and_the_history_as_signed_thinking_needs(surveying):
    job = surveying(120, 40, protocol="anthropic", provider={"signed": True}, budget={"task": {"tokens": 150_000}})
    result = job.run_here()
    job.reconcile()
    write_backs = [request for request in worker_requests(job) if is_write_back(request)]
    assert write_backs
    for request in write_backs:
        assert request.tools == worker_requests(job)[0].tools
        assert all(turn.signature for turn in request.turns if turn.role == "assistant")
    assert_nothing_lost(job, result.answer)


@pytest.mark.parametrize("words", [800, 1500, 3000])
def test_a_model_that_talks_before_it_acts_loses_nothing(surveying, words):
    def talkative(request):
        return say("well " * words) + lazy_worker(request)

    job = surveying(100, worker=talkative, seeded=True, budget={"task": {"tokens": 200_000}})
    result = job.run_here()
    assert 150_000 <= job.provider.tokens <= 200_000
    job.reconcile()
    assert_nothing_lost(job, result.answer)


def test_a_bill_above_its_hold_is_recorded_warned_of_and_widens_later_holds(surveying):
    def endless(request):
        return lazy_worker(request) + say(" and" * 6000)

    events = []
    job = surveying(4, 1, size=100, worker=endless, concurrency=1, seeded=True, provider={"obeys_cap": False})
    job.task["model"]["max_output_tokens"] = 1024
    job.run_here(on_event=events.append)
    job.reconcile()
    rows = job.rows("SELECT input_tokens + output_tokens AS billed, held_tokens FROM llm_usage ORDER BY id")
    assert [row.billed > row.held_tokens for row in rows] == [True] + [False] * (len(rows) - 1)
    assert sum("billed more than was held" in event.get("message", "") for event in events) == 1
    assert job.value("SELECT count(*) FROM overruns") == 1


def test_planner_and_workers_share_one_cap_across_two_providers(surveying, serve):
    job = surveying(200, budget={"task": {"tokens": 120_000}})
    planners = serve(job.survey.planner)
    job.task["planner"] = {"model": planners.settings("anthropic")}
    result = job.run_here()
    assert planners.bill and not planner_requests(job)
    assert result.spent.tokens == planners.tokens + job.provider.tokens <= 120_000
    assert_nothing_lost(job, result.answer)
