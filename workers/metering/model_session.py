"""A role's connection to its model, and what this run has learned of the two."""

from __future__ import annotations

import math
from collections.abc import Sequence

from budgets.amounts import Amount
from budgets.bounds import Bounds
from budgets.counting import likely_tokens
from budgets.policy.output import OutputCaps, ReplySizes, UnseenOutput, output_caps
from workers.metering.throttle import Throttle
from workers.models.base import Client, Model
from workers.models.messages import Reply

SHRINK = 0.75
NOTICE_TOKENS = 500


class ModelSession:
    """One role's use of one model: its client, its bounds, and the window and reply sizes seen so far."""

    def __init__(self, model: Model, client: Client, throttle: Throttle, like: ModelSession | None = None) -> None:
        """`like` is another role's session with the same model, and shares what is learned of the model itself."""
        self.model, self.client, self.throttle = model, client, throttle
        self.bounds: Bounds = like.bounds if like else Bounds(model.price, model.input_margin)
        self._unseen_by_any_role: UnseenOutput = like._unseen_by_any_role if like else UnseenOutput()
        self.chain: Sequence[ModelSession] = (self,)  # the role's model, and then its fallbacks
        self.rank = 0  # its place in the chain
        self.announced = self  # on the first of a chain: the one that the last `fallback` event named
        self.window = model.context_window  # lowered, or first set, by an overflow error
        self.replies, self.unseen = ReplySizes(), UnseenOutput()
        self.failures_in_a_row = self._largest_accepted = 0

    def fall_back_on(self, fallbacks: Sequence[ModelSession]) -> None:
        chain = (self, *fallbacks)
        for rank, session in enumerate(chain):
            session.chain, session.rank = chain, rank

    def sibling(self, model: Model, client: Client) -> ModelSession:
        """A session for another model, under the task's throttle for it."""
        return ModelSession(model, client, self.throttle.throttles.of(model))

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
    def caps(self) -> OutputCaps:
        return output_caps(self.replies, self.unseen, self.model.output_floor, self.output_cap)

    @property
    def answer_caps(self) -> OutputCaps:
        """The last round has no money for a second try, so it goes by other roles' replies too."""
        return self.caps.at_least(self._unseen_by_any_role.least_cap)

    def output_room(self, input_bound: int) -> int:
        """The largest output cap that the window leaves."""
        return self.output_cap if self.window is None else min(self.output_cap, self.window - input_bound)

    def replied(self, reply: Reply) -> None:
        self.failures_in_a_row = 0
        if (usage := reply.usage) is None:
            return
        self._largest_accepted = max(self._largest_accepted, usage.input_tokens if reply.input_is_sound else 0)
        self.replies.add(usage.output_tokens)
        # Not every server says how much of the output was reasoning.
        shown = "".join([reply.message.text, *(call.name + call.arguments for call in reply.message.calls)])
        unseen = max(usage.reasoning_tokens, usage.output_tokens - likely_tokens(shown))
        for record in (self.unseen, self._unseen_by_any_role):
            record.add(unseen, cut_before_any_text=reply.stop == "cut" and not shown.strip())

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
