import pytest

from budgets.errors import ConfigError
from orchestrator.task.load import load_task
from orchestrator.task.result_fields import choices_of
from orchestrator.task.steps import Step

FIELDS = {"topic": {"enum": ["billing", "delivery"]}, "urgent": {"type": "boolean"}, "score": {}, "tags": {}}
LABEL = {"name": "label", "for_each": "t.csv", "description": "${item}", "output_schema": {"properties": FIELDS}}
ROW = {"Full name": " Zoë ${result.topic}", "topic": "other", "size": "5.0", "code": "007"}
RESULT = {"topic": "billing", "urgent": True, "score": 4, "tags": ["a", "b"]}


def step(description="${result}", columns=ROW, first=LABEL, inputs=None, **keys):
    second = {"each_result_of": "label", "description": description, **keys}
    task = load_task({"goal": "g", "inputs": inputs, "intents": [first, second]})
    return Step(task, 1, {0: {name: name for name in columns}} if columns else {})


@pytest.mark.parametrize(
    ("where", "taken"),
    [
        ({"topic": ["delivery", "billing"], "urgent": "yes", "score": "4"}, True),
        ({"topic": "billing", "urgent": False}, False),
        ({"item.topic": "Other", "result.topic": "billing", "SIZE": 5, "tags": "b"}, True),
        ({"code": "7"}, False),
        ({"tags": ["c"]}, False),
    ],
)
def test_where_needs_one_of_the_values_of_every_name(where, taken):
    assert step(where=where).takes(ROW, {0: RESULT}) == taken


def test_a_description_is_filled_once():
    filled = step("${input.how}: ${item.full_name}, ${result.tags}", inputs={"how": "${item}"})
    assert filled.describe(ROW, {0: RESULT}, None) == '${item}:  Zoë ${result.topic}, ["a", "b"]'
    of_file = step("${item}: ${item.text}", columns=None)
    assert of_file.describe("a.txt", {0: RESULT}, str.upper) == "a.txt: A.TXT"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"description": "Reply."}, "every row would get the same description"),
        ({"description": "${result.topik}"}, "has no field 'topik'. Did you mean"),
        ({"description": "${item.name}"}, "no column 'name'"),
        ({"where": {"regoin": "north"}}, "neither a field of the result nor a column"),
        ({"where": {"topic": "biling"}}, "no result can have 'biling'"),
        ({"where": {"score": {"gt": 3}}}, "takes a value, or a list"),
        ({"each_result_of": "lable"}, "no intent has the name 'lable'"),
        ({"first": {"name": "label", "description": "One."}}, "'label' has no rows"),
        ({"name": "again", "each_result_of": "again"}, "circular dependency"),
        ({"depends_on": "label"}, "each row would be shown all the rows"),
        ({"for_each": "t.csv"}, "takes no `for_each`"),
    ],
)
def test_a_step_that_could_not_work_is_refused(keys, message):
    with pytest.raises(ConfigError) as error:
        step(**keys)
    assert message in str(error.value)


def test_enums_are_found_through_references_options_lists_and_loops():
    properties = {
        "kind": {"anyOf": [{"$ref": "#/$defs/Kind"}, {"type": "null"}]},
        "free": {"anyOf": [{"const": "x"}, {"type": "string"}]},
        "lines": {"type": "array", "items": {"properties": {"paid": {"type": "boolean"}}}},
        "loop": {"$ref": "#/$defs/Loop"},
    }
    definitions = {"Kind": {"type": "string", "enum": ["a", "b"]}, "Loop": {"items": {"$ref": "#/$defs/Loop"}}}
    found = choices_of({"properties": properties, "$defs": definitions})
    assert found == {("kind",): ["a", "b", None], ("lines", "paid"): [True, False]}
