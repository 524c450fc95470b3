"""The command of `orchestrate exec` at a terminal, and its chance to save its work."""

import json
import os
import select
import signal
import subprocess
import sys
import termios
import time
from contextlib import contextmanager, suppress

import pytest

from tests.support.job import PATIENCE, Job
from tests.support.programs import require
from tests.support.provider import Provider, say

ASKS = """
import json, os, signal, sys, time, tty, urllib.request
def ask(text):
    body = json.dumps({"model": "scripted", "max_tokens": 50, "messages": [{"role": "user", "content": text}]})
    headers = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    return json.load(urllib.request.urlopen(urllib.request.Request(url, body.encode(), headers)))
"""
TALKS = """
assert all(map(os.isatty, (0, 1, 2))) and os.tcgetpgrp(os.open("/dev/tty", os.O_RDWR)) == os.getpgrp()
ask(input(f"{os.get_terminal_size().columns} wide? "))
try:
    print("Working.")
    time.sleep(100)
except KeyboardInterrupt:
    ask(input("What now? "))
tty.setraw(0)
"""
SAVES = """
def save(*_):
    time.sleep(0.3)
    open("saved", "w").write(str(len(paid_for)))
    while True:
        time.sleep(1)
signal.signal(signal.SIGTERM, save)
paid_for = []
try:
    while True:
        paid_for.append(ask("Label this."))
except OSError:
    time.sleep(100)
"""
BECOMES_A_JOB = (
    "import fcntl, os, sys, termios; fcntl.ioctl(0, termios.TIOCSCTTY, 0); os.execv(sys.argv[1], sys.argv[1:])"
)


@pytest.fixture
def job(tmp_path):
    with Provider(lambda _: say("Hi.")) as provider:
        job = Job(tmp_path, provider)
        (tmp_path / "model.yaml").write_text(json.dumps({key: job.task[key] for key in ("model", "workspace")}))
        yield job


class Screen:
    def __init__(self, descriptor):
        self.descriptor, self.shown = descriptor, ""

    def answer(self, prompt, keys=""):
        give_up = time.monotonic() + PATIENCE
        while prompt not in self.shown:
            assert time.monotonic() < give_up, self.shown
            if select.select([self.descriptor], [], [], 0.1)[0]:
                self.shown += os.read(self.descriptor, 4096).decode(errors="replace")
        os.write(self.descriptor, keys.encode())


@contextmanager
def at_a_terminal(job, script, *flags):
    ours, theirs = os.openpty()
    termios.tcsetwinsize(ours, (30, 101))
    modes, python = termios.tcgetattr(theirs), sys.executable
    command = [python, "-m", "orchestrator", "exec", "--task", "model.yaml", *flags, "--", python, "-c", ASKS + script]
    env = job.env | {"PATH": os.defpath, "TERM": "xterm", "ORCHESTRATE_DATABASE_URL": job.database}
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    process = subprocess.Popen(
        [python, "-c", BECOMES_A_JOB, *command], cwd=job.folder, env=env, start_new_session=True, **streams
    )
    try:
        yield Screen(ours), process
        assert termios.tcgetattr(theirs) == modes
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait(), os.close(ours), os.close(theirs)


@pytest.mark.parametrize("sandbox", ["--no-sandbox", "--sandbox"])
def test_it_has_the_terminal_with_its_prompts_and_ctrl_c_and_the_summary_comes_after(job, sandbox):
    if sandbox == "--sandbox":
        require("bwrap")
    with at_a_terminal(job, TALKS, sandbox) as (screen, process):
        screen.answer("101 wide? ", "First.\n")
        screen.answer("Working.", "\x03")
        screen.answer("What now? ", "Second.\n")
        screen.answer("2 turns")
        assert process.wait(PATIENCE) == 0
    assert [request.opening for request in job.provider.requests] == ["First.", "Second."]
    assert screen.shown.index("completed") > screen.shown.index("What now?")


def test_a_ctrl_c_that_ends_it_interrupts_the_task(job):
    with at_a_terminal(job, "ask('Hello.'); input('Well? ')") as (screen, process):
        screen.answer("Well? ", "\x03")
        screen.answer("was interrupted")
        assert process.wait(PATIENCE) == 128 + signal.SIGINT


@pytest.mark.parametrize("sandbox", ["--no-sandbox", "--sandbox"])
def test_after_the_cap_even_a_shells_child_gets_sigterm_and_the_grace_and_is_then_killed(job, sandbox):
    if sandbox == "--sandbox":
        require("bwrap")
    subprocess.run(["git", "init", "-q"], cwd=job.workspace, check=True)
    command = ["sh", "-c", '/usr/bin/python3 -c "$1"; true', "sh", ASKS + SAVES]
    flags = ["--tokens", "6k", "--grace", "2", "--output-dir", "out", "--json", sandbox]
    job.provider.model = lambda _: say("word " * 40)
    result = job.run("exec", "--task", "model.yaml", *flags, "--", *command).result
    assert result["status"] == "wrapped_up" and "tokens unspent" in result["warnings"][-1]
    assert f"+{len(job.provider.bill)}\n" in (job.folder / "out" / "changes.patch").read_text()


def test_a_recipe_with_no_prompt_needs_a_terminal(job):
    ran = job.run("exec", "--task", "model.yaml", "--agent", "codex")
    assert ran.code == 2 and "needs a terminal" in ran.stderr
