"""Another model takes over when one is down, under the same cap, and hands back."""

import math
from dataclasses import replace

import pytest

from budgets.errors import ConfigError
from tests.support.billing import PRICE
from tests.support.survey import Survey, codes_in, codes_paid_for
from tests.workers.metering.troubled import TroubledRun

FOR_EVER = math.inf
DEAR = {kind: 5 * rate for kind, rate in PRICE.items()}


def reasoning(request):
    return replace(Survey().model(request), reasoning_tokens=50)


@pytest.mark.parametrize("fault", [429, 502, 503, "unreachable", "quota", 401])
def test_it_takes_over_within_seconds_in_mid_conversation_and_hands_back(tmp_path, fault):
    first = {"outages": [(3, 15, fault)], "provider": {"model": reasoning}}
    second = {"provider": {"model": reasoning, "price": DEAR}, "denser": 0.3}
    run = TroubledRun(tmp_path, first, second, documents=60, each=30, workers=2)
    result = run.start()
    assert run.all_done and run.statuses == {"done"}
    assert run.second.epoch - run.first.epoch < 3 + 6 and run.second.bill[0].request.step > 0
    assert run.first.bill[-1].request.step == 30
    assert [(event["model"], event["back"]) for event in run.told("fallback")][-2:] == [
        ("second", False),
        ("first", True),
    ]
    assert not [entry for entry in run.first.bill + run.second.bill if entry.rejected]
    assert run.sql("select sum(cost_nanousd) from llm_usage where model = 'second'") == [(run.second.provider.nanousd,)]
    assert not run.sql("select 1 from llm_usage where input_tokens + output_tokens > held_tokens")
    assert not [warning for warning in result.warnings if "billed more" in warning]


def test_one_models_count_of_tokens_is_no_bound_for_another(tmp_path):
    first, second = {"outages": [(12, FOR_EVER, 503)]}, {"denser": 0.4, "provider": {"counting": False}}
    run = TroubledRun(tmp_path, first, second, documents=20, each=20, size=6000, model={"max_output_tokens": 64})
    result = run.start()
    assert run.all_done and run.second.bill[0].request.step > 6
    assert not [warning for warning in result.warnings if "billed more" in warning]


@pytest.mark.parametrize("notice", ["[Budget reached]", "[Task budget wrap-up]"])
def test_the_last_calls_can_be_paid_for_on_a_dearer_model(tmp_path, notice):
    def from_then_on(request):
        down = request.told(notice) or any(entry.fault for entry in run.first.bill)
        return 503 if down else None

    first, second = (
        {"provider": {"faults": from_then_on, "price": PRICE | {"cache_read": 3}}},
        {"provider": {"price": DEAR}},
    )
    budget = {"task": {"usd": 1.5}}
    run = TroubledRun(tmp_path, first, second, documents=96, each=48, size=3000, planner={}, budget=budget)
    run.task["workers"]["max_turns"] = 100
    result = run.start()
    assert result.status == "wrapped_up"
    assert run.first.provider.usd + run.second.provider.usd <= 1.5
    assert any(entry.request.told(notice) for entry in run.second.bill)
    assert run.second.bill[-1].request.told("[Task budget wrap-up]")
    assert codes_in(result.answer) >= codes_paid_for(run.first.provider)


def test_patience_is_for_when_all_are_down(tmp_path):
    first, second = (
        {"outages": [(2, FOR_EVER, 503)]},
        {"outages": [(100, 130, 503), (200, FOR_EVER, 503)], "latency": 30},
    )
    run = TroubledRun(tmp_path, first, second, model={"patience": 60}, documents=48)
    result = run.start()
    assert result.stop_reason == "provider_error" and 260 < result.spent.seconds < 400
    run.second.outages = ()
    run.resume()
    assert run.all_done


def test_a_first_model_that_was_never_there_is_passed_over(tmp_path):
    run = TroubledRun(tmp_path, {"outages": [(0, FOR_EVER, "unreachable")]}, {})
    run.start()
    assert run.all_done


def test_a_bad_key_is_not_hidden_by_a_fallback(tmp_path):
    run = TroubledRun(tmp_path, {"outages": [(0, FOR_EVER, 401)]}, {})
    assert "API key" in run.start().error and not run.second.bill


def test_a_fallback_that_cannot_be_used_is_warned_of_and_the_first_is_waited_for(tmp_path):
    run = TroubledRun(tmp_path, {"outages": [(2, 100, 503)]}, {"outages": [(0, FOR_EVER, 401)]})
    result = run.start()
    assert run.all_done and any("second cannot be used" in warning for warning in result.warnings)


def test_when_all_are_out_of_credit_the_task_stops_at_once(tmp_path):
    run = TroubledRun(tmp_path, {"outages": [(2, FOR_EVER, "quota")]}, {"outages": [(2, FOR_EVER, "quota")]})
    result = run.start()
    assert result.stop_reason == "provider_error" and "credit" in result.error and result.spent.seconds < 15


def test_a_dollar_cap_needs_the_fallbacks_price(tmp_path):
    run = TroubledRun(tmp_path, {}, {}, budget={"task": {"usd": 1}})
    del run.task["model"]["fallback"][0]["price"]
    with pytest.raises(ConfigError, match="the price of second is not known"):
        run.start()
