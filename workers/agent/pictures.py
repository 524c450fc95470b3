"""The pictures that a worker's attached files need, and what becomes of a run that was not shown some."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from budgets.bounds import utf8_size
from budgets.prompt import Contribution, Layer, Trust
from workers.agent.agent import Agent, StageFailed
from workers.agent.attachments import Attachment
from workers.agent.notes import Notebook
from workers.conversation.entries import Conversation
from workers.conversation.input_bound import picture_size
from workers.documents.marks import MARK, SCANNED_PAGE, pages_to_see
from workers.models.sight import MOST_PICTURE_BYTES, MOST_PICTURES
from workers.runtime.assignment import Outcome
from workers.runtime.stopping import TASK_REASONS, IntentStop
from workers.tools.excerpts import FileExcerpt
from workers.tools.viewing import TOO_MANY, UnreadPage, Viewer, explain_unread, list_pages, picture_label

NO_ROOM = "There was no room for so many pictures. Give an intent fewer, or a larger budget or window."
_AROUND_A_FILE = 100  # bytes of its heading and fence, besides its path
_SHORT_TEXT = 4000  # bytes, which get room for all of them even where they cannot be counted
_LONGEST_WARNING = 400  # characters of its list of pages
_MOST_WARNINGS = 10
_MORE = "More intents have pages that were not read. Each has a fact that names them."


class NothingToShow(StageFailed):
    """An intent's files are all pictures, and its model can be shown none."""


def can_ask_for_pages(agent: Agent) -> bool:
    return any(spec.name == "read_file" and "see_page" in spec.parameters["properties"] for spec in agent.specs)


async def view_attachments(agent: Agent, files: Sequence[Attachment], room: int, limited_by: IntentStop) -> Viewer:
    """As many pictures as fit in `room` tokens beside the files' text. Raises NothingToShow."""
    can_ask = can_ask_for_pages(agent)
    share = 2 if can_ask else 1  # it needs room for those that it asks for later
    viewer = Viewer(agent.plan.model, MOST_PICTURE_BYTES // share)
    root, unnoted = agent.tool_scope.files.root, (file for file in files if not (file.noted and can_ask))
    wanted = [(FileExcerpt.of(file.path, root).path, pages_to_see(file.text)) for file in unnoted]
    if not any(pages for _, pages in wanted):
        return viewer
    has_text = any(MARK.sub("", file.text).replace(SCANNED_PAGE, "").strip() or file.noted for file in files)
    fitting, most = _pictures_within(agent, files, room), MOST_PICTURES // share
    left, why = (fitting, NO_ROOM) if fitting < most else (most, TOO_MANY)
    if not has_text and limited_by == IntentStop.TASK_BUDGET:
        left = max(left, 1)  # its call will not be held, and so it waits for a top-up
    viewer.expected = min(left, sum(len(pages) for _, pages in wanted))
    for path, pages in wanted:
        taken = pages[:left] if viewer.sees else pages
        left -= len(await viewer.look(agent.tool_scope, path, taken))
        viewer.unread += [UnreadPage(path, page, why) for page in pages[len(taken) :]]
    if not (has_text or viewer.pictures):
        raise NothingToShow(explain_unread(viewer.unread))
    return viewer


def _pictures_within(agent: Agent, files: Sequence[Attachment], room: int) -> int:
    """The text keeps what it is likely to need, up to half of the room."""
    room -= sum(_AROUND_A_FILE + 2 * utf8_size(file.path) for file in files)
    text = sum(utf8_size(file.text) for file in files if not file.noted)
    room -= min(text, max(text // 3, _SHORT_TEXT), room // 2)
    label = picture_label(max((file.path for file in files), key=utf8_size), 1000)
    return max(room, 0) // picture_size(label, agent.serving(with_pictures=True).model.picture_tokens or 0)


def unread_parts(agent: Agent, unread: Sequence[UnreadPage]) -> list[Contribution]:
    """Tells the model what it is missing, so that it does not guess."""
    if not unread:
        return []
    advice = "Ask for them with read_file's see_page." if can_ask_for_pages(agent) else "Do not guess what they show."
    text = f"You are not shown the pictures of: {list_pages(unread)}. {advice}"
    return [Contribution("unread pages", text, layer=Layer.DATA, trust=Trust.TOOL, pinned=True)]


def with_unread_pages(outcome: Outcome, agent: Agent, conversation: Conversation, notebook: Notebook) -> Outcome:
    """A run that needed a page, and never saw it, is not done. The user and the planner are told which."""
    entries = conversation.entries
    unread = [UnreadPage(*page) for entry in entries for page in entry.marks.unread]
    seen = {picture.label for entry in entries for picture in entry.message.pictures}
    unread = [page for page in unread if picture_label(page.path, page.page) not in seen]
    if not unread or outcome.status not in ("done", "partial"):
        return outcome
    if (count := next(agent.runs_with_unread_pages)) <= _MOST_WARNINGS:
        warning = explain_unread(unread, _LONGEST_WARNING) if count < _MOST_WARNINGS else _MORE
        agent.context.emit("warning", message=warning)
    if outcome.reason not in TASK_REASONS:  # else a top-up may yet read them
        notebook.write("fact", explain_unread(unread))
    return replace(outcome, status="partial", reason=outcome.reason or IntentStop.UNREAD_PAGES)
