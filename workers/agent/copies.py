"""Finds the calls of one reply that only repeat an earlier one, so that an effect happens once."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from workers.models.messages import ToolCall
from workers.tools.base import Tool

_ANY_EFFECT = ""


def find_copies(
    calls: Sequence[ToolCall], tools: Mapping[str, Tool], meaning: Callable[[ToolCall], str]
) -> dict[int, ToolCall]:
    """The call that each copy repeats, by the copy's index. `meaning` is equal for arguments that are the same.

    A call with an effect, a fee or a note is a copy if no other effect came since the same call. A free read never is.
    """
    copies: dict[int, ToolCall] = {}
    latest: dict[str, ToolCall] = {}
    for index, call in enumerate(calls):
        tool = tools.get(call.name)
        if tool is None or (tool.repeatable and not tool.write_back and not tool.price_nanousd):
            continue
        group = call.name if tool.repeatable else _ANY_EFFECT
        earlier = latest.get(group)
        if earlier and earlier.name == call.name and meaning(earlier) == meaning(call):
            copies[index] = earlier
        elif tool.repeatable:
            latest[group] = call
        else:
            latest = {group: call}
    return copies
