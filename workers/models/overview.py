"""What is known of providers and models without calling them, for `orchestrate models`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from budgets.errors import ConfigError
from budgets.price_list import Listing, look_up
from budgets.prices import Rates
from workers.models.presets import Presets, load_presets
from workers.models.pricing import per_million
from workers.models.settings import ModelSettings


@dataclass(frozen=True, slots=True)
class ModelOverview:
    """One model of one provider. Prices are US dollars per million tokens, and None where none is listed."""

    provider: str
    model: str | None
    protocol: str
    base_url: str | None
    key_env: str | None
    key_is_set: bool
    input_usd: float | None
    output_usd: float | None
    dearer_above: int | None
    context_window: int | None
    is_default: bool  # a task that names no model would use it


def describe_models(names: Sequence[str], env: Mapping[str, str], config: Path) -> list[ModelOverview]:
    """Describe each `provider:name`, or else every provider's default model. Raises ConfigError."""
    presets = load_presets(config)
    try:
        wanted = [ModelSettings.model_validate(name) for name in names or presets.providers]
    except ValidationError:
        raise ConfigError("Name a model as provider:name, such as anthropic:claude-sonnet-5-5, and no key.") from None
    return [_describe(settings, presets, env) for settings in wanted]


def _describe(settings: ModelSettings, presets: Presets, env: Mapping[str, str]) -> ModelOverview:
    provider, preset = settings.provider, presets.provider(settings.provider)
    name = settings.name or preset.default_model
    listing = look_up(name, provider=preset.price_list) if name and preset.price_list else Listing()
    price = Rates.per_million(0, 0) if provider == "local" else listing.price
    input_usd, output_usd = per_million(price) if price else (None, None)
    return ModelOverview(
        provider=provider,
        model=name,
        protocol=preset.wire,
        base_url=preset.base_url,
        key_env=preset.key_env,
        key_is_set=preset.has_key(env),
        input_usd=input_usd,
        output_usd=output_usd,
        dearer_above=listing.dearer_above,
        context_window=preset.context_window or presets.profile(name or "").context_window or listing.context_window,
        is_default=provider == presets.default_provider(env) and name == preset.default_model,
    )
