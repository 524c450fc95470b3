"""Runs intents on other machines. Their spend, notes and events are brought in as if they ran here."""

from __future__ import annotations

import math
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import trio

from budgets.amounts import NOTHING, Amount
from budgets.ledger import Meter
from orchestrator.fleet import rows
from orchestrator.fleet.messages import LOST_AFTER_SECONDS, Report, Terms, Ticket, Verdict
from orchestrator.fleet.temporal import Temporal, TemporalDown, Withdrawn
from orchestrator.pools.lease_keeper import LeaseKeeper
from orchestrator.store.database import Database
from orchestrator.store.journal import SqlJournal
from workers.metering.task_context import TaskContext
from workers.models.base import ModelError
from workers.runtime.assignment import Assignment, Outcome
from workers.runtime.nurseries import background
from workers.runtime.records import Note, StorageError
from workers.runtime.stopping import TASK_REASONS, IntentStop, StopSignal

POLL_SECONDS = 0.1
RELAY_SECONDS = 0.4  # for an order to reach a worker, and its last notes to be stored
RETRY_SECONDS = 1.0
WAITING_SECONDS = 4.0  # with work on offer and nobody at it, the run says so
REFUSALS = 6  # of one offer in a row, while no worker is at work, stop the task
TIDYING_SECONDS = 0.5


@dataclass(eq=False)
class _Offer:
    """An intent that has been offered to the fleet, as its coordinator sees it."""

    ticket: Ticket
    terms: Terms
    meter: Meter
    stop_signal: StopSignal
    on_note: Callable[[Note], None]
    begun: bool  # it has stored messages, or a worker has claimed it
    made_at: float = field(default_factory=trio.current_time)
    heard_at: float = float("-inf")
    refusal: str = ""
    outcome: Outcome | None = None
    error: ModelError | StorageError | None = None
    over: trio.Event = field(default_factory=trio.Event)

    @property
    def attended(self) -> bool:
        return trio.current_time() - self.heard_at < LOST_AFTER_SECONDS

    def fail(self, error: ModelError | StorageError) -> None:
        self.error = self.error or error
        self.over.set()


class FleetRunner:
    """The Runner that offers intents to a fleet, and follows them through its workers' reports."""

    def __init__(
        self,
        temporal: Temporal,
        db: Database,
        owner: str,
        pool: str | None,
        journal: SqlJournal,
        context: TaskContext,
        keeper: LeaseKeeper,
    ) -> None:
        self._temporal, self._db, self._owner, self._pool = temporal, db, owner, pool
        self._journal, self._context, self._keeper = journal, context, keeper
        self._offers: dict[str, _Offer] = {}  # by conversation
        self._ended_before: dict[str, Outcome] = {}
        self._ending: list[_Offer] = []
        self._unfinished: list[Ticket] = []  # whose workflows may still wait for a worker
        self._read: list[str] = []
        self._one_exchange = trio.Lock()
        self._warned: set[str] = set()
        self._heard_at = float("-inf")

    def prepare(
        self, assignment: Assignment, meter: Meter, stop_signal: StopSignal, on_note: Callable[[Note], None]
    ) -> Callable[[], Awaitable[Outcome]]:
        given = assignment.role, assignment.description, assignment.background, assignment.output_schema
        terms = Terms(*given, assignment.seconds, meter.budget, meter.spent, assignment.files, assignment.noted_files)
        terms = replace(terms, check=assignment.check)
        ticket = Ticket(self._journal.task_id, assignment.intent_id, assignment.conversation, self._owner)
        offer = _Offer(ticket, terms, meter, stop_signal, on_note, begun=bool(assignment.history))
        self._offers[ticket.conversation] = offer
        self._keeper.remote += 1
        if self._keeper.remote == 1:
            self._keeper.draw_soon()  # which gives back what was drawn ahead for the planner
        return partial(self._run, offer)

    @asynccontextmanager
    async def listening(self) -> AsyncIterator[Self]:
        """Lead the fleet, and read its workers' reports, for as long as the block lasts."""
        await self._journal.flush()  # a top-up's caps
        await self._keeper.lead()
        self._ended_before = await self._journal.run(rows.stored_outcomes, self._db, self._journal.task_id)
        async with background() as nursery:
            nursery.start_soon(self._listen)
            yield self
            await self._tidy_up()

    async def _listen(self) -> None:
        while True:
            await trio.sleep(POLL_SECONDS)
            try:
                if self._offers:
                    async with self._one_exchange:
                        await self._take_reports()
                    self._look_for_silence()
            except StorageError as error:
                for offer in self._offers.values():
                    offer.fail(error)

    async def _tidy_up(self) -> None:
        with suppress(StorageError):
            if self._read and not self._journal.failure:
                await self._take_reports()
        with trio.move_on_after(TIDYING_SECONDS):
            async with trio.open_nursery() as nursery:
                for ticket in self._unfinished:
                    nursery.start_soon(self._temporal.withdraw, ticket)

    async def _run(self, offer: _Offer) -> Outcome:
        try:
            if offer.ticket.conversation not in self._ended_before:
                await self._store(offer)
                async with background() as beside:
                    beside.start_soon(self._keep_offering, offer)
                    beside.start_soon(self._relay_stop_signal, offer)
                    await offer.over.wait()
        finally:
            with trio.CancelScope(shield=True):
                await self._take_back(offer)
        if offer.outcome is None and offer.error:
            raise offer.error
        unstarted = not (offer.begun or offer.stop_signal.halted) and offer.stop_signal.wound_down in TASK_REASONS
        return offer.outcome or (Outcome("unstarted", offer.stop_signal.wound_down) if unstarted else Outcome("halted"))

    async def _store(self, offer: _Offer) -> None:
        """Store the offer. A resumed conversation has its row already, and only its terms are renewed."""
        key = {"conversation": offer.ticket.conversation}
        self._journal.insert("assignments", key | {"intent_id": offer.ticket.intent_id})
        afresh = dict.fromkeys((*rows.Order._fields, "lease_id", "claimed_at")) | {"losses": 0}
        self._journal.update("assignments", key, afresh | {"terms": offer.terms.to_json()})
        await self._journal.flush()

    async def _relay_stop_signal(self, offer: _Offer) -> None:
        stop_signal, key = offer.stop_signal, {"conversation": offer.ticket.conversation}
        for until in (stop_signal.until_stopped, stop_signal.until_halted):
            with until():
                await trio.sleep_forever()
            # The worker cuts itself off just before the scheduler would, and so can still hand in what it has read.
            left = max(trio.current_effective_deadline() - trio.current_time(), 0)
            grace = max(left - RELAY_SECONDS, left * 0.75) if left < math.inf else None
            self._journal.update(
                "assignments", key, rows.Order(stop_signal.reason, stop_signal.halted, grace)._asdict()
            )

    async def _keep_offering(self, offer: _Offer) -> None:
        """Offer the work again after an outage of Temporal or a worker's refusal. Temporal retries all else."""
        refusals = 0
        while True:
            heard_at = self._heard_at
            try:
                await self._temporal.offer(offer.ticket)
                await trio.sleep(RETRY_SECONDS)  # by which time a short intent needs no second request
                verdict, worker = await self._temporal.verdict(offer.ticket)
            except TemporalDown as error:
                self._warn_once("down", f"{error}. Intents that have started go on, and the others wait for it.")
                await trio.sleep(RETRY_SECONDS)
                continue
            except Withdrawn:
                offer.outcome = Outcome("failed", IntentStop.ERROR, "Its workflow was terminated in Temporal.")
                return offer.over.set()
            if verdict not in ("ended", "not_on_offer"):
                refusal = self._refused(offer, verdict, worker)
                self._warn_once(worker, str(refusal))
                refusals = refusals + 1 if self._heard_at == heard_at else 0
                if refusals >= REFUSALS:
                    return offer.fail(refusal)

    def _refused(self, offer: _Offer, verdict: Verdict, worker: str) -> ModelError | StorageError:
        if verdict == "unfit":
            return ModelError(f"Worker {worker} cannot serve the task: {offer.refusal}", kind="fatal", billed=False)
        if verdict == "no_database":
            return StorageError(f"Worker {worker} cannot use its database. Its own output says why.")
        return StorageError(
            f"Worker {worker} is on another database than this run's, {self._db.label}. Start it with the same "
            "--database, or give each database's fleet a TEMPORAL_NAMESPACE of its own."
        )

    def _look_for_silence(self) -> None:
        offers, now = self._offers.values(), trio.current_time()
        for offer in offers:
            if not offer.attended and (offer.stop_signal.halted or (offer.stop_signal.reason and not offer.begun)):
                offer.over.set()  # there is nobody to stop, and nothing to write back
        if any(offer.attended for offer in offers):
            self._warned -= {"waiting", "down"}
        elif any(now - offer.made_at > WAITING_SECONDS for offer in offers) and now - self._heard_at > WAITING_SECONDS:
            command = f"orchestrate worker --temporal {self._temporal.address}"
            self._warn_once("waiting", f"Waiting for a worker. Start one with `{command}`, on the same database.")

    def _warn_once(self, subject: str, message: str) -> None:
        if subject not in self._warned:
            self._warned.add(subject)
            self._context.emit("warning", message=message)

    async def _take_back(self, offer: _Offer) -> None:
        """Fence the offer's worker, if it still has one, and settle to its rows. Those that end together share this."""
        self._ending.append(offer)
        try:
            async with self._one_exchange:
                ending, self._ending = self._ending, []
                if ending:
                    await self._settle(ending)
        finally:
            del self._offers[offer.ticket.conversation]
            self._keeper.remote -= 1
            offer.meter.held_elsewhere = NOTHING

    async def _settle(self, ending: list[_Offer]) -> None:
        try:
            if self._journal.failure:  # the database has had its two minutes already
                raise StorageError(str(self._journal.failure))
            if not all(offer.begun for offer in ending):
                await self._journal.flush()  # or an offer could be stored after it was taken back
            ended = await self._journal.run(rows.take_back, self._db, [offer.ticket for offer in ending], self._pool)
            await self._take_reports()
        except StorageError as error:
            for offer in ending:
                offer.fail(error)
            return
        for offer in ending:
            cost, outcome = ended[offer.ticket]
            self._count(offer, offer.terms.spent + cost)
            offer.outcome = outcome or offer.outcome
            if outcome is None:
                self._unfinished.append(offer.ticket)

    async def _take_reports(self) -> None:
        found = await self._journal.run(rows.next_reports, self._db, self._journal.task_id, self._read)
        self._read = [id for id, _, _ in found]
        for _, conversation, report in found:
            if offer := self._offers.get(conversation):
                self._take(offer, report)

    def _take(self, offer: _Offer, report: Report) -> None:
        context, data = self._context, report.data
        if report.kind == "refusal":
            offer.refusal = data["reason"]
            return
        offer.begun, offer.heard_at = True, trio.current_time()
        self._heard_at = offer.heard_at
        self._count(offer, report.spent.at_least(offer.meter.spent))
        offer.meter.held_elsewhere = report.held
        context.queue.largest_hold = context.queue.largest_hold.at_least(report.largest_hold)
        if report.kind == "note":
            offer.on_note(Note(**data))
            if context.ledger.reserve != context.ledger.wanted_reserve:
                self._keeper.draw_soon()
        elif report.kind == "event":
            if data["kind"] == "call" and data["status"] == "ok":
                # The time reserve must allow for the distance too.
                context.latency.add(data["seconds"] + RELAY_SECONDS, data["output_tokens"])
            context.emit(data.pop("kind"), **data)
        elif report.kind == "fatal":
            offer.fail(ModelError(data["reason"], kind="fatal", billed=False))
        elif report.kind == "ended":
            offer.over.set()

    def _count(self, offer: _Offer, total: Amount) -> None:
        self._keeper.spent_elsewhere(offer.meter, total - offer.meter.spent)
