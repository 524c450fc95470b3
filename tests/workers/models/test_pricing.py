"""Tiers, regions and multipliers: what a reply is charged, and that its hold covers it."""

from dataclasses import replace
from datetime import UTC, datetime

import pytest

from budgets.amounts import Budget, Usage
from budgets.bounds import Bounds
from budgets.errors import ConfigError
from tests.workers.models.canned import (
    KEY,
    anthropic,
    ask,
    chat,
    http,
    model_at,
    resolve,
    responses,
    said,
    sse,
    talking,
    text_block,
)
from workers.models.base import ModelError

NOW = datetime.now(UTC)
SHORT, LONG = Usage(1000, 100), Usage(150_000, 100)
HAIKU = {"provider": "anthropic", "name": "claude-haiku-5-5"}
KEYS = {"ANTHROPIC_API_KEY": KEY, "OPENAI_API_KEY": KEY}


def cost(settings, usage):
    return resolve(settings, **KEYS).price.cost(usage, NOW)


def test_given_rates_keep_the_listed_size_tiers():
    given = HAIKU | {"price": {"input": 0.2, "output": 0.6}}
    assert (cost(given, SHORT), cost(given, LONG)) == (260_000, 5 * (150_000 * 200 + 100 * 600))
    assert resolve(given, **KEYS).price.ceiling(150_000, 100) >= cost(given, LONG)
    assert cost(given | {"name": "claude-haiku-4-5"}, LONG) == 150_000 * 200 + 100 * 600


@pytest.mark.parametrize("name", ["claude-haiku-5-5", "anthropic/claude-haiku-5-5", "team/claude-haiku-5-5"])
def test_given_rates_keep_the_tiers_behind_a_gateway_on_this_machine(name):
    price = model_at("http://127.0.0.1:1", "openai", name=name, context_window=1_000_000).price
    assert price.cost(LONG, NOW) == 5 * (150_000 * 1000 + 100 * 2000)


@pytest.mark.parametrize(("given", "off_peak", "peak"), [(0.15, 150, 300), (0.3, 300, 300)])
def test_given_rates_rise_in_peak_hours_unless_they_are_the_peaks(given, off_peak, peak):
    settings = {"provider": "deepseek", "price": {"input": given, "output": 4 * given}}
    price = resolve(settings, DEEPSEEK_API_KEY=KEY).price
    hours = [datetime(2027, 1, 6, hour, tzinfo=UTC) for hour in (20, 7)]
    assert [price.cost(Usage(1, 0), at) for at in hours] == [off_peak, peak]


@pytest.mark.parametrize(
    ("rates", "tier", "served", "factor"),
    [
        ((1, 6), None, "priority", 2),
        ((1, 6), "flex", "flex", 0.5),
        ((0.375, 2.25), "flex", "flex", 1),
        ((0.375, 2.25), "flex", "default", 2),
    ],
)
async def test_given_rates_keep_the_listed_service_tiers(rates, tier, served, factor):
    settings = {"name": "gpt-5.4-mini", "tier": tier, "price": {"input": rates[0], "output": rates[1]}}
    async with talking("openai-responses", sse(responses(said("a"), service_tier=served)), **settings) as (client, _):
        usage = (await client.send(ask())).usage
    usual = model_at("http://127.0.0.1:1", "openai-responses", **settings).price.cost(usage, NOW)
    assert (usage.cost_nanousd or usual) == factor * (100_000 * rates[0] + 20_000 * rates[1])


async def test_the_standard_tier_is_asked_of_a_gateway_until_it_refuses_the_field():
    refusal = http({"error": {"message": "Unknown field service_tier"}}, 400)
    async with talking("openai", refusal, sse(chat({"content": "a"})), name="gpt-5.4-mini") as (client, server):
        with pytest.raises(ModelError) as raised:
            await client.send(ask())
        await client.send(ask())
        await client.forward(server.received[0].body)
    assert raised.value.kind == "transient"
    assert [received.body.get("service_tier") for received in server.received] == ["default", None, None]


@pytest.mark.parametrize("provider", ["azure", "azure-responses", "openai", "openai-responses"])
def test_azure_is_booked_as_a_data_zone_unless_the_price_is_given(provider):
    address = "https://acme.openai.azure.com/openai/v1"
    azure = {"provider": provider, "name": "gpt-5.4-mini", "base_url": address, "api_key_env": "OPENAI_API_KEY"}
    assert (cost(azure, SHORT), cost(azure | {"price": {"multiplier": 1}}, SHORT)) == (1_440_000, 1_200_000)


@pytest.mark.parametrize(
    ("settings", "times_the_list"),
    [
        ({"provider": "openrouter", "name": "anthropic/claude-sonnet-5.5"}, 1),
        ({"provider": "openrouter", "name": "openai/gpt-oss-120b"}, 2),
        ({"provider": "openrouter", "name": "openai/gpt-oss-120b", "price": {"input": 1, "output": 2}}, 1),
        ({"provider": "anthropic", "name": "anthropic/claude-sonnet-5.5", "base_url": "https://openrouter.ai/api"}, 1),
    ],
)
def test_a_router_may_use_no_host_that_is_dearer_than_the_hold(settings, times_the_list):
    model = resolve(settings | {"api_key_env": "KEY"}, KEY=KEY)
    most = model.dialect.fields["provider"]["max_price"]
    assert most["prompt"] == pytest.approx(times_the_list * model.price.uncached(1000) / 1e6)
    assert model.price.ceiling(1000, 1000) >= round((most["prompt"] + most["completion"]) * 1e6)


def test_a_routers_hold_allows_for_a_host_that_counts_the_prompt_higher():
    routed, direct = resolve("openrouter", OPENROUTER_API_KEY=KEY), resolve("anthropic", **KEYS)
    assert Bounds(routed.price, routed.input_margin).worst_usage(5000, 100).input_tokens >= 5600
    assert direct.input_margin == 0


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


@pytest.mark.parametrize(
    "name",
    [
        *("gpt-5-search-api", "openai/o3-deep-research", "anthropic/claude-sonnet-5.5:online", "perplexity/sonar-pro"),
        *("llama-3.1-sonar-small-128k-online", "groq/compound", "compound-beta", "x-ai/grok-4.7", "@preset/mine"),
    ],
)
def test_a_model_that_no_hold_bounds_takes_no_cap_on_tokens_or_dollars(name):
    model = model_at("http://127.0.0.1:1", "openai", name=name)
    assert name in model.why_uncappable(Budget(tokens=10**6).ceiling())
    assert name in model.why_uncappable(Budget(usd=1).ceiling())
    assert model.why_uncappable(Budget(turns=10).ceiling()) is None


@pytest.mark.parametrize("name", ["grok-4-fast-non-reasoning", "nousresearch/hermes-4-70b", "gpt-rosalind-research"])
def test_a_model_with_a_like_name_can_be_capped(name):
    assert model_at("http://127.0.0.1:1", "openai", name=name).why_uncappable(Budget(usd=1).ceiling()) is None
