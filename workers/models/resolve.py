"""Resolves a task file's model settings into a Model, filling in the presets, prices and defaults."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from budgets.bounds import HIDDEN_PROMPT
from budgets.errors import ConfigError
from workers.models.addresses import is_loopback
from workers.models.base import DEFAULT_PATIENCE, Dialect, Model
from workers.models.connect import read_key
from workers.models.extras import KEY_HEADERS, expand_headers, merged
from workers.models.messages import Json
from workers.models.presets import Preset, Presets, Profile, load_presets
from workers.models.pricing import find_pricing
from workers.models.quirks import Quirks
from workers.models.settings import Effort, ModelSettings, RateLimitSettings, SingleModelSettings
from workers.models.sight import Sight
from workers.models.tokenizers import uses_o200k

Reasoning = bool | Effort | None

# (output cap, the lowest that it may be set to make a call fit)
_PLAIN_OUTPUT = (4_096, 1_024)
_REASONING_OUTPUT = (16_384, 4_096)
_LONG_PLAIN_OUTPUT, _LONG_REASONING_OUTPUT = 16_384, 32_000
_HAS_SERVICE_TIERS = r"(^|/)(gpt-[4-9]|o[34](-|$))"
_AWS_DOMAINS = (".api.aws", ".amazonaws.com")  # Bedrock refuses a request that has the key in two headers


def resolve_model(
    settings: ModelSettings | None, *, env: Mapping[str, str], config: Path, folder: Path, needs_key: bool = True
) -> Model:
    """Resolve settings, or raise ConfigError. `config` holds models.toml, and `folder` holds the task file."""
    presets = load_presets(config)
    settings = settings or ModelSettings(provider=presets.default_provider(env))
    model = _resolve_one(settings, presets, env if needs_key else None, folder)
    fallbacks = []
    for index, entry in enumerate(settings.fallback):
        try:
            fallback = _resolve_one(entry, presets, env if needs_key else None, folder)
            if model.tools and not fallback.tools:
                raise ConfigError(f"model: {fallback.name} cannot call tools, so it cannot stand in for {model.name}.")
        except ConfigError as error:
            raise ConfigError(re.sub(r"^(model\b)?", f"model.fallback[{index}]", str(error), count=1)) from None
        fallbacks.append(fallback)
    given = (entry.patience for entry in (settings, *settings.fallback) if entry.patience is not None)
    return replace(model, fallbacks=tuple(fallbacks), patience=next(given, DEFAULT_PATIENCE))


def _resolve_one(settings: SingleModelSettings, presets: Presets, env: Mapping[str, str] | None, folder: Path) -> Model:
    """Resolve a model without its fallbacks. With no `env`, its key and headers are not looked for."""
    model = _describe(settings, presets, folder)
    if env is not None:
        if model.api_key_env:
            read_key(model.api_key_env, env)
        expand_headers(settings.headers, env)
    limit = settings.rate_limit or RateLimitSettings()
    return replace(
        model,
        dialect=replace(model.dialect, fields=merged(settings.parameters, model.dialect.fields)),
        headers=settings.headers,
        requests_per_minute=limit.requests or None,
        tokens_per_minute=limit.tokens or None,
    )


def _describe(settings: SingleModelSettings, presets: Presets, folder: Path) -> Model:
    preset = _preset(settings, presets)
    name = settings.name or preset.default_model
    if name is None:
        raise ConfigError(f"model.name: {settings.provider} has no default model. Write {settings.provider}:NAME.")
    profile = presets.profile(name)
    tools = profile.tools if settings.tools is None else settings.tools
    if settings.provider == "local":
        from workers.models.local import describe

        if settings.tier == "flex" or (settings.price and settings.price.multiplier):
            raise ConfigError("model: a local model has no listed price, so it takes no tier or multiplier. Remove it.")
        chosen: dict[str, Any] = {**dict(settings), "name": name, "tools": tools}
        return replace(
            describe(ModelSettings.model_construct(**chosen), folder),
            quirks=Quirks(**profile.quirks),
        )

    base_url = _base_url(settings, preset)
    reasoning = _reasoning(settings, name, preset, profile, base_url, tools)
    reasons = profile.reasons if reasoning is None else bool(reasoning)
    key_env = _key_env(settings, preset, base_url)
    dialect = _dialect(settings, name, preset, profile, base_url, reasoning)
    window = settings.context_window or preset.context_window or profile.context_window
    pricing = find_pricing(settings, name, preset, profile, base_url, window)
    window = window or pricing.context_window
    cap, floor = _REASONING_OUTPUT if reasons else _PLAIN_OUTPUT
    long_cap = _LONG_REASONING_OUTPUT if reasons else _LONG_PLAIN_OUTPUT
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
        price=pricing.price,
        long_output_tokens=None if settings.max_output_tokens else long_cap,
        tools=tools,
        quirks=Quirks(**profile.quirks),
        sight=Sight(settings.image_tokens) if settings.image_tokens else presets.sight(name),
        json_schema=preset.json_schema,
        reasoning=reasons,
        timeout=settings.timeout or (900.0 if settings.tier == "flex" else 600.0),
        dialect=replace(dialect, fields=merged(dialect.fields, pricing.fields)),
        tier_prices=pricing.tier_prices,
        input_margin=HIDDEN_PROMPT if preset.routes else 0,
        unbounded=presets.why_unbounded(name),
        warnings=pricing.warnings,
    )


def _preset(settings: SingleModelSettings, presets: Presets) -> Preset:
    providers, preset = presets.providers, presets.provider(settings.provider)
    owners = [other for other in providers.values() if settings.base_url and other.owns(settings.base_url)]
    if settings.provider == "openai":
        # Vendors tell their users to point an OpenAI client at them, but each still speaks its own dialect.
        preset = next((owner for owner in owners if owner.wire == preset.wire), preset)
    return replace(preset, routes=True) if any(owner.routes for owner in owners) else preset


def _base_url(settings: SingleModelSettings, preset: Preset) -> str:
    address = settings.base_url or preset.base_url
    if address is None:
        example = preset.hosts[0].replace("*", "NAME")
        raise ConfigError(f"model.base_url: {settings.provider} needs your resource's address: https://{example}")
    url = urlsplit(address)
    # People paste the endpoint for its base, and there is only one thing that they can mean.
    endpoint = r"/v1(/messages)?$" if preset.wire == "anthropic" else r"/(chat/completions|responses)$"
    return url._replace(path=re.sub(endpoint, "", url.path.rstrip("/")) or preset.default_path).geturl()


def _key_env(settings: SingleModelSettings, preset: Preset, base_url: str) -> str | None:
    if settings.api_key_env:
        return settings.api_key_env
    if any(name.lower() in KEY_HEADERS for name in settings.headers):
        return None
    if preset.owns(base_url):
        return preset.key_env
    if preset.key_env is None or is_loopback(base_url):
        return None
    raise ConfigError(
        f"model.api_key_env: name the environment variable that holds the key for {urlsplit(base_url).hostname}. "
        f"{preset.key_env} is sent to another server only if you name it. "
        "For a server that needs no key, use the provider vllm, llamacpp or ollama."
    )


def _reasoning(
    settings: SingleModelSettings, name: str, preset: Preset, profile: Profile, base_url: str, tools: bool
) -> Reasoning:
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
            f"Use the provider {preset.price_list}-responses."
        )
    return wanted


def _dialect(
    settings: SingleModelSettings, name: str, preset: Preset, profile: Profile, base_url: str, reasoning: Reasoning
) -> Dialect:
    is_own = preset.owns(base_url)
    traits: dict[str, Any] = {
        # The chat templates of many open models refuse a user message after a tool result. Those with profiles do not.
        "strict_roles": not profile.match,
        "may_drop_history": not is_own or preset.routes,
        "marks_cache": preset.routes and "claude" in name.lower(),
        "tiktoken_is_exact": is_own and preset.price_list in ("openai", "azure") and uses_o200k(name),
        **preset.dialect,
        **(preset.own_dialect if is_own else {}),
    }
    if preset.serves_openai and profile.cap_field:
        traits["cap_field"] = profile.cap_field
    if preset.wire == "anthropic" and (urlsplit(base_url).hostname or "").endswith(_AWS_DOMAINS):
        traits["key_header"] = "authorization"
    dialect = Dialect(**traits)
    fields = {**dialect.fields, **_reasoning_fields(preset, profile, reasoning)}
    if preset.price_list in ("openai", "azure") and re.search(_HAS_SERVICE_TIERS, name.lower()):
        fields["service_tier"] = "default"  # a gateway's account or a deployment can default to a dearer one
    if settings.tier == "flex":
        if preset.wire == "anthropic":
            raise ConfigError("model.tier: the Messages protocol has no flex tier. Remove the key.")
        fields["service_tier"] = "flex"
    if preset.routes:
        # A host that lacks a parameter would otherwise be used without it, even if it is the output cap.
        fields["provider"] = {"require_parameters": True}
    return replace(dialect, fields=fields)


def _reasoning_fields(preset: Preset, profile: Profile, reasoning: Reasoning) -> Json:
    off = profile.off if reasoning is False else None
    effort = reasoning if isinstance(reasoning, str) else None
    if effort == "minimal" and profile.match and not profile.takes_minimal:
        effort = "low"
    if off and preset.off_fields:
        return dict(preset.off_fields)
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
