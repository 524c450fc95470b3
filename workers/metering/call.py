"""The one way to call a model: under a hold, store the row, send the request, and settle both, once."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Literal

import trio

from budgets.account import Hold
from budgets.amounts import NOTHING, Amount, Usage
from budgets.ledger import Meter
from workers.metering.model_session import ModelSession
from workers.metering.task_context import TaskContext
from workers.models.base import ModelError
from workers.models.messages import Json, Reply
from workers.models.receipt import Receipt, keeping
from workers.models.wire.jsontext import encode
from workers.runtime.records import CallPhase, CallSettled, CallStarted


@dataclass(frozen=True, slots=True)
class CallHold:
    """A hold for one request to one model, with the sizes that it was priced for."""

    session: ModelSession
    meter: Meter
    hold: Hold
    input_bound: int
    output_cap: int
    prepayment: Hold | None = None  # for its conversation's last call
    keeps_rest: bool = False  # that counts on what this request leaves of its hold

    def settle(self, charge: Amount = NOTHING, *, to_be_retried: bool = False, blameless: bool = False) -> None:
        """`to_be_retried` is for a last call that failed, which must not lose the money that was prepaid for it."""
        rest_to = self.prepayment if self.keeps_rest or to_be_retried else None
        self.meter.settle(self.hold, charge, rest_to=rest_to, blameless=blameless)


@dataclass(frozen=True, slots=True)
class CallOrigin:
    """Whom a request is made for, as its row and its event say."""

    role: str
    phase: CallPhase
    intent_id: str | None
    conversation: str
    position: int | None  # that the reply will have in the conversation; None for a probe
    shared_by: str | None = None  # the rows of a pack, as the column has them
    batch_id: str | None = None


@dataclass(slots=True)
class MeteredCall:
    """One request. It knows nothing of conversations or retries: a retry is a new call, with its own hold and row."""

    context: TaskContext
    held: CallHold
    origin: CallOrigin
    _id: str = field(init=False)
    _started_at: datetime = field(init=False)
    _worst: Usage = field(init=False)

    async def run(self, send: Callable[[], Awaitable[Reply]], store: Callable[[Reply, Usage], None]) -> Reply:
        """Send once the row is durable. What `store` writes of the reply commits with the settled row."""
        journal = self.context.journal
        self.start(journal.new_id(), journal.now())
        try:
            await journal.flush()
        except BaseException:
            self._settle("error", self._no_usage, None, "never sent")
            raise
        sent, receipts = trio.current_time(), [Receipt()]
        try:
            with keeping(receipts):
                reply = await send()
        except ModelError as error:
            self._settle_error(error, receipts[-1])
            raise
        except BaseException:
            self._settle_lost(receipts[-1], "cancelled before the reply came")
            raise
        if self.origin.position is not None:
            self.context.latency.add(trio.current_time() - sent, reply.usage.output_tokens if reply.usage else 0)
        with journal.atomic():
            store(reply, self._settle_reply(reply))
        return reply

    def finish(self, id: str, started_at: datetime, outcome: Reply | ModelError) -> Usage | None:
        """Settle a line of a batch, which this process or an earlier one started. Returns what a reply was charged."""
        held, amount = self.held, self.held.hold.amount
        cost = amount.nanousd if held.session.model.price else None
        self._id, self._started_at = id, started_at
        self._worst = Usage(amount.tokens - held.output_cap, held.output_cap, cost_nanousd=cost)
        if isinstance(outcome, Reply):
            return self._settle_reply(outcome)
        self._settle_error(outcome, Receipt())
        return None

    def start(self, id: str, started_at: datetime) -> None:
        """Write the pending row. The request may be sent once that is durable."""
        held, origin, journal = self.held, self.origin, self.context.journal
        worst = self._worst = held.session.bounds.worst_usage(held.input_bound, held.output_cap)
        self._id, self._started_at = id, started_at
        journal.write(
            CallStarted(
                id=self._id,
                intent_id=origin.intent_id,
                conversation=origin.conversation,
                role=origin.role,
                phase=origin.phase,
                provider=held.session.model.provider,
                model=held.session.model.name,
                input_tokens=worst.input_tokens,
                output_tokens=worst.output_tokens,
                cost_nanousd=worst.cost_nanousd,
                held_tokens=worst.input_tokens + worst.output_tokens,
                held_nanousd=worst.cost_nanousd,
                started_at=self._started_at,
                shared_by=origin.shared_by,
                batch_id=origin.batch_id,
            )
        )

    def _settle_error(self, error: ModelError, receipt: Receipt) -> None:
        message = self.context.redact(str(error))[:2000]
        request_id, raw_usage = error.request_id or receipt.request_id, error.raw_usage or receipt.raw_usage
        if error.usage:
            self._settle("error", self._take_bill(error.usage), request_id, message, raw_usage)
        elif error.billed:
            self._settle_lost(Receipt(request_id, receipt.usage, raw_usage), message)
        else:
            # No intent is to blame for its endpoint or its dialect, so such a refusal is a turn of the task alone.
            blameless = error.cause != "item" or error.kind == "transient"
            self._settle("error", self._no_usage, request_id, message, raw_usage, of_task=blameless)

    def _settle_lost(self, receipt: Receipt, message: str) -> None:
        """Charge the hold, or more if the response had already reported more."""
        held, worst, seen = self.held, self._worst, receipt.usage
        if seen and (seen.input_tokens > worst.input_tokens or seen.output_tokens > worst.output_tokens):
            self._take_bill(seen)
            worst = held.session.bounds.worst_usage(held.input_bound, held.output_cap)  # now widened to cover it
        self._settle("unknown", worst, receipt.request_id, message, receipt.raw_usage)

    @property
    def _no_usage(self) -> Usage:
        return Usage(cost_nanousd=0 if self.held.session.model.price else None)

    def _settle_reply(self, reply: Reply) -> Usage:
        """Returns the usage that was charged, which is the hold's if the reply reported none."""
        if self.origin.position is not None:
            self.held.session.replied(reply)
        if reply.usage is None:
            problem = "the reply reported no usage"
            self._settle("unknown", self._worst, reply.request_id, problem, reply.raw_usage, reply)
            return self._worst
        usage = self._take_bill(reply.usage)
        self._settle("ok", usage, reply.request_id, None, reply.raw_usage, reply)
        return usage

    def _take_bill(self, usage: Usage) -> Usage:
        """Price what was reported, and learn from it."""
        session = self.held.session
        if session.model.price and usage.cost_nanousd is None:
            usage = replace(usage, cost_nanousd=session.model.price.cost(usage, self._started_at))
        session.bounds.learn(self.held.input_bound, self.held.output_cap, usage)
        self._warn_of_overrun(usage)
        return usage

    def _warn_of_overrun(self, usage: Usage) -> None:
        worst = self._worst
        billed, held = usage.amount, worst.amount
        if billed.tokens > held.tokens or (held.nanousd and billed.nanousd > held.nanousd):
            self.context.emit(
                "warning",
                message=f"{self.held.session.model.name} billed more than was held: {usage.input_tokens} + "
                f"{usage.output_tokens} tokens against {worst.input_tokens} + {worst.output_tokens}. "
                "It is recorded in full, and later holds are wider.",
            )

    def _settle(
        self,
        status: Literal["ok", "error", "unknown"],
        usage: Usage,
        request_id: str | None,
        error: str | None,
        raw_usage: Json | None = None,
        reply: Reply | None = None,
        of_task: bool = False,
    ) -> None:
        held, origin, journal = self.held, self.origin, self.context.journal
        held.settle(usage.amount, to_be_retried=status == "error" and origin.phase == "write_back", blameless=of_task)
        settled = CallSettled(
            id=self._id,
            intent_id=None if of_task else origin.intent_id,
            status=status,
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            cache_read_tokens=usage.cache_read_tokens,
            cache_write_tokens=usage.cache_write_tokens,
            reasoning_tokens=usage.reasoning_tokens,
            cost_nanousd=usage.cost_nanousd,
            request_id=request_id or None,
            served_model=reply.served_model or None if reply else None,
            error=error,
            cache_saved_nanousd=self._saved_by_cache(usage),
            raw_usage=None if raw_usage is None else encode(raw_usage).decode(),
            ended_at=journal.now(),
        )
        journal.write(settled)
        self.context.emit(
            "call",
            intent_id=origin.intent_id,
            conversation=origin.conversation,
            position=origin.position if reply else None,
            phase=origin.phase,
            max_output_tokens=held.output_cap,
            stop=reply.stop if reply else None,
            response_id=reply.response_id if reply else None,
            seconds=(settled.ended_at - self._started_at).total_seconds(),
            **{name: getattr(settled, name) for name in _EVENT_FIELDS},
            role=origin.role,
            provider=held.session.model.provider,
            model=held.session.model.name,
        )

    def _saved_by_cache(self, usage: Usage) -> int | None:
        price, at = self.held.session.model.price, self._started_at
        if not (price and (usage.cache_read_tokens or usage.cache_write_tokens)):
            return None
        return price.cost(Usage(usage.input_tokens, usage.output_tokens), at) - price.cost(usage, at)


_EVENT_FIELDS = ("status", *Usage.__slots__, "request_id", "served_model", "error")
