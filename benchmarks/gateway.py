"""Measures what the gateway adds to an outside agent's call."""

import json
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from benchmarks.trial import HERE, OUT_OF_REACH, timed, timed_product
from tests.support.job import Job
from tests.support.provider import Provider, call

FEW, MANY = 1, 41  # conversations, of ten calls each


class Overhead(NamedTuple):
    first_byte: float  # milliseconds
    cpu: float


def overhead(folder, bare=False):
    """CPU is that of a long run less that of a short one, so that starting up is not counted."""
    (few_cpu, few), (many_cpu, many) = (run_agent(folder, conversations, bare) for conversations in (FEW, MANY))
    return Overhead(1000 * many["added_seconds"], 1000 * (many_cpu - few_cpu) / (many["calls"] - few["calls"]))


def run_agent(folder, conversations, bare=False):
    """The CPU of `orchestrate exec`, or of the `bare` relay, without its agent's, and what the agent measured."""

    def model(request):
        return call("read_file", path=f"{request.step}.txt")

    with (
        tempfile.TemporaryDirectory(dir=folder) as name,
        Provider(model, keep_requests=False) as provider,
        Provider(model, keep_requests=False) as direct,
    ):
        agent = [sys.executable, "-I", "-S", str(HERE / "peers" / "timing_agent.py"), direct.url, str(conversations)]
        if bare:
            used, output = timed([sys.executable, HERE / "peers" / "bare_relay.py", provider.url, *agent], Path(name))
        else:
            job = Job(Path(name), provider, budget={"task": {"tokens": OUT_OF_REACH}})
            used, output = timed_product(job, "exec", "--quiet", "--task", job.write(), "--", *agent)
            job.reconcile()
    measured = json.loads(output)
    return used.cpu - measured["cpu"], measured
