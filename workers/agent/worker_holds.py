"""A built-in worker's request, as the hold policy sees it."""

from __future__ import annotations

import math
from collections.abc import Sequence

from budgets.amounts import NOTHING, Amount
from budgets.policy.holds import Demand, Economy, cap_after_cut, quote, size_call
from budgets.policy.last_call import LastCall
from workers.agent.agent import Agent
from workers.conversation.next_request import NextRequest
from workers.conversation.trimming import ResultTrimmer
from workers.metering.call import CallHold
from workers.metering.model_session import ModelSession
from workers.metering.placer import Fits, Unsent
from workers.runtime.stopping import IntentStop, StopSignal
from workers.tools.base import Tool


def reads(tools: Sequence[Tool]) -> bool:
    """Whether a worker with these tools can learn anything that it would have to write back."""
    return any(not tool.write_back for tool in tools)


class WorkerHolds(Unsent):
    """Gets one worker the hold for its next turn or its write-back, and says why when it cannot."""

    def __init__(
        self, agent: Agent, request: NextRequest, trimmer: ResultTrimmer, stop_signal: StopSignal, structured: bool
    ) -> None:
        """`structured` says that the result must fit a schema, so that notes cannot stand in for a last reply."""
        self._request, self._placer, self._trimmer, self._stop_signal = request, request.placer, trimmer, stop_signal
        self.reads = reads(agent.tools)
        # A result that a fee has bought must be shown, whatever else is given up.
        self._notes_may_do = not (structured or any(tool.price_nanousd for tool in agent.tools))
        self._notice = agent.context.texts["budget-reached"]
        self._fees = Amount(nanousd=sum(tool.price_nanousd for tool in agent.tools if tool.write_back))
        self._window_is_full = False

    async def hold_turn(self) -> CallHold | None:
        with self._stop_signal.until_stopped():
            if not self._stop_signal.reason:
                self._window_is_full = not await self._trimmer.make_room()
                return None if self._window_is_full else await self._placer.hold_turn(self)
        return None

    async def hold_write_back(self) -> CallHold | None:
        with self._stop_signal.until_halted():
            self._trimmer.fit_window()
            hurried = self._stop_signal.reason and self._placer.prepayment.amount.turns  # so no waiting for others
            return await self._placer.hold_last_call(self, 0 if hurried else math.inf)
        return None

    def write_back_pays(self) -> bool:
        """False if all that the worker has seen is noted, and there is no money to show it more."""
        return self.needs_last_call or self._trimmer.can_show_part(self._placer.fits_last_call(self))

    def output_cap(self) -> int:
        """The cap that its next turn is likely to have."""
        demand, placer = self.demand(), self._placer
        sized = size_call(demand, Economy.NONE, placer.spendable, placer.share())
        return sized.output_cap if sized else demand.caps.tight

    def why_no_turn(self, fee: int) -> IntentStop:
        """Why there is no next ordinary turn. `fee` is the price of a tool call that could not be paid, if any."""
        placer = self._placer
        if self._stop_signal.wound_down:
            return self._stop_signal.wound_down
        if self._window_is_full:
            return IntentStop.CONTEXT_WINDOW
        return placer.whose_budget(placer.prepayment.amount + Amount(nanousd=fee) if fee else placer.wanted)

    def why_cut(self, output_tokens: int) -> IntentStop:
        """Which limit cut a reply of this length."""
        demand, placer = self.demand(), self._placer
        larger = cap_after_cut(demand, output_tokens) if output_tokens < demand.caps.most * 0.9 else None
        if larger is None or placer.spendable.covers(needed := quote(demand, Economy.NONE, larger).total):
            return IntentStop.OUTPUT_CAP
        return placer.whose_budget(needed)

    @property
    def session(self) -> ModelSession:
        return self._request.session

    def demand(self) -> Demand:
        session = self.session
        if not (self.reads and self._placer.meter.capped):
            caps = session.caps  # its reply is its result, which is not worth the risk of a cut
            return self._request.sized(caps._replace(tight=caps.least))
        caps = session.caps if self.needs_last_call else session.caps.with_all_noted()
        last_call = LastCall(session.worst_on_any, self._notice, caps.last_call, session.window, self._fees)
        return self._request.sized(caps, last_call)

    async def tighten(self) -> bool:
        return await self._request.tighten()

    def owed(self) -> Amount:
        last_call = self.demand().last_call if self._request.conversation.replies else None
        return last_call.after(self._trimmer.bound_without_unseen()) if last_call else NOTHING

    @property
    def needs_last_call(self) -> bool:
        return not (self._notes_may_do and self._trimmer.all_noted)

    def shed(self) -> bool:
        return self._trimmer.mask_cited()

    async def show_part(self, fits: Fits) -> bool:
        return await self._trimmer.show_part(fits)

    def clip(self, fits: Fits) -> None:
        self._trimmer.clip_unseen(fits)
