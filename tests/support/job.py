"""Runs the real product against a scripted provider, and holds its rows against the provider's bill.

survey = Survey(documents=20)
with Provider(survey.model) as provider:
    job = Job(tmp_path, provider, survey, budget={"task": {"tokens": "200k"}})
    assert job.run().codes == survey.codes
    job.reconcile()
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from tests.support.provider import API_KEY, KEY_VARIABLE
from tests.support.survey import codes_in

PATIENCE = 120  # seconds after which a command counts as hung

_FOREIGN = re.compile(r"ORCHESTRATE_.*|OTEL_.*|.*_API_KEY|(?i:(https?|all)_proxy)")


@dataclass(frozen=True)
class Outcome:
    code: int
    stdout: str
    stderr: str

    @property
    def json(self):
        """What --json printed, whatever the exit code."""
        assert self.stdout.strip(), f"exit code {self.code} and no output:\n{self.stderr}"
        return json.loads(self.stdout)

    @property
    def result(self):
        assert self.code == 0, f"exit code {self.code}:\n{self.stderr}"
        return self.json

    @property
    def codes(self):
        return codes_in(self.result["answer"])


class Command:
    """A running `orchestrate`. As a context manager, it is killed if it outlives the block."""

    def __init__(self, arguments, folder, env):
        # Files, not pipes, so that a talkative command never blocks while a test waits for something else.
        self._outputs = [tempfile.TemporaryFile() for _ in range(2)]  # noqa: SIM115
        command = [sys.executable, "-m", "orchestrator", *map(str, arguments)]
        stdout, stderr = self._outputs
        self.process = subprocess.Popen(
            command, cwd=folder, env=env, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        for file in self._outputs:
            file.close()

    def wait(self, patience=PATIENCE):
        with self:
            code = self.process.wait(patience)
            for file in self._outputs:
                file.seek(0)
            return Outcome(code, *(file.read().decode(errors="replace") for file in self._outputs))

    def until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.process.kill()
                raise AssertionError(f"the awaited moment never came: {self.wait()}")
            time.sleep(0.005)

    def signal_when(self, condition, number):
        self.until(condition)
        self.process.send_signal(number)
        return self.wait()


class Job:
    """A task in a folder of its own. `task` and `env` may be changed until it runs.

    `keys` are top-level keys of the task file. With a `survey`, its documents are the workspace, and `seeded`
    queues its intents from the file. `database` is a URL; the default is a SQLite file in the folder.
    """

    def __init__(self, folder, provider, survey=None, *, protocol="openai", database=None, seeded=False, **keys):
        self.folder, self.provider = Path(folder).resolve(), provider
        self.workspace = self.folder / "workspace"
        self.workspace.mkdir(parents=True, exist_ok=True)
        self.database = database or f"sqlite:///{self.folder / 'runs.db'}"
        self.env = {KEY_VARIABLE: API_KEY}
        self.task = {"goal": "Follow the script.", "workspace": "workspace", "model": provider.settings(protocol)}
        if survey:
            survey.write(self.workspace)
            self.task |= {"goal": survey.goal, "workers": {"tools": ["read_file"]}}
        if seeded:
            self.task["intents"] = survey.descriptions
        self.task |= keys

    def write(self):
        path = self.folder / "task.yaml"
        path.write_text(json.dumps(self.task, indent=2))
        return path

    def start(self, *arguments):
        """Any `orchestrate` command line; by default, `run task.yaml --json`."""
        if not arguments or "task.yaml" in arguments:
            self.write()
        return Command(arguments or ("run", "task.yaml", "--json"), self.folder, self._environment())

    def run(self, *arguments):
        return self.start(*arguments).wait()

    def run_here(self, **options):
        """`orchestrator.run` in this process, which saves the second that a start costs."""
        import orchestrator

        with mock.patch.dict(os.environ, self._environment(), clear=True):
            return orchestrator.run(self.write(), **options)

    def resume_here(self, **options):
        import orchestrator

        with mock.patch.dict(os.environ, self._environment(), clear=True):
            return orchestrator.resume(self.task_id, **options)

    def rows(self, query, **parameters):
        """Rows whose columns are also attributes. Parameters are written :name."""
        import sqlalchemy

        url = re.sub(r"^postgres(ql)?://", "postgresql+psycopg://", self.database)
        with sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool).connect() as connection:
            return connection.execute(sqlalchemy.text(query), parameters).all()

    def value(self, query, **parameters):
        [[value]] = self.rows(query, **parameters)
        return value

    @property
    def task_id(self):
        return self.value("SELECT id FROM tasks")

    def reconcile(self, *, exact=True):
        """Checks all of llm_usage against the bill.

        Each request has a row, and each `ok` row equals its request's charge. With `exact` the totals are equal;
        without, for runs in which outcomes were lost, the rows never come to less than the bill.
        """
        bill, price = self.provider.bill, self.provider.price
        rejected = [entry.rejected for entry in bill if entry.rejected]
        assert not rejected, f"{len(rejected)} requests were malformed, the first because {rejected[0]}"
        rows = self.rows("SELECT * FROM llm_usage")
        assert not [row for row in rows if row.status == "pending"], "some rows are still pending"
        charges = {entry.id: entry.charge for entry in bill}
        for row in (row for row in rows if row.status == "ok"):
            charge = charges.pop(row.request_id, None)
            assert charge is not None, f"no request on the bill, or one that has two rows: {row}"
            stored = (row.input_tokens, row.output_tokens, row.cache_read_tokens, row.cache_write_tokens)
            assert (*stored, row.reasoning_tokens) == charge, f"{row} was billed as {charge}"
            assert row.cost_nanousd == charge.nanousd(price), f"{row} cost {charge.nanousd(price)}"
        tokens = sum(row.input_tokens + row.output_tokens for row in rows)
        stored = (len(rows), tokens, sum(row.cost_nanousd or 0 for row in rows))
        billed = (len(bill), self.provider.tokens, self.provider.nanousd)
        agree = stored == billed if exact else all(ours >= theirs for ours, theirs in zip(stored, billed, strict=True))
        assert agree, f"requests, tokens and nano-dollars: the rows have {stored}, the bill {billed}"

    def _environment(self):
        inherited = {name: value for name, value in os.environ.items() if not _FOREIGN.fullmatch(name)}
        return inherited | {"ORCHESTRATE_DATABASE_URL": self.database} | self.env
