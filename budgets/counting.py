"""Counts tokens and divides a context window. The counts are estimates: holds never rely on them."""

from __future__ import annotations

import math
import string
from collections.abc import Callable
from dataclasses import dataclass

from budgets.errors import ConfigError

Estimator = Callable[[str], int]

CHARS_PER_TOKEN = 4
_WORD_BYTES = (string.ascii_letters + " ").encode()


def likely_tokens(text: str) -> int:
    """A cautious forecast that needs no tokenizer. Words are cheap, and digits or symbols may cost a token a byte."""
    data = text.encode("utf-8", "surrogatepass")
    others = len(data.translate(None, _WORD_BYTES))
    return others + math.ceil((len(data) - others) / CHARS_PER_TOKEN)


def by_characters(chars_per_token: float = CHARS_PER_TOKEN) -> Estimator:
    if not 0 < chars_per_token < math.inf:
        raise ConfigError(f"chars_per_token must be a number above 0, not {chars_per_token}.")
    return lambda text: math.ceil(len(text) / chars_per_token)


@dataclass(frozen=True, slots=True)
class Lines:
    """The parts of a window, in tokens. They add up to it."""

    prompt: int
    history: int
    tool_results: int
    output: int


class TokenCounter:
    """`lines` is None without a window. `ceiling`, the limit on a compiled prompt, is None without a share too."""

    def __init__(
        self,
        estimator: Estimator,
        context_window: int | None = None,
        prompt_share: float | None = None,
        max_output_tokens: int = 4096,
    ) -> None:
        self._estimator = estimator
        self.ceiling = _ceiling(context_window, prompt_share)
        self.lines = None if context_window is None else _divide(context_window, self.ceiling, max_output_tokens)

    def count(self, text: str) -> int:
        return self._estimator(text)


def _ceiling(window: int | None, share: float | None) -> int | None:
    if window is not None and window < 1:
        raise ConfigError(f"context_window must be at least 1, not {window}.")
    if share is None:
        return None
    if not 0 < share <= 1:
        raise ConfigError(f"prompt_share must be above 0 and at most 1, such as 0.25, not {share}.")
    if window is None:
        raise ConfigError("prompt_share is a share of the context window, which is unknown. Set context_window too.")
    return math.floor(round(window * share, 6))  # as floats, 100 * 0.29 falls just short of 29


def _divide(window: int, ceiling: int | None, max_output_tokens: int) -> Lines:
    output = min(max_output_tokens, window // 2, window - (ceiling or 0))
    prompt = (window - output) // 4 if ceiling is None else ceiling
    conversation = window - output - prompt
    return Lines(prompt, history=conversation - conversation // 2, tool_results=conversation // 2, output=output)
