"""Temporal's dev server on loopback, and real worker processes."""

import asyncio
import os
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack

from tests.support.programs import missing, require


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class DevServer:
    """A context manager. It keeps nothing on disk, so `stop()` and `start()` lose every workflow."""

    def __init__(self):
        self._program, self._process = require("temporal"), None
        try:
            import temporalio  # noqa: F401
        except ImportError:
            missing("temporalio is not installed")
        self.port = free_port()
        self.address = f"127.0.0.1:{self.port}"

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        command = [self._program, "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", str(self.port)]
        env = os.environ | {"TEMPORAL_VERSION_CHECK_DISABLED": "1"}  # its only connection to the outside
        with tempfile.TemporaryFile() as log:
            self._process = subprocess.Popen(command, env=env, stdout=log, stderr=log)
            give_up = time.monotonic() + 60
            while self._process.poll() is None and time.monotonic() < give_up:
                if b"Metrics:" in os.pread(log.fileno(), 10_000, 0):  # the last line of its greeting
                    return
                time.sleep(0.05)
            self.stop()
            raise RuntimeError(f"Temporal did not start:\n{os.pread(log.fileno(), 10_000, 0).decode()}")

    def stop(self):
        self._process.kill()
        self._process.wait()

    def histories(self, workflow_ids):
        """As bytes, in which payloads can be searched for."""
        from temporalio.client import Client

        async def fetch():
            client = await Client.connect(self.address)
            found = [await client.get_workflow_handle(id).fetch_history() for id in workflow_ids]
            return [b"".join(event.SerializeToString() for event in history.events) for history in found]

        return asyncio.run(fetch())


class Fleet(ExitStack):
    """The processes of one job. Whichever still run at the end are killed."""

    def __init__(self, job, address):
        super().__init__()
        self.job, self.address = job, address

    def add_workers(self, count, *arguments):
        """Returns once each is serving."""
        command = ("worker", "--temporal", self.address, *arguments)
        workers = [self.enter_context(self.job.start(*command)) for _ in range(count)]
        for worker in workers:
            worker.until(lambda worker=worker: "serves up to" in said(worker))
        return workers

    def start(self, *arguments):
        command = ("run", "task.yaml", "--json", "--events", "--temporal", self.address, *arguments)
        return self.enter_context(self.job.start(*command))

    def run(self, *arguments):
        return self.start(*arguments).wait()

    def serving(self, workers):
        """The one that has claimed the job's only intent."""
        pid = int(self.job.value("SELECT worker FROM assignments").partition("@")[0])
        return next(worker for worker in workers if worker.process.pid == pid)


def said(command):
    """What a running command has written to stderr so far."""
    return os.pread(command._outputs[1].fileno(), 10_000_000, 0).decode(errors="replace")


def once_at(step, value, otherwise=None):
    """For a Provider's `faults` or `latency`: gives `value` to the first worker request with so many replies."""

    def choose(request):
        if choose.came or request.is_planner or request.step != step:
            return otherwise
        choose.came = True
        return value

    choose.came = False
    return choose
