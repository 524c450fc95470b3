import time

from orchestrator.store.database import open_database
from orchestrator.store.locks import is_locked, try_lock
from tests.support.store_processes import hold_lock_and_fork, probe_for_ever


def test_a_lock_has_one_holder_even_within_a_process(db):
    with try_lock(db, "t1") as lock:
        assert try_lock(db, "t1") is None
        assert is_locked(db, "t1")
        assert not is_locked(db, "t2")
    lock.release()
    assert not is_locked(db, "t1")
    with try_lock(db, "t1"):
        assert is_locked(db, "t1")


def test_a_lock_dies_with_its_process_though_a_child_lives_on(db, database_url, spawn):
    owner = spawn(hold_lock_and_fork, database_url, "t1")
    assert owner.pipe.recv() == "child runs"
    assert try_lock(db, "t1") is None
    owner.kill()
    give_up = time.monotonic() + 20
    while is_locked(db, "t1"):
        assert time.monotonic() < give_up
        time.sleep(0.01)
    owner.pipe.send("the child may end")


def test_probes_never_make_an_owner_fail(sqlite_url, spawn):
    with open_database(sqlite_url) as db:
        assert spawn(probe_for_ever, sqlite_url, "t1").pipe.recv() == "probing"
        for _ in range(2000):
            lock = try_lock(db, "t1")
            assert lock
            lock.release()
        assert list(db.lock_folder.iterdir()) == []
