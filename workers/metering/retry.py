"""The one way to call a model: held, stored, sent, settled, and retried as a new call."""

from __future__ import annotations

import random
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Literal

import trio

from budgets.amounts import Amount, Usage
from workers.messages import Reply
from workers.metering.holds import Hold, HoldPlacer
from workers.models.base import ModelError
from workers.models.wire.jsontext import encode
from workers.records import Row
from workers.stopping import StopSignal
from workers.task_context import Emit, TaskContext

Phase = Literal["normal", "write_back", "wrap_up"]
PlaceHold = Callable[[], Awaitable[Hold | None]]

ATTEMPTS = 6
ATTEMPTS_WHEN_TOLD_TO_WAIT = 12
LOST_ATTEMPTS = 3  # each of these may have been billed
LONGEST_BACKOFF = 20.0
LONGEST_RETRY_AFTER = 900.0
FAILURES_THAT_MEAN_AN_OUTAGE = 16


@dataclass(slots=True)
class ModelCaller:
    context: TaskContext
    placer: HoldPlacer
    stop_signal: StopSignal
    role: str
    emit: Emit
    cache_history: bool = True
    lost: int = 0  # requests that may have been billed and brought no reply
    discarded_text: str = ""  # of a cut reply that was tried again, in case nothing better comes

    async def ask(self, phase: Phase, place_hold: PlaceHold, lost_limit: int = LOST_ATTEMPTS) -> Reply | None:
        """Add one reply to the conversation. None if `fund` places no hold, or the brake halts.

        Nothing is awaited after the reply has come, so what the caller then writes commits with the settled row.
        """
        session, lost_before, replies_before = self.placer.session, self.lost, self.placer.session.replies
        failures = cut_at = 0
        while not self.stop_signal.halted and (hold := await place_hold()) and not self.stop_signal.halted:
            try:
                reply, usage = await self._attempt(phase, hold)
            except ModelError as error:
                failures += 1
                if error.kind == "overflow" and failures < ATTEMPTS_WHEN_TOLD_TO_WAIT:
                    known, added = self.placer.conversation.known_and_added()
                    session.overflowed(hold.input_bound, known + added // 3, hold.output_cap)
                elif error.unbind and self.placer.conversation.unbind():
                    pass
                elif _worth_retrying(error, failures) and self.lost - lost_before < lost_limit:
                    with self.stop_signal.until_halted():
                        await trio.sleep(_backoff(failures, error.retry_after))
                else:
                    raise self._given_up(error, others_got_through=session.replies > replies_before) from None
                continue
            if reply.stop == "cut" and phase == "normal" and hold.output_cap > cut_at and self._can_raise_cap(hold):
                cut_at = hold.output_cap
                self.discarded_text = reply.message.text or self.discarded_text
                continue
            if phase == "normal":
                self.discarded_text = ""
            self.placer.conversation.add_reply(reply, usage.input_tokens, usage.output_tokens)
            return reply
        return None

    def _can_raise_cap(self, hold: Hold) -> bool:
        """Whether the cap that cut this reply was a lowered one, and twice as much can be had at once."""
        placer = self.placer
        larger = min(2 * hold.output_cap, placer.session.output_room(hold.input_bound))
        if larger <= hold.output_cap:
            return False
        needed = placer.quote(larger) + hold.write_back_hold + placer.session.bounds.worst(larger - hold.output_cap, 0)
        if not placer.meter.eventual_room.covers(needed):
            return False
        placer.least_output = larger
        return True

    def _given_up(self, error: ModelError, others_got_through: bool) -> ModelError:
        session = self.placer.session
        session.failures_in_a_row += 1
        down = error.kind == "unreachable" and not others_got_through
        if down or session.failures_in_a_row >= FAILURES_THAT_MEAN_AN_OUTAGE:
            error.kind = "fatal"
        return error

    async def _attempt(self, phase: Phase, hold: Hold) -> tuple[Reply, Usage]:
        placer, journal = self.placer, self.context.journal
        session, conversation = placer.session, placer.conversation
        worst = session.bounds.worst_usage(hold.input_bound, hold.output_cap)
        unbilled = Usage(cost_nanousd=0 if session.model.price else None)
        id, started_at = journal.new_id(), journal.now()
        journal.insert("llm_usage", self._pending_row(id, phase, worst, started_at))

        status, usage, details = "error", unbilled, {"error": "never sent"}
        keep = hold.write_back_hold
        try:
            await journal.flush()
            status, usage, details = "unknown", worst, {"error": "cancelled before the reply came"}
            sent = trio.current_time()
            reply = await session.client.send(conversation.request(hold.output_cap, self.cache_history))
            self.context.latency.add(trio.current_time() - sent)
            details = {"request_id": reply.request_id or "", "served_model": reply.served_model or ""}
            details["stop"] = reply.stop
            if reply.usage is None:
                details["error"] = "the reply reported no usage"
            else:
                status, usage = "ok", self._priced(reply.usage, started_at)
                details["raw_usage"] = encode(reply.raw_usage).decode()
                self._learn(hold, usage, worst)
            reported = reply.usage or Usage()
            session.replied(reported.input_tokens, reported.output_tokens)
            return reply, usage
        except ModelError as error:
            details = {"error": self.context.redact(str(error))[:2000], "request_id": error.request_id or ""}
            if error.billed:
                self.lost += 1
            else:
                status, usage = "error", unbilled
                if phase == "write_back":
                    keep = placer.meter.held - Amount(turns=1)  # what was paid in advance outlives an unbilled error
            raise
        finally:
            placer.meter.settle(usage.amount, keep)
            self._store_outcome(id, phase, hold, status, usage, details, started_at)
            self.context.queue.serve()

    def _priced(self, usage: Usage, at: datetime) -> Usage:
        price = self.placer.session.model.price
        if price is None or usage.cost_nanousd is not None:
            return usage
        return replace(usage, cost_nanousd=price.cost(usage, at))

    def _learn(self, hold: Hold, usage: Usage, worst: Usage) -> None:
        self.placer.conversation.preamble.was_within(usage.input_tokens)
        self.placer.session.bounds.learn(hold.input_bound, hold.output_cap, usage)
        billed, held = usage.amount, worst.amount
        if billed.tokens > held.tokens or (held.nanousd and billed.nanousd > held.nanousd):
            self.emit(
                "warning",
                message=f"{self.placer.session.model.name} billed more than was held: {usage.input_tokens} + "
                f"{usage.output_tokens} tokens against {worst.input_tokens} + {worst.output_tokens}. "
                "It is recorded in full, and later holds are wider.",
            )

    def _pending_row(self, id: str, phase: Phase, worst: Usage, at: datetime) -> Row:
        model, conversation = self.placer.session.model, self.placer.conversation
        return {
            "id": id,
            "intent_id": conversation.intent_id,
            "conversation": conversation.id,
            "role": self.role,
            "phase": phase,
            "provider": model.provider,
            "model": model.name,
            "status": "pending",
            "input_tokens": worst.input_tokens,
            "output_tokens": worst.output_tokens,
            "cost_nanousd": worst.cost_nanousd,
            "held_tokens": worst.input_tokens + worst.output_tokens,
            "held_nanousd": worst.cost_nanousd,
            "started_at": at,
        }

    def _store_outcome(
        self,
        id: str,
        phase: Phase,
        hold: Hold,
        status: str,
        usage: Usage,
        details: dict[str, str],
        started_at: datetime,
    ) -> None:
        journal, price = self.context.journal, self.placer.session.model.price
        saved = None
        if price and (usage.cache_read_tokens or usage.cache_write_tokens):
            plain = Usage(usage.input_tokens, usage.output_tokens)
            saved = price.cost(plain, started_at) - price.cost(usage, started_at)
        outcome: Row = {
            "status": status,
            "input_tokens": usage.input_tokens,
            "output_tokens": usage.output_tokens,
            "cache_read_tokens": usage.cache_read_tokens,
            "cache_write_tokens": usage.cache_write_tokens,
            "reasoning_tokens": usage.reasoning_tokens,
            "cost_nanousd": usage.cost_nanousd,
        }
        outcome |= {name: details.get(name) or None for name in ("request_id", "served_model", "error")}
        stored = {"cache_saved_nanousd": saved, "raw_usage": details.get("raw_usage"), "ended_at": journal.now()}
        journal.update("llm_usage", {"id": id}, outcome | stored)
        conversation, stop = self.placer.conversation, details.get("stop")
        self.emit(
            "call",
            intent_id=conversation.intent_id,
            conversation=conversation.id,
            position=len(conversation.entries) if stop else None,
            phase=phase,
            max_output_tokens=hold.output_cap,
            stop=stop,
            seconds=(journal.now() - started_at).total_seconds(),
            **outcome,
        )


def _worth_retrying(error: ModelError, failures: int) -> bool:
    if error.kind not in ("transient", "unreachable"):
        return False
    if error.retry_after is None:
        return failures < ATTEMPTS
    return failures < ATTEMPTS_WHEN_TOLD_TO_WAIT and error.retry_after <= LONGEST_RETRY_AFTER


def _backoff(failures: int, retry_after: float | None) -> float:
    """Never sooner than the provider asked, and jittered so that workers do not all come back at once."""
    step = min(0.5 * 2.0 ** (failures - 1), LONGEST_BACKOFF)
    return step * random.uniform(0.5, 1) if retry_after is None else retry_after + step * random.uniform(0, 0.5)
