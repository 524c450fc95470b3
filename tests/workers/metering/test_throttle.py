"""Workers slow down together, to the rate that an endpoint allows."""

import pytest

from tests.simulation.endpoint import Bucket
from tests.workers.metering.troubled import TroubledRun


def refusals(run):
    return sum(entry.fault == 429 for entry in run.first.bill)


@pytest.mark.parametrize(
    "limit",
    [Bucket(10, 10), Bucket(0.2, 3), Bucket(1, 2, retry_after=True), Bucket(2000, 8000, of_tokens=True)],
    ids=["fast", "slow", "retry-after", "tokens"],
)
def test_a_rate_is_learned_from_refusals(tmp_path, limit):
    run = TroubledRun(tmp_path, {"limit": limit, "latency": 0.1}, documents=48, each=1, workers=12)
    run.start()
    served = [entry for entry in run.first.bill if entry.delivered]
    used = sum(entry.charge.input for entry in served) if limit.of_tokens else len(served)
    assert run.all_done
    assert 0 < refusals(run) < len(run.first.bill) / 5
    assert served[-1].at < 1.3 * used / limit.a_second
    assert run.told("waiting")[0]["state"] == "throttled"


def test_a_rate_is_read_from_the_headers_before_any_refusal(tmp_path):
    run = TroubledRun(tmp_path, {"limit": Bucket(0.5, 12, headers=True)})
    run.start()
    assert run.all_done
    assert refusals(run) == 0
    assert run.first.bill[-1].at < 1.1 * (len(run.first.bill) - 12) / 0.5


@pytest.mark.parametrize(("unit", "limit"), [("requests", 12), ("tokens", 15_000)])
def test_no_minute_has_more_than_the_rate_limit_with_the_planners_calls_counted(tmp_path, unit, limit):
    run = TroubledRun(tmp_path, {}, model={"rate_limit": {unit: limit}}, planner={})
    run.start()
    bill = run.first.bill
    minutes = [[entry for entry in bill if first.at <= entry.at < first.at + 60] for first in bill]
    busiest = max(len(m) if unit == "requests" else sum(entry.charge.tokens for entry in m[:-1]) for m in minutes)
    assert run.all_done and any(entry.request.is_planner for entry in bill)
    assert 0.8 * limit <= busiest <= limit


@pytest.mark.parametrize("share", [0.1, 0.25])
def test_refusals_that_slowing_down_does_not_lower_stop_slowing_it(tmp_path, share):
    troubles = {"provider": {"faults": {429: share}}, "latency": 0.08}
    run = TroubledRun(tmp_path, troubles, documents=100, each=1, workers=8)
    run.start()
    assert run.all_done
    assert run.first.bill[-1].at < 100 * share


def test_a_fallback_is_given_what_the_first_model_keeps_refusing(tmp_path):
    run = TroubledRun(tmp_path, {"provider": {"faults": {429: 0.1}}}, {}, documents=48, each=1)
    result = run.start()
    assert run.all_done and 0 < len(run.second.bill) <= refusals(run)
    assert sum("second is given those" in warning for warning in result.warnings) == 1


def test_nobody_asks_before_the_time_that_the_server_named(tmp_path):
    run = TroubledRun(tmp_path, {"outages": [(2, 3, 429)], "retry_after": 90})
    run.start()
    refused = next(entry for entry in run.first.bill if entry.fault)
    assert run.all_done
    assert not [entry for entry in run.first.bill if refused.at + 0.1 < entry.at < refused.at + 90]


def test_a_wait_that_is_longer_than_patience_is_not_begun(tmp_path):
    run = TroubledRun(tmp_path, {"outages": [(2, 3, 429)], "retry_after": 3600})
    result = run.start()
    assert (result.status, result.stop_reason) == ("failed", "provider_error")
    assert "a wait of 60 min" in result.error and result.spent.seconds < 10


def test_waiting_uses_neither_an_intents_turns_nor_its_time(tmp_path):
    troubles = {"outages": [(2, 40, 429), (45, 90, 503)], "limit": Bucket(0.5, 2)}
    run = TroubledRun(tmp_path, troubles, each=1, budget={"intent": {"turns": 3, "seconds": 10}})
    result = run.start()
    assert run.all_done and run.statuses == {"done"}
    assert run.sql("select count(*) from llm_usage where intent_id is not null group by intent_id") == [(2,)] * 24
    assert result.spent.turns == len(run.first.bill) > 60
