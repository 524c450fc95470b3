"""Changes a dialect to suit a server that rejected the form of a request, and not what it says."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise

from workers.models.base import Dialect
from workers.models.logprobs import asks_for_logprobs, without_logprobs
from workers.models.messages import Json
from workers.models.wire.jsontext import as_objects

_UNKNOWN_FIELD = r"unsupported|not supported|unrecognized|unknown|not permitted|forbidden|instead"
_ROLE_ORDER = r"\broles?\b|\border\b|alternat|\buser\b.{0,60}\btool\b|\btool\b.{0,60}\b(user|followed)\b"
_TWO_KEYS = r"(?=.*(auth|credential|x-api-key))(?=.*(\bboth\b|only one|more than one|multiple|conflict|exactly one))"
_CALL_ID_FORM = r"call.ids?\b.{0,200}length (of )?9\b|(call_id|tool_calls.{0,6}\.id)\b.{0,60}(too long|pattern)"
_NO_SYSTEM_ROLE = r"system (role|messages?|prompt).{0,20}not (supported|allowed)|developer instruction is not enabled"


def in_dialect(body: Json, dialect: Dialect) -> Json:
    """Another program's Chat body, with the fields that the gateway writes as this server takes them."""
    return {
        dialect.cap_field if name in ("max_tokens", "max_completion_tokens") else name: value
        for name, value in body.items()
        if (name != "stream_options" or dialect.asks_usage) and (name != "service_tier" or dialect.takes_tier)
    }


def adapt_dialect(dialect: Dialect, sent: Json, complaint: str) -> Dialect:
    """The dialect in which the request `sent` might be accepted. It is unchanged if the complaint suggests none."""
    is_unknown = re.search(_UNKNOWN_FIELD, complaint)
    if dialect.key_header is None and re.match(_TWO_KEYS, complaint):
        return replace(dialect, key_header="authorization")
    if "messages" in sent and re.search(r"reasoning_content|\.reasoning\b|'reasoning'", complaint):
        if is_unknown:
            return replace(dialect, takes_reasoning=False, needs_reasoning_content=False)
        return replace(dialect, needs_reasoning_content=True)
    if asks_for_logprobs(sent) and re.search(r"log.?prob", complaint):
        return replace(dialect, fields=without_logprobs(dialect.fields))
    if "stream_options" in sent and "stream_options" in complaint:
        return replace(dialect, asks_usage=False)
    if is_unknown and "max_completion_tokens" in complaint:
        return replace(dialect, cap_field="max_completion_tokens" if "max_tokens" in sent else "max_tokens")
    if sent.get("service_tier") == "default" and re.search(r"service.tier", complaint):
        return replace(dialect, takes_tier=False, fields=_without(dialect.fields, "service_tier"))
    if is_unknown and "include" in sent and re.search(r"\binclude\b|encrypted.content", complaint):
        return replace(dialect, fields=_without(dialect.fields, "include"))
    if re.search(_NO_SYSTEM_ROLE, complaint):
        return replace(dialect, takes_system=False)
    roles = (message.get("role") for message in as_objects(sent.get("messages")))
    if re.search(_ROLE_ORDER, complaint) and ("tool", "user") in pairwise(roles):
        return replace(dialect, strict_roles=True)
    if re.search(_CALL_ID_FORM, complaint):
        return replace(dialect, short_call_ids=True)
    if "thought_signature" in complaint and "missing" in complaint:
        return replace(dialect, needs_call_signatures=True)
    return dialect


def _without(fields: Mapping[str, object], name: str) -> Json:
    return {key: value for key, value in fields.items() if key != name}
