"""Measures a fleet's dispatch rate, with Temporal's dev server, Postgres, the model and the workers on one machine.

python -m benchmarks.fleet [--intents 300] [--workers 2]

It needs the `dev` extra, and `temporal` and Postgres's server binaries on PATH.
"""

from __future__ import annotations

import argparse
import statistics
import tempfile
import time
from pathlib import Path

from budgets.amounts import NOTHING, Amount
from orchestrator.pools.leases import open_lease
from orchestrator.store.database import open_database, utc_now
from tests.support.fleet import DevServer, Fleet
from tests.support.job import Job
from tests.support.postgres import Postgres
from tests.support.provider import Provider, say, steps

CONCURRENCY = 16  # of each worker
DRAWS = 100


def dispatch(postgres: Postgres, address: str, folder: Path, intents: int, workers: int, at_once: int) -> Job:
    """Intents of one instant call each, under a cap, so that what is timed is the cost of getting one run."""
    with Provider(steps(say("Done."))) as provider:
        keys = {"planner": "none", "workers": {"concurrency": at_once}, "budget": {"task": {"tokens": "100M"}}}
        descriptions = [f"Greet guest {number}." for number in range(intents)]
        job = Job(folder, provider, database=postgres.create_database(), intents=descriptions, **keys)
        with Fleet(job, address) as fleet:
            fleet.add_workers(workers, "--concurrency", CONCURRENCY)
            assert fleet.start().wait(patience=3600).result["status"] == "completed"
        job.reconcile()
    return job


def time_draws(job: Job, others: int) -> float:
    """The seconds that one draw takes beside so many open leases of the same task."""
    with open_database(job.database) as db:
        task_id, now = job.task_id, utc_now()
        for number in range(others + 1):
            lease = open_lease(db, id=f"timed-{number}", task_id=task_id, pool=None, shares_task=True, now=now)
        started = time.perf_counter()
        for _ in range(DRAWS):
            lease.draw(NOTHING, Amount(1000), NOTHING, True, now)
        return (time.perf_counter() - started) / DRAWS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--intents", type=int, default=300)
    parser.add_argument("--workers", type=int, default=2)
    arguments = parser.parse_args()
    intents, workers = arguments.intents, arguments.workers
    with Postgres() as postgres, DevServer() as temporal, tempfile.TemporaryDirectory() as folder:
        job = dispatch(postgres, temporal.address, Path(folder), 20, workers, 1)
        each = [(row.ended_at - row.started_at).total_seconds() for row in job.rows("SELECT * FROM intents")]
        print(f"one intent at a time, from dispatch to result: {statistics.median(each) * 1000:.0f} ms (median)")

        job = dispatch(postgres, temporal.address, Path(folder), intents, workers, workers * CONCURRENCY)
        seconds = job.value("SELECT max(ended_at) - min(started_at) FROM intents").total_seconds()
        print(f"{intents} intents on {workers} workers: {intents / seconds:.1f} a second")
        for others in (32, 1600):
            print(f"one draw beside {others:,} open leases: {time_draws(job, others) * 1000:.1f} ms")


if __name__ == "__main__":
    main()
