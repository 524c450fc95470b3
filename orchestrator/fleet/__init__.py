"""Intents on many machines: Temporal finds each a worker, and all else goes through Postgres. See docs/fleet.md."""

from __future__ import annotations

import importlib.util

from budgets.errors import ConfigError
from workers.runtime.extras import needs_extra


def require_fleet(*, postgres: bool) -> None:
    """Raise ConfigError unless a fleet can run here. Call it before importing `fleet.temporal`."""
    if not postgres:
        raise ConfigError(
            "--temporal needs a database that every machine can reach, and SQLite is a file. Give the run and its "
            "workers the same Postgres, with --database postgresql://... or ORCHESTRATE_DATABASE_URL."
        )
    if importlib.util.find_spec("temporalio") is None:
        raise ConfigError(needs_extra("--temporal", "temporal"))
