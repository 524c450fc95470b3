import pytest
from pydantic import ValidationError

from budgets.errors import ConfigError
from tests.support.tools import call, only_tool
from workers.tools.base import MAX_OUTPUT_CHARS, UNKNOWN_EFFECTS, Effect, ToolError
from workers.tools.catalog import declared_names, open_tools
from workers.tools.scope import ToolScope
from workers.tools.settings import McpServerSettings, ToolSettings

DEDENT = ToolSettings(function="textwrap:dedent")


def lookup(): ...


def finish(): ...


@pytest.mark.parametrize(
    ("names", "fields", "complaint"),
    [
        (["read_fiel"], {}, "Did you mean read_file"),
        (["http_get"], {}, "hosts"),
        ([], {"settings": {"shel": ToolSettings(price=1)}}, "tools.shel.*Did you mean shell"),
        ([], {"settings": {"shell": ToolSettings(effects=[])}}, "fixed"),
        (["finish"], {"functions": [finish]}, "Two tools are named finish"),
        (["read_file"], {"settings": {"read_file": DEDENT}}, "Two tools are named read_file"),
        (["lookup"], {"functions": [lookup], "settings": {"lookup": DEDENT}}, "Two tools are named lookup"),
        (["<lambda>"], {"functions": [lambda: 1]}, "cannot name a tool"),
        (["fs", "read_file"], {"mcp_servers": {"fs": McpServerSettings(command="x", tools=["read_file"])}}, "Two"),
    ],
)
async def test_a_mistake_is_refused_with_its_fix(tmp_path, names, fields, complaint):
    with pytest.raises(ConfigError, match=complaint):
        async with open_tools(names, ToolScope(tmp_path, **fields)):
            pass


async def test_settings_apply_to_any_tool(tmp_path):
    settings = {
        "write_file": ToolSettings(write_back=True, price="$0.015", timeout="2m"),
        "tidy": ToolSettings(function="textwrap:dedent", effects=["read"]),
    }
    scope = ToolScope(tmp_path, settings=settings, functions=[lookup])
    write, tidy, plain = [await only_tool(scope, name) for name in ("write_file", "tidy", "lookup")]
    assert (write.write_back, write.price_nanousd, write.timeout) == (True, 15_000_000, 120)
    assert (tidy.name, tidy.effects, tidy.repeatable) == ("tidy", {Effect.READ}, True)
    assert (plain.effects, plain.repeatable, plain.write_back) == (UNKNOWN_EFFECTS, False, False)
    assert declared_names(scope) == ["tidy", "lookup"]


@pytest.mark.parametrize(
    ("model", "fields"),
    [
        (ToolSettings, {"price": -1}),
        (ToolSettings, {"price": float("nan")}),
        (ToolSettings, {"timeout": 0}),
        (ToolSettings, {"function": "crm.py"}),
        (McpServerSettings, {}),
        (McpServerSettings, {"command": "a", "url": "b"}),
        (McpServerSettings, {"command": "a", "type": "http"}),
        (McpServerSettings, {"url": "b", "env": {"A": 1}}),
    ],
)
def test_settings_that_make_no_sense_are_invalid(model, fields):
    with pytest.raises(ValidationError):
        model(**fields)


async def test_what_a_tool_says_is_bounded_storable_and_free_of_keys(tmp_path):
    def leak(fail: bool):
        if fail:
            raise ValueError("bad key sk-made-up-key")
        return "sk-made-up-key none \0\ud800" + "x" * MAX_OUTPUT_CHARS

    scope = ToolScope(tmp_path, functions=[leak], secrets=("sk-made-up-key", "none"))
    text = await call(scope, "leak", fail=False)
    assert text[:19] == "[redacted] none \ufffd?x" and text.endswith("were dropped.]")
    with pytest.raises(ToolError, match=r"bad key \[redacted\]$"):
        await call(scope, "leak", fail=True)
