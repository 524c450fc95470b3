from datetime import UTC, datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from math import ceil

import genai_prices
import pytest
from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import ConditionalPrice, ModelPrice, StartDateConstraint
from hypothesis import given, settings
from hypothesis import strategies as st

from budgets.amounts import NANO, Usage
from budgets.price_list import look_up
from budgets.prices import Rates, ScaledPrice

NOW = datetime(2026, 12, 25, 12, tzinfo=UTC)
VARYING = [
    ("anthropic", "claude-haiku-5-5"),
    ("openai", "gpt-6.2-sol"),
    ("deepseek", "deepseek-flash"),
    ("google", "gemini-3.8-flash"),
]


def test_each_kind_of_token_has_its_rate():
    cost = Rates.per_million(3, 15, 0.3, 3.75).cost(Usage(1000, 100, 600, 300, 40), NOW)
    assert cost == 100 * 3000 + 600 * 300 + 300 * 3750 + 100 * 15_000


def test_a_cost_is_rounded_up_once():
    rates = Rates.per_million(0.0004, 0.0004)
    assert [rates.cost(Usage(n, 1), NOW) for n in (1, 2, 4)] == [1, 2, 2]
    assert Rates.per_million(1e-12, 0).cost(Usage(1), NOW) == 1


def test_missing_cache_rates_never_undercharge():
    assert Rates.per_million(4, 8) == Rates.per_million(4, 8, cache_read=4, cache_write=5)
    assert Rates.per_million(4, 8, 0, 0).cost(Usage(10, 0, 5, 5), NOW) == 0


@pytest.mark.parametrize("dearest", ["input", "cache_read", "cache_write"])
def test_a_ceiling_takes_the_dearest_rate_of_each_side(dearest):
    rates = Rates(*[10**6] * 5)._replace(**{dearest: 7 * 10**6})
    assert rates._replace(reasoning=3 * 10**6).ceiling(10, 100) == 70 + 300
    assert rates._replace(output=3 * 10**6).ceiling(10, 100) == 70 + 300


def test_reasoning_has_its_own_rate_and_is_never_more_than_the_output():
    rates = Rates(0, 10**6, 0, 0, reasoning=3 * 10**6)
    assert [rates.cost(Usage(0, 100, reasoning_tokens=n), NOW) for n in (40, 500)] == [60 + 120, 300]


def test_a_share_of_a_price_is_rounded_up_to_whole_nano_dollars():
    third = ScaledPrice(Rates(*[10**6] * 5), Fraction(1, 3), margin=Fraction(3, 2))
    assert (third.cost(Usage(10), NOW), third.ceiling(10, 0), third.uncached(10)) == (4, 6, 4)
    assert Rates.per_million(1e-9, 0).cache_write == 2


def test_a_price_that_is_zero_in_any_period_to_come_is_not_taken_for_free(monkeypatch):
    paid, free = ModelPrice(input_mtok=Decimal(1), output_mtok=Decimal(1)), ModelPrice()
    later = StartDateConstraint((NOW + timedelta(days=9)).date())
    _, model = get_snapshot().find_provider_model("o3", None, "openai", None)
    monkeypatch.setattr(model, "prices", [ConditionalPrice(prices=paid), ConditionalPrice(later, prices=free)])
    assert look_up("o3", provider="openai", now=NOW).price is None


def test_listed_costs_agree_with_genai_prices():
    checked = 0
    for provider in get_snapshot().providers:
        if provider.id not in ("anthropic", "openai", "google", "deepseek", "perplexity", "x-ai"):
            continue
        for model in provider.models:
            price = look_up(model.id, provider=provider.id, now=NOW).price
            for tokens, hours in [(1000, 0), (100_000, 14), (100_001, 0), (272_001, 24 * 30)] if price else []:
                at = NOW + timedelta(hours=hours)
                usage = genai_prices.Usage(
                    input_tokens=tokens, output_tokens=77, cache_read_tokens=300, cache_write_tokens=200
                )
                theirs = genai_prices.calc_price(usage, model.id, provider_id=provider.id, genai_request_timestamp=at)
                assert price.cost(Usage(tokens, 77, 300, 200), at) == ceil(theirs.total_price * Decimal(NANO)), model.id
                checked += 1
    assert checked > 400


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    st.sampled_from(VARYING),
    st.lists(st.integers(0, 150_000), min_size=6, max_size=6),
    st.integers(0, 24 * 60),
)
def test_no_request_within_a_ceilings_sizes_costs_more(listed, counts, hours):
    plain, read, written, output, more_input, more_output = counts
    usage = Usage(plain + read + written, output, read, written)
    for price in (look_up(listed[1], provider=listed[0], now=NOW).price, Rates.per_million(1, 2, 3)):
        tight = price.ceiling(usage.input_tokens, output)
        assert price.cost(usage, NOW + timedelta(hours=hours)) <= tight
        assert tight <= price.ceiling(usage.input_tokens + more_input, output + more_output)


def test_a_ceiling_leaves_out_tiers_out_of_reach_and_prices_that_are_over():
    haiku = look_up("claude-haiku-5-5", provider="anthropic", now=NOW).price
    assert (haiku.ceiling(100_000, 0), haiku.uncached(100_000)) == (12_500_000, 10_000_000)
    before, after = (look_up("o3", provider="openai", now=at).price for at in (NOW.replace(2025, 5), NOW))
    assert (before.ceiling(1000, 0), after.ceiling(1000, 0)) == (10_000_000, 2_000_000)


def test_a_model_for_embeddings_needs_no_price_for_output():
    assert look_up("text-embedding-3-small", provider="openai").price.ceiling(10**6, 0) == 20_000_000


@pytest.mark.parametrize(
    ("provider", "name"),
    [("openai", "made-up"), ("made-up", "o3"), ("openai", "moderation")],
)
def test_a_missing_or_zero_price_is_not_free(provider, name):
    assert look_up(name, provider=provider).price is None
