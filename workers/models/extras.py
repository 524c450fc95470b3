"""The headers and body fields that a task file adds to a model's requests, and those that it may not add."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from budgets.errors import ConfigError
from workers.models.messages import Json

KEY_HEADERS = ("authorization", "x-api-key", "api-key")
_TRANSPORT_HEADERS = r"host|content-.*|transfer-encoding|connection|accept-encoding|expect|upgrade|te"
_VARIABLE = re.compile(r"\$\{(\w+)\}")
_SECRET_NAME = re.compile(r"key|token|secret|auth|passw|pwd|cookie|credential|signature|session", re.IGNORECASE)
_RANDOM_RUN = re.compile(r"(?=[a-zA-Z]*\d)(?=\d*[a-zA-Z])[a-zA-Z\d]{12}")

# Body fields, at any depth, and why each is refused. The gateway holds an outside agent's requests to this table too.
_REFUSED = {
    r"model|messages|input|prompt|system|instructions|stream|stream_options|include": "is set by orchestrate itself",
    r"(\w+_)?(max|min)_(\w+_)?(tokens|length)|n(um)?_predict|ignore_eos": (
        "would replace the output cap. Use `max_output_tokens`"
    ),
    r"n|best_of|n_cmpl|num_(generations|return_sequences|beams)|candidate_count|prediction|mode": (
        "can bill more output than the cap allows"
    ),
    r"service_tier|speed|completion_window|billing_policy": "changes the price. Use `tier`",
    r"cache_control|prompt_cache_options": "can make writing to the cache dearer than a hold allows for",
    r"tools|functions|tool_choice|function_call|mcp_servers|plugins|container|data_sources|(\w+_)?search(_\w+)?": (
        "changes which tools run, and a server's own have no bound. Use `workers.tools`"
    ),
    r"multi_agent|agents?|sub_?agents|advisor|skills|connectors|compound_custom|persistent|url_context|google_maps"
    r"|(enable_)?code_(execution|interpreter)|computer_use": "sets the provider to work of its own, which has no bound",
    r"previous_response_id|continuation_id|conversation|thread|resumption|background(_options)?|cached_content"
    r"|documents|chat_template|compaction|context_(management|compression)": "adds input that cannot be bounded",
    r"(\w+_)?fallbacks|models|route|preset|(num|max)_retries": "lets the server retry or switch model. Use `fallback`",
    r"truncation|transforms|truncate_prompt_tokens": "lets the server drop history without saying so",
    r"modalities|audio|image|image_config": "asks for output that is priced differently",
    r"response_format|output_format|format": "is set from an intent's `output_schema`",
}
_FREE_FORM = ("metadata", "logit_bias")
_HARMLESS = ("allow_fallbacks",)  # OpenRouter's choice among hosts of the same model


def check_parameters(parameters: Json) -> Json:
    """Raise ValueError for a body field that would let a request cost more than its hold."""
    try:
        json.dumps(parameters, allow_nan=False)
    except (TypeError, ValueError):
        raise ValueError("must hold only JSON values") from None
    if found := unbounded_parameter(parameters):
        raise ValueError("`{}` {}".format(*found))
    for path, name in _fields(parameters):
        if name in ("api_key", "key", "authorization"):
            raise ValueError(f"`{path}` would be stored with the task. Use `api_key_env` or `headers`")
    return parameters


def unbounded_parameter(fields: Json) -> tuple[str, str] | None:
    """The path of the first field that a hold could not cover, and the reason."""
    for path, name in _fields(fields):
        for pattern, reason in _REFUSED.items():
            if re.fullmatch(pattern, name) and name not in _HARMLESS:
                return path, reason
    return None


def _fields(value: object, prefix: str = "") -> Iterator[tuple[str, str]]:
    """The path of each field at any depth, and its name in snake case."""
    if isinstance(value, list):
        for item in value:
            yield from _fields(item, prefix)
    elif isinstance(value, dict):
        for name, item in value.items():
            yield f"{prefix}{name}", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", str(name)).lower()
            if name not in _FREE_FORM:
                yield from _fields(item, f"{prefix}{name}.")


def merged(under: Mapping[str, Any], over: Mapping[str, Any]) -> Json:
    """Join two sets of body fields, and the objects inside them. Where both have a value, `over` wins."""
    result = {**under, **over}
    for name in under.keys() & over.keys():
        if isinstance(under[name], dict) and isinstance(over[name], dict):
            result[name] = merged(under[name], over[name])
    return result


def check_headers(headers: dict[str, str]) -> dict[str, str]:
    """Raise ValueError for a header that cannot be sent. No message repeats a value, which may be a secret."""
    for name, value in headers.items():
        if not re.fullmatch(r"[A-Za-z0-9_.-]+", name):
            raise ValueError("a header's name has only letters, digits, dashes, dots and underscores")
        if re.fullmatch(_TRANSPORT_HEADERS, name.lower()):
            raise ValueError(f"{name} is set by orchestrate itself")
        if not re.fullmatch(r"[ -~]*", value):
            raise ValueError(f"the value of {name} must be ASCII text on one line")
    if len({name.lower() for name in headers}) < len(headers):
        raise ValueError("two headers have the same name but for its case")
    return headers


def expand_headers(headers: Mapping[str, str], env: Mapping[str, str]) -> dict[str, str]:
    """The headers to send, named in lower case and with each ${NAME} replaced. Raises ConfigError."""
    for name, value in headers.items():
        for variable in _VARIABLE.findall(value):
            if not env.get(variable, "").strip():
                raise ConfigError(f"model.headers.{name}: the environment variable {variable} is not set.")
            if not re.fullmatch(r"[ -~]+", env[variable].strip()):
                raise ConfigError(f"model.headers.{name}: {variable} must be ASCII text on one line.")
    return {name.lower(): _VARIABLE.sub(lambda m: env[m[1]].strip(), value) for name, value in headers.items()}


def header_values(headers: Mapping[str, str], env: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Each value that the headers carry, without a scheme such as Bearer, and the names that it goes by."""
    for name, value in headers.items():
        if variables := _VARIABLE.findall(value):
            yield from ((_without_scheme(env.get(variable, "")), f"{name} {variable}") for variable in variables)
        else:
            yield _without_scheme(value), name


def header_secrets(headers: Mapping[str, str], env: Mapping[str, str]) -> Iterable[str]:
    """The values that look secret. A team's name is not one: it would be blanked in every file that is read."""
    values = header_values(headers, env)
    return (value for value, names in values if _SECRET_NAME.search(names) or _RANDOM_RUN.search(value))


def _without_scheme(value: str) -> str:
    return re.sub(r"(?i)^(bearer|basic|token) +", "", value.strip())
