"""A model as a task file describes it."""

from __future__ import annotations

import re
from functools import partial
from typing import Annotated, Any, Literal
from urllib.parse import parse_qsl, urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetJsonSchemaHandler,
    StrictBool,
    WithJsonSchema,
    field_validator,
    model_validator,
)
from pydantic.json_schema import JsonSchemaValue
from pydantic_core import CoreSchema

from budgets.parsing import parse_limit
from workers.models.extras import check_headers, check_parameters

Effort = Literal["minimal", "low", "medium", "high", "xhigh", "max"]

# A rejected value may be a pasted key, so no error repeats its input.
_CONFIG = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True, allow_inf_nan=False, defer_build=True)
_KEY_PREFIX = re.compile(r"(?:^|[/:])(?:sk-|gsk_|hf_|xai-|AIza)[\w-]{16}")
_KEY_ADVICE = "put the key in an environment variable and give that variable's name as api_key_env"

_AS_TYPED = WithJsonSchema({"type": ["number", "string"], "minimum": 0})
_Seconds = Annotated[float, BeforeValidator(partial(parse_limit, "seconds")), _AS_TYPED]
_Count = Annotated[int, BeforeValidator(partial(parse_limit, "tokens")), _AS_TYPED]
_Headers = Annotated[dict[str, str], AfterValidator(check_headers)]
_Parameters = Annotated[dict[str, Any], AfterValidator(check_parameters)]


def _listed(value: object) -> object:
    return [value] if isinstance(value, str | dict) else value


class _Strict(BaseModel):
    model_config = _CONFIG

    @field_validator(
        *("input", "output", "cache_read", "cache_write", "multiplier", "context_window", "max_output_tokens"),
        "image_tokens",
        mode="before",
        check_fields=False,
    )
    @classmethod
    def _not_a_boolean(cls, value: object) -> object:
        if isinstance(value, bool):
            raise ValueError("must be a number")
        return value


class PriceSettings(_Strict):
    """US dollars per million tokens, or a multiple of the listed price."""

    input: float | None = Field(default=None, ge=0, le=100_000, description="Input that is not cached.")
    output: float | None = Field(default=None, ge=0, le=100_000, description="Output, reasoning included.")
    cache_read: float | None = Field(
        default=None, ge=0, le=100_000, description="Input read from the cache. Default: input."
    )
    cache_write: float | None = Field(
        default=None, ge=0, le=100_000, description="Input written to the cache. Default: 1.25 times input."
    )
    multiplier: float | None = Field(
        default=None, gt=0, le=1000, description="In place of rates: the listed price, with its tiers, times this."
    )

    @model_validator(mode="after")
    def _has_rates_or_a_multiplier(self) -> PriceSettings:
        if self.multiplier is None and (self.input is None or self.output is None):
            raise ValueError("needs both `input` and `output`, or else `multiplier`")
        if self.multiplier is not None and len(self.model_dump(exclude_none=True)) > 1:
            raise ValueError("takes rates or a `multiplier` of the listed price, but not both")
        return self


class RateLimitSettings(_Strict):
    """What the provider allows in a minute. A limit that is left out is learned."""

    requests: _Count | None = Field(default=None, description="Requests a minute.")
    tokens: _Count | None = Field(default=None, description="Tokens a minute.")


class SingleModelSettings(_Strict):
    """A model with no fallbacks of its own, as a mapping or as the string `provider:name`."""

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
    image_tokens: int | None = Field(
        default=None,
        ge=1,
        le=1_000_000,
        description="The most that one picture can cost, for a model that can see and is of no family that we know.",
    )
    reasoning: StrictBool | Effort | None = Field(
        default=None,
        description="Whether the model reasons before it answers, or how hard. Default: as the model does.",
    )
    timeout: Annotated[_Seconds, Field(gt=0, le=86_400), _AS_TYPED] | None = Field(
        default=None, description="Seconds for one whole request. Default: 600, or 900 on the flex tier."
    )
    patience: _Seconds | None = Field(
        default=None, description="How long a throttle or an outage is waited out. Default: 10m."
    )
    rate_limit: RateLimitSettings | None = Field(default=None, description="The provider's limits, a minute.")
    tier: Literal["default", "flex"] | None = Field(
        default=None, description="flex is slower and half the price, on the OpenAI models that offer it."
    )
    headers: _Headers = Field(default={}, description="More HTTP headers. ${NAME} is an environment variable.")
    parameters: _Parameters = Field(default={}, description="More fields for the request's body, such as temperature.")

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


class ModelSettings(SingleModelSettings):
    """A model, as a mapping or as the string `provider:name`."""

    fallback: Annotated[
        list[SingleModelSettings],
        BeforeValidator(_listed, json_schema_input_type=list[SingleModelSettings] | SingleModelSettings),
    ] = Field(default=[], max_length=10, description="Models that take over, in order, when this one is down.")
