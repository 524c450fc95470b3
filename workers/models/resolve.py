"""Resolves a task file's model settings into a Model, filling in the presets, prices and defaults."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from budgets.amounts import NANO
from budgets.errors import ConfigError
from budgets.price_list import Listing, look_up
from budgets.prices import Rates
from workers.messages import Json
from workers.models.base import Dialect, Model
from workers.models.connect import is_loopback, read_key
from workers.models.presets import Preset, Presets, Profile, load_presets
from workers.models.settings import Effort, ModelSettings

# (output cap, the lowest that it may be set to make a call fit)
_PLAIN_OUTPUT = (4_096, 1_024)
_REASONING_OUTPUT = (16_384, 4_096)


def resolve_model(
    settings: ModelSettings | None, *, env: Mapping[str, str], config: Path, folder: Path, needs_key: bool = True
) -> Model:
    """Resolve settings, or raise ConfigError. `config` holds models.toml, and `folder` holds the task file."""
    presets = load_presets(config)
    settings = settings or _from_keys(presets, env)
    preset = _preset(settings, presets)
    name = settings.name or preset.default_model
    if name is None:
        raise ConfigError(f"model.name: {settings.provider} has no default model. Write {settings.provider}:NAME.")
    profile = presets.profile(name)
    tools = profile.tools if settings.tools is None else settings.tools
    if settings.provider == "local":
        from workers.models.local import describe

        return describe(settings.model_copy(update={"name": name, "tools": tools}), folder)

    base_url = _base_url(settings, preset)
    reasoning = _reasoning(settings, name, preset, profile, base_url, tools)
    reasons = profile.reasons if reasoning is None else bool(reasoning)
    key_env = _key_env(settings, preset, base_url)
    if key_env and needs_key:
        read_key(key_env, env)

    rates = Rates.per_million(**settings.price.model_dump()) if settings.price else None
    window = settings.context_window or preset.context_window or profile.context_window
    listing = Listing() if rates and window else _listing(name, preset, base_url)
    window = window or listing.context_window
    cap, floor = _REASONING_OUTPUT if reasons else _PLAIN_OUTPUT
    cap = settings.max_output_tokens or cap
    if window:
        cap = min(cap, window // (2 if settings.max_output_tokens else 4))
    return Model(
        provider=settings.provider,
        name=name,
        wire=preset.wire,
        base_url=base_url,
        api_key_env=key_env,
        context_window=window,
        max_output_tokens=cap,
        output_floor=min(floor, cap),
        price=rates or listing.price,
        tools=tools,
        json_schema=preset.json_schema,
        reasoning=reasons,
        timeout=settings.timeout or 600.0,
        dialect=_dialect(preset, profile, base_url, reasoning, rates),
    )


def _from_keys(presets: Presets, env: Mapping[str, str]) -> ModelSettings:
    for provider, preset in presets.providers.items():
        if preset.key_env and preset.default_model and env.get(preset.key_env, "").strip():
            return ModelSettings(provider=provider)
    return ModelSettings(provider="local")


def _preset(settings: ModelSettings, presets: Presets) -> Preset:
    providers = presets.providers
    if settings.provider not in providers:
        close = get_close_matches(settings.provider.lower(), providers, n=1)
        advice = f"Did you mean {close[0]}?" if close else "Write provider:name, such as anthropic:claude-sonnet-5-5."
        raise ConfigError(
            f"model.provider: there is no provider {settings.provider!r}. {advice} "
            f"The providers are {', '.join(sorted(providers))}."
        )
    preset = providers[settings.provider]
    if settings.provider == "openai" and settings.base_url:
        # Vendors tell their users to point an OpenAI client at them, but each still speaks its own dialect.
        owners = (other for other in providers.values() if other.wire == preset.wire and other.owns(settings.base_url))
        return next(owners, preset)
    return preset


def _base_url(settings: ModelSettings, preset: Preset) -> str:
    address = settings.base_url or preset.base_url
    if address is None:
        example = preset.hosts[0].replace("*", "NAME")
        raise ConfigError(f"model.base_url: {settings.provider} needs your resource's address: https://{example}")
    url = urlsplit(address)
    # People paste the endpoint for its base, and there is only one thing that they can mean.
    endpoint = r"/v1(/messages)?$" if preset.wire == "anthropic" else r"/(chat/completions|responses)$"
    return url._replace(path=re.sub(endpoint, "", url.path.rstrip("/")) or preset.default_path).geturl()


def _key_env(settings: ModelSettings, preset: Preset, base_url: str) -> str | None:
    if settings.api_key_env:
        return settings.api_key_env
    if preset.owns(base_url):
        return preset.key_env
    if preset.key_env is None or is_loopback(base_url):
        return None
    raise ConfigError(
        f"model.api_key_env: name the environment variable that holds the key for {urlsplit(base_url).hostname}. "
        f"{preset.key_env} is sent to another server only if you name it. "
        "For a server that needs no key, use the provider vllm, llamacpp or ollama."
    )


def _listing(name: str, preset: Preset, base_url: str) -> Listing:
    if preset.price_list is None:
        return Listing()
    if preset.owns(base_url):
        return look_up(name, provider=preset.price_list)
    # Another seller that is listed has its own prices. Any other server is taken for a gateway to the model's maker.
    listings = (look_up(name, url=base_url), look_up(name, provider=preset.price_list), look_up(name))
    return next((listing for listing in listings if any(listing)), Listing())


def _reasoning(
    settings: ModelSettings, name: str, preset: Preset, profile: Profile, base_url: str, tools: bool
) -> bool | Effort | None:
    """The reasoning setting to send, or None to leave the model at its default."""
    wanted = settings.reasoning
    if wanted and not profile.can_reason:
        raise ConfigError(f"model.reasoning: {name} has no reasoning that can be asked for. Remove the key.")
    if wanted is False and profile.reasons and profile.off is None:
        raise ConfigError(f"model.reasoning: the reasoning of {name} cannot be turned off. Use `reasoning: low`.")
    if not (tools and preset.serves_openai) or profile.chat_tools == "always":
        return wanted
    if profile.chat_tools == "without-reasoning" and not wanted:
        return False
    if preset.owns(base_url):  # a gateway may translate to Responses, so it gets the benefit of the doubt
        raise ConfigError(
            f"model.provider: {name} cannot call tools through Chat Completions while it reasons. "
            "Use the provider openai-responses."
        )
    return wanted


def _dialect(
    preset: Preset, profile: Profile, base_url: str, reasoning: bool | Effort | None, rates: Rates | None
) -> Dialect:
    traits: dict[str, Any] = {**preset.dialect, **(preset.own_dialect if preset.owns(base_url) else {})}
    if preset.serves_openai and profile.cap_field:
        traits["cap_field"] = profile.cap_field
    dialect = Dialect(**traits)
    fields = {**dialect.fields, **_reasoning_fields(preset, profile, reasoning)}
    if preset.routes:
        # A host that lacks a parameter would otherwise be used without it, even if it is the output cap.
        fields["provider"] = {"require_parameters": True}
        if rates:
            fields["provider"]["max_price"] = {"prompt": rates.input / NANO, "completion": rates.output / NANO}
    return replace(dialect, fields=fields)


def _reasoning_fields(preset: Preset, profile: Profile, reasoning: bool | Effort | None) -> Json:
    off = profile.off if reasoning is False else None
    effort = reasoning if isinstance(reasoning, str) else None
    if preset.wire == "anthropic":
        thinking = {"thinking": {"type": off or "adaptive"}} if off or reasoning else {}
        return thinking | ({"output_config": {"effort": effort.replace("minimal", "low")}} if effort else {})
    level: str | None = effort
    if off:
        level = "none"
    elif reasoning is True and profile.match and not profile.reasons:
        level = "medium"  # this model reasons only when asked. For an unknown one, `true` only raises the output cap
    if preset.wire == "openai-responses":
        encrypted = {"include": ["reasoning.encrypted_content"]} if profile.can_reason else {}
        return encrypted | ({"reasoning": {"effort": level}} if level else {})
    if level is None:
        return {}
    return {"reasoning": {"effort": level}} if preset.routes else {"reasoning_effort": level}
