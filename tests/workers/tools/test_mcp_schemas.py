import json
import sys
from pathlib import Path

import jsonschema
import pytest

from workers.models.schemas import Invalid, Schema
from workers.tools.base import ToolRefused
from workers.tools.catalog import open_tools
from workers.tools.mcp_schemas import tool_schema
from workers.tools.scope import ToolScope
from workers.tools.settings import McpServerSettings

TEXT, NUMBER = {"type": "string"}, {"type": "number"}
BY_ID = {"properties": {"kind": {"const": "id"}, "id": NUMBER}, "required": ["kind", "id"]}
BY_NAME = {"properties": {"kind": {"const": "name"}, "name": TEXT}, "required": ["kind", "name"]}


def draft(number, **properties):
    return {"$schema": f"http://json-schema.org/draft-0{number}/schema#", "type": "object", "properties": properties}


def shown(schema):
    """The parameters, checked for what Anthropic and OpenAI ask of a tool."""
    parameters = tool_schema(schema).parameters
    jsonschema.Draft202012Validator.check_schema(parameters)
    assert parameters["type"] == "object" and isinstance(parameters["properties"], dict)
    assert {"anyOf", "oneOf", "allOf", "not", "enum", "$ref"}.isdisjoint(parameters)
    return Schema(parameters)


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (draft(7, a={"type": "array", "items": [NUMBER, TEXT], "additionalItems": False}), [1, "x"], [1, "x", 2]),
        (draft(7, a={"type": "array", "items": [NUMBER], "additionalItems": TEXT}), [1, "x"], [1, 2]),
        (draft(4, a={"type": "number", "minimum": 0, "exclusiveMinimum": True}), 1, 0),
        (draft(4, a={"type": "number", "maximum": 1, "exclusiveMaximum": False}), 1, 2),
        (draft(3, a={"properties": {"b": {"type": "any", "required": True}}}), {"b": 1}, {}),
        (draft(7, a={"dependencies": {"b": ["c"]}}), {"b": 1, "c": 2}, {"b": 1}),
        (draft(7, a={"$ref": "#/definitions/n"}) | {"definitions": {"n": NUMBER}, "$id": "#x"}, 1, "x"),
        ({"properties": {"a": {"type": "string", "nullable": True}}}, None, 1),
        ({"$schema": "https://a.test/own", "properties": {"a": {"properties": {"title": TEXT}}}}, {}, {"title": 1}),
        ({"$ref": "#/$defs/Input", "$defs": {"Input": {"properties": {"a": TEXT}}}}, "x", 1),
        ({"allOf": [{"properties": {"a": TEXT}}, {"required": ["a"]}]}, "x", 1),
    ],
)
def test_every_dialect_keeps_its_meaning(schema, good, bad):
    shown(schema).check({"a": good})
    with pytest.raises(Invalid):
        shown(schema).check({"a": bad})


@pytest.mark.parametrize(
    "broken",
    [
        {"type": "string", "pattern": "(?P<"},
        {"$ref": "#/$defs/missing"},
        {"$ref": "https://a.test/schema"},
        {"type": "text"},
        {"type": "string", "minLength": "3"},
        "string",
    ],
)
def test_what_cannot_be_compiled_is_left_to_the_server_and_the_rest_is_still_checked(broken):
    schema = shown({"type": "object", "properties": {"a": broken, "n": NUMBER}, "required": ["a"]})
    schema.check({"a": "x"})
    with pytest.raises(Invalid):
        schema.check({"a": "x", "n": "many"})


def test_a_union_that_refers_to_itself_ends():
    shown({"anyOf": [{"$ref": "#/$defs/a"}], "$defs": {"a": {"anyOf": [{"$ref": "#/$defs/a"}] * 3}}})


def serving(folder, schema):
    (folder / "echo.json").write_text(json.dumps(schema))
    arguments = ["-I", "-S", str(Path(__file__).parents[2] / "support/mcp_stdio_server.py")]
    server = McpServerSettings(command=sys.executable, args=arguments, tools=["echo"])
    return ToolScope(folder, folder=folder, mcp_servers={"s": server})


@pytest.mark.parametrize("top", [{"type": "object"}, {}])
async def test_a_union_at_the_top_is_shown_merged_and_checked_whole(tmp_path, top):
    schema = top | {"oneOf": [BY_ID, {"$ref": "#/$defs/ByName"}], "$defs": {"ByName": BY_NAME}}
    assert shown(schema).definition["required"] == ["kind"]
    async with open_tools(["echo"], serving(tmp_path, schema)) as tools:
        (tool,) = tools["echo"]
        assert tool.spec.description.endswith("Give (kind=id, id) or (kind=name, name).")
        assert list(tool.spec.parameters["properties"]) == ["kind", "id", "name"]
        assert json.loads(await tool.run({"kind": "name", "name": "Acme"})) == {"kind": "name", "name": "Acme"}
        with pytest.raises(ToolRefused):
            await tool.run({"kind": "id", "name": "Acme"})


async def test_a_structured_result_is_shown_once(tmp_path):
    cases = [
        ([], {"crates": 417}, '{"crates":417}'),
        (["Found 1 item."], {"crates": 417}, 'Found 1 item.\n{"crates":417}'),
        (['{"crates": 417}'], {"crates": 417}, '{"crates": 417}'),
        (["417"], {"result": 417}, "417"),
        (["a", "b"], {"result": ["a", "b"]}, "a\nb"),
    ]
    async with open_tools(["echo"], serving(tmp_path, {"type": "object"})) as tools:
        for texts, data, expected in cases:
            result = {"content": [{"type": "text", "text": text} for text in texts], "structuredContent": data}
            assert await tools["echo"][0].run({"result": result}) == expected
