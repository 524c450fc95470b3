"""A role's connection to its model, and what this run has learned of the two."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Sequence

from budgets.amounts import Amount
from budgets.bounds import Bounds
from workers.metering.throttle import Throttle
from workers.models.base import Client, Model

SHRINK = 0.75
NOTICE_TOKENS = 500
REPLIES_TO_JUDGE_BY = 3
FIRST_LEAN_CAP = 4096
TIGHTEST_OUTPUT = 512
NOTES_TOKENS = 1024  # what a write-back is likely to write, beyond a usual reply's reasoning


class ModelSession:
    """One role's use of one model: its client, its bounds, and the window and reply sizes seen so far."""

    def __init__(self, model: Model, client: Client, bounds: Bounds, throttle: Throttle) -> None:
        self.model, self.client, self.bounds, self.throttle = model, client, bounds, throttle
        self.chain: Sequence[ModelSession] = (self,)  # the role's model, and then its fallbacks
        self.rank = 0  # its place in the chain
        self.announced = self  # on the first of a chain: the one that the last `fallback` event named
        self.window = model.context_window  # lowered, or first set, by an overflow error
        self.replies = 0
        self.failures_in_a_row = 0
        self.text_density = 1.0  # the tokens that this model bills for text, over `likely_tokens`
        self._longest_reply = self._usual_reply = self._largest_accepted = 0
        self._recent_replies: deque[int] = deque(maxlen=16)

    def fall_back_on(self, fallbacks: Sequence[ModelSession]) -> None:
        chain = (self, *fallbacks)
        for rank, session in enumerate(chain):
            session.chain, session.rank = chain, rank

    def sibling(self, model: Model, client: Client) -> ModelSession:
        """A session for another model, under the task's throttle for it."""
        return ModelSession(model, client, Bounds(model.price, model.input_margin), self.throttle.throttles.of(model))

    @property
    def serving(self) -> ModelSession:
        """The model of the chain that a new request would go to."""
        return next((session for session in self.chain if session.throttle.available), self.chain[0])

    def worst_on_any(self, input_bound: int, output_cap: int) -> Amount:
        """The hold for these sizes on the dearest model of the chain, for a call that must stay affordable."""
        worst = self.bounds.worst(input_bound, output_cap)
        for other in self.chain:
            if other is not self:
                worst = worst.at_least(other.bounds.worst(input_bound, output_cap))
        return worst

    @property
    def output_cap(self) -> int:
        cap = self.model.max_output_tokens
        return cap if self.window is None else max(min(cap, self.window // 2), 16)

    @property
    def output_floor(self) -> int:
        return min(self.model.output_floor, self.output_cap)

    @property
    def useful_output(self) -> int:
        """The floor, or more for a model whose usual reply the floor would cut."""
        return min(max(self._usual_reply * 5 // 4, self.model.output_floor), self.output_cap)

    @property
    def tight_output(self) -> int:
        """The least output for a turn that cannot otherwise be paid for. It may be under the floor, on evidence."""
        if self.replies < REPLIES_TO_JUDGE_BY:
            return self.useful_output
        return min(max(2 * self._longest_reply, TIGHTEST_OUTPUT), self.useful_output)

    @property
    def write_back_output(self) -> int:
        """The output that a write-back is likely to need."""
        return min(self._usual_reply + NOTES_TOKENS, self.useful_output)

    @property
    def lean_output_cap(self) -> int:
        """A cap sized from the replies so far, for when a full one would keep other workers waiting."""
        if self.replies < REPLIES_TO_JUDGE_BY:
            return min(max(FIRST_LEAN_CAP, 2 * self._longest_reply, self.output_floor), self.output_cap)
        return min(max(2 * self._longest_reply, self.output_floor), self.output_cap)

    def output_room(self, input_bound: int) -> int:
        """The largest output cap that the window leaves."""
        return self.output_cap if self.window is None else min(self.output_cap, self.window - input_bound)

    def replied(self, input_tokens: int, output_tokens: int) -> None:
        self._largest_accepted = max(self._largest_accepted, input_tokens)
        self.replies += 1
        self.failures_in_a_row = 0
        self._longest_reply = max(self._longest_reply, output_tokens)
        self._recent_replies.append(output_tokens)
        self._usual_reply = sorted(self._recent_replies)[(len(self._recent_replies) - 1) * 3 // 4]

    def overflowed(self, input_bound: int, likely_input: int, output_cap: int) -> None:
        """A request was too long, so the window is smaller than was thought."""
        if self.window is not None and input_bound + output_cap > self.window:
            return  # another has found that out since this one was sent
        # Going below what was accepted would mask results before their worker has had a turn to take notes.
        proven = self._largest_accepted + NOTICE_TOKENS + self.output_cap
        shrunk = math.floor((likely_input + output_cap) * SHRINK)
        if proven >= input_bound + output_cap and input_bound > self._largest_accepted:
            proven = self._largest_accepted + self.output_floor  # there was no room even for the notice
        self.window = max(shrunk, proven) if self._largest_accepted and proven < input_bound + output_cap else shrunk
