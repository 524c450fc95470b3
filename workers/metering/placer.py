"""Sizes and places the hold for a conversation's next request."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from budgets.amounts import NOTHING, Amount
from budgets.bounds import largest_fit
from budgets.ledger import Meter
from workers.agent.conversation import Conversation
from workers.metering.call import CallHold
from workers.metering.model_session import ModelSession
from workers.metering.queue import HoldQueue

LAST_RESORT_OUTPUT = 256  # below the floor, for a last call that would otherwise not be made at all

# What to prepay beside a call, given the bounds on that call's input and output.
WriteBackHold = Callable[[int, int], Amount]


@dataclass(slots=True)
class HoldPlacer:
    """Places one conversation's holds on its meter, each with the largest output cap that there is room for."""

    session: ModelSession
    conversation: Conversation
    meter: Meter
    queue: HoldQueue
    least_output: int = 0  # raised when a lowered cap has cut a reply

    def quote(self, output_cap: int, prepay: WriteBackHold | None = None, input_bound: int | None = None) -> Amount:
        """What a call with this output cap would hold, with what is prepaid beside it."""
        bound, bounds = self.conversation.input_bound if input_bound is None else input_bound, self.session.bounds
        call = bounds.worst(bound, output_cap)
        return call + prepay(bound, bounds.most_output(output_cap)) if prepay else call

    async def tighten(self) -> bool:
        """Have the provider count the input. Returns whether that lowered its bound."""
        conversation = self.conversation
        before = conversation.input_bound
        if not conversation.counted:
            conversation.was_counted(await self.session.client.count(conversation.request(self.session.output_floor)))
        return conversation.input_bound < before

    def hold_now(self, least: int, most: int, prepay: WriteBackHold | None = None) -> CallHold | None:
        """Hold a call with an output cap in least..most, if there is room at this moment."""
        session, bound, room = self.session, self.conversation.input_bound, self.meter.room
        most = most if session.window is None else min(most, session.window - bound)
        cap = largest_fit(least, most, lambda cap: room.covers(self.quote(cap, prepay, bound)))
        if cap is None:
            return None
        prepaid = prepay(bound, session.bounds.most_output(cap)) if prepay else NOTHING
        hold = self.meter.place(session.bounds.worst(bound, cap), prepaid)
        return CallHold(session, self.meter, hold, bound, cap) if hold else None

    async def hold(
        self, least: int, most: int, prepay: WriteBackHold | None = None, gives_way: bool = False
    ) -> CallHold | None:
        """Hold a call, waiting while only others' holds are in the way. It is counted before it waits or gives up."""
        if (wanted := self.least_output) > least:
            self.least_output = 0
            if held := await self.hold(wanted, self.session.output_cap, prepay):
                return held
        needed = self.quote(least, prepay)
        if not self.meter.room.covers(needed) and await self.tighten():
            needed = self.quote(least, prepay)
        return await self.queue.acquire(self.meter, needed, lambda: self.hold_now(least, most, prepay), gives_way)
