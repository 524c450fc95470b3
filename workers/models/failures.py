"""What a server's error means: whether to try again, and whether it may have been billed."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from workers.messages import Json
from workers.models.base import Dialect, ErrorKind
from workers.models.wire.jsontext import as_object, as_objects, as_text, decode

# Each is searched for in the whole body, in lower case, since gateways nest the first server's error in their own.
_NO_CREDIT = (
    r"insufficient_quota|credit_balance_exhausted|billing_hard_limit_reached|usage_limit_exceeded|spend_limit_"
    r"|billing_error|credit balance is too low|specified (api |workspace api )?usage limits|insufficient balance"
    r"|budget_exceeded|budget has been exceeded|exceededbudget|quotaid\W+[\w-]*perday"
)
_BAD_KEY = r"invalid_api_key|api_key_invalid|api key not valid|api key expired|valid api key|incorrect api key"
_NO_MODEL = r"model_not_found|deploymentnotfound|not a valid model|invalid model|model not exist"
_NO_TOOLS = r"does not support tools|enable-auto-tool-choice|requires --jinja"
_NEEDS_RESPONSES = r"function tools.{0,200}(reasoning|responses)|only supported in v1/responses"
_OVERFLOW = (
    r"context_length_exceeded|exceed_context_size|prompt is too long|input is too long|maximum context length"
    r"|exceeds the maximum number of tokens|exceeds the available context size|maximum prompt length"
    r"|exceeds? (the )?context (window|limit|length)|contextwindowexceeded|maximum model length|request_too_large"
)
_BOUND = (
    r"bound to (a different|another) conversation|invalid .?signature.? in .?thinking"
    r"|thinking.{0,80}cannot be modified|invalid_encrypted_content|item with id .?rs_"
)
_FILTERED = r"content_filter|content_policy|responsibleaipolicy"
_MODERATED = r"moderation|flagged"

# The status that an error inside a 200 would have had.
_STATUS_OF = {
    "invalid_request_error": 400,
    "invalid_prompt": 400,
    "bio_policy": 400,
    "misalignment_policy_violation": 400,
    "authentication_error": 401,
    "permission_error": 403,
    "not_found_error": 404,
}
_UNBILLED_5XX = (500, 501, 503, 505, 529)
_LONGEST_BODY = 20_000


@dataclass(frozen=True, slots=True)
class Failure:
    """A server's error, classified."""

    detail: str  # the server's own words, which may hold the key
    kind: ErrorKind
    billed: bool
    advice: str = ""
    retry_after: float | None = None
    unbind: bool = False


def classify(status: int, headers: Mapping[str, str], body: bytes, dialect: Dialect) -> Failure:
    """Classify an error response. With a status of 200, `body` is the error that came inside the reply."""
    text = body[:_LONGEST_BODY].decode(errors="replace")
    error, lower = _error_in(body), text.lower()
    in_stream = status == 200
    if in_stream:
        named = (_STATUS_OF.get(as_text(error.get(key))) for key in ("code", "type"))
        code = str(error.get("code"))
        status = int(code) if re.fullmatch(r"[45]\d\d", code) else next(filter(None, named), 500)

    kind, advice = _meaning(status, lower)
    unbind = status in (400, 404) and bool(re.search(_BOUND, lower))
    if unbind:
        kind, advice = "rejected", ""
    elif headers.get("x-should-retry") == "false" and kind == "transient" and not in_stream:
        kind = "rejected"
    elif headers.get("x-should-retry") == "true" and kind == "rejected":
        kind = "transient"
    billed = (
        in_stream
        or status == 408
        or (status >= 500 and status not in _UNBILLED_5XX)
        or (status == 400 and (bool(re.search(_FILTERED, lower)) or (kind == "overflow" and dialect.bills_overflow)))
    )
    detail = as_text(error.get("message")) or as_text(error.get("detail")) or re.sub(r"<[^<>]*>", " ", text)
    if nested := as_text(as_object(error.get("metadata")).get("raw")):
        detail += f" {nested}"
    return Failure(detail, kind, billed, advice, retry_after(headers, text), unbind)


def _error_in(body: bytes) -> Json:
    try:
        value = decode(body)
    except ValueError:
        return {}
    outer = next(iter(as_objects(value)), None) or as_object(value)  # Gemini wraps it in a list
    error = outer.get("error")
    return {"message": error, **outer} if isinstance(error, str) else as_object(error) or outer


def _meaning(status: int, text: str) -> tuple[ErrorKind, str]:
    if status < 400:
        return "fatal", "Redirects are not followed: set base_url to the final address."
    if status == 402 or re.search(_NO_CREDIT, text):
        return "fatal", "The account's credit or spending limit is used up."
    if status == 403 and re.search(_MODERATED, text):
        return "rejected", ""
    if status in (401, 403) or (status == 400 and re.search(_BAD_KEY, text)):
        return "fatal", "Check the API key and what it may use."
    if status == 413 or (status != 429 and re.search(_OVERFLOW, text)) or "request too large" in text:
        return "overflow", ""
    if re.search(_NO_TOOLS, text):
        return "fatal", "Turn on tool calling in the server, or set `tools: false` for this model."
    if status == 400 and re.search(_NEEDS_RESPONSES, text):
        return "fatal", "Use the provider openai-responses."
    if status in (404, 405, 410, 501, 505) or (status == 400 and re.search(_NO_MODEL, text)):
        return "fatal", "Check the model's name and base_url."
    if status == 407:
        return "fatal", "Check the proxy's credentials."
    return ("transient" if status in (408, 409, 425, 429) or status >= 500 else "rejected"), ""


def retry_after(headers: Mapping[str, str], body: str) -> float | None:
    """The seconds that the server asks us to wait, in whichever form it used."""
    if (milliseconds := _number(headers.get("retry-after-ms", ""))) is not None:
        return milliseconds / 1000
    header = headers.get("retry-after", "")
    if (seconds := _number(header)) is not None:
        return seconds
    if date := _date(header):
        # Against the server's own clock if it tells it, since ours may differ.
        return max((date - (_date(headers.get("date", "")) or datetime.now(UTC))).total_seconds(), 0)
    delay = re.search(r"retryDelay\W+([\d.]+)s", body)
    return _number(delay[1]) if delay else None


def _number(text: str) -> float | None:
    try:
        value = float(text)
    except ValueError:
        return None
    return value if 0 <= value < math.inf else None


def _date(text: str) -> datetime | None:
    from email.utils import parsedate_to_datetime

    try:
        date = parsedate_to_datetime(text)
    except (ValueError, OverflowError):
        return None
    return date if date.tzinfo else date.replace(tzinfo=UTC)


def adapt_dialect(dialect: Dialect, sent: Json, complaint: str) -> Dialect:
    """The dialect to speak to a server that rejected a request for a field that we can do without, or rename."""
    complaint = complaint.lower()
    is_unknown = re.search(r"unsupported|not supported|unrecognized|unknown|not permitted|forbidden|instead", complaint)
    if "messages" in sent and "reasoning_content" in complaint and not is_unknown:
        return replace(dialect, needs_reasoning_content=True)
    if "stream_options" in sent and "stream_options" in complaint:
        return replace(dialect, asks_usage=False)
    if is_unknown and "max_completion_tokens" in complaint:
        return replace(dialect, cap_field="max_completion_tokens" if "max_tokens" in sent else "max_tokens")
    if is_unknown and "include" in sent and re.search(r"\binclude\b|encrypted.content", complaint):
        return replace(dialect, fields={key: value for key, value in dialect.fields.items() if key != "include"})
    return dialect
