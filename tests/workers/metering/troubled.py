"""Runs a survey on virtual time against endpoints that falter."""

from contextlib import asynccontextmanager
from dataclasses import replace
from unittest.mock import patch

from orchestrator.lifecycle.start import start_task
from tests.simulation.endpoint import Endpoint, is_probe
from tests.support.provider import Provider
from tests.support.survey import Survey, codes_in
from tests.support.virtual import VirtualRun


class TroubledRun(VirtualRun):
    """`first` and `second` are the keywords of each model's Endpoint, with `provider` for those of its Provider."""

    def __init__(self, folder, first, second=None, *, documents=24, each=2, size=200, workers=4, model=None, **keys):
        self.survey = Survey(documents, each, size)
        self.first = self._endpoint("first", first)
        self.second = None if second is None else self._endpoint("second", second)
        settings = self.first.settings(**model or {}) | ({"fallback": [self.second.settings()]} if self.second else {})
        keys = {"planner": "none", "workers": {"concurrency": workers}} | keys
        super().__init__(folder, self.first.provider, self.survey, settings=settings, **keys)

    def _endpoint(self, name, keywords):
        provider = Provider(**{"model": self.survey.model} | keywords.get("provider", {}))
        return Endpoint(**keywords | {"provider": provider, "name": name})

    def _options(self, options):
        @asynccontextmanager
        async def connect(model, *_):
            yield self.first if model.name == "first" else self.second

        return replace(super()._options(options), connect=connect)

    def _run(self, job):
        with patch("orchestrator.lifecycle.run.HEARTBEAT_SECONDS", 60):  # or a long wait is mostly commits
            return super()._run(job)

    def start_watched(self, observer):
        return self._run(lambda: start_task(self.task, self._options({}), [observer]))

    @property
    def all_done(self):
        return self.result.status == "completed" and codes_in(self.result.answer) == self.survey.codes

    @property
    def statuses(self):
        return {status for (status,) in self.sql("select status from intents")}

    @property
    def probes(self):
        return [entry for entry in self.first.bill if is_probe(entry.request)]

    def told(self, kind):
        return [event for event in self.events if event["kind"] == kind]
