"""The scripted provider's own accounts: its tokenizer, its prefix cache and its prices."""

import re
from dataclasses import replace
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

PRICE = {"input": 3, "output": 15, "cache_read": 0.3, "cache_write": 3.75}  # dollars per million tokens
HIDDEN_TOOL_PROMPT = 350
TURN_OVERHEAD = 4
SMALLEST_CACHED_PREFIX = 1024
# The most that each model bills for a picture, which is what this provider bills for any.
PICTURE_TOKENS = {"claude-sonnet-5-5": 4784, "claude-haiku-4-5": 1568, "gpt-5.6": 3001, "gpt-4o-mini": 48_169}

# About four characters a token on English, and fewer on digits and symbols, like the real ones.
_TOKEN = re.compile(r" ?[A-Za-z]{1,5}| ?[0-9]{1,3}|\s+|.")


class Charge(NamedTuple):
    input: int = 0  # includes both cache buckets
    output: int = 0  # includes reasoning
    cache_read: int = 0
    cache_write: int = 0
    reasoning: int = 0

    @property
    def tokens(self):
        return self.input + self.output

    @property
    def uncached(self):
        return self.input - self.cache_read - self.cache_write

    def nanousd(self, price):
        counts = {**self._asdict(), "input": self.uncached}
        return round(sum(counts[kind] * rate * 1000 for kind, rate in price.items()))


@lru_cache(maxsize=20_000)
def count_tokens(text):
    return _TOKEN.subn("", text)[1]


def message_tokens(message):
    """Of a turn or a reply."""
    return count_tokens(message.text) + sum(count_tokens(c.name) + count_tokens(c.arguments) for c in message.calls)


def prefixes(request):
    """A fingerprint and a size in tokens for the tools alone, and then for the tools and each run of first turns."""
    fingerprint = hash((request.model, *request.tools.values()))
    size = sum(map(count_tokens, request.tools.values())) + HIDDEN_TOOL_PROMPT * bool(request.tools)
    found = [(fingerprint, size)]
    for turn in request.turns:
        fingerprint = hash((fingerprint, turn.role, turn.text, turn.calls, turn.call_id, turn.pictures))
        size += TURN_OVERHEAD + message_tokens(turn) + sum(PICTURE_TOKENS[request.model] for _ in turn.pictures)
        found.append((fingerprint, size))
    return found


class PrefixCache:
    def __init__(self):
        self._stored = set()

    def charge(self, request, sizes, *, marked):
        """The input's charge. A `marked` cache keeps only prefixes that end at a marker, and charges to write them."""
        ends = [end for end, turn in zip(sizes[1:], request.turns, strict=True) if turn.breakpoint or not marked]
        kept = [(fingerprint, size) for fingerprint, size in ends if size >= SMALLEST_CACHED_PREFIX]
        reach = kept[-1][1] if kept else 0
        read = max((size for fingerprint, size in sizes if size <= reach and fingerprint in self._stored), default=0)
        self._stored.update(fingerprint for fingerprint, _ in kept)
        return Charge(input=sizes[-1][1], cache_read=read, cache_write=reach - read if marked else 0)


def within_cap(reply, cap):
    """As much of the reply as a model would have written in `cap` tokens."""
    if cap is None or reply.reasoning_tokens + message_tokens(reply) <= cap:
        return reply
    reasoning = min(reply.reasoning_tokens, cap)
    text = _first_tokens(reply.text, cap - reasoning)
    room, calls = cap - reasoning - count_tokens(text), []
    for made in reply.calls:
        room -= count_tokens(made.name)
        if room <= 0:
            break
        calls.append(made._replace(arguments=_first_tokens(made.arguments, room)))
        room -= count_tokens(calls[-1].arguments)
    return replace(reply, text=text, calls=tuple(calls), reasoning_tokens=reasoning, cut=True)


def _first_tokens(text, count):
    return "".join(token[0] for token in islice(_TOKEN.finditer(text), count))
