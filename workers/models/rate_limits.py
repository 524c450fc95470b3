"""Reads what a response says of its server's rate limits, and of how long to wait."""

from __future__ import annotations

import math
import re
import time
from collections.abc import Mapping
from datetime import UTC, datetime

from workers.models.messages import NO_RATE_LIMITS, Quota, RateLimits

# Each vendor's header names, where {} stands for limit, remaining or reset.
_REQUEST_HEADERS = ("x-ratelimit-{}-requests", "anthropic-ratelimit-requests-{}", "x-ratelimit-{}")
_TOKEN_HEADERS = ("x-ratelimit-{}-tokens", "anthropic-ratelimit-input-tokens-{}", "anthropic-ratelimit-tokens-{}")
_ANY_REMAINING = frozenset(form.format("remaining") for form in (*_REQUEST_HEADERS, *_TOKEN_HEADERS))

_UNIT_SECONDS = {"ms": 0.001, "milli": 0.001, "h": 3600.0, "m": 60.0, "s": 1.0}
_SPAN = r"(\d+(?:\.\d+)?) ?(ms|milli|h|m|s)(?:sec(?:ond)?s?|ours?|in(?:ute)?s?|ec(?:ond)?s?)?(?![a-z])"
_WAIT_IN_WORDS = re.compile(rf"(?:again|retry|wait|retrydelay|resets?)\W+(?:in |after |for )?((?:{_SPAN} ?)+)")
_WAIT_AS_FIELD = re.compile(r'retry_?after(?:_seconds)?\\?"\s*:\s*(\d+(?:\.\d+)?)')
_EARLIEST_EPOCH = 1e9  # a larger number of seconds is a time, not a wait


def read_rate_limits(headers: Mapping[str, str]) -> RateLimits:
    if _ANY_REMAINING.isdisjoint(headers):
        return NO_RATE_LIMITS
    return RateLimits(_quota(headers, _REQUEST_HEADERS), _quota(headers, _TOKEN_HEADERS))


def _quota(headers: Mapping[str, str], forms: tuple[str, ...]) -> Quota | None:
    for form in forms:
        if (remaining := _number(headers.get(form.format("remaining"), ""))) is not None:
            limit = _number(headers.get(form.format("limit"), ""))
            return Quota(int(limit or 0) or None, int(remaining), _reset(headers, form.format("reset")))
    return None


def _reset(headers: Mapping[str, str], name: str) -> float | None:
    """Seconds until a reset, which may be written as 6m0s, as seconds, as a timestamp or as an epoch time."""
    text = headers.get(name, "")
    if (number := _number(text)) is not None:
        if number < _EARLIEST_EPOCH:
            return number
        return _seconds_until(number / 1000 if number > 1000 * _EARLIEST_EPOCH else number, headers)
    if re.fullmatch(f"(?:{_SPAN})+", text):
        return _duration(text)
    try:
        return _seconds_until(_epoch(datetime.fromisoformat(text)), headers)
    except ValueError:
        return None


def retry_after(headers: Mapping[str, str], body: str) -> float | None:
    """The seconds that the server asks us to wait, in whichever form it used."""
    if (milliseconds := _number(headers.get("retry-after-ms", ""))) is not None:
        return milliseconds / 1000
    header = headers.get("retry-after", "")
    if (seconds := _number(header)) is not None:
        return seconds
    if (date := _http_date(header)) is not None:
        return _seconds_until(date, headers)
    if said := _WAIT_IN_WORDS.search(body.lower()):
        return _duration(said[1])
    field = _WAIT_AS_FIELD.search(body.lower())
    return _number(field[1]) if field else None


def _duration(text: str) -> float | None:
    seconds = sum(float(number) * _UNIT_SECONDS[unit] for number, unit in re.findall(_SPAN, text))
    return seconds if seconds < math.inf else None


def _seconds_until(epoch: float, headers: Mapping[str, str]) -> float:
    # Against the server's own clock if it tells it, since ours may differ.
    return max(epoch - (_http_date(headers.get("date", "")) or time.time()), 0)


def _number(text: str) -> float | None:
    try:
        value = float(text)
    except ValueError:
        return None
    return value if 0 <= value < math.inf else None


def _http_date(text: str) -> float | None:
    from email.utils import parsedate_to_datetime

    try:
        return _epoch(parsedate_to_datetime(text))
    except (ValueError, OverflowError):
        return None


def _epoch(date: datetime) -> float:
    return (date if date.tzinfo else date.replace(tzinfo=UTC)).timestamp()
