"""A worker's last call, in which it may only save what it knows."""

from __future__ import annotations

from itertools import takewhile

from workers.agent.notes import NOTE_TOOLS
from workers.agent.tool_runner import ToolRunner
from workers.agent.worker_holds import WorkerHolds
from workers.conversation.caller import ModelCaller
from workers.conversation.entries import Conversation, Entry
from workers.models.base import ModelError
from workers.models.schemas import salvage
from workers.runtime.stopping import IntentStop

TRIES = 2
NOTICE = "budget_reached"
COMPLETE = "[Complete]"
UNSAVED_CHARS = 8000
MOST_UNSAVED = 25


async def write_back(
    caller: ModelCaller, tool_runner: ToolRunner, holds: WorkerHolds, reason: IntentStop, max_turns: int
) -> None:
    """Ask once, and once more if the call is lost or saves nothing. It goes on from wherever a crash left it."""
    conversation, lost_before = tool_runner.conversation, caller.lost
    while True:
        notices, reply = conversation.notices(NOTICE), conversation.last_reply
        answered = bool(notices and reply and reply.position > notices[-1].position)
        if answered and reply:
            await tool_runner.answer(write_back_only=True)
            if _saved_something(reply, tool_runner) or conversation.replies >= max_turns:
                return
        unanswered = bool(notices) and not answered
        tries_left = TRIES - (len(notices) - unanswered) - (caller.lost - lost_before)
        if tries_left <= 0 or caller.stop_signal.halted:
            return
        if not unanswered:
            conversation.add_notice(NOTICE, caller.context.texts["budget-reached"], reason=reason)
        try:
            if not await caller.ask("write_back", holds.hold_write_back, lost_limit=tries_left):
                return
        except ModelError as error:
            if error.kind == "fatal" or not conversation.replies:
                raise
            return


def completion(tool_runner: ToolRunner) -> str | None:
    """The result, if the write-back says by its signal that the intent is complete."""
    conversation = tool_runner.conversation
    notices, reply = conversation.notices(NOTICE), conversation.last_reply
    if not (notices and reply and reply.position > notices[-1].position and _saved_something(reply, tool_runner)):
        return None
    text = reply.message.text.strip()
    if not text.startswith(COMPLETE) or any(entry.message.is_error for entry in conversation.since_reply()):
        return None
    result = text.removeprefix(COMPLETE).strip()
    return result if result or reply.message.calls else None


def clipped_for_write_back(conversation: Conversation) -> list[Entry]:
    """The results that only the write-back was shown, where they were clipped to pay for it."""
    notices = conversation.notices(NOTICE)
    newest_first = reversed(conversation.entries[: notices[0].position if notices else 0])
    return [e for e in takewhile(lambda e: e.message.role != "assistant", newest_first) if e.shown is not None]


def unsaved_results(tool_runner: ToolRunner) -> list[tuple[str, str | None]]:
    """The text and source of each result that the worker read after it last saved anything."""
    conversation = tool_runner.conversation
    notices, reply = conversation.notices(NOTICE), conversation.last_reply
    if notices and reply and reply.position > notices[0].position and _saved_something(reply, tool_runner):
        return []
    unsaved: dict[str, str | None] = {}
    names: dict[str | None, str] = {}
    asked_at, full_at = 0, {notice.position for notice in conversation.notices("context_full")}
    for entry in conversation.entries:
        message = entry.message
        if message.role == "assistant":
            names = {call.id: call.name for call in message.calls}
            if entry.position - 1 not in full_at:  # else the newest results may have been held back from this reply
                asked_at = len(unsaved)
        elif message.role == "tool" and not message.is_error:
            tool = tool_runner.tools.get(names.get(message.call_id, ""))
            if tool and tool.write_back:
                unsaved, asked_at = dict(list(unsaved.items())[asked_at:]), 0
            else:
                unsaved |= [as_note(entry)]
    return list(unsaved.items())[-MOST_UNSAVED:]


def as_note(result: Entry) -> tuple[str, str | None]:
    """The text and source under which a tool's result goes on the board."""
    return result.message.text[:UNSAVED_CHARS], next(iter(result.marks.sources), None)


def write_back_text(conversation: Conversation) -> str:
    """The text of the write-back's replies, with whatever can be read of a note that was cut off or garbled."""
    notices, texts = conversation.notices(NOTICE), []
    for entry in conversation.entries[notices[0].position :] if notices else ():
        if entry.message.role == "assistant":
            texts.append(entry.message.text.strip().removeprefix(COMPLETE).strip())
        elif entry.call and entry.message.is_error and entry.call.name in NOTE_TOOLS:
            texts.append(salvage(entry.call.arguments, "title", "text", "evidence", "content"))
    return "\n".join(dict.fromkeys(filter(None, texts)))


def _saved_something(reply: Entry, tool_runner: ToolRunner) -> bool:
    if reply.marks.stop != "done":
        return False
    if not reply.message.calls:
        return bool(reply.message.text.strip())
    tools, results = tool_runner.tools, tool_runner.conversation.since_reply()
    saves = {call.id for call in reply.message.calls if call.name in tools and tools[call.name].write_back}
    return bool(saves) and not any(result.message.is_error and result.message.call_id in saves for result in results)
