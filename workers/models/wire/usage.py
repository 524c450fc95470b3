"""Each server's usage report in one meaning: input includes the cache, and output includes reasoning.

A report that cannot be true gives None, so that the call is charged at its hold and not at nonsense.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from budgets.amounts import Usage
from budgets.prices import nano_rate
from workers.models.messages import Json
from workers.models.wire.jsontext import as_object, as_objects

_MOST_TOKENS = 50_000_000  # far beyond any context window
_MOST_USD = 100_000


class _Implausible(Exception):
    pass


def chat_usage(raw: Json, timings: Json, *, reports_cost: bool) -> Usage | None:
    details = as_object(raw.get("prompt_tokens_details"))
    with suppress(_Implausible):
        prompt, completion, total = (_count(raw.get(f"{key}_tokens")) for key in ("prompt", "completion", "total"))
        if raw.get("completion_tokens") is None and not total:
            return None
        reasoning = _count(as_object(raw.get("completion_tokens_details")).get("reasoning_tokens"))
        # Gemini and xAI leave reasoning out of completion_tokens, but not out of the total.
        output = max(completion, total - prompt)
        if reasoning > output:
            output = completion + reasoning
        elif not reasoning and raw.get("completion_tokens") is not None:
            reasoning = output - completion
        read = _cache_reads(raw) or timings.get("cache_n")
        written = (
            details.get("cache_write_tokens")
            or details.get("cache_creation_tokens")
            or details.get("created_cache_tokens")
            or raw.get("cache_creation_input_tokens")
        )
        usage = _checked(prompt, output, _count(read), _count(written), reasoning)
        return replace(usage, cost_nanousd=_reported_cost(raw)) if reports_cost else usage
    return None


def responses_usage(raw: Json) -> Usage | None:
    details = as_object(raw.get("input_tokens_details"))
    if raw.get("output_tokens") is None:
        return None
    with suppress(_Implausible):
        prompt = _count(raw.get("input_tokens"))
        return _checked(
            prompt,
            max(_count(raw["output_tokens"]), _count(raw.get("total_tokens")) - prompt),
            _count(details.get("cached_tokens")),
            _count(details.get("cache_write_tokens")),
            _count(as_object(raw.get("output_tokens_details")).get("reasoning_tokens")),
        )
    return None


def anthropic_usage(raw: Json) -> Usage | None:
    if raw.get("input_tokens") is None or raw.get("output_tokens") is None:
        return None
    # These passes are billed, but are missing from the top-level counters.
    extra = [
        step for step in as_objects(raw.get("iterations")) if step.get("type") in ("compaction", "advisor_message")
    ]
    with suppress(_Implausible):
        plain, output, read, written = (
            sum(_count(part.get(key)) for part in (raw, *extra))
            for key in ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
        )
        thinking = _count(as_object(raw.get("output_tokens_details")).get("thinking_tokens"))
        return _checked(plain + read + written, output, read, written, thinking)
    return None


def overstates_cache(raw: Json, usage: Usage) -> bool:
    """Whether a report has more cached tokens than input, as Grok's on Azure can. Its input is then too low."""
    read = _cache_reads(raw)
    return isinstance(read, int | float) and read > usage.input_tokens


def _cache_reads(raw: Json) -> object:
    details = as_object(raw.get("prompt_tokens_details") or raw.get("input_tokens_details"))
    others = ("prompt_cache_hit_tokens", "cache_read_input_tokens", "num_cached_tokens", "cached_tokens")
    return details.get("cached_tokens") or next(filter(None, map(raw.get, others)), None)


def _count(value: object) -> int:
    if value is None:
        return 0
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= _MOST_TOKENS or value % 1:
        raise _Implausible
    return int(value)


def _checked(prompt: int, output: int, read: int, written: int, reasoning: int) -> Usage:
    if not prompt or written > prompt:
        raise _Implausible
    # Where the buckets overlap, the dearer one keeps the tokens.
    return Usage(prompt, output, min(read, prompt - written), written, min(reasoning, output))


def _reported_cost(raw: Json) -> int | None:
    """OpenRouter's charge, and the host's too if the user's own key paid that."""
    parts = [raw.get("cost")]
    if raw.get("is_byok"):
        parts.append(as_object(raw.get("cost_details")).get("upstream_inference_cost"))
    total = 0
    for part in parts:
        if isinstance(part, bool) or not isinstance(part, int | float) or not 0 <= part <= _MOST_USD:
            return None
        total += nano_rate(round(part, 12))  # the sender's float arithmetic leaves noise in the last digits
    return total
