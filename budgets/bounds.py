"""The worst that a request can cost."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from budgets.amounts import Amount, Usage
from budgets.prices import Price

PER_MESSAGE = 16  # tokens of framing around a message or a tool call
HIDDEN_PROMPT = 1024  # what a provider may add unseen; as much again with tools or a schema
REASONING_STEP = 64  # some OpenAI models round reasoning down to a multiple of this, and bill all of it when replayed
WIDENING = 1.1


def utf8_size(text: str) -> int:
    """A bound on the text's tokens, since a byte-level tokenizer spends at least a byte on each."""
    return len(text) if text.isascii() else len(text.encode("utf-8", "surrogatepass"))


class InputSize(NamedTuple):
    """A request's input in tokens. Only the bound protects a cap."""

    known: int  # the part that a provider has billed or counted
    likely: int
    bound: int

    def clipped_to(self, bound: int) -> InputSize:
        """The same request, with less of the text that is not known."""
        known = min(self.known, bound)
        added = (bound - known) * (self.likely - self.known) // max(self.bound - self.known, 1)
        return InputSize(known, known + added, bound)


class Bounds:
    """Turns sizes into holds for one model, and widens them if that model is ever seen to bill more."""

    def __init__(self, price: Price | None, input_margin: int = 0) -> None:
        """`input_margin` is for a router, which may send a request to a host with a longer template than the last."""
        self.price, self._input_margin = price, input_margin
        self._input_factor, self._input_excess = 1.0, 0
        self._least_output = 0
        self._cost_factor = 1.0

    def worst_usage(self, input_bound: int, output_cap: int) -> Usage:
        """The usage that a request is charged if its outcome is lost."""
        input_tokens, output_tokens, nanousd = self._worst(input_bound, output_cap)
        return Usage(input_tokens, output_tokens, cost_nanousd=nanousd if self.price else None)

    def worst(self, input_bound: int, output_cap: int) -> Amount:
        input_tokens, output_tokens, nanousd = self._worst(input_bound, output_cap)
        return Amount(input_tokens + output_tokens, 1, nanousd)

    def most_output(self, output_cap: int) -> int:
        return max(output_cap, self._least_output)

    def _worst(self, input_bound: int, output_cap: int) -> tuple[int, int, int]:
        input_bound += self._input_margin
        if self._input_excess:
            input_bound = max(math.ceil(input_bound * self._input_factor), input_bound + self._input_excess)
        output = self.most_output(output_cap)
        nanousd = self.price.ceiling(input_bound, output) if self.price else 0
        return input_bound, output, nanousd if self._cost_factor == 1 else math.ceil(nanousd * self._cost_factor)

    def learn(self, input_bound: int, output_cap: int, billed: Usage) -> None:
        """Widen later holds so that they would have covered this bill."""
        input_bound += self._input_margin
        if billed.input_tokens > input_bound:
            self._input_factor = max(self._input_factor, billed.input_tokens / max(input_bound, 1) * WIDENING)
            self._input_excess = max(self._input_excess, math.ceil((billed.input_tokens - input_bound) * WIDENING))
        if billed.output_tokens > self.most_output(output_cap):
            self._least_output = math.ceil(billed.output_tokens * WIDENING)
        listed = self.price.ceiling(billed.input_tokens, billed.output_tokens) if self.price else 0
        if listed and (billed.cost_nanousd or 0) > listed * self._cost_factor:
            self._cost_factor = (billed.cost_nanousd or 0) / listed * WIDENING


def largest_fit(least: int, most: int, fits: Callable[[int], bool]) -> int | None:
    """The largest size in least..most that fits, given that whatever is smaller than a fit fits too."""
    if least > most:
        return None
    if fits(most):
        return most
    if not fits(least):
        return None
    while most - least > 1:
        middle = (least + most) // 2
        least, most = (middle, most) if fits(middle) else (least, middle)
    return least
