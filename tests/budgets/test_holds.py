"""Holds, the growing reserve, admission and bounds."""

import pytest

from budgets import Budget, Ledger, Usage
from budgets.amounts import NOTHING, Amount
from budgets.bounds import Bounds, largest_fit
from budgets.policy.admission import admits
from budgets.prices import Rates


def ledger_of(tokens=100_000, estimate=10_000):
    return Ledger(Budget(tokens=tokens), estimate=Amount(estimate, 1))


def test_siblings_cannot_both_hold_the_last_tokens():
    ledger = ledger_of()
    first, second = ledger.start_intent(), ledger.start_intent()
    hold = first.place(Amount(50_000))
    assert second.place(Amount(30_001)) is None
    assert (second.room.tokens, second.eventual_room.tokens) == (30_000, 80_000)
    first.settle(hold, Amount(5_000, 1), keep=Amount(7_000))
    assert (second.room.tokens, second.eventual_room.tokens) == (68_000, 75_000)
    first.finish()
    assert ledger.held == NOTHING


def test_a_meter_cannot_hold_more_than_its_own_budget():
    meter = ledger_of().start_intent(Budget(tokens=9_000))
    meter.charge(Amount(4_000, 1))
    assert meter.room.tokens == meter.eventual_room.tokens == 5_000


def test_several_holds_of_one_intent_count_against_its_cap_and_the_tasks():
    ledger = ledger_of()
    meter = ledger.start_intent(Budget(tokens=9_000))
    first, second = meter.place(Amount(4_000, 1)), meter.place(Amount(4_000, 1), prepay=Amount(500))
    assert meter.place(Amount(1_001)) is None
    assert ledger.held == meter.held == Amount(8_500, 2)
    meter.settle(second, Amount(100, 1))
    meter.settle(first, Amount(200, 1))
    assert (ledger.spent, ledger.held) == (Amount(300, 2), Amount(500))


def test_a_hold_is_settled_once():
    meter = ledger_of().start_intent()
    hold = meter.place(Amount(4_000, 1))
    meter.settle(hold, Amount(100, 1))
    with pytest.raises(KeyError):
        meter.settle(hold, Amount(100, 1))
    assert meter.spent == Amount(100, 1)


def test_the_reserve_grows_only_out_of_free_funds_and_takes_them_first():
    ledger = ledger_of()
    meter = ledger.start_intent()
    hold = meter.place(Amount(75_000))
    ledger.want_reserve(Amount(40_000, 1, 123))
    assert ledger.reserve == Amount(25_000)
    meter.settle(hold, Amount(10_000, 1))
    assert (ledger.reserve.tokens, meter.room.tokens) == (40_000, 50_000)


def test_after_an_overrun_a_prepaid_hold_may_use_the_reserve_but_not_pass_the_cap():
    ledger = ledger_of()
    prepaid, greedy = ledger.start_intent(), ledger.start_intent()
    prepaid.prepay(Amount(10_000))
    greedy.charge(Amount(85_000, 1))
    assert prepaid.room.tokens == 10_000
    greedy.charge(Amount(9_000, 1))
    assert prepaid.room.tokens == 6_000


def test_under_a_shared_budget_only_what_was_drawn_can_be_held():
    ledger = Ledger(reserve=Amount(20_000))
    unlimited = ledger.cap
    ledger.share(unlimited._replace(tokens=30_000), unlimited._replace(tokens=90_000))
    meter = ledger.start_intent()
    assert (meter.room.tokens, meter.eventual_room.tokens) == (10_000, 70_000)


def test_an_intent_starts_only_if_the_running_ones_can_still_finish():
    ledger = ledger_of(estimate=25_000)
    running = []
    while admits(ledger, running, "worker", Budget(), headroom=NOTHING):
        running.append(ledger.start_intent())
    assert len(running) == 3
    assert not admits(ledger, running[:2], "worker", Budget(), headroom=Amount(6_000))


def test_with_nothing_running_the_dispatch_rule_decides_alone():
    ledger = ledger_of(estimate=25_000)
    ledger.record(Usage(75_000))
    assert admits(ledger, [], "worker", Budget(), headroom=Amount(50_000))


def test_a_hold_is_priced_at_the_dearest_input_rate():
    bounds = Bounds(Rates.per_million(input=3, output=15, cache_read=0.3, cache_write=3.75))
    assert bounds.worst(1_000, 100) == Amount(1_100, 1, 1_000 * 3_750 + 100 * 15_000)


def test_a_bill_above_its_hold_widens_later_holds():
    bounds = Bounds(None)
    bounds.learn(1_000, 100, Usage(900, 100))
    assert bounds.worst(1_000, 100).tokens == 1_100
    bounds.learn(1_000, 100, Usage(1_500, 700))
    for input_bound, billed in ((100, 600), (1_000, 1_500), (10_000, 15_000)):
        worst = bounds.worst_usage(input_bound, 100)
        assert worst.input_tokens >= billed and worst.output_tokens >= 700


def test_largest_fit():
    assert [largest_fit(10, 20, lambda n, top=top: n <= top) for top in (9, 10, 17, 99)] == [None, 10, 17, 20]


def test_on_a_crowded_pool_a_task_starts_only_what_its_share_could_finish():
    def would_start(pool_left, sharers):
        ledger = Ledger(reserve=NOTHING)
        ledger.estimates.count_run("worker", Amount(20_000, 5))
        ledger.share(NOTHING, Budget(tokens=pool_left).ceiling(), sharers)
        return admits(ledger, [], "worker", Budget(), NOTHING)

    assert [would_start(100_000, 4), would_start(60_000, 4), would_start(10_000, 1)] == [True, False, True]
