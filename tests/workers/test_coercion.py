import pytest

from workers.schemas import Invalid, Schema

SCHEMA = Schema(
    {
        "type": "object",
        "properties": {
            "text": {"type": "string"},
            "limit": {"type": "integer", "minimum": 1},
            "share": {"type": "number"},
            "flag": {"type": "boolean"},
            "either": {"type": ["string", "integer"]},
            "rows": {"type": "array", "items": {"$ref": "#/$defs/row"}},
            "maybe": {"anyOf": [{"$ref": "#/$defs/row"}, {"type": "null"}]},
        },
        "$defs": {"row": {"type": "object", "properties": {"n": {"type": "integer"}, "id": {"type": "string"}}}},
    }
)


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ({"limit": " 5", "flag": "true"}, {"limit": 5, "flag": True}),
        ({"flag": "False", "maybe": "null"}, {"flag": False, "maybe": None}),
        ({"rows": '["{\\"n\\": \\"1\\"}"]'}, {"rows": [{"n": 1}]}),
        ({"rows": "[{'n': 1, 'id': '7'}]"}, {"rows": [{"n": 1, "id": "7"}]}),
        ({"maybe": {"n": "1", "id": "2"}}, {"maybe": {"n": 1, "id": "2"}}),
        ({"text": "[1]", "either": "5", "limit": "5"}, {"text": "[1]", "either": "5", "limit": 5}),
    ],
)
def test_a_string_is_unquoted_only_where_the_schema_rejects_it(written, meant):
    assert SCHEMA.fit(written) == meant


@pytest.mark.parametrize(
    "written",
    [{"limit": "0"}, {"limit": "five"}, {"limit": "007"}, {"share": "NaN"}, {"share": "1e999"}, {"rows": "[{1}]"}],
)
def test_what_is_still_invalid_is_refused(written):
    with pytest.raises(Invalid):
        SCHEMA.fit(written)
