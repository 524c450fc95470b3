from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

from budgets.amounts import Amount
from orchestrator.pools.definitions import set_pool
from orchestrator.pools.thresholds import claim_crossings
from orchestrator.store.database import open_database
from orchestrator.store.spend import add_closed_spend
from tests.support.job import Job
from tests.support.provider import Provider, say
from tests.support.rows import NOON


def spend(db, pool, at, **amount):
    with db.write() as connection:
        add_closed_spend(connection, pool, at.date().isoformat(), Amount(**amount))


def claimed(db, at=NOON):
    return [balance.pool.name for balance in claim_crossings(db, "team", at)[0]]


def test_one_process_warns_once_a_period_and_again_when_the_mark_has_moved(db):
    set_pool(db, "company", nanousd=1000, warn_at=50)
    set_pool(db, "team", tokens=1000, per="day", parent="company", warn_at=80)
    spend(db, "team", NOON, tokens=799, nanousd=499)
    assert claimed(db) == []
    spend(db, "team", NOON, tokens=1)
    with ThreadPoolExecutor(6) as threads:
        assert sorted(threads.map(claimed, [db] * 6)) == [[]] * 5 + [["team"]]
    set_pool(db, "team", tokens=1000, warn_at=80)
    assert claimed(db) == []

    tomorrow = NOON + timedelta(days=1)
    assert claimed(db, tomorrow) == []
    spend(db, "team", tomorrow, tokens=900, nanousd=1)
    assert (claimed(db, tomorrow), claimed(db, tomorrow)) == (["team", "company"], [])
    set_pool(db, "team", warn_at=90)
    assert claimed(db, tomorrow) == ["team"]


def test_the_task_that_crosses_the_mark_warns_even_with_its_last_call(tmp_path):
    with Provider(lambda request: say("Done.")) as provider:
        job = Job(tmp_path, provider, intents=["Look."], planner="none", budget={"pool": "team"})
        with open_database(job.database) as db:
            set_pool(db, "team", tokens=1_000_000, warn_at=80)
            spend(db, "team", NOON, tokens=799_999)
        events = []
        crossing = job.run_here(on_event=events.append)
        [event] = [event for event in events if event["kind"] == "threshold"]
        assert (event["pool"], event["warn_at"], event["spent"]["tokens"]) == ("team", 80, 799_999 + provider.tokens)
        assert [warning[:36] for warning in crossing.warnings] == ["Pool team has reached 80% of its cap"]
        assert job.run_here().warnings == []
