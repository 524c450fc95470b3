"""Fallbacks, patience, rate limits, headers and parameters, from the task file to the request."""

import pytest

from budgets.errors import ConfigError
from tests.workers.models.canned import KEY, PROTOCOLS, ask, http, model_at, reply_of, resolve, serving, sse, talking
from workers.models.base import ModelError
from workers.models.connect import connect, model_secrets
from workers.models.settings import ModelSettings

KEYS = {"ANTHROPIC_API_KEY": "anthropic-key", "OPENAI_API_KEY": "openai-key", "DEEPSEEK_API_KEY": KEY}


def test_fallbacks_and_limits_are_read_as_people_write_them():
    fallback = ["openai:gpt-5.4-mini", {"provider": "ollama", "name": "qwen3", "rate_limit": {"requests": 5}}]
    limits = {"patience": "2m", "rate_limit": {"requests": 500, "tokens": "200k"}}
    model = resolve({"provider": "anthropic", "fallback": fallback, **limits}, **KEYS)
    assert [(link.name, link.requests_per_minute, link.tokens_per_minute) for link in model.chain] == [
        ("claude-sonnet-5-5", 500, 200_000),
        ("gpt-5.4-mini", None, None),
        ("qwen3", 5, None),
    ]
    assert model.patience == 120
    assert model_secrets([model], KEYS) == {"anthropic-key", "openai-key"}
    alone = resolve({"provider": "anthropic", "fallback": "openai"}, **KEYS)
    assert (alone.patience, len(alone.fallbacks)) == (600, 1)


@pytest.mark.parametrize(
    ("fallback", "complaint"),
    [("gemini", "GEMINI_API_KEY"), ("opnai", "Did you mean"), ({"provider": "openai", "tools": False}, "call tools")],
)
def test_a_fallback_that_could_not_take_over_is_refused_by_its_place(fallback, complaint):
    with pytest.raises(ConfigError, match=rf"^model\.fallback\[1\].*{complaint}"):
        resolve({"provider": "anthropic", "fallback": ["openai", fallback]}, **KEYS)


@pytest.mark.parametrize("provider", PROTOCOLS)
async def test_parameters_go_in_the_body(provider):
    parameters = {"temperature": 0, "metadata": {"model": "free text"}, "stop": ["END"]}
    async with talking(provider, sse(reply_of(provider, "hi")), parameters=parameters) as (client, server):
        await client.send(ask())
    assert parameters.items() <= server.body.items()


@pytest.mark.parametrize(
    "parameters",
    [
        *({name: 9} for name in ("n", "best_of", "max_tokens", "max_completion_tokens", "max_output_tokens")),
        *({name: "x"} for name in ("model", "messages", "stream", "service_tier", "speed", "previous_response_id")),
        *({name: []} for name in ("tools", "plugins", "models", "mcp_servers", "web_search_options", "api_key")),
        {"reasoning": {"mode": "pro"}},
        {"options": {"num_predict": -1}},
        {"extra_body": {"generationConfig": {"candidateCount": 4}}},
        {"temperature": float("nan")},
    ],
    ids=str,
)
def test_a_parameter_that_would_unbound_the_bill_is_refused(parameters):
    with pytest.raises(ValueError, match="parameters"):
        ModelSettings(provider="openai", parameters=parameters)


async def test_headers_are_sent_with_their_variables_and_never_repeated():
    env = {"KEY": KEY, "TEAM": "blue", "GATE_TOKEN": "open-sesame"}
    async with serving(http({"error": "No entry with open-sesame"}, 400)) as server:
        plain = model_at(server.url, "openai")
        headers = {"X-Team": "${TEAM}", "X-Gate": "Bearer ${GATE_TOKEN}"}
        model = resolve({"provider": "openai", "base_url": plain.base_url, "headers": headers}, **env)
        async with connect(model, env, print) as client:
            with pytest.raises(ModelError) as raised:
                await client.send(ask())
    assert {"x-team": "blue", "x-gate": "Bearer open-sesame"}.items() <= server.received[0].headers.items()
    assert "sesame" not in f"{raised.value} {raised.value.body} {model!r}"
    assert model_secrets([model], env) == {"open-sesame"}


@pytest.mark.parametrize("headers", [{"Host": "a"}, {"Content-Length": "1"}, {"A b": "c"}, {"A": "b\r\nC: d"}])
def test_a_header_that_would_break_the_request_is_refused(headers):
    with pytest.raises(ValueError, match="headers"):
        ModelSettings(provider="openai", headers=headers)


@pytest.mark.parametrize("env", [{}, {"TEAM": "a\nb"}])
def test_a_headers_variable_must_be_usable(env):
    with pytest.raises(ConfigError, match=r"model\.headers\.X-Team: .*TEAM"):
        resolve({"provider": "openai", "headers": {"X-Team": "${TEAM}"}}, **KEYS, **env)


@pytest.mark.parametrize(
    ("provider", "name", "reasoning", "fields"),
    [
        ("deepseek", "deepseek-flash", False, {"thinking": {"type": "disabled"}}),
        ("anthropic", "claude-haiku-5-5", False, {"thinking": {"type": "disabled"}}),
        ("anthropic", "claude-haiku-5-5", "low", {"output_config": {"effort": "low"}}),
        ("openai-responses", "gpt-6.2-sol", "minimal", {"reasoning": {"effort": "low"}}),
        ("gemini", "gemini-3.8-flash", "minimal", {"reasoning_effort": "low"}),
        ("openai-responses", "gpt-5-mini", "minimal", {"reasoning": {"effort": "minimal"}}),
    ],
)
def test_reasoning_is_asked_for_in_a_form_that_the_model_takes(provider, name, reasoning, fields):
    model = resolve({"provider": provider, "name": name, "reasoning": reasoning}, GEMINI_API_KEY=KEY, **KEYS)
    assert fields.items() <= model.dialect.fields.items()


def test_the_window_is_the_limit_on_input():
    assert resolve("openai:gpt-5.4-mini", **KEYS).context_window == 272_000


def test_azure_serves_responses():
    settings = {"provider": "azure-responses", "name": "gpt-6.2-sol", "base_url": "https://mine.openai.azure.com"}
    model = resolve(settings, AZURE_OPENAI_API_KEY=KEY)
    assert (model.wire, model.base_url) == ("openai-responses", "https://mine.openai.azure.com/openai/v1")
