"""Prices and context windows from genai-prices, which is slow to import and so is loaded on first use."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import accumulate
from typing import TYPE_CHECKING, NamedTuple

from budgets.amounts import Usage
from budgets.prices import Rates, nano_rate

if TYPE_CHECKING:
    from genai_prices.types import ConditionalPrice, ModelPrice


class Listing(NamedTuple):
    """What the price list knows of a model."""

    price: ListedPrice | None = None
    context_window: int | None = None
    tier_prices: Mapping[str, ListedPrice] = {}  # for service tiers other than the standard one
    dearer_above: int | None = None  # the input tokens beyond which a request costs more for each

    def at_rates(self, given: Rates, tier: str | None) -> Listing:
        """This listing's sizes, hours and service tiers, in proportion to the user's rates for a short prompt."""
        if self.price is None:
            return self
        # The user may have meant peak hours or not, and the tier asked for or not. In doubt, the cheaper is assumed.
        bases = sorted({*self.price.bases, *self.tier_prices.get(tier or "", self.price).bases})
        base = next((rates for rates in bases if rates.input >= given.input), bases[-1])
        tier_prices = {
            name: price.scaled(base, given, Rates(0, 0, 0, 0, 0)) for name, price in self.tier_prices.items()
        }
        return self._replace(price=self.price.scaled(base, given, given), tier_prices=tier_prices)


def look_up(name: str, *, provider: str | None = None, url: str | None = None, now: datetime | None = None) -> Listing:
    """Find a model's price and window: by provider id if given, else by URL, else under the model's maker."""
    from genai_prices.data_snapshot import get_snapshot

    try:
        _, model = get_snapshot().find_provider_model(name, None, provider, url)
    except LookupError:
        return Listing()
    now = now or datetime.now(UTC)
    if (price := _price(model.prices, now, writes="embed" not in model.id)) is None:
        return Listing(None, model.context_window)
    tiers = {tier for variant in model.price_variants or () if (tier := variant.when.get("service_tier"))}
    priced = ((tier, _price(model.get_prices(now, {"service_tier": tier}), now)) for tier in tiers - {"default"})
    tier_prices = {tier: tier_price for tier, tier_price in priced if tier_price}
    if any(variant.when.get("processing") == "batch" for variant in model.price_variants or ()):
        tier_prices["batch"] = _price(model.get_prices(now, {"processing": "batch"}), now) or price
    return Listing(price, model.context_window, tier_prices, min(price.thresholds, default=None))


class _Period(NamedTuple):
    applies: Callable[[datetime], bool]
    tiers: Sequence[Rates]


@dataclass(frozen=True, slots=True)
class ListedPrice:
    """Rates that depend on the size of the input, and on the date or the time of day."""

    thresholds: Sequence[int]  # input above the nth puts the whole request in tier n + 1
    periods: Sequence[_Period]  # the last that applies wins, and the first if none does
    dearest: Sequence[Rates]  # for each tier, over it and those below, in any period that is not over
    base: Rates
    bases: Sequence[Rates]  # the lowest tier of each period that is not over

    def cost(self, usage: Usage, at: datetime) -> int:
        return _in_force(self.periods, at)[bisect_left(self.thresholds, usage.input_tokens)].cost(usage, at)

    def ceiling(self, input_tokens: int, output_tokens: int) -> int:
        return self.dearest[bisect_left(self.thresholds, input_tokens)].ceiling(input_tokens, output_tokens)

    def uncached(self, input_tokens: int) -> int:
        return self.base.uncached(input_tokens)

    def scaled(self, base: Rates, given: Rates, least: Rates) -> ListedPrice:
        """The price in which each rate is to `given` as this one's is to `base`, and no lower than `least`."""

        def scale(rates: Rates) -> Rates:
            each = zip(rates, base, given, strict=True)
            return _dearest(least, Rates(*(-(-rate * new // old) if old else new for rate, old, new in each)))

        periods = [_Period(period.applies, [*map(scale, period.tiers)]) for period in self.periods]
        dearest, bases = [*map(scale, self.dearest)], [*map(scale, self.bases)]
        return ListedPrice(self.thresholds, periods, dearest, scale(self.base), bases)


def _in_force(periods: Sequence[_Period], at: datetime) -> Sequence[Rates]:
    return next((period for period in reversed(periods) if period.applies(at)), periods[0]).tiers


def _price(prices: ModelPrice | list[ConditionalPrice], now: datetime, writes: bool = True) -> ListedPrice | None:
    from genai_prices.types import ConditionalPrice, StartDateConstraint, TieredPrices

    entries = prices if isinstance(prices, list) else [ConditionalPrice(prices=prices)]
    tiered = [rate for entry in entries for rate in vars(entry.prices).values() if isinstance(rate, TieredPrices)]
    thresholds = sorted({tier.start for rate in tiered for tier in rate.tiers})
    sizes = [0, *(threshold + 1 for threshold in thresholds)]
    periods = [
        _Period(
            entry.constraint.active if entry.constraint else lambda _: True, [_rates(entry.prices, n) for n in sizes]
        )
        for entry in entries
    ]
    # A dated price that has begun hides every entry before it for good.
    begun = [
        n for n, e in enumerate(entries) if isinstance(e.constraint, StartDateConstraint) and e.constraint.active(now)
    ]
    possible = [period.tiers for period in periods[max(begun, default=0) :]]
    if not possible or not all(tiers[0].input and (tiers[0].output or not writes) for tiers in possible):
        return None  # the list has zeros for prices that it lacks, and a dollar cap must not take those for free
    dearest = accumulate((_dearest(*tier) for tier in zip(*possible, strict=True)), _dearest)
    return ListedPrice(thresholds, periods, list(dearest), _in_force(periods, now)[0], [t[0] for t in possible])


def _dearest(*rates: Rates) -> Rates:
    return Rates(*map(max, zip(*rates, strict=True)))


def _rates(prices: ModelPrice, input_tokens: int) -> Rates:
    from genai_prices.types import TieredPrices

    def rate(key: str, default: int = 0) -> int:
        value = getattr(prices, key, None)
        if isinstance(value, TieredPrices):
            value = next((tier.price for tier in reversed(value.tiers) if input_tokens > tier.start), value.base)
        return default if value is None else nano_rate(value)

    plain, output = rate("input_mtok"), rate("output_mtok")
    return Rates(
        input=plain,
        output=output,
        cache_read=rate("cache_read_mtok", plain),
        cache_write=rate("cache_write_mtok", plain),
        reasoning=rate("output_reasoning_mtok", output),
        request=-(-rate("requests_kcount") // 1000),
    )
