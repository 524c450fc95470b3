"""Progress away from a terminal, and the closing summary."""

import json
import os
import re
import shlex
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from budgets.amounts import Budget
from budgets.errors import ConfigError
from orchestrator.pools.definitions import set_pool
from orchestrator.result import Result, Spent
from orchestrator.store.database import open_database
from orchestrator.views.watch.summary import ResumeInfo, summary_lines
from tests.support.job import Job
from tests.support.provider import Provider, call, say, steps, team
from tests.support.survey import Survey

FINISH = steps(call("finish", answer="Done."))
RARE_KINDS = {"warning", "note", "error", "threshold", "waiting", "fallback", "held_back", "batch", "agent_exited"}
NOISY_TOOL = '''
import os

def noisy() -> str:
    """Make noise."""
    print("from \\x1b[2Jprint")
    os.system("echo from a child; echo and its stderr >&2")
    return "ok"
'''


def noisy_job(tmp_path, provider):
    (tmp_path / "mine.py").write_text(NOISY_TOOL)
    return Job(tmp_path, provider, intents=["Make noise."], tools={"noisy": {"function": "mine:noisy"}})


@pytest.fixture
def busy_provider():
    notes = call("record_fact", text="f") + call("report_finding", title="t", evidence="e")
    worker = steps(call("noisy") + notes + call("save_artifact", name="n", content="c"), say("Done."))
    with Provider(team(lambda r: FINISH(r) if len(r.tools) == 1 else say("Wait."), worker)) as provider:
        yield provider


def documented_fields():
    page = (Path(__file__).parents[4] / "docs/reference/events.md").read_text()
    table = page.partition("| Kind |")[2].partition("\n\n")[0]
    rows = [line.split("|") for line in table.splitlines()[2:]]
    return {kind: set(re.findall(r"`(\w+)`", row[3])) for row in rows for kind in re.findall(r"`(\w+)`", row[1])}


def test_events_are_all_that_stderr_has_and_match_the_rows_and_the_manual(tmp_path, busy_provider):
    job = noisy_job(tmp_path, busy_provider)
    outcome = job.run("run", "task.yaml", "--json", "--events")
    events = [json.loads(line) for line in outcome.stderr.splitlines()]
    assert (events[0]["kind"], events[-1]["kind"]) == ("task_started", "task_ended")
    assert events[-1]["spent"] == outcome.result["spent"]
    calls = [(e["request_id"], e["input_tokens"], e["output_tokens"]) for e in events if e["kind"] == "call"]
    assert sorted(calls) == sorted(job.rows("SELECT request_id, input_tokens, output_tokens FROM llm_usage"))
    printed = [event["text"] for event in events if event["kind"] == "output"]
    assert printed == ["from \x1b[2Jprint", "from a child", "and its stderr"]
    documented = documented_fields()
    for event in events:
        assert event.keys() - {"kind", "task_id", "at"} == documented[event["kind"]], event["kind"]
    assert documented.keys() - {event["kind"] for event in events} == RARE_KINDS

    heard = []
    job.run_here(on_event=heard.append)
    kinds = Counter(event["kind"] for event in events if event["kind"] != "output")
    assert {event["kind"] for event in heard} == kinds.keys()


def test_a_refusal_is_an_event_too(tmp_path, busy_provider):
    outcome = Job(tmp_path, busy_provider, gaol="typo").run("run", "task.yaml", "--events")
    assert outcome.code == 2 and "gaol" in json.loads(outcome.stderr)["message"]


def test_a_listener_that_fails_costs_no_work(tmp_path, busy_provider):
    job = noisy_job(tmp_path, busy_provider)
    assert job.run_here(on_event=lambda event: 1 / 0).status == "completed"
    assert "ZeroDivisionError" in job.value("SELECT data FROM events WHERE kind = 'warning'")

    async def never_awaited(event):
        pass

    with pytest.raises(ConfigError, match="cannot be async"):
        job.run_here(on_event=never_awaited)


def test_quiet_shows_only_errors(tmp_path, busy_provider):
    outcome = noisy_job(tmp_path, busy_provider).run("run", "task.yaml", "--quiet")
    assert (outcome.code, outcome.stderr) == (0, "") and outcome.stdout.startswith("Done.")
    with Provider(FINISH, faults={401: 1}) as provider:
        outcome = Job(tmp_path, provider).run("run", "task.yaml", "--quiet")
    assert outcome.code == 1 and re.fullmatch(r"error: .*401.*\n", outcome.stderr)


def test_the_summary_equals_the_rows_and_its_command_goes_on(tmp_path):
    survey = Survey(documents=40)
    with Provider(survey.model) as provider:
        job = Job(tmp_path, provider, survey, seeded=True, goals=["All \x1b[2Jare found"])
        job.env["ORCHESTRATE_DATABASE_URL"] = ""
        (tmp_path / "elsewhere").mkdir()
        job.database = f"sqlite:///{tmp_path}/elsewhere/my runs.db"
        lines = job.run("run", "task.yaml", "--tokens", "70k", "--database", job.database).stderr.splitlines()
        [(tokens, turns)] = job.rows("SELECT tokens, turns FROM task_spend")
        done = job.value("SELECT count(*) FROM intents WHERE status = 'done'")
        text = "\n".join(lines)
        assert job.task_id in lines[0] and "\x1b" not in text
        assert "was wrapped up: the token budget" in text and "0 of 1 proven" in text
        assert f"{tokens:,} of 70,000 tokens, {turns} turns" in text and f"{done} of 8 done; left undone" in text
        assert len(re.findall(r"^i\d done", text, re.MULTILINE)) == done
        command = shlex.split(lines[-1].partition("Go on")[2])
        assert command == ["orchestrate", "resume", job.task_id, "--add-tokens", "70000", "--database", job.database]
        assert job.run(*command[1:]).code == 0
        assert job.value("SELECT count(*) FROM intents WHERE status = 'done'") > done


def test_a_task_that_its_pool_ended_is_told_of_the_refill(tmp_path):
    survey = Survey(documents=40)
    with Provider(survey.model) as provider:
        job = Job(tmp_path, provider, survey, seeded=True, budget={"pool": "team"})
        with open_database(job.database) as db:
            set_pool(db, "team", tokens=60_000, per="month")
        stderr = job.run().stderr
    assert re.search(r"team refills at \d{4}-\d\d-01 00:00 UTC", stderr)
    assert stderr.endswith(f"orchestrate resume {job.task_id}\n")


@pytest.mark.parametrize(
    ("status", "reason", "flags"),
    [
        ("wrapped_up", "turn_budget", " --add-turns 100"),
        ("wrapped_up", "usd_budget", " --add-usd 0.00005"),
        ("wrapped_up", "deadline", " --add-seconds 600"),
        ("interrupted", "interrupted", ""),
        ("failed", "provider_error", ""),
    ],
)
def test_the_command_names_the_cap_that_ended_the_task_and_no_password(status, reason, flags):
    caps = Budget(9000, 100, 0.00005, 600.0)
    result = Result("t1", status, reason, "", Spent(1, 1, 0.0, 1.0), caps, output_error="No valid answer.")
    text = "\n".join(summary_lines(result, ResumeInfo("postgres://me:hunter2@db/runs?password=hunter2")))
    assert f"orchestrate resume t1{flags} --database postgresql://me@db/runs\n" in text
    assert "hunter2" not in text and "No valid answer." in text


@pytest.mark.parametrize("redirection", ["", ">&- 2>&- <&-"], ids=["pipes with no reader", "closed"])
def test_lost_streams_do_not_lose_the_run(tmp_path, busy_provider, redirection):
    job = noisy_job(tmp_path, busy_provider)
    job.write()
    reader, writer = os.pipe()
    os.close(reader)
    command = ["sh", "-c", f'exec "$0" -m orchestrator run task.yaml {redirection}', sys.executable]
    ran = subprocess.run(command, cwd=job.folder, env=job._environment(), stdout=writer, stderr=writer, timeout=60)
    os.close(writer)
    assert (ran.returncode, job.value("SELECT status FROM tasks")) == (0, "completed")
    assert job.value("SELECT status FROM tool_calls WHERE name = 'noisy'") == "ok"


def test_a_reader_that_stalls_does_not_hold_up_the_task(tmp_path):
    with Provider(team(FINISH, steps(say("Done.")))) as provider:
        job = Job(tmp_path, provider, intents=[f"Look at {n}." for n in range(150)], planner="none")
        job.write()
        command = [sys.executable, "-m", "orchestrator", "run", "task.yaml", "--events"]
        pipe = subprocess.PIPE
        with subprocess.Popen(command, cwd=job.folder, env=job._environment(), stdout=pipe, stderr=pipe) as process:
            assert process.stdout.readline()
            assert len(process.communicate()[1]) > 65_536  # more than a pipe holds
