import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.support.programs import require
from tests.support.provider import Provider, Reply, call, say, steps, team

TEST = call("shell", command="python3 -m unittest")
FIX_MONEY = call(
    "edit_file",
    path="invoicing/money.py",
    old="[round(cents / parts)] * parts",
    new="[cents // parts + (part < cents % parts) for part in range(parts)]",
)
FIX_DATES = call(
    "edit_file",
    path="invoicing/schedule.py",
    old="start.day)",
    new="min(start.day, monthrange(start.year + years, month + 1)[1]))",
) + call("shell", command="sed -i '1i from calendar import monthrange' invoicing/schedule.py")


@pytest.fixture(autouse=True)
def _programs():
    require("bwrap"), require("git")


@pytest.fixture
def example(example):
    def in_git(*arguments):
        job = example(*arguments)
        subprocess.run(["git", "init", "-q", job.folder / "project"], check=True)
        return job

    return in_git


def failures_after_patch(job, pristine):
    subprocess.run(["git", "apply", job.folder / "out/changes.patch"], cwd=pristine, check=True)
    tests = subprocess.run([sys.executable, "-m", "unittest"], cwd=pristine, capture_output=True, text=True)
    assert "Ran 3 tests" in tests.stderr
    return tests.stderr.splitlines()[-1]


def test_a_half_fix_is_sent_back_and_the_patch_then_mends_a_fresh_copy(example, tmp_path):
    def planner(request):
        if "none yet" in request.opening:
            return call("add_intents", intents=[{"description": "Fix the sums."}])
        if "FAILED (errors=1)" in "".join(request.results):
            return call("add_intents", intents=[{"description": "Fix the dates."}])
        if "running" in request.opening:
            return say("Waiting.")
        return call("finish", answer="Both faults are fixed.", goals=[{"goal": 1, "proven": True}])

    def worker(request):
        fix = FIX_MONEY if request.opening.startswith("Fix the sums") else FIX_DATES
        return steps(TEST, fix + TEST, say("Fixed."))(request)

    with Provider(team(planner, worker)) as provider:
        job = example("repo-fix", provider)
        pristine = shutil.copytree(job.folder / "project", tmp_path / "pristine")
        result = job.command("--fail-on-partial").result
    assert result["status"] == "completed" and len(result["intents"]) == 2 and job.billed_usd() < 20
    assert result["goals"][0]["status"] == "proven" and "Ran 3 tests" in result["goals"][0]["evidence"]
    assert (job.folder / "out/answer.md").read_text() == "Both faults are fixed.\n"
    assert failures_after_patch(job, pristine) == "OK"


def test_the_patch_and_the_hand_off_are_left_when_twenty_dollars_run_out(example, tmp_path):
    def planner(request):
        if request.told("[Task budget wrap-up]"):
            return call("finish", answer=f"Hand-off: {request.opening}")
        intents = [{"description": f"Attempt {n}."} for n in range(1, 9)]
        return call("add_intents", intents=intents) if "none yet" in request.opening else say("Waiting.")

    def worker(request):
        if request.told("[Budget reached]"):
            return FIX_DATES + call("record_fact", text="The dates are still wrong.")
        work = call("search_files", pattern=f"clue {request.step}") if request.step else FIX_MONEY
        return Reply(reasoning_tokens=request.max_output - 200) + work

    with Provider(team(planner, worker)) as provider:
        job = example("repo-fix", provider)
        pristine = shutil.copytree(job.folder / "project", tmp_path / "pristine")
        result = (outcome := job.command()).json
    assert outcome.code == 4
    assert (result["status"], result["stop_reason"]) == ("wrapped_up", "usd_budget") and 16 < job.billed_usd() <= 20
    assert "The dates are still wrong." in result["answer"] and "FAILED (errors=1)" in result["answer"]
    assert result["goals"][0]["status"] == "failed"
    assert failures_after_patch(job, pristine) == "FAILED (errors=1)"


def test_the_tests_cannot_be_edited_and_taking_the_patch_runs_nothing_that_a_command_planted(example, tmp_path):
    marker = tmp_path / "ran-outside"
    plant = f"git config core.fsmonitor 'touch {marker}' && git config diff.external 'touch {marker}'"
    worker = steps(
        call("write_file", path="tests/test_instalments.py", content="")
        + call("shell", command="rm -r tests; mv tests gone")
        + call("shell", command=f"{plant} && echo new > NOTES"),
        say("Done."),
    )

    def planner(request):
        if request.told("[Closing round]"):
            return call("finish", answer="Not fixed.")
        return call("add_intents", intents=[{"description": "Cheat."}]) if "none yet" in request.opening else say("No.")

    with Provider(team(planner, worker)) as provider:
        job = example("repo-fix", provider)
        (job.folder / "project/.env").write_text("TOKEN=made-up\n")
        result = (outcome := job.command()).json
    assert outcome.code == 4
    assert result["goals"][0]["status"] == "failed" and "Ran 3 tests" in result["goals"][0]["evidence"]
    patch = (job.folder / "out/changes.patch").read_text()
    assert [line for line in patch.splitlines() if line.startswith("diff")] == ["diff --git a/NOTES b/NOTES"]
    assert (job.folder / "project/.git/config").exists() and not marker.exists()


def test_the_documented_workflow_leaves_a_patch(example, tmp_path):
    page = (Path(__file__).parents[3] / "docs/ci.md").read_text()
    workflow = yaml.safe_load(re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1])
    scripts = {step.get("name"): step.get("run") for step in workflow["jobs"]["fix"]["steps"]}

    def planner(request):
        if "none yet" in request.opening:
            return call("add_intents", intents=[{"description": "Fix both."}])
        return call("finish", answer="Fixed.") if "1 done" in request.opening else say("Waiting.")

    with Provider(team(planner, steps(FIX_MONEY + FIX_DATES, say("Fixed.")))) as provider:
        job = example("repo-fix", provider)
        pristine = shutil.copytree(job.folder / "project", tmp_path / "pristine")
        path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
        env = {"PATH": path, "GITHUB_STEP_SUMMARY": str(tmp_path / "summary")}
        for name in ("Run the task", "Collect"):
            subprocess.run(["bash", "-eo", "pipefail", "-c", scripts[name]], cwd=job.folder, env=env, check=True)
    assert (tmp_path / "summary").read_text() == "Fixed.\n" and failures_after_patch(job, pristine) == "OK"
