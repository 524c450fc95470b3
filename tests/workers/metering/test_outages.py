"""An outage is waited out, at little cost, and an item's failure is not taken for one."""

import math

import pytest
import trio

from budgets import Budget
from orchestrator.lifecycle.run import Observer
from tests.simulation.endpoint import is_probe
from tests.support.survey import assignment, codes_in, codes_paid_for
from tests.workers.metering.troubled import TroubledRun

FOR_EVER = math.inf


@pytest.mark.parametrize("fault", [500, 503, 529, "unreachable"])
def test_a_long_outage_is_waited_out_with_few_probes(tmp_path, fault):
    run = TroubledRun(tmp_path, {"outages": [(3, 590, fault)]})
    result = run.start()
    assert run.all_done and run.statuses == {"done"}
    assert 5 < len(run.probes) < 25 and run.first.most_probes_in_flight == 1
    assert sum(entry.fault is not None for entry in run.first.bill) < len(run.probes) + 8
    assert (result.spent.tokens, result.spent.turns) == (run.first.provider.tokens, len(run.first.bill))
    states = [event["state"] for event in run.told("waiting")]
    assert (states[0], states[-1]) == ("down", "over")


@pytest.mark.parametrize("fault", [502, "drop", "stall"])
def test_few_requests_are_risked_where_a_failure_may_be_billed(tmp_path, fault):
    run = TroubledRun(tmp_path, {"outages": [(3, 300, fault)]})
    run.start()
    [(risked,)] = run.sql("select count(*) from llm_usage where status = 'unknown' and intent_id is not null")
    [(largest_probe,)] = run.sql("select max(held_tokens) from llm_usage where intent_id is null")
    assert run.all_done and run.statuses == {"done"}
    assert risked <= 6 and largest_probe < 1100


def test_one_worker_alone_outlasts_an_outage_whose_failures_may_be_billed(tmp_path):
    run = TroubledRun(tmp_path, {"outages": [(3, 60, 502), (90, 150, 502)]}, workers=1)
    run.start()
    assert run.all_done and run.statuses == {"done"}


def test_where_probes_are_rejected_the_requests_themselves_look_for_the_endpoint(tmp_path):
    def faults(request):
        return 400 if is_probe(request) else 500 if 3 < run.first.now() < 200 else None

    run = TroubledRun(tmp_path, {"provider": {"faults": faults}})
    run.start()
    assert run.all_done and run.statuses == {"done"}
    assert len(run.probes) == 1 and sum(entry.fault == 500 for entry in run.first.bill) < 25


def test_when_patience_ends_the_intents_are_queued_and_a_resume_pays_for_nothing_twice(tmp_path):
    run = TroubledRun(tmp_path, {"outages": [(2, FOR_EVER, 503)]}, model={"patience": "2m"})
    result = run.start()
    assert (result.status, result.stop_reason) == ("failed", "provider_error")
    assert 120 < result.spent.seconds < 130 and "503" in result.error
    assert "queued" in run.statuses and run.statuses <= {"done", "queued"}
    run.first.outages = ()
    run.resume()
    assert run.all_done
    assert sum(entry.delivered for entry in run.first.bill) == 12 * 3


def test_a_resume_waits_for_a_model_that_answered_the_last_process(tmp_path):
    run = TroubledRun(tmp_path, {}, each=1, workers=1, budget={"task": {"turns": 10}})
    assert run.start().status == "wrapped_up"
    run.first.epoch, run.first.outages = None, [(0, 100, 503)]
    run.resume(Budget(turns=100))
    assert run.all_done


@pytest.mark.parametrize("fault", [503, "unreachable"])
def test_an_endpoint_that_has_never_answered_fails_fast(tmp_path, fault):
    run = TroubledRun(tmp_path, {"outages": [(0, FOR_EVER, fault)]})
    result = run.start()
    assert (result.status, result.spent.tokens, run.statuses) == ("failed", 0, {"queued"})
    assert result.spent.seconds < 20 and "not answered once" in result.error


@pytest.mark.parametrize("fault", [429, 502, 503])
def test_the_last_round_fails_fast_and_code_answers(tmp_path, fault):
    def in_the_wrap_up(request):
        return fault if request.told("[Task budget wrap-up]") else None

    budget = {"task": {"turns": 200, "tokens": 50_000}}
    run = TroubledRun(tmp_path, {"provider": {"faults": in_the_wrap_up}}, documents=96, planner={}, budget=budget)
    result = run.start()
    wrap_ups = [entry for entry in run.first.bill if entry.fault]
    assert result.status == "wrapped_up" and codes_in(result.answer)
    assert 1 < len(wrap_ups) < 12 and wrap_ups[-1].at - wrap_ups[0].at < 20


@pytest.mark.parametrize("fault", [429, 503])
def test_a_deadline_ends_the_wait_and_what_was_read_is_kept(tmp_path, fault):
    run = TroubledRun(
        tmp_path, {"outages": [(3, FOR_EVER, fault)]}, each=6, planner={}, budget={"task": {"seconds": 90}}
    )
    result = run.start()
    assert (result.status, result.stop_reason) == ("wrapped_up", "deadline")
    assert result.spent.seconds <= 90 and "failed" not in run.statuses
    assert codes_in(result.answer) >= codes_paid_for(run.first.provider) != set()


@pytest.mark.parametrize(("how", "status"), [("interrupt", "interrupted"), ("wrap_up", "wrapped_up")])
@pytest.mark.parametrize("fault", [429, 503])
def test_a_signal_or_a_stop_ends_the_wait_at_once(tmp_path, fault, how, status):
    async def follow(task_run):
        await trio.sleep(200)
        task_run.interrupt(25) if how == "interrupt" else task_run.scheduler.wrap_up()

    run = TroubledRun(tmp_path, {"outages": [(3, FOR_EVER, fault)]}, each=6, planner={})
    result = run.start_watched(Observer(lambda task_run: None, follow))
    assert result.status == status and result.spent.seconds < 201


def test_probes_leave_most_of_a_turn_cap_for_the_work(tmp_path):
    run = TroubledRun(tmp_path, {"outages": [(2, 500, 503)]}, budget={"task": {"turns": 60}})
    run.start()
    assert run.all_done and len(run.probes) < 12


@pytest.mark.parametrize("workers", [1, 4])
@pytest.mark.parametrize("fault", [400, 500, 502])
def test_items_that_always_fail_fail_alone_and_soon(tmp_path, fault, workers):
    bad = range(2, 22) if fault != 502 else range(2, 8)

    def for_bad_items(request):
        return fault if set(assignment(request)) & set(bad) else None

    run = TroubledRun(tmp_path, {"provider": {"faults": for_bad_items}}, each=1, workers=workers)
    result = run.start()
    assert result.status == "completed" and result.spent.seconds < 30 * len(bad)
    assert run.sql("select number - 1 from intents where status <> 'done' order by number") == [(n,) for n in bad]


def test_a_model_that_rejects_every_request_stops_the_task(tmp_path):
    run = TroubledRun(tmp_path, {"outages": [(0, FOR_EVER, 400)]}, documents=150, each=1)
    assert run.start().stop_reason == "provider_error"
    assert len(run.first.bill) < 110


def test_a_role_whose_model_is_down_leaves_the_free_workers_to_the_others(tmp_path):
    run = TroubledRun(tmp_path, {"outages": [(2, 300, 503)]}, {})
    del run.task["model"]["fallback"]
    run.task["roles"] = {"other": {"description": "Reads too.", "model": run.second.settings()}}
    roles = ["worker", "other", "other"] * 4
    run.task["intents"] = [{"description": d, "role": role} for d, role in zip(run.task["intents"], roles, strict=True)]
    run.start()
    assert run.all_done and run.second.bill[-1].at < 60
