import json

import pytest
from typer.testing import CliRunner

from budgets.errors import ConfigError
from orchestrator.cli import build_app


@pytest.fixture
def models(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".env").write_text("DEEPSEEK_API_KEY=made-up-secret\n")
    return lambda *arguments: CliRunner().invoke(build_app("models"), ["models", *arguments], catch_exceptions=False)


def test_it_says_which_keys_are_set_and_never_what_they_are(models):
    table, as_json = models().output, models("--json").output
    assert "DEEPSEEK_API_KEY is set" in table and "ANTHROPIC_API_KEY is not set" in table
    assert "names no model uses deepseek:deepseek-flash" in table
    assert [row["provider"] for row in json.loads(as_json) if row["key_is_set"]] == ["deepseek"]
    assert "made-up-secret" not in table + as_json


def test_a_named_model_shows_its_listed_price_and_tier(models):
    haiku, unlisted = json.loads(models("anthropic:claude-haiku-5-5", "openai:unlisted", "--json").output)
    assert (haiku["input_usd"], haiku["output_usd"], haiku["dearer_above"]) == (0.1, 0.5, 100_000)
    assert (unlisted["input_usd"], unlisted["context_window"]) == (None, None)


@pytest.mark.parametrize("name", ["antropic", "", "sk-0123456789abcdef0123"])
def test_a_name_that_is_no_provider_is_refused(models, name):
    with pytest.raises(ConfigError, match="provider") as raised:
        models(name)
    assert "0123" not in str(raised.value)
