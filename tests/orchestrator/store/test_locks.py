import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager

import pytest

from budgets.errors import ConfigError
from orchestrator.store.database import open_database
from orchestrator.store.locks import is_locked, lock_for_owner, try_lock
from tests.support.programs import missing
from tests.support.promises import eventually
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


@contextmanager
def pgbouncer(postgres, mode):
    """Gives the port of a real pooler in front of the server."""
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin") or missing("pgbouncer was not found")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    settings = f"""
        [databases]
        * = host=127.0.0.1 port={postgres.port} user=postgres
        [pgbouncer]
        listen_addr = 127.0.0.1
        listen_port = {port}
        unix_socket_dir =
        auth_type = any
        {"user = nobody" if os.geteuid() == 0 else ""}
        {mode}"""

    def listens():
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    with tempfile.NamedTemporaryFile("w") as file:
        file.write("".join(f"{line.strip()}\n" for line in settings.splitlines()))
        file.flush()
        with subprocess.Popen([program, "-q", file.name]) as process:
            try:
                eventually(listens)
                yield port
            finally:
                process.kill()


@pytest.mark.parametrize("tuning", ["", "server_round_robin = 1", "default_pool_size = 1"])
def test_a_pooler_in_transaction_mode_is_refused_and_left_with_no_lock(postgres, postgres_url, tuning):
    with (
        pgbouncer(postgres, f"pool_mode = transaction\n{tuning}") as port,
        open_database(postgres_url.replace(f":{postgres.port}/", f":{port}/")) as db,
    ):
        if "round_robin" in tuning:  # give it several sessions to take turns with
            with db.read(), db.read(), db.read():
                pass
        with pytest.raises(ConfigError, match="pooler in transaction mode"):
            lock_for_owner(db, "t1")
        assert not is_locked(db, "t1")


def test_a_pooler_in_session_mode_keeps_the_lock(postgres, postgres_url):
    with (
        pgbouncer(postgres, "pool_mode = session") as port,
        open_database(postgres_url.replace(f":{postgres.port}/", f":{port}/")) as db,
        lock_for_owner(db, "t1"),
    ):
        assert try_lock(db, "t1") is None
