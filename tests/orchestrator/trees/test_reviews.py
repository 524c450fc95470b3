"""Checks and landings as a task's workers and its planner meet them."""

import pytest

from budgets.errors import ConfigError
from tests.support.job import Job
from tests.support.programs import require
from tests.support.provider import Provider, call, say, steps, team
from tests.support.repositories import commit, git, put

CHECK = 'echo dropping > report.xml; grep -qx 417 rate || { echo "wrong: $(cat rate)"; exit 1; }'
SHELL = {"tools": ["shell"]}


def job_in_git(tmp_path, provider, **keys):
    require("bwrap")
    job = Job(tmp_path, provider, **{"planner": "none", "workers": SHELL} | keys)
    commit(job.workspace, {"rate": "1\n"})
    return job


def set_rate(rate):
    return call("shell", command=f"echo {rate} > rate")


@pytest.mark.parametrize("tree", ["own", "shared"])
def test_a_failed_check_goes_back_to_the_worker_and_a_retry_goes_on_from_its_changes(tmp_path, tree):
    def worker(request):
        if provider.retrying:
            return steps(call("shell", command="sed -i s/$/7/ rate"), say("Set."))(request)
        return steps(set_rate(4), say("Set."), set_rate(41), say("Set."), say("Set."))(request)

    with Provider(worker) as provider:
        provider.retrying = False
        intents = [{"description": "Set it.", "check": CHECK}]
        job = job_in_git(tmp_path, provider, intents=intents, workers=SHELL | {"tree": tree})
        (intent,) = job.run_here().intents
        assert (intent["status"], intent["stop_reason"]) == ("failed", "check") and "wrong: 41" in intent["error"]
        assert "wrong: 4\n" in provider.bill[2].request.news and len(provider.bill) == 5
        assert (job.workspace / "rate").read_text() == {"own": "1\n", "shared": "41\n"}[tree]
        provider.retrying = True
        assert job.resume_here(retry_failed=True).intents[0]["status"] == "done"
    assert (job.workspace / "rate").read_text() == "417\n"
    assert (job.workspace / "report.xml").exists() == (tree == "shared")


def test_an_intent_that_continues_has_the_changes_and_the_users_check(tmp_path):
    def planner(request):
        if "1 done" in request.opening:
            return call("finish", answer="Set.")
        if "1 failed" not in request.opening or request.step or "Go on." in request.opening:
            return say("Waiting.")
        unfit = call("add_intents", intents=[{"description": "Look.", "role": "reader", "check": "true"}])
        return unfit + call("add_intents", intents=[{"description": "Go on.", "continues": "i1", "check": "true"}])

    def worker(request):
        work = call("shell", command="sed -i s/$/7/ rate") if "Go on." in request.opening else set_rate(41)
        return say("Set.") if request.step else work

    with Provider(team(planner, worker)) as provider:
        keys = {"intents": [{"description": "Set it.", "check": CHECK}], "roles": {"reader": {"tools": ["read_file"]}}}
        job = job_in_git(tmp_path, provider, planner={}, **keys)
        result = job.run_here()
    assert [intent["changes"]["status"] for intent in result.intents] == ["continued", "landed"]
    assert job.rows("SELECT DISTINCT check_command FROM intents") == [(CHECK,)]
    assert (job.workspace / "rate").read_text() == "417\n" and not result.has_failures


def test_changes_that_are_stashed_when_the_cap_falls_are_kept(tmp_path):
    def worker(request):
        if request.told("[Budget reached]"):
            return say("Unfinished.")
        return call("shell", command=f"echo {request.step}" if request.step else "echo 417 > rate; git stash")

    with Provider(worker) as provider:
        job = job_in_git(tmp_path, provider, intents=["Set it."], budget={"task": {"turns": 5}})
        (intent,) = job.run_here().intents
    assert (intent["status"], intent["changes"]["files"]) == ("partial", ["rate"])


def test_a_follow_up_is_told_what_landed_and_what_did_not(tmp_path):
    def worker(request):
        return say("Set.") if request.step else call("shell", command=f"touch {request.opening.split()[0]}")

    with Provider(team(lambda _: call("finish", answer="No."), worker)) as provider:
        job = job_in_git(tmp_path, provider, intents=["good", {"description": "bad", "check": "false"}])
        job.run_here()
        assert job.run("ask", job.task_id, "Is it all there?").code == 0
    shown = provider.bill[-1].request.text
    assert "It changed: good" in shown and "lacks its unfinished changes to: bad" in shown


@pytest.mark.parametrize("tree", ["own", "shared"])
def test_hooks_and_settings_that_git_takes_from_the_workspace_cannot_be_changed(tmp_path, tree):
    plant = call("shell", command="echo planted | tee hooks/pre-commit team.config later.config rate")
    with Provider(steps(plant + call("write_file", path="hooks/pre-push", content="planted"), say("Set."))) as provider:
        job = job_in_git(
            tmp_path, provider, intents=["Set it."], workers={"tools": ["shell", "write_file"], "tree": tree}
        )
        put(job.workspace, {"hooks/README": "x", "team.config": "[core]\nhooksPath = hooks\n"})
        for name in ("team", "later"):
            git(job.workspace, "config", "--add", "include.path", f"../{name}.config")
        job.run_here()
    assert git(job.workspace, "grep", "--untracked", "-l", "planted") == b"rate\n"


def test_an_outside_agent_is_started_again_with_the_reason(tmp_path):
    agent = {"command": ["/bin/sh", "-c", "if grep -q 'wrong: 41'; then sed -i s/$/7/ rate; else echo 41 > rate; fi"]}
    with Provider(say) as provider:
        intents = [{"description": "Set it.", "check": CHECK}]
        job = job_in_git(tmp_path, provider, intents=intents, workers={"agent": agent})
        assert job.run_here().intents[0]["status"] == "done"
    assert (job.workspace / "rate").read_text() == "417\n"


def test_a_worker_that_was_shown_only_a_part_of_its_files_lands_nothing(tmp_path):
    with Provider(steps(call("write_file", path="summary", content="x"), say("Written."))) as provider:
        intents = [{"description": "Sum it up.", "files": ["rate", "unreadable.bin"]}]
        job = job_in_git(tmp_path, provider, intents=intents, workers={"tools": ["write_file"]})
        job.task["tools"] = {"write_file": {"write_back": True}}  # so it has no `recall` to ask for the rest
        (job.workspace / "unreadable.bin").write_bytes(bytes(range(256)))
        (intent,) = job.run_here().intents
    assert (intent["status"], intent["changes"]["status"]) == ("partial", "kept")
    assert not (job.workspace / "summary").exists()


def test_an_input_in_a_check_stays_text(tmp_path):
    with Provider(steps(say("Looked."))) as provider:
        intents = [{"description": "Look.", "check": "test ${input.rate} = 1"}]
        job = job_in_git(tmp_path, provider, intents=intents, inputs={"rate": "2 || true; true"})
        assert job.run_here().intents[0]["stop_reason"] == "check"


def test_no_copy_is_made_for_an_intent_that_cannot_write_or_has_a_tool_that_would_not_see_it(tmp_path):
    def look_up() -> str:
        """Looks something up."""
        return ""

    def worker(request):
        assert not list(tmp_path.glob(".orchestrate/changes/*/copies"))
        return say("Looked.")

    with Provider(worker) as provider:
        intents = [{"description": "Look.", "role": "reader"}]
        job = job_in_git(tmp_path, provider, intents=intents, roles={"reader": {"tools": ["read_file"]}})
        assert job.run_here().intents[0]["status"] == "done"
        job.task["intents"] = ["Look."]
        result = job.run_here(tools=[look_up])
    assert result.intents[0]["status"] == "done" and "look_up would not see a private copy" in result.warnings[0]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"sandbox": "none", "workers": {"tree": "own"}}, "only in the sandbox"),
        ({"workspace": ".", "workers": {"tree": "own"}}, "not in a git repository"),
        ({"intents": [{"description": "x", "for_each": "*", "check": "test ${item}"}]}, "same for every item"),
    ],
)
def test_what_cannot_be_had_is_refused_before_any_spend(tmp_path, keys, message):
    with Provider(say) as provider, pytest.raises(ConfigError, match=message):
        job_in_git(tmp_path, provider, **{"intents": ["Look."]} | keys).run_here()


def test_a_file_that_a_failed_check_names_is_not_taken_for_a_citation(tmp_path):
    with Provider(steps(set_rate(4), say("Set."), say("Set."))) as provider:
        intents = [{"description": "Set it.", "check": "echo tests/test_new.py:6: AssertionError; false"}]
        result = job_in_git(tmp_path, provider, intents=intents).run_here()
    assert "tests/test_new.py:6" in result.answer and not any("citation" in text for text in result.warnings)
