"""Places the hold for one request."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from budgets.amounts import NOTHING, Amount
from budgets.bounds import largest_fit
from budgets.ledger import Meter
from workers.agent.conversation import Conversation
from workers.metering.model_session import Line
from workers.metering.queue import Gate

LAST_RESORT_OUTPUT = 256  # below the floor, for a last call that would otherwise not be made at all

# What else to hold with a call, given a bound on the conversation's tokens once the reply is in.
WayOut = Callable[[int], Amount]


@dataclass(frozen=True, slots=True)
class Hold:
    input_bound: int
    output_cap: int
    way_out: Amount  # stays held when the call has settled


@dataclass(slots=True)
class Purse:
    """One conversation's access to its meter."""

    line: Line
    conversation: Conversation
    meter: Meter
    gate: Gate
    least_output: int = 0  # raised when a lowered cap has cut a reply

    def quote(self, output_cap: int, way_out: WayOut | None = None, input_bound: int | None = None) -> Amount:
        bound, bounds = self.conversation.input_bound if input_bound is None else input_bound, self.line.bounds
        call = bounds.worst(bound, output_cap)
        return call + way_out(bound + bounds.most_output(output_cap)) if way_out else call

    async def tighten(self) -> bool:
        """Have the input counted. True if that lowered its bound."""
        conversation = self.conversation
        before = conversation.input_bound
        if not conversation.counted:
            conversation.was_counted(await self.line.client.count(conversation.request(self.line.output_floor)))
        return conversation.input_bound < before

    def hold_now(self, least: int, most: int, way_out: WayOut | None = None) -> Hold | None:
        """Hold a call with the largest output cap in least..most that there is room for."""
        bound, room = self.conversation.input_bound, self.meter.room
        most = min(most, self.line.output_room(bound))
        cap = largest_fit(least, most, lambda cap: room.covers(self.quote(cap, way_out, bound)))
        if cap is None:
            return None
        kept = way_out(bound + self.line.bounds.most_output(cap)) if way_out else NOTHING
        self.meter.hold(self.line.bounds.worst(bound, cap) + kept)
        return Hold(bound, cap, kept)

    async def hold(self, least: int, most: int, way_out: WayOut | None = None, prepaid: bool = False) -> Hold | None:
        """Hold a call, waiting while only others' holds are in the way, and having it counted before giving up."""
        held: Hold | None = None
        if (wanted := self.least_output) > least:
            self.least_output = 0
            if held := await self.hold(wanted, self.line.output_cap, way_out):
                return held

        def take() -> None:
            nonlocal held
            held = self.hold_now(least, most, way_out)

        while True:
            await self.gate.acquire(self.meter, self.quote(least, way_out), take, can_make_do=prepaid)
            if held or not await self.tighten():
                return held
