"""What a server's error means: whether to try again, and whether it may have been billed."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from workers.models.base import Cause, Dialect, ErrorKind
from workers.models.messages import Json
from workers.models.overflow import says_overflow
from workers.models.rate_limits import retry_after
from workers.models.wire.jsontext import as_object, as_objects, as_text, decode, encode

# Each is searched for in the whole error, in lower case, since gateways nest the first server's in their own.
_NO_CREDIT = (
    r"insufficient_quota|credit_balance_exhausted|billing_hard_limit_reached|usage_limit_exceeded|spend_limit_"
    r"|billing_error|credit balance is too low|specified (api |workspace api )?usage limits|insufficient balance"
    r"|budget_exceeded|budget has been exceeded|exceededbudget|quotaid\W+[\w-]*perday"
)
_IN_FLIGHT = r"in_flight_budget_exhausted|openrouter_in_flight_budget"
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

# The model wrote something that its server could not parse. It was generated, so it may be billed.
_BAD_GENERATION = (
    r"tool_use_failed|json_validate_failed|output_parse_failed|malformed_function_call"
    r"|(error parsing|failed to parse) tool.call|failed to parse input at pos"
)
# Fields in which an error repeats the request or the model's output, and a quotation inside a message.
_ECHOES = (
    "failed_generation",
    "flagged_input",
    "input",
    "prompt",
    "messages",
    "content",
    "arguments",
    "choices",
    "delta",
)
_QUOTATION = re.compile(r"""(?<!\w)(['"`])(.{1,2000}?)\1(?!\w)""", re.DOTALL)

_STATUS_OF = {
    r"rate.?limit|ramp_limit|too.many.requests|resource_(exhausted|unavailable)|^slow_down$": 429,
    r"overloaded|^(service_)?unavailable(_error)?$": 529,
    r"^(server_error|api_error|internal_server_error)$": 500,
    r"^(invalid_request_error|invalid_prompt|bio_policy|misalignment_policy_violation|content_filter)$": 400,
    r"^authentication_error$": 401,
    r"^permission_error$": 403,
    r"^not_found_error$": 404,
}
_UNBILLED_5XX = (500, 501, 503, 505, 529)
_LONGEST_BODY = 20_000
_LONGEST_MESSAGE = 600  # beyond this, a message is likely to be quoting the prompt


@dataclass(frozen=True, slots=True)
class Failure:
    """A server's error, classified."""

    status: int
    detail: str  # as the server gave it, which may hold the key
    kind: ErrorKind
    cause: Cause
    billed: bool
    advice: str = ""
    retry_after: float | None = None
    unbind: bool = False
    complaint: str = ""  # `detail` in lower case, less what it quotes of the request


def classify(
    status: int,
    headers: Mapping[str, str],
    body: bytes,
    dialect: Dialect,
    sent: bytes = b"",
    *,
    after_output: bool = False,
) -> Failure:
    """Classify an error response. With a status of 200, `body` is the error that came inside the reply."""
    text = body[:_LONGEST_BODY].decode(errors="replace")
    error = _error_in(body)
    detail = as_text(error.get("message")) or as_text(error.get("detail")) or re.sub(r"<[^<>]*>", " ", text)
    if nested := as_text(as_object(error.get("metadata")).get("raw")):
        detail += f" {nested}"
    lower, said = (_own_words(words, sent).lower() for words in (body.decode(errors="replace"), detail))
    in_stream, is_explained = status == 200, True
    if status in (200, 400, 422, 500) and re.search(_BAD_GENERATION, lower):
        # The rest of such a message is what the model wrote, in whatever form.
        return Failure(400 if in_stream else status, detail, "transient", "item", billed=True)
    if in_stream:
        implied = _implied_status(error, said)
        status, is_explained = implied or 500, implied is not None

    kind, cause, advice = _meaning(status, lower, said[:_LONGEST_MESSAGE])
    unbind = status in (400, 404) and bool(re.search(_BOUND, lower))
    if unbind:
        kind, cause, advice = "rejected", "item", ""
    elif headers.get("x-should-retry") == "false" and kind == "transient" and not in_stream:
        kind, cause = "rejected", "item"
    elif headers.get("x-should-retry") == "true" and kind == "rejected":
        kind = "transient"
    billed = (
        after_output
        or (not is_explained and kind == "transient")
        or status == 408
        or (status >= 500 and status not in _UNBILLED_5XX)
        or (status == 400 and (bool(re.search(_FILTERED, lower)) or (kind == "overflow" and dialect.bills_overflow)))
    )
    return Failure(status, detail, kind, cause, billed, advice, retry_after(headers, lower), unbind, said)


def _own_words(value: object, sent: bytes, depth: int = 8) -> str:
    """An error as text, less what it repeats of the model's output or of the request that was `sent`."""
    if isinstance(value, str):
        with suppress(ValueError):
            if depth and value.lstrip().startswith(("{", "[")):
                return _own_words(decode(value.encode(errors="replace")), sent, depth - 1)
        return _QUOTATION.sub(lambda found: "" if _is_echo(found[2], sent) else found[0], value[:_LONGEST_BODY])
    if isinstance(value, dict) and depth:
        kept = (f'"{key}": {_own_words(part, sent, depth - 1)}' for key, part in value.items() if key not in _ECHOES)
        return ", ".join(kept)[:_LONGEST_BODY]
    if isinstance(value, list) and depth:
        return ", ".join(_own_words(part, sent, depth - 1) for part in value)[:_LONGEST_BODY]
    return str(value) if depth else ""


def _is_echo(quotation: str, sent: bytes) -> bool:
    """A single word is not, since servers quote their own codes and the names of fields."""
    return bool(re.search(r"[\s/.]", quotation)) and encode(quotation)[1:-1] in sent


def _implied_status(error: Json, detail: str) -> int | None:
    """The status that an error inside a 200 would have had outside one, if it can be told."""
    labels = [str(error.get(key)).lower() for key in ("code", "status_code", "status", "type")]
    if number := next((label for label in labels if re.fullmatch(r"[45]\d\d", label)), None):
        return int(number)
    for text in (*labels, detail):
        for pattern, status in _STATUS_OF.items():
            if re.search(pattern, text):
                return status
    return None


def _error_in(body: bytes) -> Json:
    try:
        value = decode(body)
    except ValueError:
        return {}
    outer = next(iter(as_objects(value)), None) or as_object(value)  # Gemini wraps it in a list
    error = outer.get("error")
    return {"message": error, **outer} if isinstance(error, str) else as_object(error) or outer


def _meaning(status: int, text: str, detail: str) -> tuple[ErrorKind, Cause, str]:
    """The kind, the cause and any advice. `text` is the whole body and `detail` its message, both in lower case."""
    if status < 400:
        return "fatal", "setup", "Redirects are not followed: set base_url to the final address."
    if status == 402 and re.search(_IN_FLIGHT, text):
        return "transient", "throttled", ""
    if status == 402 or re.search(_NO_CREDIT, text):
        return "fatal", "credit", "The account's credit or spending limit is used up."
    if status == 403 and re.search(f"{_MODERATED}|{_FILTERED}", text):
        return "rejected", "item", ""
    if status in (401, 403) or (status == 400 and re.search(_BAD_KEY, text)):
        return "fatal", "setup", "Check the API key and what it may use."
    if status == 413 or (status != 429 and re.search(_OVERFLOW, text)) or "request too large" in text:
        return "overflow", "item", ""
    if re.search(_NO_TOOLS, text):
        return "fatal", "setup", "Turn on tool calling in the server, or set `tools: false` for this model."
    if status == 400 and re.search(_NEEDS_RESPONSES, text):
        return "fatal", "setup", "Use the provider openai-responses, or azure-responses."
    if status == 404 and re.search(r"max.price", text):
        return "fatal", "setup", "No host is as cheap as the price that the holds assume. Give a higher `price`."
    if status in (404, 405, 410, 501, 505) or (status == 400 and re.search(_NO_MODEL, text)):
        return "fatal", "setup", "Check the model's name and base_url."
    if status == 407:
        return "fatal", "setup", "Check the proxy's credentials."
    if status in (400, 422, 500) and says_overflow(detail):
        return "overflow", "item", ""
    if status in (429, 498):  # 498 is Groq's, for a flex tier with no capacity
        return "transient", "throttled", ""
    if status in (408, 409, 425) or status >= 500:
        return "transient", "down", ""
    return "rejected", "item", ""
