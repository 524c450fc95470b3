from contextlib import ExitStack

import pytest

from tests.support.job import Job
from tests.support.provider import Provider
from tests.support.survey import Survey
from workers.metering import attempts, chooser, throttle


@pytest.fixture(autouse=True)
def _short_backoff(monkeypatch):
    monkeypatch.setattr(attempts, "LONGEST_BACKOFF", 0.01)
    monkeypatch.setattr(chooser, "BRIEF_PATIENCE", 2)
    monkeypatch.setattr(throttle, "FIRST_WAIT", 0.01)


@pytest.fixture
def serve():
    """Starts a provider that lasts as long as the test."""
    with ExitStack() as stack:
        yield lambda model, **behaviour: stack.enter_context(Provider(model, **behaviour))


@pytest.fixture
def scripted(tmp_path, serve):
    """Makes a job for a scripted model. `provider` is its provider's behaviour, and the other keys are the job's."""

    def make(model, survey=None, *, provider=None, **keys):
        folder = tmp_path / f"job-{len(list(tmp_path.glob('job-*')))}"
        return Job(folder, serve(model, **provider or {}), survey, **keys)

    return make


@pytest.fixture
def surveying(scripted):
    """Makes a job of the survey, which is its `survey`. `worker` replaces the workers' script."""

    def make(documents, per_intent=5, *, size=3000, worker=None, concurrency=8, **keys):
        survey = Survey(documents, per_intent, size)

        def model(request):
            return worker(request) if worker and not request.is_planner else survey.model(request)

        job = scripted(model, survey, **keys)
        job.task["workers"]["concurrency"] = concurrency
        job.survey = survey
        return job

    return make
