"""Reads `cheaper`, and refuses it where its promise could not be kept."""

from __future__ import annotations

from orchestrator.task.problems import suggest
from orchestrator.task.schema import IntentSection
from planner.roles import Role
from workers.models.base import Model
from workers.models.messages import Json

CHEAPER = " (cheaper)"


def cheaper_role(entry: IntentSection, seed: int) -> str:
    """The role whose model drafts this entry's rows."""
    return f"{entry.name or f'intents[{seed}]'}{CHEAPER}"


def why_not_cheaper(entry: IntentSection, role: Role) -> str | None:
    """The obstacles that `cheaper` has beyond those of `pack`."""
    assert entry.cheaper is not None
    if not entry.for_each:
        return "`cheaper` ranks a whole table before it keeps a row, so it is only for a `for_each`."
    if role.budget.turns == 1:
        return "a row may need a call to each model, and its budget has one turn. Allow more."
    known = list((entry.output_schema or {}).get("properties", ()))
    if unknown := [name for name in entry.cheaper.fields if name not in known]:
        return f"the output_schema has no field {unknown[0]!r}. {suggest(unknown[0], known, 'fields') if known else ''}"
    return None


def cheaper_warning(entry: IntentSection, own: Model, cheap: Model) -> str | None:
    """Says beforehand when `cheaper` is unlikely to save anything."""
    assert entry.cheaper is not None
    if own.price and cheap.price and 0 < own.price.ceiling(1000, 100) <= cheap.price.ceiling(1000, 100):
        return f"{cheap.name} costs no less than {own.name}, so trying it first will cost more."
    fields = (entry.output_schema or {}).get("properties", {})
    prose = [name for name, schema in fields.items() if _is_free_text(schema)]
    if prose and len(fields) > 1 and not entry.cheaper.fields:
        return (
            f"results agree only if {prose[0]!r} is the same word for word. If it is prose, no row will be kept: "
            "list the fields that must agree in `cheaper.fields`."
        )
    return None


def _is_free_text(schema: Json | bool) -> bool:
    return isinstance(schema, dict) and schema.get("type") == "string" and not {"enum", "const", "format"} & {*schema}
