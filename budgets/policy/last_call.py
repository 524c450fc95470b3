"""What is set aside for a last call: a worker's write-back, an agent's last turn, and the planner's answer."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from budgets.amounts import NOTHING, Amount, Usage
from budgets.bounds import PER_MESSAGE, largest_fit, utf8_size
from budgets.policy import tuning
from budgets.policy.output import OutputCaps

# The hold of a request with this input bound and this output cap.
Worst = Callable[[int, int], Amount]


@dataclass(frozen=True, slots=True)
class LastCall:
    """The call that a conversation is owed when it is stopped. It will place a strict hold of its own."""

    worst: Worst  # on the dearest model that may serve it
    notice: str
    output: int
    window: int | None = None
    fees: Amount = NOTHING  # of the tools that it may call, or of a first try that keeps the cache

    def after(self, tokens: int) -> Amount:
        """What to prepay, if it follows a conversation of so many tokens."""
        tokens += utf8_size(self.notice) + PER_MESSAGE + tuning.STUB_TOKENS
        if self.window is not None:
            tokens = max(min(tokens, self.window - self.output), 0)
        return self.worst(tokens, self.output) + self.fees


def cached_try(previous: Usage) -> Amount:
    """The money for first asking in a way that keeps the cache, but may bring no answer: as for the turn before."""
    return Amount(nanousd=previous.amount.nanousd) if previous.cache_read_tokens else NOTHING


def shortest_answer(reasons: bool, most: int) -> int:
    """The least output that is kept for the wrap-up."""
    return min(tuning.SHORTEST_ANSWER * (2 if reasons else 1), most)


def likely_answer(worst: Worst, caps: OutputCaps, reasons: bool, board_bytes: int, limit: Amount) -> int:
    """The output to keep money and time for. The wrap-up itself may use all that is left."""
    least = max(shortest_answer(reasons, caps.most), caps.last_resort)
    most = min(max(least, board_bytes // tuning.BOARD_BYTES_A_TOKEN), caps.most)
    share = (limit * tuning.ANSWER_PERCENT // 100).with_turns(1)
    return largest_fit(least, most, lambda cap: share.covers(worst(0, cap))) or least


def answer_input_limit(worst: Worst, caps: OutputCaps, room: Amount, most: int) -> int:
    """The most input for the last round, which may give up to half of its money to the answer."""
    half = (room // 2).with_turns(room.turns)
    output = largest_fit(caps.last_resort, caps.most, lambda cap: half.covers(worst(0, cap))) or caps.last_resort
    return largest_fit(0, most, lambda tokens: room.covers(worst(tokens, output))) or 0


def long_answer_cap(
    worst: Worst, input_bound: int, usual: int, longest: int, room: Amount, working: bool, last_board_bytes: int
) -> int:
    """A cap above the usual one, where there is money for it. Unless the board is long, enough is left to try again."""
    is_long = last_board_bytes // tuning.LONG_BOARD_BYTES_A_TOKEN > usual
    times = tuning.SHARE_WHILE_WORKING if working else 1 if is_long else 2
    cap = largest_fit(usual, longest, lambda cap: room.covers((worst(input_bound, cap) * times).with_turns(2)))
    return cap or usual
