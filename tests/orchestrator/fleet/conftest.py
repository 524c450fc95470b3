import os
from contextlib import ExitStack

import pytest

from tests.support.fleet import DevServer, Fleet
from tests.support.job import Job
from tests.support.provider import Provider


@pytest.fixture(scope="session")
def temporal():
    with DevServer() as server:
        yield server


@pytest.fixture
def fleet_for(temporal, postgres_url, tmp_path, monkeypatch):
    """Takes a Provider that has not been started, and a Job's other arguments."""
    for name in [name for name in os.environ if name.startswith("TEMPORAL_")]:
        monkeypatch.delenv(name)
    with ExitStack() as stack:

        def fleet_for(provider: Provider, survey=None, **keys):
            job = Job(tmp_path, stack.enter_context(provider), survey, database=postgres_url, **keys)
            return stack.enter_context(Fleet(job, temporal.address))

        yield fleet_for
