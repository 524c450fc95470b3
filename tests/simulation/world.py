"""Runs a case through the real product on virtual time. Only the network, the clock and death are simulated."""

import random
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from unittest.mock import patch

import trio
import trio.testing

from budgets import Budget
from budgets.errors import ConfigError
from orchestrator.lifecycle.resume import resume_task
from orchestrator.lifecycle.start import start_task
from orchestrator.options import Options
from orchestrator.pools.definitions import set_pool
from orchestrator.pools.leases import Lease
from orchestrator.store.database import open_database
from orchestrator.store.journal import SqlJournal
from orchestrator.store.tasks import set_stop_request
from tests.simulation import outside_agent
from tests.simulation.cases import FAULTS
from tests.simulation.endpoint import Bucket, Endpoint
from tests.support.billing import PRICE
from tests.support.provider import Provider, say
from tests.support.survey import Survey, codes_in, file_name
from workers.gateway.worker import AgentWorker
from workers.runtime.nurseries import background

DEADLOCK_SECONDS = 3000  # of virtual time; the slowest sound case takes a fraction of it
START = datetime(2030, 1, 1, 12)
TOP_UP = {"tokens": 60_000, "turns": 20, "usd": 0.4, "seconds": 10}


@dataclass
class Process:
    """One task, over all its lives."""

    endpoints: list  # the model, and any fallback
    caps: dict
    task_id: str | None = None
    result: object = None  # None if it was refused
    top_ups: int = 0
    deaths: int = 0
    lives_began: list = field(default_factory=lambda: [0])  # at these places on the first model's bill
    stopped_at: datetime | None = None
    gave_up: bool = False  # on its provider, and was then resumed
    commits_to_live: float = float("inf")
    life: trio.CancelScope = field(default_factory=trio.CancelScope)

    @property
    def dead(self):
        return self.life.cancel_called


async def resume(process, added, options):
    process.lives_began.append(len(process.endpoints[0].bill))
    return await resume_task(process.task_id, added, options, env={})


@contextmanager
def _without_programs():
    with patch.object(AgentWorker, "_run_program", outside_agent.run_program):
        yield


class World:
    def __init__(self, case, workspace, database):
        self.case, self.url = case, f"sqlite:///{database}"
        self.workspace = workspace / ("large" if case.large_documents else "small")
        self.survey = Survey(case.intents * case.documents_each, case.documents_each)
        self.rng = random.Random(case.seed)
        self.processes = [Process(self._endpoints(case.seed + n), dict(case.caps)) for n in range(case.tasks)]

    def _endpoints(self, seed):
        case, second = self.case, self.case.fallback
        faults = dict.fromkeys(FAULTS, case.fault_rate / len(FAULTS))
        provider = Provider(self._model, faults=faults, window=case.window, seed=seed, counting=case.counting)
        limit = case.rate and Bucket(*case.rate, headers=seed % 3 == 0, retry_after=seed % 2 == 0)
        endpoints = [Endpoint(provider, "first", case.latency, case.outages, limit, rng=self.rng)]
        if second:
            price = {kind: round(rate * second.price_factor, 3) for kind, rate in PRICE.items()}
            provider = replace(provider, faults=faults, window=second.window, counting=second.counting, price=price)
            endpoints.append(Endpoint(provider, "second", case.latency, second.outages, denser=0.3, rng=self.rng))
        return endpoints

    def run(self):
        with open_database(self.url) as db:
            for level, tokens in reversed(list(enumerate(self.case.pools))):
                above = f"pool{level + 1}" if level + 1 < len(self.case.pools) else None
                set_pool(db, f"pool{level}", tokens=tokens, parent=above)
        random.seed(self.case.seed)  # for the product's jitter
        # Trio shuffles the tasks that wake together, and has no public way to seed that.
        order = patch.multiple(trio._core._run, _r=random.Random(self.case.seed), _ALLOW_DETERMINISTIC_SCHEDULING=True)
        with self._mortal(), _without_programs(), order:
            trio.run(self._run_all, clock=trio.testing.MockClock(autojump_threshold=0))

    def _model(self, request):
        reply = (self.survey.note_taking_model if self.case.takes_notes else self.survey.model)(request)
        if "record_fact" not in request.tools and request.told("[Budget reached]") and self.case.large_documents:
            # An outside agent's model may call a tool all the same, but only a small result is then kept whole.
            reply = say(" ".join(sorted(codes_in(request.text))) or "Nothing.")
        words = self.rng.randint(0, self.case.padding) if self.rng.random() < 0.5 else 0
        reasoning = self.rng.randint(0, self.case.reasoning)
        return replace(reply, text=reply.text + " and so on" * (words // 3), reasoning_tokens=reasoning)

    async def _run_all(self):
        self._epoch = trio.current_time()
        with trio.fail_after(DEADLOCK_SECONDS):
            async with trio.open_nursery() as nursery:
                for number, process in enumerate(self.processes):
                    nursery.start_soon(self._live, process, self.case.crashes if number == 0 else ())

    async def _live(self, process, crashes):
        await trio.sleep(self.rng.uniform(0, 3 * self.case.latency))
        options = self._options(process)
        for process.commits_to_live in (*crashes, float("inf")):
            with trio.CancelScope() as process.life:
                try:
                    if process.task_id is None:
                        process.result = await self._start(process, options)
                    else:
                        process.result = await resume(process, Budget(), options)
                except ConfigError:
                    process.result = None
            if not process.dead:
                break
            process.deaths += 1
            await trio.sleep(self.rng.uniform(0, 1))
        process.commits_to_live = float("inf")
        await self._resume_when_well(process, options)
        if self.case.top_up and process.caps and process.result and process.result.status == "wrapped_up":
            await self._top_up(process, options)
            await self._resume_when_well(process, options)

    async def _start(self, process, options):
        async def stop_later():
            await trio.sleep(self.case.stop_after)
            if process.task_id:
                process.stopped_at = options.now()
                with open_database(self.url) as db:
                    set_stop_request(db, process.task_id, process.stopped_at)

        async with background() as beside:
            if self.case.stop_after:
                beside.start_soon(stop_later)
            return await start_task(self._task(process), options)

    async def _resume_when_well(self, process, options):
        result = process.result
        in_last_round = result and result.status == "failed" and "round failed" in result.error
        if not (in_last_round or (result and result.stop_reason == "provider_error")):
            return
        process.gave_up = True
        for endpoint in process.endpoints:
            endpoint.recover()
        with suppress(ConfigError):
            process.result = await resume(process, Budget(), options)

    async def _top_up(self, process, options):
        added = {name: TOP_UP[name] for name in process.caps}
        try:
            process.result = await resume(process, Budget(**added), options)
        except ConfigError:
            return
        process.top_ups += 1
        process.caps = {name: cap + added[name] for name, cap in process.caps.items()}

    def _task(self, process):
        case = self.case
        first, *others = (endpoint.settings(max_output_tokens=case.output_cap) for endpoint in process.endpoints)
        model = first | {"fallback": others, "patience": case.patience}
        model |= {"rate_limit": {"requests": case.stated_rate}} if case.stated_rate else {}
        work = {"agent": {"command": ["true"]}} if case.outside_agent else {"tools": ["read_file"]}
        budget = {"task": case.caps, "intent": case.intent_caps, "pool": "pool0" if case.pools else None}
        return {
            "goal": self.survey.goal,
            "workspace": str(self.workspace),
            "model": model,
            "sandbox": "none",
            "workers": {"concurrency": case.concurrency, **work},
            "budget": budget | ({"estimate": {"tokens": 500, "turns": 1, "usd": 0.001}} if case.hopeful else {}),
            "intents": self._intents() if case.seeded else [],
        }

    def _intents(self):
        each, intents = self.case.documents_each, [{"description": text} for text in self.survey.descriptions]
        for number, intent in enumerate(intents if self.case.attached else ()):
            intent["files"] = [file_name(number * each + n) for n in range(each)]
        return intents

    def _options(self, process):
        @asynccontextmanager
        async def connect(model, env, notify):
            yield next(endpoint for endpoint in process.endpoints if endpoint.name == model.name)

        def started(event):
            if event["kind"] == "task_started":
                process.task_id = event["task_id"]

        ticks = iter(range(10**9))  # as on a real clock, no two readings are the same

        def now():
            return START + timedelta(seconds=trio.current_time() - self._epoch, microseconds=next(ticks))

        return Options(database=self.url, connect=connect, now=now, inline_storage=True, on_event=started)

    @contextmanager
    def _mortal(self):
        """A dead process writes nothing more: not its last batch, and none of its tidying up."""
        commit, close = SqlJournal._commit, Lease.close

        def owner(task_id):
            return next((process for process in self.processes if process.task_id == task_id), None)

        def commit_or_die(journal, batch):
            process = owner(journal.task_id)
            process.commits_to_live -= 1
            if not process.dead and (process.commits_to_live > 0 or self.rng.random() < 0.5):
                commit(journal, batch)
            if process.commits_to_live <= 0:
                process.life.cancel()

        def close_if_alive(lease):
            if not ((process := owner(lease.task_id)) and process.dead):
                close(lease)

        with patch.object(SqlJournal, "_commit", commit_or_die), patch.object(Lease, "close", close_if_alive):
            yield
