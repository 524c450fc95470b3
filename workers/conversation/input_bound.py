"""The rules of the input bound: the most tokens that each part of a request can cost before it is counted."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from budgets.amounts import Usage
from budgets.bounds import HIDDEN_PROMPT, PER_MESSAGE, REASONING_STEP, utf8_size
from workers.models.base import Client
from workers.models.messages import Message, Picture, Reply, Request


def framing(parts: int) -> int:
    """What a provider puts around so many messages, tool calls or definitions."""
    return PER_MESSAGE * parts


def opening_overhead(parts: int, has_definitions: bool) -> int:
    """What a system prompt with its tools and schema costs beyond their bytes."""
    return framing(parts) + HIDDEN_PROMPT * (2 if has_definitions else 1)


def picture_size(label: str, picture_tokens: int) -> int:
    """A picture at the most that the model bills for one, with its label. Its bytes are not billed as text."""
    return picture_tokens + utf8_size(label) + framing(3)


def pictures_size(pictures: Sequence[Picture], picture_tokens: int) -> int:
    return sum(picture_size(picture.label, picture_tokens) for picture in pictures)


def message_size(message: Message, picture_tokens: int = 0, output_tokens: int = 0) -> int:
    """`picture_tokens` is needed if it has pictures. `output_tokens` were billed for it, if it is a reply."""
    size = framing(1 + len(message.calls)) + utf8_size(message.text) + pictures_size(message.pictures, picture_tokens)
    for call in message.calls:
        size += utf8_size(call.name) + utf8_size(call.arguments)
    if message.native is not None:
        size += output_tokens + REASONING_STEP  # replayed reasoning is billed, though it has no text here
    return size


async def counted_bound(client: Client, request: Request, picture_tokens: int) -> int | None:
    """A bound from a count of the request's text. A counter may skip pictures unasked, so it is sent none."""
    text_only = [replace(message, pictures=()) if message.pictures else message for message in request.messages]
    tokens = await client.count(replace(request, messages=text_only))
    return tokens and tokens + pictures_size(request.pictures, picture_tokens)


def encoded_size(messages: Sequence[bytes]) -> int:
    """The size of messages as an outside agent wrote them."""
    return framing(len(messages)) + sum(map(len, messages))


def replayed_size(reply: Reply, usage: Usage) -> int:
    """What a reply's own words and reasoning cost when they are sent back, less their framing."""
    return usage.output_tokens + reply.replay_margin
