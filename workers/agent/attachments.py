"""The files that are attached to an intent: reading them, showing them within a size, and recalling the rest."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from budgets.bounds import largest_fit, utf8_size
from budgets.prompt import Contribution, Layer, Trust
from workers.conversation.trimming import RECALL_CHARS
from workers.models.messages import Json
from workers.tools.base import Tool, ToolError
from workers.tools.excerpts import excerpt_text
from workers.tools.scope import ToolScope

MOST_FILES = 1000  # of one intent
MOST_CHARS = 64_000_000  # that are read for one intent
OPENING_ID = 0  # what `recall` calls the attachments: the position of the message that has them


@dataclass(frozen=True, slots=True)
class Attachment:
    """One file's text, or the reason that it has none."""

    path: str
    text: str
    start: int  # its offset in all of the intent's files together, as `recall` counts
    error: str | None = None
    noted: bool = False  # an earlier run took notes from it, so it is not paid for again unless it is recalled

    def shown(self, characters: int, can_recall: bool) -> Contribution:
        characters = 0 if self.noted else characters
        text, left = self.text[:characters], len(self.text) - characters
        if self.error:
            text = f"[Not read: {self.error}]"
        elif left > 0:
            how = f": recall(id={OPENING_ID}, offset={self.start + characters})" if can_recall else " are not shown"
            text += f"\n[{left} more characters{how}]"
        text = f"{self.path}:\n{text.rstrip() or '[The file is empty.]'}"
        return Contribution(f"file: {self.path}", text, layer=Layer.DATA, trust=Trust.TOOL, pinned=True)


def split_files(files: Sequence[str], split: int | None) -> list[tuple[str, ...]]:
    """The files in groups of `split`, or as one group."""
    if not (files and split and split > 0):
        return [tuple(files)]
    return [tuple(files[start : start + split]) for start in range(0, len(files), split)]


async def read_attachments(scope: ToolScope, paths: Sequence[str]) -> list[Attachment]:
    attachments, start = [], 0
    for path in paths:
        try:
            if start > MOST_CHARS:
                raise ToolError("the files before it are too large.")
            attachments.append(Attachment(path, scope.redact(await excerpt_text(scope, path)), start))
            start += len(attachments[-1].text)
        except ToolError as error:
            attachments.append(Attachment(path, "", start, scope.redact(str(error))))
    return attachments


def size_at(attachments: Sequence[Attachment], characters: int) -> int:
    """The bytes of text that are shown if no file may have more than so many characters."""
    return sum(utf8_size(attachment.text[:characters]) for attachment in attachments if not attachment.noted)


def characters_within(attachments: Sequence[Attachment], size: int) -> int:
    """The most characters of each file that fit in `size` bytes together. The longest files give way first."""
    longest = max((len(attachment.text) for attachment in attachments), default=0)
    return largest_fit(0, min(longest, max(size, 0)), lambda each: size_at(attachments, each) <= size) or 0


def recalling_attachments(recall: Tool, scope: ToolScope, paths: Sequence[str]) -> Tool:
    """Extend `recall` to the attached files. They are read again, so that what was not shown need not be stored."""

    async def run(arguments: Json) -> str:
        if int(arguments["id"]) != OPENING_ID:
            return await recall.run(arguments)
        offset = max(int(arguments.get("offset", 0)), 0)
        for attachment in await read_attachments(scope, paths):
            if (at := offset - attachment.start) < len(attachment.text):
                left = len(attachment.text) - at - RECALL_CHARS
                more = f"\n[{left} more characters: recall(id={OPENING_ID}, offset={offset + RECALL_CHARS})]"
                return attachment.text[at : at + RECALL_CHARS] + (more if left > 0 else "")
        raise ToolError("That offset is past the end of the files.")

    return replace(recall, run=run) if paths else recall
