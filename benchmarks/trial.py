"""Runs one contender on one case, in a process of its own, against a fresh provider."""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from benchmarks.workload import WORKER_OUTPUT
from tests.support.job import Job
from tests.support.provider import API_KEY, Provider
from tests.support.survey import codes_in

HERE = Path(__file__).resolve().parent
PRODUCT_COMMAND = (sys.executable, "-m", "orchestrator")
OUT_OF_REACH = 10**10  # tokens

# With these, no peer traces, reports or looks for updates, and loopback is all that it talks to.
_NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "LANGCHAIN_TRACING_V2": "false",
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
    "PYDANTIC_AI_NO_BANNER": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
}


class TrialFailed(Exception):
    """The run did not do the work, so its figures would mean nothing."""


@dataclass(frozen=True)
class Contender:
    name: str
    script: str | None = None  # in peers/; None is the product
    durable: bool = False
    python: str = sys.executable
    under_exec: bool = False  # the script has no cap of its own, and `orchestrate exec` runs it

    def __str__(self):
        if self.under_exec:
            return f"{self.name}, under exec"
        return f"{self.name}, durable" if self.script and self.durable else self.name


@dataclass(frozen=True)
class Used:
    wall: float
    cpu: float
    mebibytes: float


@dataclass(frozen=True)
class Trial(Used):
    database_mebibytes: float
    calls: int
    tokens: int
    usd: float
    answered: bool
    codes: int
    in_flight: int  # the most requests at once
    busy_seconds: float  # from the first request to the last reply
    provider_cpu: float  # true only if no other trial ran at the same time


def timed(command, folder, env=None):
    """What a command used, and its output. Nothing of this environment reaches it: no key, proxy or setting."""
    figures = folder / "used.txt"
    env = {"PATH": os.defpath, "HOME": str(folder), **_NO_TELEMETRY, **(env or {})}
    watched = [sys.executable, "-I", "-S", HERE / "stopwatch.py", figures, *command]
    done = subprocess.run(watched, cwd=folder, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        raise TrialFailed(f"{' '.join(map(str, command[:3]))[:200]} exited with {done.returncode}:\n{done.stderr}")
    return Used(*map(float, figures.read_text().split())), done.stdout


def timed_product(job, *arguments):
    return timed([*PRODUCT_COMMAND, *arguments], job.folder, job.env | {"ORCHESTRATE_DATABASE_URL": job.database})


class Arena:
    """Holds the documents, which all trials share."""

    def __init__(self, folder):
        self.folder = folder
        self._writing = threading.Lock()

    def run(self, contender, case):
        workspace, survey = self._workspace(case), case.survey
        traits = {"latency": case.latency, "jitter": case.jitter, "counting": case.counting}
        with (
            tempfile.TemporaryDirectory(dir=self.folder) as name,
            Provider(case.model(), window=case.window, keep_requests=False, **traits) as provider,
        ):
            folder, cpu = Path(name), time.process_time()
            job = None
            if contender.under_exec:
                job = Job(folder, provider, budget={"task": {"tokens": case.cap}})
                script = _peer_command(contender, case, provider, workspace, folder)
                used, output = timed_product(job, "exec", "--task", job.write(), "--json", "--", *script)
            elif contender.script:
                used, output = timed(_peer_command(contender, case, provider, workspace, folder), folder)
            else:
                job = _product_job(case, provider, workspace, folder)
                used, output = timed_product(job, "run", job.write(), "--json")
            cpu = time.process_time() - cpu
            size = sum(file.stat().st_size for file in folder.glob("runs.db*"))
            if job:
                job.reconcile()

        answer, bill = json.loads(output)["answer"], provider.bill
        codes = len(codes_in(answer) & survey.codes)
        if refusal := next((entry.rejected or entry.fault for entry in bill if entry.rejected or entry.fault), None):
            raise TrialFailed(f"The provider refused a request of {contender}: {refusal}")
        if not case.is_capped and codes < case.documents:
            raise TrialFailed(f"{contender} answered with {codes} of {case.documents} codes, though it had no cap.")
        return Trial(
            **vars(used),
            database_mebibytes=size / 2**20,
            calls=len(bill),
            tokens=provider.tokens,
            usd=provider.usd,
            answered=bool(answer),
            codes=codes,
            in_flight=provider.peak_concurrency,
            busy_seconds=bill[-1].at - bill[0].at + case.latency,
            provider_cpu=cpu,
        )

    def _workspace(self, case):
        workspace = self.folder / f"documents-{case.documents}"
        with self._writing:
            if not workspace.exists():
                case.survey.write(workspace)
        return workspace


def _product_job(case, provider, workspace, folder):
    reasons = {"reasoning": True} if case.reasoning_tokens else {}
    return Job(
        folder,
        provider,
        goal=case.survey.goal,
        workspace=str(workspace),
        model=provider.settings(max_output_tokens=WORKER_OUTPUT, **reasons),
        planner={"model": provider.settings(max_output_tokens=case.planner_output, **reasons)},
        workers={"concurrency": case.workers, "tools": ["read_file"] if case.tools else "none"},
        budget={"task": {"usd": case.usd} if case.usd else {"tokens": case.cap or OUT_OF_REACH}},
    )


def _peer_command(contender, case, provider, workspace, folder):
    settings = provider.settings()
    job = {
        "base_url": settings["base_url"],
        "model": settings["name"],
        "key": API_KEY,
        "goal": case.survey.goal,
        "workspace": str(workspace),
        "workers": case.workers,
        "planner_output": case.planner_output,
        "worker_output": WORKER_OUTPUT,
        "most_steps": 10_000,  # so that no limit on turns ends a run
        "cap": case.cap,
        "must_answer": case.must_answer,
        "database": str(folder / "runs.db") if contender.durable else None,
    }
    if contender.under_exec:  # its SDK then reads the address and the key from the environment
        job |= {"base_url": None, "key": None, "cap": None}
    return [contender.python, HERE / "peers" / contender.script, json.dumps(job)]
