"""The write-back tools, and the notes that they leave for the planner."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from workers.executor import InternalTool
from workers.messages import Json, ToolSpec
from workers.schemas import object_schema
from workers.shared import Shared
from workers.tools.base import Tool, ToolError

RECORD_FACT = ToolSpec(
    "record_fact",
    "Save one thing you learned. source: the path or URL it came from.",
    object_schema({"text": "string"}, {"source": "string"}),
)
REPORT_FINDING = ToolSpec(
    "report_finding",
    "Alert the planner to something that answers the goal or changes the plan.",
    object_schema({"title": "string", "evidence": "string"}, {"source": "string"}),
)
SAVE_ARTIFACT = ToolSpec(
    "save_artifact", "Save a document for the user.", object_schema({"name": "string", "content": "string"})
)
NOTE_SPECS = (RECORD_FACT, REPORT_FINDING, SAVE_ARTIFACT)

Kind = Literal["fact", "finding", "artifact"]
# For each kind: its table, and the columns (and tool arguments) that hold a note's title and text.
COLUMNS: dict[Kind, tuple[str, str | None, str]] = {
    "fact": ("facts", None, "text"),
    "finding": ("findings", "title", "evidence"),
    "artifact": ("artifacts", "name", "content"),
}


@dataclass(frozen=True, slots=True)
class Note:
    id: str
    kind: Kind
    intent_id: str
    title: str
    text: str
    source: str | None


def read_note(kind: Kind, row: Json) -> Note:
    _, title, text = COLUMNS[kind]
    return Note(row["id"], kind, row["intent_id"], row[title] if title else "", row[text], row.get("source"))


def note_tools(shared: Shared, intent_id: str, on_note: Callable[[Note], None]) -> list[Tool]:
    def tool(spec: ToolSpec, kind: Kind) -> Tool:
        async def write(arguments: Json) -> str:
            row = {name: arguments.get(name) for name in spec.parameters["properties"]}
            row |= {"id": shared.journal.new_id(), "intent_id": intent_id, "at": shared.journal.now()}
            note = read_note(kind, row)
            if not (note.title + note.text).strip():
                raise ToolError("Nothing was saved, since the text is empty.")
            on_note(note)
            shared.journal.insert(COLUMNS[kind][0], row)
            return "Saved."

        return InternalTool(spec, write, write_back=True)

    return [tool(RECORD_FACT, "fact"), tool(REPORT_FINDING, "finding"), tool(SAVE_ARTIFACT, "artifact")]
