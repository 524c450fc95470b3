"""The worst that a request can cost, before and after a bill that was above its hold."""

import pytest

from budgets.amounts import Amount, Usage
from budgets.bounds import Bounds, largest_fit, utf8_size
from budgets.prices import Rates

PRICE = Rates.per_million(1, 2, cache_write=1)  # 1,000 nano-dollars for a token of input, and 2,000 for output


@pytest.mark.parametrize(("text", "size"), [("plain", 5), ("é", 2), ("日本", 6), ("🙂", 4), ("\ud83d", 3)])
def test_text_is_bounded_by_its_bytes(text, size):
    assert utf8_size(text) == size


def test_a_lost_request_is_charged_its_hold_and_an_unknown_price_is_not_zero():
    assert Bounds(PRICE).worst(1000, 100) == Amount(1100, 1, 1_200_000)
    assert Bounds(PRICE).worst_usage(1000, 100) == Usage(1000, 100, cost_nanousd=1_200_000)
    assert Bounds(None).worst(1000, 100) == Amount(1100, 1, 0)
    assert Bounds(None).worst_usage(1000, 100).cost_nanousd is None


def test_a_bill_dearer_than_the_price_widens_dollar_holds_of_every_size():
    bounds = Bounds(PRICE)
    for times in (1.5, 3):
        bounds.learn(1000, 100, Usage(500, 50, cost_nanousd=round(600_000 * times)))
        assert 1_200_000 * times < bounds.worst(1000, 100).nanousd < 1_200_000 * times * 1.2
        assert bounds.worst(10_000, 0).nanousd > 10_000_000 * times
    assert bounds.worst(1000, 100).tokens == 1100
    assert bounds.worst_usage(1000, 100).amount == bounds.worst(1000, 100)


@pytest.mark.parametrize("bound", [0, 10, 1000])
def test_more_input_than_was_held_widens_holds_both_as_a_share_and_as_a_sum(bound):
    bounds = Bounds(None)
    bounds.learn(bound, 100, Usage(bound + 500, 100))
    assert 500 < bounds.worst(0, 0).tokens < 600
    assert bounds.worst(bound, 0).tokens > bound + 500
    if bound:
        assert 10 * (bound + 500) < bounds.worst(10 * bound, 0).tokens < 12 * (bound + 500)


def test_a_smaller_overrun_never_narrows_the_holds():
    bounds = Bounds(PRICE)
    bounds.learn(1000, 100, Usage(2000, 200, cost_nanousd=7_200_000))
    wide = [bounds.worst(size, 100) for size in (1, 100_000)]
    bounds.learn(1000, 100, Usage(1100, 110, cost_nanousd=1_500_000))
    assert [bounds.worst(size, 100) for size in (1, 100_000)] == wide


@pytest.mark.parametrize("margin", [0, 600])
@pytest.mark.parametrize("cost", [None, 1_200_000])
def test_a_bill_that_just_fills_its_hold_widens_nothing(margin, cost):
    bounds = Bounds(PRICE, margin)
    bounds.learn(1000 - margin, 100, Usage(1000, 100, cost_nanousd=cost))
    assert bounds.worst(2000, 0) == Amount(2000 + margin, 1, (2000 + margin) * 1000)


def test_a_reported_cost_teaches_nothing_where_there_is_no_price():
    bounds = Bounds(None)
    bounds.learn(1000, 100, Usage(10, 10, cost_nanousd=5))
    assert bounds.worst(1000, 100) == Amount(1100, 1, 0)


def test_the_largest_fit_is_exact_at_every_limit():
    for least, limit in ((least, limit) for least in range(10) for limit in range(10)):
        fitting = [size for size in range(least, 9) if size <= limit]
        assert largest_fit(least, 8, limit.__ge__) == max(fitting, default=None)
