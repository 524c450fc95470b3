"""A throwaway Postgres on loopback, started from the machine's own binaries."""

import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import uuid
from pathlib import Path

from tests.support.programs import missing

USUAL_FOLDERS = (
    "usr/lib/postgresql/*/bin",
    "usr/pgsql-*/bin",
    "usr/local/pgsql/bin",
    "opt/homebrew/opt/postgresql*/bin",
    "usr/local/opt/postgresql*/bin",
)


def find_binaries():
    folders = []
    if initdb := shutil.which("initdb"):
        folders.append(Path(initdb).resolve().parent)
    if shutil.which("pg_config"):
        folders.append(Path(subprocess.run(["pg_config", "--bindir"], capture_output=True, text=True).stdout.strip()))
    for pattern in USUAL_FOLDERS:
        folders += sorted(Path("/").glob(pattern), reverse=True)
    found = next((f for f in folders if (f / "initdb").exists() and (f / "postgres").exists()), None)
    return found or missing("Postgres's server binaries (initdb, postgres) were not found")


class Postgres:
    """A context manager. `stop()`, `start()` and `restart()` keep the data and the port."""

    def __init__(self):
        try:
            import psycopg
        except ImportError:
            missing("psycopg is not installed")
        self._psycopg = psycopg
        self._binaries = find_binaries()
        self._process = None
        self._folder = Path(tempfile.mkdtemp(prefix="orchestrate-postgres-"))
        self._how = {"cwd": self._folder}
        if os.geteuid() == 0:  # Postgres refuses to run as root
            nobody = pwd.getpwnam("nobody")
            os.chown(self._folder, nobody.pw_uid, nobody.pw_gid)
            self._how |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}

    def __enter__(self):
        options = ["-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"]
        subprocess.run([self._binaries / "initdb", *options], check=True, stdout=subprocess.DEVNULL, **self._how)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.start()
        return self

    def __exit__(self, *_):
        self.stop(signal.SIGQUIT)
        shutil.rmtree(self._folder)

    def url(self, database="postgres"):
        return f"postgresql://postgres@127.0.0.1:{self.port}/{database}"

    def start(self):
        settings = ["listen_addresses=127.0.0.1", "unix_socket_directories=", "fsync=off", "shared_buffers=32MB"]
        command = [self._binaries / "postgres", "-D", "data", "-p", str(self.port), *(f"--{s}" for s in settings)]
        log = self._folder / "log"
        with log.open("a") as output:
            self._process = subprocess.Popen(command, stdout=output, stderr=output, **self._how)
        give_up = time.monotonic() + 60
        while self._process.poll() is None and time.monotonic() < give_up:
            try:
                return self.execute("SELECT 1")
            except self._psycopg.OperationalError:
                time.sleep(0.03)
        raise RuntimeError(f"Postgres did not start:\n{log.read_text()}")

    def stop(self, how=signal.SIGINT):
        """SIGINT cuts every session off and shuts down cleanly. SIGQUIT is a crash."""
        if self._process:
            self._process.send_signal(how)
            self._process.wait()
            self._process = None

    def restart(self):
        self.stop()
        self.start()

    def execute(self, statement):
        with self._psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(statement)

    def create_database(self):
        """The URL of a new, empty database."""
        name = f"test_{uuid.uuid4().hex}"
        self.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def drop_database(self, url):
        self.execute(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")
