"""Holds, prepayments, the growing reserve and bounds."""

import pytest

from budgets import Budget, Ledger, Usage
from budgets.account import Hold
from budgets.amounts import NOTHING, Amount
from budgets.bounds import Bounds, largest_fit
from budgets.prices import Rates


def ledger_of(tokens=100_000, estimate=10_000):
    return Ledger(Budget(tokens=tokens), estimate=Amount(estimate, 1))


def prepay(meter, tokens):
    meter.prepay(prepayment := Hold(is_prepayment=True), Amount(tokens))
    return prepayment


def test_siblings_cannot_both_hold_the_last_tokens():
    ledger = ledger_of()
    first, second = ledger.start_intent(), ledger.start_intent()
    hold = first.place(Amount(50_000))
    assert second.place(Amount(30_001)) is None
    assert (second.room.tokens, second.spendable_with(None).tokens) == (30_000, 80_000)
    first.settle(hold, Amount(5_000, 1))
    prepay(first, 7_000)
    assert (second.room.tokens, second.spendable_with(None).tokens) == (68_000, 75_000)
    first.finish()
    assert ledger.held == NOTHING


def test_a_meter_cannot_hold_more_than_its_own_budget():
    meter = ledger_of().start_intent(Budget(tokens=9_000))
    meter.charge(Amount(4_000, 1))
    assert meter.room.tokens == meter.spendable_with(None).tokens == 5_000


def test_several_holds_of_one_intent_count_against_its_cap_and_the_tasks():
    ledger = ledger_of()
    meter = ledger.start_intent(Budget(tokens=9_000))
    first, second = meter.place(Amount(4_000, 1)), meter.place(Amount(4_000, 1))
    prepay(meter, 500)
    assert meter.place(Amount(501)) is None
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


def test_placing_a_hold_changes_no_other():
    meter = ledger_of().start_intent()
    one, other = prepay(meter, 30_000), prepay(meter, 20_000)
    assert meter.place(Amount(30_001)) is None
    hold = meter.place(Amount(30_000))
    assert [each.amount.tokens for each in (one, other, hold)] == [30_000, 20_000, 30_000]
    assert len({one.id, other.id, hold.id}) == 3


def test_a_call_draws_on_its_own_prepayment_alone_and_wholly_or_not_at_all():
    ledger = ledger_of()
    meter = ledger.start_intent()
    one, other = prepay(meter, 30_000), prepay(meter, 40_000)
    assert meter.spendable_with(one).tokens == meter.room_with(one).tokens == 40_000
    assert meter.draw_on(one, Amount(35_000), keep=Amount(5_001)) is None
    assert (one.amount.tokens, ledger.held.tokens) == (30_000, 70_000)
    hold = meter.draw_on(one, Amount(35_000), keep=Amount(5_000))
    assert (one.amount.tokens, other.amount.tokens, ledger.prepaid.tokens) == (5_000, 40_000, 45_000)
    meter.settle(hold, Amount(10_000, 1), rest_to=one)
    assert (one.amount, ledger.held, ledger.spent) == (Amount(30_000), Amount(70_000), Amount(10_000, 1))
    meter.release_all()
    assert one.amount == ledger.held == ledger.prepaid == NOTHING and not meter.prepayments


def test_nobody_is_offered_a_prepayment_while_its_call_draws_on_it():
    ledger = ledger_of()
    meter, offered = ledger.start_intent(), []
    prepayment = prepay(meter, 80_000)
    ledger.watch(lambda: offered.append(ledger.room.tokens))
    meter.draw_on(prepayment, Amount(70_000), keep=NOTHING)
    assert offered == [10_000]


def test_a_prepayment_grows_only_as_far_as_there_is_room():
    ledger = ledger_of()
    meter = ledger.start_intent()
    meter.place(Amount(50_000))
    assert prepay(meter, 31_000).amount == Amount(30_000) and ledger.room.tokens == 0


@pytest.mark.parametrize("amount", [Amount(-5_000_000), Amount(1, -1), Amount(1, 1, -1)])
def test_a_hold_is_never_negative(amount):
    meter, prepayment = ledger_of().start_intent(), Hold(is_prepayment=True)
    attempts = [(meter.place, amount), (meter.prepay, prepayment, amount), (meter.draw_on, prepayment, NOTHING, amount)]
    for attempt, *arguments in attempts:
        with pytest.raises(ValueError, match="negative"):
            attempt(*arguments)
    assert meter.room.tokens == 80_000


def test_a_blameless_charge_is_the_tasks_alone():
    ledger = ledger_of()
    meter = ledger.start_intent()
    meter.settle(meter.place(Amount(100, 1)), Amount(0, 1), blameless=True)
    assert (meter.spent, ledger.spent, ledger.held) == (NOTHING, Amount(0, 1), NOTHING)


def test_an_amount_is_a_quantity_and_no_tuple():
    assert Amount(1, 2, 3) * 2 == Amount(2, 4, 6) and Amount(5, 2, 7) // 2 == Amount(2, 1, 3)
    assert Budget.of(Budget(tokens=10).ceiling() // 4) == Budget(tokens=2)
    with pytest.raises(TypeError):
        min(Amount(1, 9), Amount(9, 1))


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
    prepayment = prepay(prepaid, 10_000)
    greedy.charge(Amount(85_000, 1))
    assert prepaid.room_with(prepayment).tokens == 10_000
    greedy.charge(Amount(9_000, 1))
    assert prepaid.room_with(prepayment).tokens == 6_000


def test_under_a_shared_budget_only_what_was_drawn_can_be_held():
    ledger = Ledger(reserve=Amount(20_000))
    ledger.take_grant(Budget(30_000).ceiling(), Budget(90_000).ceiling())
    meter = ledger.start_intent()
    assert (meter.room.tokens, meter.spendable_with(None).tokens) == (10_000, 70_000)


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


def test_an_intents_own_cap_counts_its_prepayment_once():
    meter = ledger_of().start_intent(Budget(tokens=9_000))
    prepayment = prepay(meter, 4_000)
    assert (meter.room.tokens, meter.room_with(prepayment).tokens) == (5_000, 9_000)
    meter.place(NOTHING)
    meter.release_all()
    assert (meter.held, meter.prepaid) == (NOTHING, NOTHING)


def test_a_prepayment_that_is_unchanged_does_not_keep_the_rest_from_ending():
    meter = ledger_of().start_intent()
    prepayment = prepay(meter, 4_000)
    meter.settle(meter.place(NOTHING), rest_to=prepayment)
    hold = meter.draw_on(prepayment, NOTHING, keep=Amount(1_000))
    assert (hold.amount, meter.held) == (NOTHING, Amount(1_000))


def test_waiters_are_woken_just_when_money_may_have_become_free():
    ledger, woken = ledger_of(), []
    meter = ledger.start_intent()
    ledger.watch(lambda: woken.append(ledger.room.tokens))
    hold = meter.place(Amount(10_000))
    ledger.want_reserve(Amount(30_000))
    assert woken == []
    ledger.want_reserve(Amount(25_000))
    meter.settle(hold)
    ledger.take_grant(Budget(60_000).ceiling(), Budget(90_000).ceiling())
    assert woken == [65_000, 75_000, 35_000]


def test_a_released_reserve_is_not_taken_back_from_the_last_round():
    ledger = ledger_of()
    ledger.release_reserve()
    meter = ledger.start_intent()
    meter.settle(meter.place(Amount(100)))
    assert meter.room.tokens == 100_000


def test_a_share_divides_a_pool_among_its_tasks_and_then_among_workers():
    ledger = Ledger(reserve=Amount(20_000), spent=Amount(10_000))
    ledger.take_grant(NOTHING, Budget(tokens=90_000).ceiling(), sharers=3)
    assert [ledger.share_of(workers).tokens for workers in (0, 1, 4)] == [20_000, 20_000, 5_000]


def test_a_meter_is_capped_by_its_own_budget_or_the_tasks_and_counts_as_one_run():
    free, capped = Ledger(), ledger_of()
    assert not free.start_intent().capped and free.start_intent(Budget(turns=1)).capped
    meter = capped.start_intent()
    assert meter.capped
    meter.charge(Amount(900, 1))
    meter.finish()
    meter.finish()
    capped.estimates.count_run("worker", Amount(100, 1))
    assert capped.estimate().tokens == 500
