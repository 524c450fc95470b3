"""The base rules of a budget, each by an example."""

import pytest

from budgets import Budget, Ledger, Usage, effective_budget, wrapup_margin
from budgets.amounts import Amount, format_usd, to_nanousd
from budgets.policy.deadline import time_reserve, wind_down_after
from budgets.policy.sizing import affordable_estimate


def ledger_with(spent, **caps):
    ledger = Ledger(Budget(tokens=100_000), Budget(**caps))
    ledger.record(Usage(input_tokens=spent))
    return ledger


def run(ledger, *usages, role="worker"):
    meter = ledger.start_intent(role=role)
    for usage in usages:
        meter.record(usage)
    meter.finish()


@pytest.mark.parametrize(
    ("own", "parent", "effective"),
    [
        (Budget(50, 5), Budget(100, 10), Budget(50, 5)),
        (Budget(200, 20), Budget(100, 10), Budget(100, 10)),
        (Budget(), Budget(100, 10), Budget(100, 10)),
        (Budget(70, 7), Budget(), Budget(70, 7)),
        (Budget(70, 7), Budget(0, 0), Budget(0, 0)),
        (Budget(usd=2, seconds=5), Budget(usd=1.5, seconds=60), Budget(usd=1.5, seconds=5)),
    ],
)
def test_a_level_spends_the_smaller_of_its_cap_and_what_is_left_above(own, parent, effective):
    assert effective_budget(own, parent) == effective


@pytest.mark.parametrize(
    ("task", "reserve"),
    [
        (Budget(1_000_000, 100), Amount(50_000, 5)),
        (Budget(100_000, 10), Amount(20_000, 2)),
        (Budget(tokens=100_000), Amount(20_000, 0)),
        (Budget(usd=2), Amount(nanousd=100_000_000)),
        (Budget(), Amount()),
    ],
)
def test_the_reserve_is_five_percent_or_the_floor(task, reserve):
    assert wrapup_margin(task) == reserve


def test_a_meter_is_clamped_by_the_task_less_its_reserve():
    meter = ledger_with(70_000, tokens=100_000, turns=5).start_intent()
    assert meter.remaining == Budget(10_000, 5)
    assert meter.turn_cap(40) == 5
    meter.record(Usage(input_tokens=9_999))
    assert not meter.exhausted
    meter.record(Usage(input_tokens=1))
    assert meter.exhausted


def test_a_meter_has_nothing_once_the_wrap_up_has_begun():
    ledger = ledger_with(0)
    meter = ledger.start_intent()
    ledger.begin_wrapup()
    assert meter.exhausted
    assert (meter.remaining.tokens, meter.turn_cap(40)) == (0, 0)
    assert not ledger.state().dispatch


def test_the_estimate_is_the_mean_of_finished_runs_rounded_down():
    ledger = Ledger()
    assert ledger.state().estimate == Amount(50_000, 10)
    run(ledger, Usage(90_000))
    ledger.start_intent().record(Usage(5))
    run(ledger, Usage(30_000))
    assert ledger.state().estimate == Amount(60_000, 1)
    run(ledger, Usage(1), Usage(1))
    assert ledger.state().estimate == Amount(40_000, 1)


def test_the_estimate_is_never_above_the_intent_budget():
    assert Ledger(intent=Budget(8_000, 3)).state().estimate == Amount(8_000, 3)


def test_each_role_has_its_own_estimate():
    ledger = Ledger()
    run(ledger, Usage(900), role="scout")
    assert (ledger.estimate("scout").tokens, ledger.estimate("writer").tokens) == (900, 50_000)


def test_at_margin_means_no_more_than_the_reserve_is_left():
    assert not ledger_with(100_000 - 20_001).state().at_margin
    assert ledger_with(100_000 - 20_000).state().at_margin


def test_dispatch_needs_the_estimate():
    assert ledger_with(50_000).state().dispatch
    short = ledger_with(50_001).state()
    assert not short.dispatch and not short.at_margin


def test_the_wrap_up_begins_once():
    ledger = Ledger()
    assert [ledger.begin_wrapup() for _ in range(3)] == [True, False, False]


def test_counting_follows_the_rows():
    ledger = Ledger(Budget(tokens=100_000))
    ledger.record(Usage(12_000, 800, cache_read_tokens=9_000))
    ledger.record(Usage(15_500, 1_200))
    run(ledger, Usage(4_000, 300), Usage(6_100, 0), Usage())
    assert (ledger.state().spent, ledger.state().estimate) == (Amount(39_900, 5), Amount(10_400, 3))


def test_with_no_budget_there_is_no_text_and_no_clamp():
    ledger = Ledger()
    ledger.record(Usage(10**9))
    assert (ledger.state().line(), ledger.state().dispatch) == ("", True)
    assert ledger.start_intent().turn_cap(40) == 40


def test_the_planner_is_told_what_remains():
    assert ledger_with(80_000).state().line() == (
        "[Task budget] remaining: tokens 20000 of 100000, turns unlimited (wrap-up reserve: 20000 tokens, 0 turns)"
    )
    assert Ledger(Budget(usd=2, seconds=600)).state().line() == (
        "[Task budget] remaining: tokens unlimited, turns unlimited, usd $2.00 of $2.00, seconds 600 of 600 "
        "(wrap-up reserve: 0 tokens, 0 turns, $0.10)"
    )


def test_a_small_budget_lowers_the_first_estimate_to_half_of_what_it_can_spend():
    assert affordable_estimate(Amount(50_000, 10), Amount(28_000, 100)) == Amount(14_000, 10)


@pytest.mark.parametrize(("typical", "reserve", "wind_down"), [(0, 10, 90), (2, 10, 88), (5, 15, 80), (40, 50, 50)])
def test_the_time_reserve_is_a_tenth_or_three_calls_up_to_half(typical, reserve, wind_down):
    assert (time_reserve(100, typical), wind_down_after(100, typical)) == (reserve, wind_down)


def test_money_is_exact():
    assert to_nanousd(0.1) * 3 == to_nanousd(0.3)
    assert [format_usd(n) for n in (2 * 10**9, 123_400_000, 3_000, 0)] == ["$2.00", "$0.1234", "$0.000003", "$0.00"]


@pytest.mark.parametrize("cap", [-1, float("nan"), float("inf")])
def test_a_cap_that_is_no_amount_is_refused(cap):
    with pytest.raises(ValueError, match="usd"):
        Budget(usd=cap)
