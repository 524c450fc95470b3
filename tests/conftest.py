"""Fixtures for every test: a clean environment, and both databases."""

import os

import pytest

from tests.support.postgres import Postgres


@pytest.fixture(autouse=True)
def _no_settings_or_keys(monkeypatch):
    """No test may depend on the developer's settings, or reach a paid provider with their key."""
    for name in list(os.environ):
        if name.startswith(("ORCHESTRATE_", "OPENAI_", "ANTHROPIC_", "AZURE_OPENAI_")) or name.endswith("_API_KEY"):
            monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def postgres():
    """The server that this process's tests share."""
    with Postgres() as server:
        yield server


@pytest.fixture
def private_postgres():
    """A server for one test, which may stop() and start() it."""
    with Postgres() as server:
        yield server


@pytest.fixture
def postgres_url(postgres):
    url = postgres.create_database()
    yield url
    postgres.drop_database(url)


@pytest.fixture
def sqlite_url(tmp_path):
    return f"sqlite:///{tmp_path / 'state.db'}"


@pytest.fixture(params=["sqlite", "postgres"])
def database_url(request):
    """An empty database of each kind."""
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture
def db(database_url):
    from orchestrator.store.database import open_database

    with open_database(database_url) as database:
        yield database
