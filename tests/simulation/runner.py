"""Runs cases one after another in this process, and adds up what their checks found."""

import os
import sys
import tempfile
import traceback
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from unittest.mock import patch

from orchestrator.store import database
from tests.simulation.cases import numbered
from tests.simulation.checker import check
from tests.simulation.checks import Broken, Check, TableCheck, too_seldom
from tests.simulation.tables import TableCase, TableWorld, check_tables, numbered_table
from tests.simulation.world import World
from tests.support.survey import Survey

IN_MEMORY = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None  # a simulated crash needs no real fsync


@dataclass
class Tally:
    """What some cases came to."""

    cases: int = 0
    runs: Counter = field(default_factory=Counter)  # of each check
    failures: dict = field(default_factory=dict)  # by the case's number
    tables: bool = False

    @property
    def checks(self):
        return TableCheck if self.tables else Check

    def __add__(self, other):
        return Tally(self.cases + other.cases, self.runs + other.runs, self.failures | other.failures, other.tables)

    def problems(self):
        command = f"python -m tests.simulation{' --tables' * self.tables}"
        failed = [f"{command} {number}  # {why}" for number, why in sorted(self.failures.items())]
        seldom = too_seldom(self.checks, self.runs, self.cases - len(self.failures))
        return failed + [f"{check.name} ran only {self.runs[check]} times in {self.cases} cases" for check in seldom]


class Runner:
    """The documents and the database that cases take turns to use."""

    def __init__(self, folder):
        self.documents, self.database = folder / "documents", folder / "state.db"
        Survey(documents=96).write(self.documents / "small")
        Survey(documents=24, size=40_000).write(self.documents / "large")
        database.open_database(f"sqlite:///{self.database}").close()
        self._empty = self.database.read_bytes()

    def play(self, case):
        for file in self.database.parent.glob(f"{self.database.name}*"):
            file.unlink()
        self.database.write_bytes(self._empty)
        world = (TableWorld if isinstance(case, TableCase) else World)(case, self.documents, self.database)
        world.run()
        return world

    def simulate(self, case):
        return (check_tables if isinstance(case, TableCase) else check)(self.play(case), self.database)


@contextmanager
def open_runner():
    # With one engine, each statement is compiled once and not in every case.
    one_engine = patch.object(database, "_sqlite_engine", cache(database._sqlite_engine))
    with tempfile.TemporaryDirectory(dir=IN_MEMORY) as folder, one_engine:
        yield Runner(Path(folder))


def run_cases(numbers, tables=False):
    tally = Tally(len(numbers), tables=tables)
    with open_runner() as runner:
        for number in numbers:
            try:
                tally.runs += runner.simulate(numbered_table(number) if tables else numbered(number))
            except Broken as broken:
                tally.failures[number] = str(broken)
            except Exception as crash:
                tally.failures[number] = traceback.format_exception_only(crash)[-1].strip()
            if number in tally.failures:  # a long run need not be waited for
                print(f"Case {number}: {tally.failures[number]}", file=sys.stderr)
    return tally
