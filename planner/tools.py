"""The planner's tools, as its model is told of them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from planner.roles import Role
from workers.models.messages import Json, ToolSpec
from workers.models.schemas import object_schema

_REFERENCE = {"type": ["string", "integer"]}
_DESCRIPTION: Json = {
    "description": {"type": "string", "description": "The question that the worker is to answer, or the job to do"}
}
_INTENT_OPTIONS: Json = {
    "files": {
        "type": "array",
        "items": {"type": "string"},
        "description": "Paths, globs or lines (a.py:10-80). The worker gets all of their text",
    },
    "split": {"type": "integer", "description": "Files for each worker"},
    "name": "string",
    "priority": {"type": "integer", "description": "Higher starts first"},
    "depends_on": {"type": "array", "items": {"type": "string"}, "description": "Ids, or names given in this call"},
    "continues": {"type": "string", "description": "Id of an unfinished intent; this one gets its notes and changes"},
    "role": "string",
    "check": {"type": "string", "description": "Shell command that must pass before its changes count, such as tests"},
    "budget": object_schema({}, {"tokens": "integer", "turns": "integer", "usd": "number"}),
}
VERDICTS = {"type": "array", "items": object_schema({"goal": "integer", "proven": "boolean", "evidence": "string"})}


def _add_intents(required: Json, options: Json) -> Json:
    return object_schema({"intents": {"type": "array", "items": object_schema(required, options)}})


# What is accepted is a little wider than what is asked for.
ADD_INTENTS_ARGUMENTS = _add_intents(
    _DESCRIPTION, _INTENT_OPTIONS | {"depends_on": {"type": "array", "items": _REFERENCE}, "continues": _REFERENCE}
)
PROVE_GOAL_ARGUMENTS = object_schema({"goal": _REFERENCE, "evidence": "string"})

PROVE_GOAL = ToolSpec(
    "prove_goal",
    "Mark a numbered goal as met, citing the board. A goal with a check is decided by running it.",
    object_schema({"goal": "integer", "evidence": "string"}),
)


def add_intents_spec(roles: Mapping[str, Role], budgeted: bool, fills_options: bool) -> ToolSpec:
    """Offers only the options that apply. A model that fills in all that it is offered gets the fewest."""
    options = _INTENT_OPTIONS | {"role": {"type": "string", "enum": list(roles)}}
    if len(roles) < 2:
        del options["role"]
    if not any(role.takes_files for role in roles.values()):
        del options["files"], options["split"]
    if not any("shell" in role.tools for role in roles.values()):
        del options["check"]
    if not budgeted:
        del options["budget"]
    required = _DESCRIPTION
    if fills_options:
        # Left to choose, it may attach nothing, and its workers then make up what they could not find.
        required = required | ({"files": options["files"] | {"minItems": 1}} if "files" in options else {})
        options = {"role": options["role"]} if "role" in options else {}
    return ToolSpec("add_intents", "Queue work. Each intent is one worker run.", _add_intents(required, options))


def finish_spec(output_schema: Json | None, has_goals: bool) -> ToolSpec:
    parameters = object_schema(
        {"answer": _nested(output_schema) if output_schema else "string"},
        {"goals": VERDICTS} if has_goals else None,
    )
    # Definitions stay at the root, where both the references to them and the providers expect them.
    for key in ("$defs", "definitions"):
        if key in parameters["properties"]["answer"]:
            parameters[key] = parameters["properties"]["answer"].pop(key)
    return ToolSpec("finish", "End the task with the final answer for the user.", parameters)


def _nested(schema: Any, top: bool = True) -> Any:
    """A copy of the schema whose references still hold once it is the `answer` parameter."""
    if isinstance(schema, list):
        return [_nested(item, False) for item in schema]
    if not isinstance(schema, dict):
        return schema
    copy = {key: _nested(value, False) for key, value in schema.items() if not (top and key in ("$schema", "$id"))}
    target = copy.get("$ref")
    if isinstance(target, str) and target.split("/")[0] == "#" and not target.startswith(("#/$defs", "#/definitions")):
        copy["$ref"] = "#/properties/answer" + target[1:]
    return copy
