"""Chooses a model's price, and prices a reply that was served in another tier or region than the usual one."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import datetime
from fractions import Fraction
from typing import NamedTuple
from urllib.parse import urlsplit

from budgets.amounts import Usage
from budgets.errors import ConfigError
from budgets.price_list import Listing, look_up
from budgets.prices import Price, Rates, ScaledPrice
from workers.models.addresses import is_loopback
from workers.models.base import Model
from workers.models.presets import Preset, Profile
from workers.models.settings import PriceSettings, SingleModelSettings

_REGIONAL = Fraction(11, 10)  # what OpenAI and Anthropic charge for inference that stays in one region
_CACHE_WRITE = Fraction(5, 4)
_BEFORE_REGIONAL_PRICES = r"gpt-[34]|gpt-5(\.[123])?(-|$)|o\d|claude-3|claude-\w+-4[-.][015]"
_SEARCHES_BY_ITSELF = r"-search-(api|preview)|^(openai/)?o\d.*-deep-research|:online$|(^|/)sonar(-|$)|groq/compound"
_DEARER_TIERS = ("priority", "fast", "ultrafast")


class Pricing(NamedTuple):
    price: Price | None
    context_window: int | None  # as listed
    tier_prices: Mapping[str, Price] | None
    warnings: tuple[str, ...]


def find_pricing(
    settings: SingleModelSettings, name: str, preset: Preset, profile: Profile, base_url: str, window: int | None
) -> Pricing:
    """The task file's price, or else the listed one with any multiplier and regional surcharge."""
    given = settings.price
    rates = flat_rates(given)
    # The list is slow to load, and has nothing to say of a fully described model that is served on this machine.
    is_private = rates and window and not profile.match and is_loopback(base_url)
    listing = Listing() if is_private else _listing(name, preset, base_url)
    warnings = []
    if re.search(_SEARCHES_BY_ITSELF, name.lower()):
        warnings.append(f"{name} searches the web by itself. No hold bounds what that adds, so the cap can be passed.")
    if rates:
        threshold = listing.dearer_above
        if threshold and threshold < (window or listing.context_window or threshold + 1):
            warnings.append(
                f"`price` is flat, but {name} is listed as dearer above {threshold:,} input tokens, so a longer "
                "prompt would be booked too low and the cap could be passed. Write `price: {multiplier: 1}` with "
                f"your own factor to keep the listed tiers, or set `context_window: {threshold}`."
            )
        return Pricing(rates, listing.context_window, None, tuple(warnings))
    if listing.price is None:
        if given:
            raise ConfigError(f"model.price: {name} has no listed price to multiply. Give `input` and `output`.")
        return Pricing(None, listing.context_window, None, tuple(warnings))
    if settings.tier == "flex" and "flex" not in listing.tier_prices:
        warnings.append(f"{name} has no listed flex price. It may refuse `tier: flex`, and is booked at full price.")

    factor = Fraction(str(given.multiplier) if given else 1)
    has_regional_price = not re.match(_BEFORE_REGIONAL_PRICES, name.lower())
    if has_regional_price and (urlsplit(base_url).hostname or "").endswith(".api.openai.com"):
        factor *= _REGIONAL
    margin = Fraction(1)
    if "claude" in name.lower():
        if has_regional_price and preset.wire == "anthropic" and settings.parameters.get("inference_geo") != "global":
            margin *= _REGIONAL  # the region can be a workspace's default, which only a reply reveals
        if preset.routes and listing.price.ceiling(1000, 0) == listing.price.uncached(1000):
            margin *= _CACHE_WRITE  # the list lacks the rate, and the router's own bill will not

    def scaled(price: Price) -> Price:
        return price if factor == margin == 1 else ScaledPrice(price, factor, margin)

    tier_prices = {tier: scaled(price) for tier, price in listing.tier_prices.items()}
    return Pricing(scaled(listing.price), listing.context_window, tier_prices, tuple(warnings))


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
    price = (model.tier_prices or {}).get(tier, model.price)
    if tier in _DEARER_TIERS or region == "us":
        terms = "US-only inference, which costs a tenth more" if region == "us" else f"the dearer {tier} tier"
        if model.tier_prices is None or (price is model.price and region != "us"):
            warn(f"{model.name} was served with {terms}. The rows leave that out unless your `price` includes it.")
            return usage
        warn(f"{model.name} was served with {terms}. The rows include that.")
    if region == "us":
        price = ScaledPrice(price, _REGIONAL)
    return usage if price is model.price else replace(usage, cost_nanousd=price.cost(usage, at))
