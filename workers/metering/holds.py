"""Places the hold for one request."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from budgets.amounts import NOTHING, Amount
from budgets.bounds import largest_fit
from budgets.ledger import Meter
from workers.agent.conversation import Conversation
from workers.metering.model_session import ModelSession
from workers.metering.queue import HoldQueue

LAST_RESORT_OUTPUT = 256  # below the floor, for a last call that would otherwise not be made at all

# What else to hold with a call, given a bound on the conversation's tokens once the reply is in.
WriteBackHold = Callable[[int], Amount]


@dataclass(frozen=True, slots=True)
class Hold:
    input_bound: int
    output_cap: int
    write_back_hold: Amount  # stays held when the call has settled


@dataclass(slots=True)
class HoldPlacer:
    """One conversation's access to its meter."""

    session: ModelSession
    conversation: Conversation
    meter: Meter
    queue: HoldQueue
    least_output: int = 0  # raised when a lowered cap has cut a reply

    def quote(
        self, output_cap: int, write_back_hold: WriteBackHold | None = None, input_bound: int | None = None
    ) -> Amount:
        bound, bounds = self.conversation.input_bound if input_bound is None else input_bound, self.session.bounds
        call = bounds.worst(bound, output_cap)
        return call + write_back_hold(bound + bounds.most_output(output_cap)) if write_back_hold else call

    async def tighten(self) -> bool:
        """Have the input counted. True if that lowered its bound."""
        conversation = self.conversation
        before = conversation.input_bound
        if not conversation.counted:
            conversation.was_counted(await self.session.client.count(conversation.request(self.session.output_floor)))
        return conversation.input_bound < before

    def hold_now(self, least: int, most: int, write_back_hold: WriteBackHold | None = None) -> Hold | None:
        """Hold a call with the largest output cap in least..most that there is room for."""
        bound, room = self.conversation.input_bound, self.meter.room
        most = min(most, self.session.output_room(bound))
        cap = largest_fit(least, most, lambda cap: room.covers(self.quote(cap, write_back_hold, bound)))
        if cap is None:
            return None
        kept = write_back_hold(bound + self.session.bounds.most_output(cap)) if write_back_hold else NOTHING
        self.meter.hold(self.session.bounds.worst(bound, cap) + kept)
        return Hold(bound, cap, kept)

    async def hold(
        self, least: int, most: int, write_back_hold: WriteBackHold | None = None, prepaid: bool = False
    ) -> Hold | None:
        """Hold a call, waiting while only others' holds are in the way, and having it counted before giving up."""
        held: Hold | None = None
        if (wanted := self.least_output) > least:
            self.least_output = 0
            if held := await self.hold(wanted, self.session.output_cap, write_back_hold):
                return held

        def take() -> None:
            nonlocal held
            held = self.hold_now(least, most, write_back_hold)

        while True:
            await self.queue.acquire(self.meter, self.quote(least, write_back_hold), take, has_prepaid=prepaid)
            if held or not await self.tighten():
                return held
