"""The job that a peer's script is given, as JSON in its one argument, and all of it that is not the framework's.

Each script builds the same team: a planner whose one tool starts a worker, and workers whose one tool reads a file.
"""

import asyncio
import json
import sys
from pathlib import Path
from types import SimpleNamespace

job = SimpleNamespace(**json.loads(sys.argv[1]))

PLANNER = "Hand each part of the goal to a worker, then answer."
WORKER = "Read your documents and report their codes."
LAST_CALL = "[Budget reached] Say what you found."
NOT_STARTED = "There was no budget left."

seats = asyncio.Semaphore(job.workers)
# To be sure of an answer, workers stop at nine tenths and get one more call each, and the planner is never refused.
WORKER_CAP = job.cap * 9 // 10 if job.must_answer else job.cap
PLANNER_CAP = None if job.must_answer else job.cap


class OverCap(Exception):
    def __init__(self, history):
        super().__init__("the cap was reached")
        self.history = history


class Tally:
    """The cap of a framework that has none: one total, checked before each call."""

    tokens = 0

    @classmethod
    def check(cls, cap, history):
        if cap is not None and cls.tokens >= cap:
            raise OverCap(history)


async def read_file(path: str) -> str:
    """Read a text file."""
    return Path(job.workspace, path).read_text()


def delegation(work, resume):
    """The planner's tool. `work(description)` runs a worker, and `resume(history)` makes a stopped one's last call."""

    async def delegate(description: str) -> str:
        """Have a worker do one part of the goal."""
        async with seats:
            try:
                return await work(description)
            except OverCap as stop:
                if not job.must_answer:
                    raise
                return await resume(stop.history) if len(stop.history) > 1 else NOT_STARTED

    return delegate


def run(planning):
    """Prints the answer, which is null if the cap ended the run. Any other error is a fault of the benchmark's."""
    try:
        answer = asyncio.run(planning)
    except Exception as error:
        if not _is_over_cap(error):
            raise
        answer = None
    print(json.dumps({"answer": answer}))


def _is_over_cap(error):
    """Frameworks wrap a tool's exception in their own, or in a group."""
    inner = [*getattr(error, "exceptions", ()), *filter(None, [error.__cause__])]
    return isinstance(error, OverCap) or any(map(_is_over_cap, inner))
