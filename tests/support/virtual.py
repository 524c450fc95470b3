"""Runs a task in this process on virtual time, with no HTTP between it and the scripted provider.

run = VirtualRun(tmp_path, Provider(survey.model), survey, budget={"task": {"usd": 1}})
assert run.start().status == "completed"
"""

import itertools
import random
import sqlite3
from contextlib import asynccontextmanager, closing
from datetime import datetime, timedelta
from unittest import mock

import trio
import trio.testing

from budgets import Budget, Usage
from orchestrator.lifecycle.resume import resume_task
from orchestrator.lifecycle.start import start_task
from orchestrator.options import Options
from tests.support.billing import prefixes
from tests.support.provider import Request
from workers.models.base import ModelError
from workers.models.messages import Message, Reply, ToolCall

DEADLOCK_SECONDS = 100_000


class DirectClient:
    """A model client that hands each request straight to a provider, and takes a second over it."""

    def __init__(self, provider):
        self.provider = provider

    async def count(self, request):
        await trio.sleep(0.1)
        return prefixes(Request.of(request))[-1][1] if self.provider.counting else None

    async def send(self, request):
        entry, latency = self.provider.answer(Request.of(request)), self.provider.latency or 1
        entry.at = trio.current_time()
        await trio.sleep(latency(entry.request) if callable(latency) else latency)
        if not entry.delivered:
            raise ModelError(f"fault {entry.fault}", kind="rejected", billed=entry.charge.tokens > 0)
        reply, charge = entry.reply, entry.charge
        message = Message("assistant", reply.text, tuple(ToolCall(c.id, c.name, c.arguments) for c in reply.calls))
        return Reply(message, "cut" if reply.cut else "done", Usage(*charge), {}, entry.id)


class VirtualRun:
    """`keys` are top-level keys of the task file. With a `workload`, its files and intents are the task's."""

    def __init__(self, folder, provider, workload=None, *, settings=None, **keys):
        self.provider, self.events, self.result = provider, [], None
        self.database, self.workspace = folder / "runs.db", folder / "workspace"
        self.workspace.mkdir(parents=True, exist_ok=True)
        model = {"provider": "openai", "name": "scripted", "base_url": "http://127.0.0.1/v1"}
        model |= {"context_window": provider.window, "price": provider.price} | (settings or {})
        self.task = {"goal": "Follow the script.", "workspace": str(self.workspace), "model": model}
        if workload:
            workload.write(self.workspace)
            self.task |= {"goal": workload.goal, "intents": workload.descriptions, "workers": {"tools": ["read_file"]}}
        self.task |= keys | {"workers": self.task.get("workers", {}) | keys.get("workers", {})}
        self._elapsed, self._ticks = 0.0, itertools.count()

    def start(self, **options):
        return self._run(lambda: start_task(self.task, self._options(options)))

    def resume(self, added=Budget(), retry_failed=False):  # noqa: B008
        task_id = self.result.task_id
        return self._run(lambda: resume_task(task_id, added, self._options({}), env={}, retry_failed=retry_failed))

    def sql(self, query):
        with closing(sqlite3.connect(self.database)) as connection:
            return connection.execute(query).fetchall()

    def _run(self, job):
        async def within_reason():
            with trio.fail_after(DEADLOCK_SECONDS):
                self.result = await job()
            self._elapsed += trio.current_time()

        # Trio shuffles the tasks that wake together, and has no public way to seed that.
        with mock.patch.multiple(trio._core._run, _r=random.Random(0), _ALLOW_DETERMINISTIC_SCHEDULING=True):
            trio.run(within_reason, clock=trio.testing.MockClock(autojump_threshold=0))
        return self.result

    def _options(self, options):
        @asynccontextmanager
        async def connect(*_):
            yield DirectClient(self.provider)

        def now():
            passed = timedelta(seconds=self._elapsed + trio.current_time(), microseconds=next(self._ticks))
            return datetime(2030, 1, 1) + passed

        url, on_event = f"sqlite:///{self.database}", self.events.append
        return Options(database=url, connect=connect, now=now, inline_storage=True, on_event=on_event, **options)
