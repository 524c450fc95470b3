"""Chooses a model's price, and prices a reply that was served in another tier or region than the usual one."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from fractions import Fraction
from typing import NamedTuple
from urllib.parse import urlsplit

from budgets.amounts import NANO, Usage
from budgets.errors import ConfigError
from budgets.price_list import Listing, look_up
from budgets.prices import Price, Rates, ScaledPrice
from workers.models.addresses import is_loopback
from workers.models.base import Model
from workers.models.messages import Json
from workers.models.presets import Preset, Profile
from workers.models.settings import PriceSettings, SingleModelSettings

_REGIONAL = Fraction(11, 10)  # what OpenAI and Anthropic charge for inference that stays in one region
_DATA_ZONE = Fraction(6, 5)  # the most that Azure adds for a deployment that is not Global
_CACHE_WRITE = Fraction(5, 4)
_DEARER_HOST = 2  # how far above the list a router may go, for a model that many hosts sell at prices of their own
_ONE_SELLER = r"anthropic/|openai/(?!gpt-oss)|google/gemini|x-ai/"
_MAY_HAVE_TIERS = r"claude|gpt|gemini|grok|qwen|minimax|seed|muse|fugu"
_BEFORE_REGIONAL_PRICES = r"gpt-[34]|gpt-5(\.[123])?(-|$)|o\d|claude-3|claude-\w+-4[-.][015]"
_DEARER_TIERS = ("priority", "fast", "ultrafast")
_SAMPLE_TOKENS = 1000  # few enough to be in every model's cheapest tier


class Pricing(NamedTuple):
    """What a model costs, and what its requests must say so that it costs no more."""

    price: Price | None
    context_window: int | None  # as listed
    tier_prices: Mapping[str, Price] = {}
    fields: Mapping[str, Json] = {}
    warnings: tuple[str, ...] = ()


def find_pricing(
    settings: SingleModelSettings, name: str, preset: Preset, profile: Profile, base_url: str, window: int | None
) -> Pricing:
    """The listed price with any surcharge, or with the task file's rates or multiplier in their place."""
    given, rates, lower = settings.price, flat_rates(settings.price), name.lower()
    # The list is slow to load, and has nothing to say of a fully described model that is served on this machine.
    is_private = rates and window and not (profile.match or re.search(_MAY_HAVE_TIERS, lower)) and is_loopback(base_url)
    listing = Listing() if is_private else _listing(name, preset, base_url)
    if rates:
        # For tiers alone, the maker's listing will do where the seller's is missing.
        shape = listing if listing.price or is_private or not preset.price_list else look_up(name.rpartition("/")[2])
        listing = shape.at_rates(rates, settings.tier)._replace(context_window=listing.context_window)
    if (price := listing.price or rates) is None:
        if given:
            raise ConfigError(f"model.price: {name} has no listed price to multiply. Give `input` and `output`.")
        return Pricing(None, listing.context_window)
    warnings = []
    if settings.tier == "flex" and "flex" not in listing.tier_prices and not rates:
        warnings.append(f"{name} has no listed flex price. It may refuse `tier: flex`, and is booked at full price.")

    factor, margin = Fraction(str((given and given.multiplier) or 1)), Fraction(1)
    host, has_regional_price = urlsplit(base_url).hostname or "", not re.match(_BEFORE_REGIONAL_PRICES, lower)
    if has_regional_price and host.endswith(".api.openai.com") and not rates:
        factor *= _REGIONAL
    if not given and (preset.price_list == "azure" or host.endswith((".azure.com", ".azure-api.net"))):
        factor *= _DATA_ZONE  # no reply says which kind of deployment it came from, so the rows must allow for it too
        warnings.append(
            f"{name} is booked at 1.2 times its listed price, which a Data Zone deployment on Azure can cost. "
            "For a Global one, give `price: {multiplier: 1}`."
        )
    if preset.dialect.get("reports_cost") and not rates and not re.match(_ONE_SELLER, lower):
        margin *= _DEARER_HOST
    fields = {}
    if preset.routes:
        prompt, completion = per_million(ScaledPrice(price, factor * margin))
        fields["provider"] = {"max_price": {"prompt": prompt, "completion": completion}}
    if "claude" in lower:
        if has_regional_price and preset.wire == "anthropic" and settings.parameters.get("inference_geo") != "global":
            margin *= _REGIONAL  # the region can be a workspace's default, which only a reply reveals
        if preset.routes and not rates and price.ceiling(1000, 0) == price.uncached(1000):
            margin *= _CACHE_WRITE  # the list lacks the rate, and the router's own bill will not

    def scaled(price: Price) -> Price:
        return price if factor == margin == 1 else ScaledPrice(price, factor, margin)

    tier_prices = {tier: scaled(price) for tier, price in listing.tier_prices.items()}
    return Pricing(scaled(price), listing.context_window, tier_prices, fields, tuple(warnings))


def per_million(price: Price) -> tuple[float, float]:
    """Dollars for a million tokens of input, and of output, in short requests that are sent now."""
    now, scale = datetime.now(UTC), 1_000_000 // _SAMPLE_TOKENS
    samples = Usage(), Usage(input_tokens=_SAMPLE_TOKENS), Usage(output_tokens=_SAMPLE_TOKENS)
    fee, read, written = (price.cost(sample, now) for sample in samples)
    return (read - fee) * scale / NANO, (written - fee) * scale / NANO


def flat_rates(given: PriceSettings | None) -> Rates | None:
    if given is None or given.input is None or given.output is None:
        return None
    return Rates.per_million(given.input, given.output, given.cache_read, given.cache_write)


def _listing(name: str, preset: Preset, base_url: str) -> Listing:
    if preset.price_list is None:
        return Listing()
    if preset.owns(base_url):
        return look_up(name, provider=preset.price_list)
    # Another seller that is listed has its own prices. Any other server is taken for a gateway to the model's maker.
    listings = (look_up(name, url=base_url), look_up(name, provider=preset.price_list), look_up(name))
    return next((listing for listing in listings if any(listing)), Listing())


def as_served(usage: Usage, model: Model, tier: str, region: str, at: datetime, warn: Callable[[str], None]) -> Usage:
    """Set the cost of a reply whose tier or region changes it. Any other is left to the model's usual price."""
    if model.price is None or usage.cost_nanousd is not None:
        return usage
    price = model.tier_prices.get(tier, model.price)
    if tier in _DEARER_TIERS or region == "us":
        terms = "US-only inference, which costs a tenth more" if region == "us" else f"the dearer {tier} tier"
        if price is model.price and region != "us":
            warn(f"{model.name} was served with {terms}. The rows leave that out unless your `price` includes it.")
            return usage
        warn(f"{model.name} was served with {terms}. The rows include that.")
    if region == "us":
        price = ScaledPrice(price, _REGIONAL)
    return usage if price is model.price else replace(usage, cost_nanousd=price.cost(usage, at))
