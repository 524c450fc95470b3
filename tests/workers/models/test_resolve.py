import subprocess
import sys

import jsonschema
import pytest
from pydantic import ValidationError

from budgets.errors import ConfigError
from tests.workers.models.canned import CONFIG, resolve
from workers.models.presets import load_presets
from workers.models.settings import ModelSettings

PROVIDERS = load_presets(CONFIG).providers
KEYS = {preset.key_env: "made-up" for preset in PROVIDERS.values() if preset.key_env}
SECRET = "Zx81kQp0Lm42Vb7nRt55Ye9w"
LOOPBACK = "http://localhost:9/v1"


@pytest.mark.parametrize(
    "given",
    ["local", "ollama:qwen3:8b", {"provider": "openai", "price": {"input": 0.1, "output": 2}, "reasoning": "low"}],
)
def test_settings_round_trip_and_fit_their_schema(given):
    settings = ModelSettings.model_validate(given)
    assert ModelSettings.model_validate(settings.model_dump(mode="json", exclude_unset=True)) == settings
    jsonschema.validate(given, ModelSettings.model_json_schema())


@pytest.mark.parametrize(
    "bad",
    [
        {"api_key_env": f"sk-{SECRET}"},
        {"api_key_env": f"gsk_{SECRET}"},
        {"api_key_env": SECRET},
        {"api_key": SECRET},
        {"name": f"sk-{SECRET}"},
        {"base_url": f"https://me:{SECRET}@example.com"},
        {"base_url": f"https://example.com/v1?key={SECRET}"},
        {"base_url": f"https://example.com/sk-{SECRET}/v1"},
        {"base_url": f"https://example.com:{SECRET}"},
        {"base_url": "localhost:8080"},
        {"max_output_tokens": 15},
        {"timeout": True},
        {"price": {"input": 1}},
        {"price": {"input": -1, "output": 1}},
        {"price": {"input": float("nan"), "output": 1}},
        {"reasoning": "lots"},
    ],
)
def test_bad_settings_are_refused_without_repeating_a_key(bad):
    with pytest.raises(ValidationError) as raised:
        ModelSettings.model_validate({"provider": "openai", **bad})
    assert SECRET not in str(raised.value)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("antropic:x", "Did you mean anthropic"),
        ("gpt-5.5", "Write provider:name"),
        ("ollama", "ollama:NAME"),
        ("azure:mine", "base_url.*NAME.openai.azure.com"),
        ("openai:gpt-6.3-astra", "openai-responses"),
        ({"provider": "openai", "name": "gpt-6-luna", "reasoning": "low"}, "openai-responses"),
        ({"provider": "anthropic", "name": "claude-opus-5-5", "reasoning": False}, "cannot be turned off"),
        ({"provider": "anthropic", "name": "claude-haiku-4-5", "reasoning": True}, "no reasoning"),
        ({"provider": "vllm", "name": "m", "api_key_env": "MINE"}, "MINE is not set"),
    ],
)
def test_a_mistake_names_its_fix(settings, message):
    with pytest.raises(ConfigError, match=message):
        resolve(settings, **KEYS)


@pytest.mark.parametrize("key", ["", "  ", f"{SECRET}\nx", f"{SECRET}é"])
def test_an_unusable_key_is_refused_unseen(key):
    with pytest.raises(ConfigError, match="ANTHROPIC_API_KEY") as raised:
        resolve("anthropic", ANTHROPIC_API_KEY=key)
    assert SECRET not in str(raised.value)


@pytest.mark.parametrize("url", ["https://example.com", "http://api.openai.com", "https://api.openai.com.example.com"])
def test_a_vendors_key_goes_to_another_server_only_by_name(url):
    settings = {"provider": "openai", "base_url": url}
    with pytest.raises(ConfigError, match="api_key_env"):
        resolve(settings, **KEYS)
    assert resolve(settings | {"api_key_env": "OPENAI_API_KEY"}, **KEYS).api_key_env == "OPENAI_API_KEY"
    assert resolve(settings | {"base_url": LOOPBACK}, **KEYS).api_key_env is None
    assert resolve(settings | {"provider": "vllm", "name": "m"}, **KEYS).api_key_env is None


def test_an_openai_client_pointed_at_another_vendor_speaks_its_dialect():
    model = resolve({"provider": "openai", "name": "deepseek-flash", "base_url": "https://api.deepseek.com/v1"}, **KEYS)
    assert (model.api_key_env, model.dialect) == ("DEEPSEEK_API_KEY", resolve("deepseek", **KEYS).dialect)


@pytest.mark.parametrize("variable", sorted(set(KEYS) - {"AZURE_OPENAI_API_KEY"}))
def test_with_no_model_the_key_that_is_set_picks_a_priced_one(variable):
    model = resolve(None, **dict.fromkeys(KEYS, "") | {variable: "made-up"})
    assert model.api_key_env == variable and model.price and model.context_window and model.tools


def test_with_no_key_the_model_is_local():
    model = resolve(None)
    assert (model.provider, model.name) == ("local", "ibm-granite/granite-4.0-350m")


@pytest.mark.parametrize(
    ("provider", "given", "expected"),
    [
        ("anthropic", "/v1/", ""),
        ("openai", "/v1/chat/completions", "/v1"),
        ("ollama", "", "/v1"),
        ("azure", "/", "/openai/v1"),
    ],
)
def test_a_base_url_is_read_as_it_was_meant(provider, given, expected):
    model = resolve({"provider": provider, "name": "m", "base_url": f"http://localhost:9{given}"})
    assert model.base_url == f"http://localhost:9{expected}"


@pytest.mark.parametrize(
    ("settings", "cap", "floor"),
    [
        ({}, 4096, 1024),
        ({"name": "openai/gpt-oss-20b"}, 16384, 4096),
        ({"reasoning": True}, 16384, 4096),
        ({"max_output_tokens": 200}, 200, 200),
        ({"max_output_tokens": 50_000}, 50_000, 1024),
        ({"context_window": 2048}, 512, 512),
        ({"context_window": 4000, "max_output_tokens": 4096}, 2000, 1024),
    ],
)
def test_the_output_cap_and_its_floor(settings, cap, floor):
    model = resolve({"provider": "vllm", "name": "m", **settings})
    assert (model.max_output_tokens, model.output_floor) == (cap, floor)


def test_reasoning_is_turned_off_where_chat_needs_that_for_tools():
    model = resolve("openai:gpt-6-luna", **KEYS)
    assert (model.reasoning, model.dialect.fields["reasoning_effort"]) == (False, "none")
    assert resolve({"provider": "openai", "name": "gpt-6.3-astra", "tools": False}, **KEYS).reasoning


def test_the_service_tier_is_pinned_only_at_the_vendor():
    assert resolve("anthropic", **KEYS).dialect.fields == {"service_tier": "standard_only"}
    assert resolve({"provider": "anthropic", "base_url": LOOPBACK}).dialect.fields == {}


def test_openrouter_may_not_use_a_host_that_drops_the_cap_or_exceeds_the_given_price():
    model = resolve({"provider": "openrouter", "price": {"input": 0.5, "output": 2}}, **KEYS)
    assert model.dialect.fields["provider"] == {
        "require_parameters": True,
        "max_price": {"prompt": 0.5, "completion": 2},
    }


def test_prices_come_from_the_file_then_the_list_and_are_never_guessed():
    gateway = {"provider": "openai", "name": "claude-haiku-4-5", "base_url": LOOPBACK}
    assert resolve(gateway).price.uncached(1000) == 1_000_000
    assert resolve(gateway | {"price": {"input": 7, "output": 7}}).price.uncached(1000) == 7_000_000
    assert resolve("anthropic:made-up", **KEYS).price is None
    assert resolve("ollama:claude-haiku-4-5").price is None


def test_a_fully_described_model_loads_neither_the_price_list_nor_http():
    script = (
        "import sys, workers.models.connect; from tests.workers.models.canned import model_at;"
        "model_at('http://localhost:9', 'openai'); print({'genai_prices', 'httpx2'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=CONFIG.parent, text=True) == "set()\n"
