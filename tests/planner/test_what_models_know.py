"""What workers and the planner are told of a project: its rules, checks, lines, changes and earlier tasks."""

import pytest

from budgets.errors import ConfigError
from planner.board import Intent
from planner.board_text import entry_of
from planner.follow_up import ANSWER_NAME, earlier_tasks
from planner.round_prompt import FIRST_LISTING_BYTES, LATER_LISTING_BYTES
from tests.planner.test_attached_files import handing_out, worker_requests
from tests.support.job import Job
from tests.support.provider import Provider, call, say, steps, team
from tests.support.virtual import VirtualRun
from workers.runtime.changes import Changes, ChangeStatus

SOURCE = "".join(f"value = {number}\n" for number in range(1, 401))
done = steps(say("Done."))


def project(folder, files, model=done, **keys):
    run = VirtualRun(folder, Provider(model), **keys)
    for name, text in files.items():
        (run.workspace / name).parent.mkdir(parents=True, exist_ok=True)
        (run.workspace / name).write_text(text)
    return run


def test_only_a_worker_that_can_write_is_shown_the_rules_and_the_checks(tmp_path):
    intents = ["Read.", {"description": "Write.", "role": "writer", "check": "true --own"}]
    files = {"workspace/AGENTS.md": "Keep whole pence.", "workspace/api/AGENTS.md": "Deep.", "AGENTS.md": "No tabs."}
    with Provider(team(steps(call("finish", answer="Done.")), done)) as provider:
        job = Job(tmp_path, provider, sandbox="none", planner="none", intents=intents)
        job.task |= {"roles": {"writer": {"tools": ["edit_file"]}}, "goals": [{"text": "T", "check": "true --suite"}]}
        (tmp_path / ".git").mkdir(), (job.workspace / "api").mkdir()
        for name, text in files.items():
            (tmp_path / name).write_text(text)
        job.run_here()
    reader, writer = sorted(provider.requests, key=lambda request: request.opening)
    told = ["No tabs.", "Keep whole pence.", "api/AGENTS.md", "true --suite", "true --own"]
    assert sorted(told, key=writer.text.index) == told and not any(text in reader.text for text in [*told, "Deep."])


def test_rules_that_are_a_link_out_of_the_project_are_not_shown(tmp_path):
    run = project(
        tmp_path, {"../private": "Not ours."}, planner="none", intents=["Go."], workers={"tools": ["edit_file"]}
    )
    (run.workspace / "AGENTS.md").symlink_to("../private")
    run.start()
    assert "Not ours." not in worker_requests(run)[0].text


@pytest.mark.parametrize("by_planner", [False, True])
@pytest.mark.parametrize(
    ("entry", "first", "last"),
    [("a.py", 1, 400), ("a.py:12-21", 12, 21), ("*.py#L12-L21", 12, 21), ("a.py:398-", 398, 400), ("a.py:7", 7, 7)],
)
def test_attached_source_has_its_true_line_numbers(tmp_path, by_planner, entry, first, last):
    keys = {} if by_planner else {"planner": "none", "intents": [{"description": "Look.", "files": [entry]}]}
    run = project(tmp_path, {"a.py": SOURCE}, team(handing_out(files=[entry]), done), **keys)
    run.start()
    lines = [line for line in worker_requests(run)[0].opening.splitlines() if "value" in line]
    assert lines == [f"{n}|" * (n == first or n % 5 == 0) + f"value = {n}" for n in range(first, last + 1)]


def test_prose_is_not_numbered_and_a_name_that_looks_like_a_range_is_a_name(tmp_path):
    files = {"a.txt": "one\ntwo\n", "log": "other\n", "log:2": "first\nsecond\n"}
    run = project(tmp_path, files, planner="none", intents=[{"description": "Look.", "files": ["a.txt", "log:2"]}])
    run.start()
    assert "a.txt:\none\ntwo" in (text := worker_requests(run)[0].opening) and "1|first\n2|second" in text


def test_a_range_that_names_no_lines_costs_nothing(tmp_path):
    run = project(tmp_path, {"a.py": SOURCE}, planner="none", intents=[{"description": "Look.", "files": "a.py:9-2"}])
    with pytest.raises(ConfigError, match="a range runs upward"):
        run.start()
    run.task["intents"][0]["files"] = "a.py:500-600"
    assert "a.py ends before line 500" in run.start().intents[0]["result"] and not run.provider.bill


def test_lines_of_a_file_that_has_changed_are_not_reused(tmp_path):
    run = project(tmp_path, {"a.py": SOURCE}, planner="none", intents=[{"description": "Look.", "files": "a.py:1-2"}])
    first = run.start().task_id
    run.start(reuse=first)
    assert len(run.provider.bill) == 1
    (run.workspace / "a.py").write_text("changed\n")
    run.start(reuse=first)
    assert len(run.provider.bill) == 2


@pytest.mark.parametrize(("status", "words"), [("landed", "[It changed a.py, b.py]"), ("kept", "NOT in the workspace")])
def test_the_board_has_an_intents_changes_however_short_it_is_cut(status, words):
    intent = Intent(1, "t-1", "Fix it.", "worker", status="done", result="All fixed. " * 99)
    intent.changes = Changes(ChangeStatus(status), ("a.py", "b.py"))
    assert words in entry_of(intent).text(100)


@pytest.mark.parametrize(
    ("worker", "told"),
    [
        (steps(call("write_file", path="a.py", content="x"), say("Done.")), "changed since the task began: a.py\n"),
        (steps(say("I changed a.py.")), "No file of the workspace has changed"),
    ],
)
def test_in_a_shared_tree_the_planner_is_told_what_changed_in_all(tmp_path, worker, told):
    run = project(tmp_path, {"a.py": "", "b.py": ""}, team(handing_out(), worker), workers={"tools": ["write_file"]})
    run.start()
    assert told in run.provider.requests[-1].opening


def test_the_listing_shrinks_once_work_is_planned(tmp_path):
    files = {f"{folder}/{'abcdefghij'[n] * 9}.py": "" for folder in "klmnopqrstuvwxyz" for n in range(10)}
    run = project(tmp_path, files | {"z/zone.py": SOURCE}, team(handing_out(), done))
    run.start()
    assert "zone.py (5 kB)" in run.provider.requests[0].opening  # the largest are named first
    first, later = (len(request.opening) for request in run.provider.requests if request.is_planner)
    assert later < LATER_LISTING_BYTES + 600 < first < FIRST_LISTING_BYTES + 600


def test_a_follow_ups_worker_is_shown_the_earlier_goal_and_answer(tmp_path):
    def planner(request):
        if "Goal: Which" in request.opening and "Search." not in request.opening:
            return call("add_intents", intents=[{"description": "Search."}])
        return call("finish", answer="They are -x and -y.")

    with Provider(team(planner, done)) as provider:
        job = Job(tmp_path, provider, goal="List the old options.")
        job.run("ask", job.run_here().task_id, "Which of those have tests?")
    [worker] = [request for request in provider.requests if not request.is_planner]
    assert "List the old options." in worker.opening and "They are -x and -y." in worker.opening
    assert not earlier_tasks([Intent(1, "t-1", "The planner's own.", "worker", ANSWER_NAME)])


def test_a_check_that_cannot_start_is_refused_by_run_and_resume_and_to_the_planner(tmp_path):
    def planner(request):
        if request.results:
            return call("finish", answer=request.results[0])
        return call("add_intents", intents=[{"description": "Go.", "check": "absent -q"}])

    with Provider(team(planner, done)) as provider:
        job = Job(tmp_path, provider, sandbox="none", workers={"tools": ["shell"]})
        assert "cannot start, since the program 'absent' is not found" in job.run_here().answer
        spent = len(provider.bill)
        job.task["intents"] = [{"description": "Go.", "check": "absent -q"}]
        with pytest.raises(ConfigError, match=r"intents\[0\]\.check: the program 'absent' is not found"):
            job.run_here()
        assert len(provider.bill) == spent

    with Provider(steps(call("record_fact", text="More."))) as provider:
        (tool := tmp_path / "verify").touch(0o755)
        keys = {"goals": [{"text": "T", "check": str(tool)}], "planner": "none", "intents": ["Go."]}
        job = Job(tmp_path / "resumed", provider, sandbox="none", budget={"task": {"turns": 4}}, **keys)
        task_id, spent = job.run_here().task_id, len(provider.bill)
        tool.unlink()
        refused = job.run("resume", task_id, "--add-turns", "9")
        assert (refused.code, len(provider.bill)) == (2, spent) and "verify' is not found" in refused.stderr
        assert job.run("resume", task_id).code != 2  # it only prints what the task ended with
