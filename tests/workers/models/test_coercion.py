import pytest

from workers.models.schemas import Invalid, Schema

SCHEMA = Schema(
    {
        "type": "object",
        "properties": {
            "text": {"type": "string"},
            "limit": {"type": "integer", "minimum": 1},
            "share": {"type": "number"},
            "flag": {"type": "boolean"},
            "either": {"type": ["string", "integer"]},
            "topic": {"enum": ["Late delivery", "US", "us", 5]},
            "tags": {"type": "array", "items": {"anyOf": [{"const": "Größe"}, {"type": "null"}]}},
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


def test_an_enums_value_in_other_capitals_is_that_value():
    written = {"topic": "Late Delivery", "tags": '["GRÖSSE"]', "text": "LATE DELIVERY"}
    assert SCHEMA.fit(written) == written | {"topic": "Late delivery", "tags": ["Größe"]}
    assert [SCHEMA.fit({"topic": topic})["topic"] for topic in ("us", "US", "5")] == ["us", "US", 5]
    for unclear in ("Us", "late"):
        with pytest.raises(Invalid):
            SCHEMA.fit({"topic": unclear})


@pytest.mark.parametrize(
    "written",
    [{"limit": "0"}, {"limit": "five"}, {"limit": "007"}, {"share": "NaN"}, {"share": "1e999"}, {"rows": "[{1}]"}],
)
def test_what_is_still_invalid_is_refused(written):
    with pytest.raises(Invalid):
        SCHEMA.fit(written)
