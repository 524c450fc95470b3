from contextlib import ExitStack

import pytest

from tests.support.job import Job
from tests.support.provider import Provider


@pytest.fixture
def job_for(tmp_path):
    """`job_for(model, **keys)` is a Job with those task-file keys, on a provider that plays the model."""
    with ExitStack() as stack:
        yield lambda model, **keys: Job(tmp_path, stack.enter_context(Provider(model)), **keys)
