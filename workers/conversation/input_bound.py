"""The rules of the input bound: the most tokens that each part of a request can cost before it is counted."""

from __future__ import annotations

from collections.abc import Sequence

from budgets.amounts import Usage
from budgets.bounds import HIDDEN_PROMPT, PER_MESSAGE, REASONING_STEP, utf8_size
from workers.models.messages import Message, Reply


def framing(parts: int) -> int:
    """What a provider puts around so many messages, tool calls or definitions."""
    return PER_MESSAGE * parts


def opening_overhead(parts: int, has_definitions: bool) -> int:
    """What a system prompt with its tools and schema costs beyond their bytes."""
    return framing(parts) + HIDDEN_PROMPT * (2 if has_definitions else 1)


def message_size(message: Message, output_tokens: int = 0) -> int:
    """`output_tokens` were billed for it, if it is a reply."""
    size = framing(1 + len(message.calls)) + utf8_size(message.text)
    for call in message.calls:
        size += utf8_size(call.name) + utf8_size(call.arguments)
    if message.native is not None:
        size += output_tokens + REASONING_STEP  # replayed reasoning is billed, though it has no text here
    return size


def encoded_size(messages: Sequence[bytes]) -> int:
    """The size of messages as an outside agent wrote them."""
    return framing(len(messages)) + sum(map(len, messages))


def replayed_size(reply: Reply, usage: Usage) -> int:
    """What a reply's own words and reasoning cost when they are sent back, less their framing."""
    return usage.output_tokens + reply.replay_margin
