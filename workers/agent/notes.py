"""The write-back tools, and the notes that they leave for the planner."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from workers.metering.task_context import TaskContext
from workers.models.messages import Json, ToolSpec
from workers.models.schemas import object_schema
from workers.runtime.records import Note, NoteKind
from workers.tools.base import SAVED, InternalTool, Tool, ToolError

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
NOTE_TOOLS = {spec.name for spec in NOTE_SPECS}


class Notebook:
    """Writes one intent's notes to the journal and the board."""

    def __init__(self, context: TaskContext, intent_id: str, on_note: Callable[[Note], None]) -> None:
        self._journal, self._texts, self._intent_id, self._on_note = context.journal, context.texts, intent_id, on_note

    def write(self, kind: NoteKind, text: str, title: str = "", source: str | None = None) -> None:
        if not (title + text).strip():
            raise ToolError("Nothing was saved, since the text is empty.")
        note = Note(self._journal.new_id(), kind, self._intent_id, title, text, source)
        self._journal.write(note)
        self._on_note(note)

    def hand_in(self, results: Iterable[tuple[str, str | None]]) -> None:
        """Put tool results that were paid for, and that no reply has summed up, on the board with their sources."""
        for text, source in results:
            self.write("fact", f"{self._texts['unprocessed']} {text}", source=source)

    def tools(self) -> list[Tool]:
        async def record_fact(arguments: Json) -> str:
            self.write("fact", arguments["text"], source=arguments.get("source"))
            return SAVED

        async def report_finding(arguments: Json) -> str:
            self.write("finding", arguments["evidence"], arguments["title"], arguments.get("source"))
            return SAVED

        async def save_artifact(arguments: Json) -> str:
            self.write("artifact", arguments["content"], arguments["name"])
            return SAVED

        handlers = (record_fact, report_finding, save_artifact)
        return [InternalTool(spec, run, write_back=True) for spec, run in zip(NOTE_SPECS, handlers, strict=True)]
