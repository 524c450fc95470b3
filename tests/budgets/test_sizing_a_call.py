"""The output cap and the prepayment that the policy gives a request."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from budgets import Budget, Usage
from budgets.amounts import NOTHING, Amount
from budgets.bounds import Bounds, InputSize
from budgets.policy.holds import (
    Demand,
    Economy,
    affordable_input,
    cap_after_cut,
    is_best_spent_on_last_call,
    least_hold,
    quote,
    size_call,
    too_many_to_queue,
)
from budgets.policy.last_call import LastCall
from budgets.policy.output import ReplySizes, UnseenOutput, agent_output_caps, output_caps
from budgets.prices import Rates

PLENTY = Budget().ceiling()
BOUNDS = Bounds(Rates.per_million(input=3, output=15, cache_read=0.3, cache_write=3.75))


def seen(*replies, unseen=0):
    sizes, hidden = ReplySizes(), UnseenOutput()
    for tokens in replies:
        sizes.add(tokens)
        hidden.add(unseen, False)
    return sizes, hidden


def demand_of(caps, **more):
    last_call = LastCall(BOUNDS.worst, "", caps.last_call)
    return Demand(BOUNDS, InputSize(10_000, 11_000, 14_000), caps, last_call=last_call, **more)


def tokens(count):
    return Budget(tokens=count).ceiling()


def test_with_money_to_spare_a_call_has_its_whole_cap_and_prepays_a_last_call_that_reads_all_of_it():
    sized = size_call(demand_of(output_caps(*seen(), 1024, 16_000)), Economy.NONE, PLENTY, PLENTY)
    assert (sized.output_cap, sized.hold.tokens) == (16_000, 30_000)
    assert sized.prepayment.tokens == 11_000 + 16_000 + 316 + 1024


@pytest.mark.parametrize(("replies", "lean"), [((), 4096), ((100, 100, 100), 1024), ((100, 100, 900), 1800)])
def test_a_small_share_lowers_the_cap_to_what_replies_have_needed(replies, lean):
    demand = demand_of(output_caps(*seen(*replies), 1024, 16_000))
    assert size_call(demand, Economy.NONE, PLENTY, tokens(100_000)).output_cap == lean


def test_each_economy_needs_less_than_the_one_before():
    previous = Usage(9_900, 100, cache_read_tokens=9_000, cost_nanousd=7_000_000)
    demand = demand_of(output_caps(*seen(100, 100, 100), 1024, 4096), previous=previous)
    needs = [least_hold(demand, economy).nanousd for economy in Economy if economy is not Economy.LAST_CALL]
    assert needs == sorted(set(needs), reverse=True)


@settings(derandomize=True, deadline=None)
@given(st.sampled_from(Economy), st.integers(0, 80_000), st.integers(0, 200_000), st.integers(14_000, 40_000))
def test_a_call_is_sized_just_when_its_least_hold_fits_and_always_holds_its_worst_case(economy, room, share, window):
    demand = demand_of(output_caps(*seen(100, 100, 100), 1024, 16_000), window=window)
    sized = size_call(demand, economy, tokens(room), tokens(share))
    assert (sized is not None) == (least_hold(demand, economy).tokens <= room and window >= 14_256)
    if sized:
        assert sized.hold == BOUNDS.worst(14_000, sized.output_cap) and 14_000 + sized.output_cap <= window
        assert sized.total.tokens <= room and sized.prepayment.covers(NOTHING) and min(sized.prepayment) >= 0


def test_the_cap_is_the_largest_that_the_room_pays_for():
    demand = demand_of(output_caps(*seen(), 1024, 16_000))
    room = tokens(14_000 + 11_000 + 316 + 1024 + 2 * 3000)
    assert size_call(demand, Economy.NONE, room, PLENTY).output_cap == 3000


def test_an_overlap_prepays_what_the_turn_is_unlikely_to_leave_of_its_hold():
    demand = demand_of(output_caps(*seen(100, 100, 100), 1024, 4096), previous=Usage(9_900, 100, cost_nanousd=0))
    whole, overlapped = (quote(demand, economy, 512) for economy in (Economy.NONE, Economy.OVERLAP))
    assert whole.prepayment.tokens - overlapped.prepayment.tokens == 14_512 - 11_000
    assert overlapped.prepayment.turns == 1


def test_the_last_money_shows_a_counted_result_whole_to_the_last_call():
    bounded = demand_of(output_caps(*seen(), 1024, 4096))
    counted = replace(bounded, input=InputSize(14_000, 14_000, 14_000))
    assert is_best_spent_on_last_call(counted, tokens(15_024))
    assert not is_best_spent_on_last_call(counted, tokens(15_023))
    assert not is_best_spent_on_last_call(bounded, tokens(15_024))


def test_attached_files_get_what_two_calls_can_read():
    assert affordable_input(BOUNDS.worst, 1000, 2, tokens(30_000), most=100_000) == 13_000


def test_sub_agents_queue_only_if_all_can_be_paid_for_or_a_few_rounds_will_tell():
    demand = demand_of(output_caps(*seen(), 1024, 4096))
    assert [too_many_to_queue(demand, waiting, tokens(60_000)) for waiting in (5, 11, 12)] == [False, False, True]


def test_no_cap_is_lowered_to_what_the_model_spends_on_reasoning():
    assert min(output_caps(*seen(2100, unseen=2000), 1024, 4096)) > 2100


def test_no_cap_is_lowered_to_a_size_that_has_bought_nothing():
    replies, unseen = seen(100, 100, 100, 100)
    unseen.add(1024, cut_before_any_text=True)
    assert min(output_caps(replies, unseen, 1024, 4096)) == 2048


def test_an_outside_agent_waits_for_its_whole_cap_and_is_never_squeezed():
    demand = demand_of(agent_output_caps(*seen(50, 50, 50), 1024, 32_000, accepted=1, alone=False))
    assert size_call(demand, Economy.NONE, tokens(60_000), tokens(60_000)) is None
    assert size_call(demand, Economy.OVERLAP, tokens(60_000), tokens(60_000)).output_cap == 4096
    assert size_call(demand, Economy.OVERLAP, Amount(18_095, 9, 10**12), PLENTY) is None


def test_a_cut_reply_is_asked_for_again_only_with_a_larger_cap():
    demand = demand_of(output_caps(*seen(), 1024, 4096))
    assert [cap_after_cut(demand, cut_at) for cut_at in (1024, 3000, 4096)] == [2048, 4096, None]
