"""Keeps, in a worker's stored conversation, the version of each file that it has seen. write_file checks them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from workers.conversation.entries import Conversation
from workers.models.messages import Json
from workers.tools.base import Effect, Tool
from workers.tools.scope import ToolScope
from workers.tools.versions import FileVersions, file_versions

_FILE_TOOLS = ("read_file", "write_file", "edit_file")


class SeenFiles:
    """One worker's record of the files that it has seen. It keeps none for a worker without write_file."""

    def __init__(self, conversation: Conversation, tools: Sequence[Tool], scope: ToolScope) -> None:
        self._conversation, self._tools, self._scope = conversation, tools, scope
        self._needed = any(tool.name == "write_file" for tool in tools)

    def tools(self) -> list[Tool]:
        """The worker's tools, made to keep the record."""
        return [self._tracked(tool) for tool in self._tools]

    @contextmanager
    def recording(self) -> Iterator[FileVersions]:
        """Store what is read and written in the block with the last reply, or else with the opening message."""
        versions = FileVersions(self._known())
        token = file_versions.set(versions if self._needed else None)
        try:
            yield versions
        finally:
            file_versions.reset(token)
            if (versions.read or versions.wrote) and self._conversation.entries:
                entry = self._conversation.last_reply or self._conversation.entries[0]
                entry.marks.files_read = {**entry.marks.files_read, **versions.read}
                entry.marks.files_written = {**entry.marks.files_written, **versions.wrote}
                self._conversation.save(entry)

    def _known(self) -> Mapping[str, str]:
        known: dict[str, str] = {}
        for entry in self._conversation.entries:
            if entry is not self._conversation.last_reply:  # whose calls were all written before any was answered
                known |= entry.marks.files_read
            known |= entry.marks.files_written
        return known

    def _tracked(self, tool: Tool) -> Tool:
        if Effect.WRITE in tool.effects:
            return replace(tool, run=partial(self._run_writer, tool))
        if tool.name == "read_file" and self._needed:
            return replace(tool, run=partial(self._run_reader, tool))
        return tool

    async def _run_reader(self, tool: Tool, arguments: Json) -> str:
        with self.recording():
            return await tool.run(arguments)

    async def _run_writer(self, tool: Tool, arguments: Json) -> str:
        scope = self._scope
        with self.recording() as versions, scope.writers.running() as ran_alone:
            if tool.name in _FILE_TOOLS or not versions.known:
                return await tool.run(arguments)
            # What the worker's own command changes is no news to it, if no other worker can have made the change.
            before = await versions.current(scope.files)
            output = await tool.run(arguments)
            after = await versions.current(scope.files)
            if ran_alone():
                versions.wrote |= {
                    path: after[path] for path, known in versions.known.items() if known == before[path] != after[path]
                }
            return output
