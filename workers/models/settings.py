"""A model as a task file describes it."""

from __future__ import annotations

import re
from typing import Any, Literal
from urllib.parse import parse_qsl, urlsplit

from pydantic import BaseModel, ConfigDict, Field, GetJsonSchemaHandler, StrictBool, field_validator, model_validator
from pydantic.json_schema import JsonSchemaValue
from pydantic_core import CoreSchema

Effort = Literal["minimal", "low", "medium", "high", "xhigh", "max"]

# A rejected value may be a pasted key, so no error repeats its input.
_CONFIG = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True, allow_inf_nan=False, defer_build=True)
_KEY_PREFIX = re.compile(r"(?:^|[/:])(?:sk-|gsk_|hf_|xai-|AIza)[\w-]{16}")
_KEY_ADVICE = "put the key in an environment variable and give that variable's name as api_key_env"


class _Strict(BaseModel):
    model_config = _CONFIG

    @field_validator(
        *("input", "output", "cache_read", "cache_write", "context_window", "max_output_tokens", "timeout"),
        mode="before",
        check_fields=False,
    )
    @classmethod
    def _not_a_boolean(cls, value: object) -> object:
        if isinstance(value, bool):
            raise ValueError("must be a number")
        return value


class PriceSettings(_Strict):
    """US dollars per million tokens."""

    input: float = Field(ge=0, le=100_000, description="Input that is not cached.")
    output: float = Field(ge=0, le=100_000, description="Output, reasoning included.")
    cache_read: float | None = Field(
        default=None, ge=0, le=100_000, description="Input read from the cache. Default: input."
    )
    cache_write: float | None = Field(
        default=None, ge=0, le=100_000, description="Input written to the cache. Default: 1.25 times input."
    )


class ModelSettings(_Strict):
    """A model, as a mapping or as the string `provider:name`."""

    provider: str = Field(
        min_length=1,
        max_length=200,
        description="A protocol (openai, openai-responses, anthropic), a preset such as ollama, or local.",
    )
    name: str | None = Field(
        default=None,
        min_length=1,
        max_length=1000,
        description="The provider's name for the model. Default: the preset's.",
    )
    base_url: str | None = Field(
        default=None,
        description="The server's address, as the vendor's SDK takes it: with /v1 for openai, not for anthropic.",
    )
    api_key_env: str | None = Field(
        default=None, description="The name of the environment variable that holds the key."
    )
    context_window: int | None = Field(
        default=None,
        ge=256,
        le=100_000_000,
        description="Tokens of input and output that fit. Default: from genai-prices.",
    )
    max_output_tokens: int | None = Field(
        default=None, ge=16, le=10_000_000, description="The cap on one reply. Default: 4096, or 16384 with reasoning."
    )
    price: PriceSettings | None = Field(
        default=None, description="US dollars per million tokens. Default: from genai-prices."
    )
    tools: StrictBool | None = Field(default=None, description="False for a model that cannot call tools.")
    reasoning: StrictBool | Effort | None = Field(
        default=None,
        description="Whether the model reasons before it answers, or how hard. Default: as the model does.",
    )
    timeout: float | None = Field(
        default=None, gt=0, le=86_400, description="Seconds for one whole request. Default: 600."
    )

    @model_validator(mode="before")
    @classmethod
    def _from_string(cls, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        provider, _, name = (part.strip() for part in value.partition(":"))
        return {"provider": provider, "name": name} if name else {"provider": provider}

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: CoreSchema, handler: GetJsonSchemaHandler) -> JsonSchemaValue:
        short = {"type": "string", "minLength": 1, "description": "provider:name, such as anthropic:claude-sonnet-5-5"}
        return {"anyOf": [short, handler(schema)]}

    @field_validator("provider", "name")
    @classmethod
    def _not_a_key(cls, value: str | None) -> str | None:
        if value and _KEY_PREFIX.match(value):
            raise ValueError(f"looks like a key: {_KEY_ADVICE}")
        return value

    @field_validator("api_key_env")
    @classmethod
    def _names_a_variable(cls, value: str | None) -> str | None:
        if value is None:
            return None
        # Some keys are valid names too. What gives them away is a long run of letters and digits.
        is_random = any(len(run) >= 20 and not (run.isalpha() and run.isupper()) for run in value.split("_"))
        if is_random or _KEY_PREFIX.match(value) or not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", value):
            raise ValueError("must be the name of an environment variable, such as MY_API_KEY, and not the key itself")
        return value

    @field_validator("base_url")
    @classmethod
    def _is_a_plain_address(cls, value: str | None) -> str | None:
        if value is None:
            return None
        try:
            url = urlsplit(value)
            is_valid = url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0
        except ValueError:
            is_valid = False
        if not is_valid or not re.fullmatch(r"[!-~]+", value) or "#" in value:
            raise ValueError("must be an http:// or https:// address, such as http://127.0.0.1:8080/v1")
        parameters = {name for name, _ in parse_qsl(url.query, keep_blank_values=True)}
        if "@" in url.netloc or parameters - {"api-version"} or _KEY_PREFIX.search(url.path):
            raise ValueError(f"must hold no password, key or query (other than api-version): {_KEY_ADVICE}")
        return value
