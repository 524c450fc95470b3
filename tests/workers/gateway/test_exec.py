"""`orchestrate exec`, as a real command."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.agent_scripts import install, surveyor
from tests.support.job import Job
from tests.support.provider import API_KEY, Provider
from tests.support.survey import Survey, codes_in, codes_paid_for

SURVEY = Survey(100, 100)
WITH_A_DAEMON = 'setsid sleep 600 & echo $! > daemon; exec "$@"'


@pytest.fixture
def job(tmp_path):
    with Provider(surveyor) as provider:
        job = Job(tmp_path, provider, SURVEY)
        (tmp_path / "model.yaml").write_text(json.dumps({key: job.task[key] for key in ("model", "workspace")}))
        job.agent = [sys.executable, install("plain.py", job.workspace)]
        yield job


def start(job, *flags, command):
    return job.start("exec", "--task", "model.yaml", *flags, "--", *command)


def daemon_is_dead(job):
    return not os.path.exists(f"/proc/{(job.workspace / 'daemon').read_text().strip()}")


def test_it_passes_on_the_output_and_the_exit_code_and_says_what_was_spent(job):
    script = f'"$@"; echo "$MINE $OTHER_API_KEY"; env | grep -c {API_KEY[3:]} >&2; exit 7'
    job.env |= {"MINE": "mine", "OTHER_API_KEY": "other"}
    command = ["sh", "-c", script, "sh", *job.agent, "Survey documents 0 through 1."]
    ran = start(job, "--usd", "5", "--label", "team=a", command=command).wait()
    assert (ran.code, ran.stdout) == (7, f"Codes: {SURVEY.code(0)} {SURVEY.code(1)}\nmine other\n")
    assert "\n0\n" in ran.stderr and f"{job.provider.tokens:,} tokens, 3 turns" in ran.stderr
    assert job.rows("SELECT name, value FROM labels") == [("team", "a")]
    shown = job.run("show", job.task_id, "i1").stdout
    assert "The command exited with status 7." in shown and "=== 1. Survey documents 0 through 1. ===" in shown
    job.reconcile()


def test_a_cap_ends_it_once_as_a_wrapped_up_task(job):
    command = ["sh", "-c", f"echo started >> starts; {WITH_A_DAEMON}", "sh", *job.agent, *SURVEY.descriptions]
    job.env["ORCHESTRATE_INTENT_BUDGET_TOKENS"] = "60k"
    ran = start(job, "--tokens", "1M", "--json", command=command).wait()
    assert (ran.result["status"], ran.result["stop_reason"]) == ("wrapped_up", "token_budget")
    assert ran.codes == codes_in(ran.stderr) == codes_paid_for(job.provider)
    assert 45_000 < job.provider.tokens <= 60_000
    assert (job.workspace / "starts").read_text() == "started\n" and daemon_is_dead(job)
    job.reconcile()


def test_with_no_file_it_forwards_to_the_server_that_the_environment_names(job):
    job.env = {"OPENAI_BASE_URL": f"{job.provider.url}/v1", "OPENAI_API_KEY": API_KEY}
    ran = job.run("exec", "--tokens", "50k", "-q", sys.executable, "workspace/plain.py", "Name this.")
    assert (ran.code, ran.stdout, len(job.provider.bill)) == (0, "A title.\n", 1)


def test_with_no_file_it_reads_stdin_and_warns_that_no_request_came(tmp_path):
    command = [sys.executable, "-m", "orchestrator", "exec", "--usd", "1", "--quiet", "cat", "-n"]
    env = os.environ | {"OPENAI_API_KEY": "sk-not-a-real-key"}
    ran = subprocess.run(command, cwd=tmp_path, env=env, input="typed\n", capture_output=True, text=True)
    assert (ran.returncode, ran.stdout.split()) == (0, ["1", "typed"])
    assert "NO REQUEST from cat" in ran.stderr and "OUTSIDE THE CAP" in ran.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_signal_ends_the_process_tree_and_a_resume_starts_it_again_from_its_notes(job, number):
    job.provider.faults = lambda request: "stall" if request.number == 4 and number == signal.SIGKILL else None
    job.provider.latency = lambda request: 0.5 * (request.number >= 4)
    (job.folder / "model.yaml").write_text(json.dumps(job.task | {"goal": "Survey documents 0 through 9."}))
    running = start(job, "--tokens", "200k", command=["sh", "-c", WITH_A_DAEMON, "sh", *job.agent])
    ran = running.signal_when(lambda: len(job.provider.bill) >= 4, number)
    assert ran.code == (128 + number if number == signal.SIGINT else -number)
    before, job.provider.latency = len(job.provider.bill), 0
    daemon = (job.workspace / "daemon").read_text().strip()

    assert codes_in(job.resume_here().answer) == {SURVEY.code(n) for n in range(10)}
    assert SURVEY.code(2) in job.provider.bill[before].request.opening and len(job.provider.bill) <= 12
    assert not os.path.exists(f"/proc/{daemon}")
    job.reconcile(exact=number == signal.SIGINT)


def test_stop_gives_it_a_last_turn_and_its_pool_is_charged(job):
    job.provider.latency = 0.1
    assert job.run("pool", "set", "team", "--tokens", "5M").code == 0
    with start(job, "--pool", "team", "--fail-on-partial", command=[*job.agent, *SURVEY.descriptions]) as running:
        running.until(lambda: len(job.provider.bill) > 1)
        assert job.run("stop", job.task_id).code == 0
        ran = running.wait()
    assert ran.code == 3 and job.rows("SELECT stop_reason, pool FROM tasks") == [("stopped", "team")]
    assert ran.stdout.count("Codes:") == 1 and codes_in(ran.stdout) == codes_paid_for(job.provider)
    assert job.provider.requests[-1].told("[Budget reached]")


def test_the_guides_script_keeps_what_it_paid_for_though_it_loads_the_real_key(job):
    guide = (Path(__file__).parents[3] / "docs" / "agents.md").read_text()
    script, command = re.search(r"```python\n(.*?)```\s*```sh\n(.*?)```", guide, re.DOTALL).groups()
    (job.folder / "label.py").write_text(f"import dotenv; dotenv.load_dotenv('.env', override=True)\n{script}")
    (job.folder / "reviews.txt").write_text("".join(f"Review {n}: {'good ' * 2000}\n" for n in range(50)))
    (job.folder / ".env").write_text(f"OPENAI_API_KEY={API_KEY}\n")
    job.env = {"OPENAI_BASE_URL": f"{job.provider.url}/v1"}
    ran = job.run(*(sys.executable if word == "python" else word for word in command.split()[1:]))
    assert ran.code == 0 and "unspent" in ran.stderr, ran.stderr
    assert 5 < len(json.loads((job.folder / "labels.json").read_text())) == len(job.provider.bill) < 50
