"""The write-back tools, and the notes that they leave for the planner."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from workers.agent.tool_runner import InternalTool
from workers.messages import Json, ToolSpec
from workers.records import Journal
from workers.schemas import object_schema
from workers.tools.base import Tool, ToolError

RECORD_FACT = ToolSpec(
    "record_fact",
    "Save what you learned, with its path or URL.",
    object_schema({"text": "string"}, {"source": "string"}),
)
REPORT_FINDING = ToolSpec(
    "report_finding",
    "Alert the planner to what answers the goal or changes the plan.",
    object_schema({"title": "string", "evidence": "string"}, {"source": "string"}),
)
SAVE_ARTIFACT = ToolSpec(
    "save_artifact", "Save a file for the user.", object_schema({"name": "string", "content": "string"})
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


class Notebook:
    """One intent's way to the board."""

    def __init__(self, journal: Journal, intent_id: str, on_note: Callable[[Note], None]) -> None:
        self._journal, self._intent_id, self._on_note = journal, intent_id, on_note

    def write(self, kind: Kind, columns: Json) -> None:
        row = columns | {"id": self._journal.new_id(), "intent_id": self._intent_id, "at": self._journal.now()}
        note = read_note(kind, row)
        if not (note.title + note.text).strip():
            raise ToolError("Nothing was saved, since the text is empty.")
        self._journal.insert(COLUMNS[kind][0], row)
        self._on_note(note)

    def tools(self) -> list[Tool]:
        return [self._tool(spec, kind) for spec, kind in zip(NOTE_SPECS, COLUMNS, strict=True)]

    def _tool(self, spec: ToolSpec, kind: Kind) -> Tool:
        async def save(arguments: Json) -> str:
            self.write(kind, {name: arguments.get(name) for name in spec.parameters["properties"]})
            return "Saved."

        return InternalTool(spec, save, write_back=True)
