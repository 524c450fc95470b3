"""One attempt at an intent, in a worker process: the same Worker as in a local run, under a lease of its own."""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable
from dataclasses import asdict, replace

import trio

from budgets.amounts import NOTHING
from budgets.ledger import Ledger
from orchestrator.events import Events
from orchestrator.fleet.messages import REPORT_SECONDS, Report, ReportKind, Ticket
from orchestrator.fleet.rows import Claim
from orchestrator.fleet.task_resources import TaskResources
from orchestrator.pools.lease_keeper import LeaseKeeper
from orchestrator.pools.leases import Lease
from orchestrator.runner.local_runner import LocalRunner
from orchestrator.store.database import Database
from orchestrator.store.journal import SqlJournal
from workers.models.base import ModelError
from workers.models.messages import Json
from workers.runtime.assignment import Assignment, Outcome
from workers.runtime.nurseries import background
from workers.runtime.records import StorageError
from workers.runtime.stopping import Halt, IntentStop, StopSignal

MOST_LOSSES = 5  # an intent that kills its workers must not go through them all


class IntentAttempt:
    """One worker process's try at an intent, from its claim until it ends or hands the work back."""

    def __init__(
        self,
        db: Database,
        resources: TaskResources,
        ticket: Ticket,
        claim: Claim,
        journal: SqlJournal,
        stop_signal: StopSignal,
    ) -> None:
        self._resources, self._ticket, self._claim = resources, ticket, claim
        self._journal, self._stop_signal = journal, stop_signal
        compiled, role = resources.compiled, claim.terms.role
        # The reserve is in the coordinator's lease, and all that others spend is outside this one.
        ledger = Ledger(compiled.budgets.task, reserve=NOTHING)
        self.meter = ledger.start_intent(claim.terms.budget, role, claim.spent)
        events = Events(ticket.task_id, self._relay, journal.now)
        one_role = replace(compiled, plans={role: compiled.plans[role]})
        self._local_runner = LocalRunner(one_role, resources.sessions, ledger, journal, events, resources.options)
        self._keeper: LeaseKeeper | None = None
        if resources.pool or ledger.capped:
            lease = Lease(db, claim.lease_id, ticket.task_id, resources.pool, shares_task=True)
            self._keeper = LeaseKeeper(
                lease, ledger, self._local_runner.context.queue, journal, resources.task_row_lock
            )

    async def run(self, limit: trio.CancelScope) -> Outcome | None:
        """Return the outcome, or None after a hand-back. `limit` cuts off a call in flight. Raises StorageError."""
        context, outcome = self._local_runner.context, Outcome("halted")
        self._report("alive")
        try:
            with limit:
                outcome = await self._work()
        except StorageError:
            raise
        except ModelError as error:
            self._report("fatal", {"reason": context.redact(str(error))})
            await self._journal.flush()
            return outcome
        except Exception as error:
            outcome = Outcome("failed", IntentStop.ERROR, context.redact(f"{type(error).__name__}: {error}"))
        key = {"conversation": self._ticket.conversation}
        if outcome.status == "halted" and self._stop_signal.reason == Halt.HANDED_BACK:
            self._journal.update("assignments", key, {"lease_id": None})
            await self._journal.flush()
            if self._keeper:
                await self._keeper.park()
            return None
        if outcome.status != "halted":
            self._journal.update("assignments", key, {"outcome": json.dumps(asdict(outcome))})
        self._report("ended")
        await self._journal.flush()
        return outcome

    async def _work(self) -> Outcome:
        if self._claim.losses >= MOST_LOSSES:
            return Outcome(
                "failed", IntentStop.ERROR, f"{MOST_LOSSES} workers in a row died or were cut off while running it."
            )
        role, bounds = self._claim.terms.role, self._resources.preamble_bounds
        preamble = self._local_runner.agents[role].usual_preamble
        preamble.was_within(bounds.get(role, 0))
        try:
            async with background() as beside:
                beside.start_soon(self._keep_reporting)
                work = await self._prepare()
                if self._keeper:
                    beside.start_soon(self._keeper.keep_up)
                return await work()
        except BaseExceptionGroup as group:  # a fence is felt by the work and its lease keeper at once
            raise next((error for error in group.exceptions if isinstance(error, StorageError)), group) from None
        finally:
            bounds[role] = min(preamble.bound, bounds.get(role, preamble.bound))

    async def _prepare(self) -> Callable[[], Awaitable[Outcome]]:
        ticket, claim, terms, meter = self._ticket, self._claim, self._claim.terms, self.meter
        waited = (self._journal.now() - claim.first_claimed_at).total_seconds()
        assignment = Assignment(
            ticket.intent_id,
            ticket.conversation,
            terms.role,
            terms.description,
            terms.background,
            terms.output_schema,
            None if terms.seconds is None else max(terms.seconds - max(waited, 0), 0),
            claim.history.messages,
            claim.history.lost_calls,
            terms.files,
            terms.noted_files,
            claim.history.side_messages,
            check=terms.check,
        )
        work = self._local_runner.prepare(
            assignment, meter, self._stop_signal, lambda note: self._report("note", asdict(note))
        )
        self._local_runner.context.queue.join()
        if self._keeper:
            # A resumed worker has taken back its write-back from a ledger that knows no lease yet. Draw that first.
            prepayments = {hold: hold.amount for hold in meter.prepayments}
            meter.release_all()
            await self._keeper.refresh(sum(prepayments.values(), NOTHING))
            for hold, amount in prepayments.items():
                meter.prepay(hold, amount)
        return work

    async def _keep_reporting(self) -> None:
        while True:
            await trio.sleep(REPORT_SECONDS)
            self._report("alive")
            await self._journal.flush()

    def _relay(self, event: Json) -> None:
        self._report("event", {name: value for name, value in event.items() if name not in ("task_id", "at")})

    def _report(self, kind: ReportKind, data: Json | None = None) -> None:
        report = Report(
            kind, data or {}, self.meter.spent, self.meter.held, self._local_runner.context.queue.largest_hold
        )
        row = {"id": self._journal.new_id(), "conversation": self._ticket.conversation, "data": report.to_json()}
        self._journal.insert("reports", row)
