"""Finds what a worker wrote beside its last tool calls, which its closing reply may only point to."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from workers.agent.tool_runner import ToolRunner
from workers.agent.write_back import COMPLETE

REPORT_CHARS = 200  # a shorter text is more likely to announce a step, or to point to a report, than to be one


class SideText(NamedTuple):
    text: str
    is_result: bool  # a report, written when nothing more was to be looked up


def side_texts(tool_runner: ToolRunner, closing: str) -> Iterator[SideText]:
    """Newest first, back to the last step of work. Those that `closing` repeats or outweighs are left out."""
    saves = {name for name, tool in tool_runner.tools.items() if tool.write_back}
    for entry in reversed(tool_runner.conversation.entries):
        if calls := entry.message.calls:
            text = entry.message.text.strip().removeprefix(COMPLETE).strip()
            only_saves, is_long = all(call.name in saves for call in calls), len(text) >= REPORT_CHARS
            outweighed = len(closing) >= max(len(text), REPORT_CHARS)
            if text not in closing and not outweighed and (is_long or (only_saves and not text.endswith(":"))):
                yield SideText(text, is_long and only_saves)
            if not only_saves:
                return
