import os
import signal

import pytest
import trio

from budgets.amounts import NOTHING, Amount
from orchestrator.pools.definitions import set_pool
from orchestrator.pools.leases import open_lease
from orchestrator.pools.take_over import take_over
from orchestrator.store import database, faults, writer
from orchestrator.store import journal as journal_module
from orchestrator.store.database import open_database
from orchestrator.store.journal import Fence, open_journal
from orchestrator.store.locks import is_locked, try_lock
from tests.support.rows import NOON, add_task, query, usage
from tests.support.store_processes import fill_the_disk, pause_inside_a_commit
from workers.runtime.records import StorageError


@pytest.fixture
def blocked_db(database_url, monkeypatch):
    """A database whose writers give up on a lock quickly, and a connection that holds one."""
    monkeypatch.setattr(database, "LOCK_WAIT_SECONDS", 0.001)
    monkeypatch.setattr(writer, "POSTGRES_WRITE_LIMITS", "SET LOCAL lock_timeout = 1")
    with open_database(database_url) as db, db.write() as rival:
        if not db.path:
            rival.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0; LOCK llm_usage IN SHARE MODE")
        yield db, rival


async def test_a_foreign_write_lock_of_over_a_minute_delays_a_flush_and_loses_nothing(blocked_db, autojump_clock):
    db, rival = blocked_db

    async def let_go():
        await trio.sleep(61)
        rival.rollback()

    async with open_journal(db, "t1", inline=True) as journal, trio.open_nursery() as nursery:
        nursery.start_soon(let_go)
        journal.insert("llm_usage", usage())
        await journal.flush()
        assert trio.current_time() >= 61
        assert query(db, "SELECT count(*) FROM llm_usage") == [(1,)]


async def test_a_lasting_fault_fails_every_flush_and_is_tried_again_at_the_end(blocked_db, autojump_clock, monkeypatch):
    db, rival = blocked_db
    monkeypatch.setattr(faults, "PATIENCE_SECONDS", 2)
    async with open_journal(db, "t1", inline=True) as journal:
        for _ in range(2):
            journal.insert("llm_usage", usage())
            with pytest.raises(StorageError, match=r"Cannot write to the database .* lock"):
                await journal.flush()
        rival.rollback()
    assert journal.failure
    assert query(db, "SELECT count(*) FROM llm_usage") == [(2,)]


def test_a_full_disk_is_named_and_what_was_buffered_is_saved_once_there_is_room(sqlite_url, spawn):
    errors, failure = spawn(fill_the_disk, sqlite_url).pipe.recv()
    assert errors and set(errors) == {failure}
    assert "full" in failure
    with open_database(sqlite_url) as db:
        assert query(db, "SELECT count(*) FROM facts") == [(3,)]


async def test_a_postgres_restart_loses_no_row_no_lock_and_no_lease(private_postgres, monkeypatch):
    monkeypatch.setattr(journal_module, "LOCK_CHECK_SECONDS", 0.05)
    with open_database(private_postgres.url()) as db, try_lock(db, "t1") as lock:
        add_task(db)
        set_pool(db, "team", tokens=100)
        ours, theirs = (open_lease(db, id=id, task_id=id, pool="team", now=NOON.replace(2020)) for id in ("t1", "t2"))
        wanted = NOTHING, Amount(100), NOTHING, True, NOON
        ours.draw(*wanted)

        private_postgres.restart()
        assert not is_locked(db, "t1")
        assert theirs.draw(*wanted).amount == NOTHING  # its owner has not had time to come back

        async with open_journal(db, "t1", fence=Fence.owner("t1", "me"), lease_id="t1", lock=lock) as journal:
            with trio.fail_after(30):
                while not is_locked(db, "t1"):  # with nothing to write
                    await trio.sleep(0.02)
            journal.insert("llm_usage", usage(id="u", status="pending"))
            await journal.flush()

            private_postgres.stop()
            journal.update("llm_usage", {"id": "u"}, {"status": "ok"})
            async with trio.open_nursery() as nursery:
                nursery.start_soon(journal.flush)
                nursery.start_soon(journal.run, ours.draw, *wanted)
                await trio.sleep(0.1)
                await trio.to_thread.run_sync(private_postgres.start)
            assert query(db, "SELECT status FROM llm_usage") == [("ok",)]


def test_a_client_paused_in_a_commit_blocks_nobody_for_long_and_wakes_fenced(postgres_url, spawn):
    with open_database(postgres_url) as db:
        add_task(db)
        paused = spawn(pause_inside_a_commit, postgres_url)
        assert paused.pipe.recv() == "holding the row"
        take_over(db, "t1", "rival")
        os.kill(paused.pid, signal.SIGCONT)
        assert paused.pipe.recv() == "Fenced"
        assert query(db, "SELECT count(*) FROM llm_usage") == [(0,)]
