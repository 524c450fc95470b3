"""Places the holds that the policy sizes, for a worker, the planner and an outside agent alike."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial

import trio

from budgets.account import Hold
from budgets.amounts import NOTHING, Amount
from budgets.ledger import Meter
from budgets.policy.holds import Demand, Economy, is_best_spent_on_last_call, least_hold, size_call
from budgets.policy.tuning import STAND_BY_SHARE, WHOLE_CAP_SHARE
from workers.metering.call import CallHold
from workers.metering.model_session import ModelSession
from workers.metering.queue import HoldQueue
from workers.runtime.stopping import IntentStop

Fits = Callable[[int], bool]  # whether a request with this input bound can be paid for


class Unsent(ABC):
    """A request that is yet to be held, and the ways in which it can be made to need less."""

    patience = math.inf  # the seconds that its sender will wait
    at_once = 1  # the requests that its meter may have under way together

    @property
    @abstractmethod
    def session(self) -> ModelSession: ...

    @abstractmethod
    def demand(self) -> Demand: ...

    @abstractmethod
    async def tighten(self) -> bool:
        """Need less at no loss, as by having the input counted. Returns whether anything changed."""

    def owed(self) -> Amount:
        """What its conversation's last call would hold, if this request were not sent."""
        return NOTHING

    @property
    def needs_last_call(self) -> bool:
        """Whether anything that was paid for would be lost without one."""
        return True

    def may_go(self) -> bool:
        """False once it should no longer be sent."""
        return True

    def may_wait(self, demand: Demand) -> bool:
        return True

    def shed(self) -> bool:
        """Leave out what is saved elsewhere, even if that loses the cache. Returns whether there was any."""
        return False

    async def show_part(self, fits: Fits) -> bool:
        """Put off a part of the newest results until a later turn. Returns False if that does not pay."""
        return False

    def clip(self, fits: Fits) -> None:  # noqa: B027
        """Cut the newest results for good."""


class HoldPlacer:
    """Places one conversation's holds on a meter, and keeps the prepayment for its last call."""

    def __init__(self, meter: Meter, queue: HoldQueue, prepayment: Hold | None = None) -> None:
        self.meter, self.queue, self.prepayment = meter, queue, prepayment or Hold(is_prepayment=True)
        self.wanted = NOTHING  # by the last request that had to wait

    @property
    def room(self) -> Amount:
        return self.meter.room_with(self.prepayment)

    @property
    def spendable(self) -> Amount:
        return self.meter.spendable_with(self.prepayment)

    def share(self, at_once: int = 1) -> Amount:
        """What one request can expect beside all the others."""
        share = self.meter.ledger.share_of(self.queue.members + at_once - 1)
        return share if at_once == 1 else share.at_most(self.meter.left // at_once)

    def prepay(self, amount: Amount) -> None:
        self.meter.prepay(self.prepayment, amount)

    def whose_budget(self, needed: Amount) -> IntentStop:
        """Which cap stands in the way of a hold."""
        own = self.meter.left - self.meter.prepaid + self.prepayment.amount
        return IntentStop.TASK_BUDGET if own.covers(needed) else IntentStop.INTENT_BUDGET

    async def hold(self, request: Unsent, economy: Economy = Economy.NONE, gives_way: bool = False) -> CallHold | None:
        """Hold a request, waiting while only others' holds are in the way. It is tightened before it waits."""
        needed = least_hold(demand := request.demand(), economy)
        if not self.room.covers(needed):
            if await request.tighten():
                needed = least_hold(demand := request.demand(), economy)
            self.wanted = needed
            if not (self.room.covers(needed) or request.may_wait(demand)):
                return None
        place = partial(self._place, request, demand, economy)
        return await self.queue.acquire(self.meter, needed, place, self.prepayment, gives_way)

    async def hold_turn(self, request: Unsent) -> CallHold | None:
        """Hold an ordinary turn and prepay the last call, giving up what loses least until both fit."""
        demand, since = request.demand(), trio.current_time()
        is_in_front = demand.last_call is None or self.queue.can_finish(self.meter)
        if is_in_front and self.room.covers(needed := least_hold(demand, Economy.NONE)):
            place = partial(self._place, request, demand, Economy.NONE)
            return await self.queue.acquire(self.meter, needed, place, self.prepayment)
        self.prepay(request.owed())  # the last reply has settled, so its real size is known
        with trio.move_on_at(since + request.patience * STAND_BY_SHARE):
            if not (is_in_front or await self._stand_by(request)):
                return None
        economies = [Economy.NONE, Economy.TIGHT_OUTPUT, Economy.OVERLAP]
        while request.may_go():
            economy = economies[0]
            until = since + request.patience * WHOLE_CAP_SHARE if economy is Economy.NONE else math.inf
            with trio.move_on_at(until) as waiting:
                if held := await self.hold(request, economy, self._can_give_way(request)):
                    return held
            if waiting.cancelled_caught and not request.session.replies.count:
                since = math.inf  # nothing shows yet that a lower cap would do
                continue
            if request.shed():
                continue
            demand, fits = request.demand(), self._fits(request, economy, self.spendable)
            is_crowded_out = fits(demand.input.bound) and not waiting.cancelled_caught  # by others' prepayments
            if is_crowded_out and self.meter.ledger.sharers > 1:  # every task on the pool waits until this gives way
                if (held := self._place(request, demand, Economy.OVERLAP)) or not self._give_way(request):
                    return held
            elif len(economies) > 1:
                del economies[0]
            elif is_crowded_out:
                if not self._give_way(request):
                    break
            elif is_best_spent_on_last_call(demand, self.spendable) or not await request.show_part(fits):
                break
        return None

    async def hold_last_call(self, request: Unsent, patience: float) -> CallHold | None:
        """Show all that was read if funds allow, else clip the newest results to the money that there is."""
        if held := self._place(request, request.demand(), Economy.LAST_CALL):
            return held
        await request.tighten()
        with trio.move_on_after(patience):
            if held := await self.hold(request, Economy.LAST_CALL, gives_way=True):
                return held
        request.shed()
        request.clip(self.fits_last_call(request))
        demand = request.demand()
        if held := self._place(request, demand, Economy.LAST_CALL) or self._place(request, demand, Economy.LAST_RESORT):
            return held
        with trio.move_on_after(patience):  # the forecast fell short
            return await self.hold(request, Economy.LAST_RESORT)
        return None

    def fits_last_call(self, request: Unsent) -> Fits:
        return self._fits(request, Economy.LAST_CALL, self.room)

    def _fits(self, request: Unsent, economy: Economy, room: Amount) -> Fits:
        demand = request.demand()
        return lambda input_bound: room.covers(least_hold(demand.clipped_to(input_bound), economy))

    def _place(self, request: Unsent, demand: Demand, economy: Economy) -> CallHold | None:
        quote = size_call(demand, economy, self.room, self.share(request.at_once))
        if quote is None or not request.may_go():
            return None
        if not (hold := self.meter.draw_on(self.prepayment, quote.hold, quote.prepayment)):
            return None
        sizes = demand.input.bound, quote.output_cap
        return CallHold(request.session, self.meter, hold, *sizes, self.prepayment, economy is Economy.OVERLAP)

    async def _stand_by(self, request: Unsent) -> bool:
        """Let workers that are further on finish first. Returns False if they need this one's prepayment too."""
        while not await self.queue.stand_by(self.meter, self.prepayment, gives_way=not request.needs_last_call):
            if self.prepayment.amount == NOTHING:
                break
            if not self._give_way(request):
                self.wanted = NOTHING
                return False
        return True

    def _can_give_way(self, request: Unsent) -> bool:
        return self.prepayment.amount != NOTHING and not request.needs_last_call

    def _give_way(self, request: Unsent) -> bool:
        """With nothing to lose by a stop, a conversation can wait with nothing prepaid."""
        if gives_way := self._can_give_way(request):
            self.prepay(NOTHING)
        return gives_way
