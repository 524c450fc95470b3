"""Recognises that a prompt did not fit the server's window, whether the server says so clearly, oddly or not at all."""

from __future__ import annotations

import re
from collections import OrderedDict
from collections.abc import Sequence
from typing import NamedTuple

from budgets.amounts import Usage
from workers.models.base import Model
from workers.models.messages import Message, Reply, Request

_PROMPT = r"context|prompt|input|messages|conversation|history|sequence|request|payload|n_ctx|tokens?\b"
_EXCESS = (
    r"exceed|overflow|too.(long|large|big|many)|(longer|larger|greater|more) than|\bover the|not fit|is full"
    r"|must (be|have) (<=|less|fewer|at most)|\breduce\b|\bshorten\b|limit (was |has been )?reached"
)
_WINDOW = r"context.?(window|length|size|limit)|n_ctx|(model|prompt|input|sequence).length|length of the messages"
_OUTPUT_CAP = r"max_(completion_|output_|new_)?tokens|output tokens|completion tokens"
_OTHER_CAUSE = (
    r"rate.?limit|quota|too many requests|time.?out|timed out|deadline|cancel|overload|capacity|concurren|\bbusy"
    r"|filter|policy|safety|moderat|flagged|blocked|inappropriate|sensitive|violat"
    r"|schema|\btools?\b|tool_|function|\broles?\b|signature|unsupported|not supported|unknown (field|param)"
)
_SMALLEST_WINDOW = 1000  # tokens
_CONVERSATIONS_REMEMBERED = 4096


def says_overflow(message: str) -> bool:
    """Whether an error's message, in lower case, speaks of the prompt and of an excess, in whatever words."""
    if re.search(_WINDOW, message):
        return bool(re.search(rf"{_EXCESS}|maximum|\blimit|range of|only \d", message))
    is_about_output = re.search(_OUTPUT_CAP, message) and not re.search(r"input|prompt", message)
    if is_about_output or re.search(_OTHER_CAUSE, message):
        return False
    return bool(re.search(_PROMPT, message) and re.search(_EXCESS, message))


class _Turn(NamedTuple):
    """A request that was answered."""

    characters: int
    input_tokens: int
    reasoning_tokens: int  # of the conversation so far, which a chat template is free to leave out


class OverflowWatch:
    """Judges an error or a reply by the sizes of the requests that one server has accepted."""

    def __init__(self, model: Model) -> None:
        self._window = model.context_window
        self._largest_accepted = 0  # bytes
        self._turns: OrderedDict[str, _Turn] = OrderedDict()  # by the id of the reply's first call

    def accepted(self, size: int) -> None:
        self._largest_accepted = max(self._largest_accepted, size)

    def explains(self, message: str, request: Request, size: int) -> bool:
        """Whether the size of a request, in bytes, is the likely reason for a rejection that names no other."""
        if size <= self._largest_accepted or re.search(f"{_OTHER_CAUSE}|{_OUTPUT_CAP}", message.lower()):
            return False
        # In any language, such a message tends to give the prompt's tokens and a smaller limit.
        numbers = [int(n.replace(",", "")) for n in re.findall(r"(?<![\w.-])\d[\d,]{3,10}(?![a-zA-Z_-])", message)]
        counts = [n for n in numbers if size // 8 <= n <= size + request.max_output_tokens]
        if counts and any(_SMALLEST_WINDOW <= n < max(counts) for n in numbers):
            return True
        # Otherwise the evidence is that this conversation was accepted until it grew.
        most_tokens = size // 2 + request.max_output_tokens
        return len(request.messages) > 1 and size > 8 * _SMALLEST_WINDOW and most_tokens > (self._window or 0)

    def was_truncated(self, request: Request, reply: Reply) -> bool:
        """Whether the reported input is too small to cover the request. Every word is at least one token."""
        if (usage := reply.usage) is None or not reply.input_is_sound:
            return False
        messages = request.messages
        last = next((n for n in reversed(range(len(messages))) if messages[n].role == "assistant"), -1)
        last_id = messages[last].calls[0].id if last >= 0 and messages[last].calls else ""
        before = self._turns.get(last_id)
        is_unedited = before is not None and before.characters == _characters(messages[:last])
        if _falls_short(usage, messages[last + 1 :], before if is_unedited else None):
            return True
        self._turns.pop(last_id, None)
        if reply.message.calls:
            hidden = (usage.output_tokens if reply.message.native else 0) + (before.reasoning_tokens if before else 0)
            self._turns[reply.message.calls[0].id] = _Turn(_characters(messages), usage.input_tokens, hidden)
            if len(self._turns) > _CONVERSATIONS_REMEMBERED:
                self._turns.popitem(last=False)
        return False


def _falls_short(usage: Usage, added: Sequence[Message], before: _Turn | None) -> bool:
    """Whether the input has too few tokens for the messages that were added, alone or on top of the turn before."""
    reported, size = usage.input_tokens, _characters(added)
    if reported < _SMALLEST_WINDOW:
        return False
    # Each test compares characters first, since counting words is slow.
    if reported < size // 5 and reported < _words(added) * 0.9:
        return True
    # A history that was read from the cache is whole, though some gateways leave it out of their count.
    if before is None or usage.cache_read_tokens > before.input_tokens // 2:
        return False
    growth = reported + before.reasoning_tokens - before.input_tokens
    return growth < size // 6 and (words := _words(added)) >= 50 and growth < words * 0.8


def _characters(messages: Sequence[Message]) -> int:
    return sum(len(message.text) for message in messages)


def _words(messages: Sequence[Message]) -> int:
    return sum(len(re.findall(r"\w\S*", message.text)) for message in messages)
