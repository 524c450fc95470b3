"""Tiers, regions and multipliers: what a reply is charged, and that its hold covers it."""

from dataclasses import replace
from datetime import UTC, datetime

import pytest

from budgets.amounts import Usage
from budgets.errors import ConfigError
from tests.workers.models.canned import KEY, anthropic, ask, chat, resolve, responses, said, sse, talking, text_block

NOW = datetime.now(UTC)
SHORT, LONG = Usage(1000, 100), Usage(150_000, 100)
HAIKU = {"provider": "anthropic", "name": "claude-haiku-5-5"}
KEYS = {"ANTHROPIC_API_KEY": KEY, "OPENAI_API_KEY": KEY}


def cost(settings, usage):
    return resolve(settings, **KEYS).price.cost(usage, NOW)


def test_a_flat_price_on_a_tiered_model_is_warned_of():
    flat = HAIKU | {"price": {"input": 0.1, "output": 0.5}}
    [warning] = resolve(flat, **KEYS).warnings
    assert "100,000" in warning and "multiplier" in warning
    assert resolve(flat | {"context_window": 100_000}, **KEYS).warnings == ()
    assert resolve(flat | {"name": "claude-haiku-4-5"}, **KEYS).warnings == ()


def test_a_multiplier_keeps_the_tiers():
    discounted = HAIKU | {"price": {"multiplier": 0.8}}
    assert (cost(discounted, SHORT), cost(discounted, LONG)) == (120_000, 60_200_000)
    assert resolve(discounted, **KEYS).price.ceiling(150_000, 100) >= 60_200_000


@pytest.mark.parametrize(
    "settings", [HAIKU | {"name": "unlisted", "price": {"multiplier": 2}}, HAIKU | {"tier": "flex"}]
)
def test_what_cannot_be_priced_as_asked_is_refused(settings):
    with pytest.raises(ConfigError, match=r"model\.(price|tier)"):
        resolve(settings, **KEYS)


@pytest.mark.parametrize("price", [{"input": 1}, {"input": 1, "output": 2, "multiplier": 1}, {"multiplier": 0}])
def test_a_price_is_two_rates_or_a_multiplier(price):
    with pytest.raises(ValueError, match="multiplier"):
        resolve(HAIKU | {"price": price}, **KEYS)


async def charged(provider, stream, **settings):
    """The cost that a reply comes with, the model's usual cost for it, its hold, and the request's body."""
    async with talking(provider, sse(stream), price=None, **settings) as (client, server):
        usage = (await client.send(ask())).usage
    price = resolve({"provider": provider, **settings}, **KEYS).price
    return usage.cost_nanousd, price.cost(replace(usage, cost_nanousd=None), NOW), price.ceiling(100, 20), server.body


@pytest.mark.parametrize("provider", ["openai", "openai-responses"])
@pytest.mark.parametrize(("served", "expected"), [("flex", 82_500), ("default", None), (None, None)])
async def test_flex_is_held_in_full_and_settled_at_the_tier_that_served_it(provider, served, expected):
    if provider == "openai":
        stream = [event if event == "[DONE]" else event | {"service_tier": served} for event in chat({"content": "a"})]
    else:
        stream = responses(said("a"), service_tier=served)
    settled, usual, hold, body = await charged(provider, stream, name="gpt-5.4-mini", tier="flex")
    assert (body["service_tier"], settled, usual) == ("flex", expected, 165_000)
    assert hold >= usual


def test_flex_is_given_longer_and_warns_where_it_is_not_offered():
    model = resolve({"provider": "openai-responses", "name": "gpt-6.2-sol", "tier": "flex"}, **KEYS)
    assert model.timeout == 900 and "no listed flex price" in model.warnings[0]


async def test_inference_in_the_us_costs_a_tenth_more_and_was_held_for(capsys):
    stream = anthropic(text_block("a"), usage={"input_tokens": 100, "output_tokens": 1, "inference_geo": "us"})
    settled, usual, hold, _ = await charged("anthropic", stream, name="claude-sonnet-5-5")
    assert (settled, usual) == (440_000, 400_000)
    assert hold >= 1.1 * (100 * 2500 + 20 * 10_000) - 1
    assert "US-only" in capsys.readouterr().out


def test_a_regional_openai_host_costs_a_tenth_more():
    settings = {"provider": "openai-responses", "name": "gpt-6.2-sol"}
    assert (cost(settings, SHORT), cost(settings | {"base_url": "https://eu.api.openai.com/v1"}, SHORT)) == (
        3_000_000,
        3_300_000,
    )


def test_claude_on_openrouter_is_held_for_a_cache_write_that_the_list_does_not_price():
    price = resolve("openrouter:anthropic/claude-3.5-haiku", OPENROUTER_API_KEY=KEY).price
    assert price.ceiling(1000, 0) == 1.25 * price.uncached(1000)


@pytest.mark.parametrize("name", ["openai/gpt-5-search-api", "anthropic/claude-sonnet-5.5:online", "perplexity/sonar"])
def test_a_model_that_searches_by_itself_is_warned_of(name):
    [warning] = resolve(f"openrouter:{name}", OPENROUTER_API_KEY=KEY).warnings
    assert "the cap can be passed" in warning
