"""Asks for packs of rows, one ordinary call at a time."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from budgets.amounts import Usage
from budgets.ledger import Meter
from budgets.policy.holds import Demand
from orchestrator.rows.table import Pack, RowTable, halves
from planner.board import Intent
from workers.conversation.entries import Conversation
from workers.conversation.next_request import NextRequest
from workers.conversation.stored import Marks, write_message
from workers.metering.attempts import Attempts
from workers.metering.call import CallHold, MeteredCall
from workers.metering.model_session import ModelSession
from workers.metering.placer import HoldPlacer
from workers.models.base import ModelError
from workers.models.messages import Reply
from workers.runtime.assignment import Outcome
from workers.runtime.stopping import IntentStop, StopSignal


class _PackRequest(NextRequest):
    """Its reply is its rows' results, so its cap is never lowered to where it is likely to be cut."""

    def demand(self) -> Demand:
        caps = self.session.caps
        return self.sized(caps._replace(tight=caps.least))


@dataclass(slots=True)
class LiveRows:
    """One run's calls. `todo` has the packs that are not settled, the one that is being asked for among them."""

    table: RowTable
    meter: Meter
    stop_signal: StopSignal
    todo: deque[Pack]
    begin: Callable[[Intent], None]

    async def run(self) -> Outcome:
        while self.todo:
            if outcome := await self.ask():
                return outcome
        return Outcome("done")

    async def ask(self) -> Outcome | None:
        """Ask for the first pack. Returns an outcome if the run can go no further."""
        if self.stop_signal.reason:
            return Outcome("halted")
        table, meter, rows = self.table, self.meter, self.todo[0]
        agent, context, cap = table.agent, table.agent.context, meter.cap
        for row in rows:
            self.begin(row)
        conversation = Conversation(context.journal.new_id(), rows[0].id, table.preamble(len(rows)), context.journal)
        conversation.add(table.message(rows))
        request = _PackRequest(conversation, agent.session, HoldPlacer(meter, context.queue))
        request.least_output = table.least_output(rows)
        attempts = Attempts(context, agent.session.chain, self.stop_signal, agent.plan.role, "normal", conversation.id)
        meter.cap = meter.spent + table.room(rows)
        try:
            if await attempts.run(partial(self._hold, request), partial(self._attempt, rows, conversation)):
                return None
            return Outcome("halted") if self.stop_signal.reason else self._without_hold(request)
        except ModelError as error:
            table.take_error(rows, error, self.todo)
            self.todo.popleft()
            return None
        finally:
            meter.cap = cap

    async def _hold(self, request: NextRequest, session: ModelSession) -> CallHold | None:
        request.go_to(session)
        with self.stop_signal.until_stopped():
            if _overflows(request):
                await request.tighten()
            if not (_overflows(request) or self.stop_signal.reason):
                return await request.placer.hold_turn(request)
        return None

    async def _attempt(self, rows: Pack, conversation: Conversation, held: CallHold) -> Reply:
        table, context, before = self.table, self.table.agent.context, self.meter.spent

        def charge() -> None:
            nonlocal before
            table.charge(rows, self.meter.spent - before)
            before = self.meter.spent

        def store(reply: Reply, usage: Usage) -> None:
            charge()
            marks = Marks(model=held.session.rank, output=usage.output_tokens, stop=reply.stop)
            write_message(context.journal, (conversation.id, 1, rows[0].id), reply.message, marks)
            table.take_reply(self.todo.popleft(), reply, usage, held.output_cap, held.session, self.todo)

        send = partial(held.session.client.send, conversation.request(held.output_cap, cache_history=False))
        try:
            return await MeteredCall(context, held, table.origin(rows, conversation.id)).run(send, store)
        except BaseException:
            charge()
            raise

    def _without_hold(self, request: NextRequest) -> Outcome | None:
        """Fewer rows may fit, whether it is the window or the money that is short."""
        placer, todo = request.placer, self.todo
        reason = IntentStop.CONTEXT_WINDOW if _overflows(request) else placer.whose_budget(placer.wanted)
        if reason is not IntentStop.TASK_BUDGET:
            self.table.too_large(todo.popleft(), reason, todo)
        elif len(todo[0]) > 1:
            todo.extendleft(reversed(halves(todo.popleft())))
        else:
            return Outcome("unstarted", reason)
        return None


def _overflows(request: NextRequest) -> bool:
    demand = request.demand()
    return demand.most_output < demand.caps.last_resort
