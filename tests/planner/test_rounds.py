"""What the planner is shown and offered, and how long its answer may be."""

import pytest

from planner.workspace_files import describe
from tests.support.job import Job
from tests.support.provider import Provider, call, say, steps, team
from tests.support.virtual import VirtualRun

LONG = "word " * 6000 + "The end."


def done(_):
    return say("Done.")


def planner_requests(run):
    return [entry.request for entry in run.provider.bill if entry.request.is_planner]


def answering(tmp_path, answer=LONG, provider=None, **keys):
    model = team(lambda _: call("finish", answer=answer), done)
    return VirtualRun(tmp_path, Provider(model, **provider or {}), **{"intents": ["Work."]} | keys)


@pytest.mark.parametrize("budget", [{}, {"task": {"usd": 5}}, {"task": {"tokens": 60_000}}])
def test_a_long_answer_comes_whole_and_is_paid_for_once(tmp_path, budget):
    run = answering(tmp_path, budget=budget)
    result = run.start()
    assert (result.answer, result.warnings, len(planner_requests(run))) == (LONG, [], 1)


def test_the_users_output_cap_is_kept_and_a_cut_answer_is_warned_of(tmp_path):
    run = answering(tmp_path, settings={"max_output_tokens": 2000})
    result = run.start()
    assert {request.max_output for request in planner_requests(run)} == {2000}
    assert "cut off" in result.warnings[0] and result.answer.startswith("word word")


def test_a_server_that_refuses_the_larger_cap_gets_the_usual_one(tmp_path):
    run = answering(tmp_path, "Short.", {"faults": lambda request: 400 if request.max_output > 4096 else None})
    assert run.start().answer == "Short."
    assert [request.max_output for request in planner_requests(run)] == [16_384, 4096]


def test_a_larger_cap_that_overflows_an_unknown_window_does_not_shrink_it(tmp_path):
    model = team(lambda _: call("finish", answer="Short."), done)
    with Provider(model, faults=lambda request: 413 if request.max_output > 8000 else None) as provider:
        job = Job(tmp_path, provider, intents=["Work."])
        job.task["model"] = {
            k: v for k, v in job.task["model"].items() if k not in ("context_window", "max_output_tokens")
        }
        assert job.run_here().answer == "Short."
    assert [request.max_output for request in provider.requests if request.is_planner] == [16_384, 4096]


def test_an_answer_with_no_work_behind_it_is_warned_of_and_prove_goal_needs_goals(tmp_path):
    run = answering(tmp_path, "All is well.", intents=[])
    assert "without any work being done" in run.start().warnings[0]
    assert list(planner_requests(run)[0].tools) == ["add_intents", "finish"]
    run = answering(tmp_path / "goals", "All is well.", goals=["It is well"])
    assert run.start().warnings == []
    assert "prove_goal" in planner_requests(run)[0].tools


def test_the_planner_sees_names_and_sizes_but_no_hidden_file(tmp_path):
    run = answering(tmp_path, "Seen.")
    (run.workspace / "src").mkdir()
    for name, size in {"README.md": 12, "src/main.py": 3000, ".env": 5}.items():
        (run.workspace / name).write_text("x" * size)
    run.start()
    opening = planner_requests(run)[0].opening
    assert "README.md (12 B)" in opening and "main.py (3 kB)" in opening and ".env" not in opening


@pytest.mark.parametrize(
    "path",
    [
        lambda n: f"doc-{n}.txt",
        lambda n: f"{n}/a.txt",
        lambda n: f"{n % 7}/{n % 50}/{n}/{'long' * 60}\n.txt",
        lambda n: f"{'é' * 100}{n}/{n}.{'x' * 200}",
    ],
)
@pytest.mark.parametrize("size", [400, 4000])
def test_the_listing_is_bounded_and_counts_every_file(path, size):
    text = describe({path(n): 1000 for n in range(5000)}, size)
    assert len(text.encode()) <= size + 100 and "5000 files, 5.0 MB" in text


def test_in_a_large_tree_the_top_files_are_all_named_and_a_dot_folder_gets_one_line():
    deep = {f"{top}/part{n}/file{m}.py": 10 for top in ("src", ".cache") for n in range(25) for m in range(20)}
    text = describe(dict.fromkeys([".gitignore", "README.md", "setup.py"], 10) | deep, 2500)
    assert text.splitlines()[1] == "README.md (10 B), setup.py (10 B), .gitignore (10 B)"
    assert (text.count("src/part"), text.count(".cache")) == (25, 1)


def test_a_copy_of_unfinished_work_is_skipped_and_what_needs_it_waits_for_the_original(tmp_path):
    first = call("add_intents", intents=[{"description": "Read."}])
    again = [{"description": "Read.", "name": "read"}, {"description": "Sum up.", "depends_on": ["read"]}]
    other = {"description": "Read.", "files": ["a.txt"]}

    def planner(request):
        if "none yet" in request.opening:
            return first + call("add_intents", intents=[*again, other, other])
        return say("Waiting.") if "add_intents" in request.tools else call("finish", answer="Done.")

    run = VirtualRun(tmp_path, Provider(team(planner, done)))
    (run.workspace / "a.txt").write_text("text")
    run.start()
    assert run.sql("SELECT description, depends_on FROM intents") == [
        ("Read.", None),
        ("Sum up.", "[1]"),
        ("Read.", None),
    ]
    [[said]] = run.sql("SELECT text FROM messages WHERE text LIKE '%Skipped%'")
    assert said == "Added: i2, i3. Skipped, since the same work is there already: i1, i3."


def test_finished_work_may_be_asked_for_again(tmp_path):
    def planner(request):
        if "2 done" in request.opening:
            return call("finish", answer="Twice.")
        return call("add_intents", intents=[{"description": "Look."}])

    assert VirtualRun(tmp_path, Provider(team(planner, done))).start().answer == "Twice."


def test_a_check_is_shown_by_its_command_and_its_failure_only_until_more_work_is_done(tmp_path):
    def planner(request):
        if "none yet" in request.opening:
            return steps(call("finish", answer="Early."), call("add_intents", intents=[{"description": "Mend."}]))(
                request
            )
        return call("finish", answer="Mended.")

    check = "test -f ok || { printf 'still %s' broken; false; }"
    with Provider(team(planner, steps(call("write_file", path="ok", content=""), say("Done.")))) as provider:
        keys = {"goals": [{"text": "It works", "check": check}], "workers": {"tools": ["write_file"]}}
        assert Job(tmp_path, provider, sandbox="none", **keys).run_here().goals[0]["status"] == "proven"
    first, refused, last = [request for request in provider.requests if request.is_planner]
    assert check in first.opening and "still broken" in refused.results[0]
    assert "still broken" not in last.text and "[failed]" not in last.text and "ok (0 B)" in last.text


def small_planner(tmp_path, plan):
    def model(request):
        if "add_intents" in request.tools:
            return plan
        return say("Read." if request.tools else "The answer.")

    run = VirtualRun(tmp_path, Provider(model), settings={"name": "granite-4.0-350m"})
    for name in ("a.txt", "b.txt"):
        (run.workspace / name).write_text("text")
    assert run.start().answer == "The answer."
    return run


def test_a_small_model_plans_once_with_a_worker_for_each_file_and_its_faulty_intents_are_left_out(tmp_path):
    intents = [{"description": "Look.", "files": ["*.txt"]}, {"description": "Workers:", "files": ["worker"]}]
    run = small_planner(tmp_path, call("add_intents", intents=intents))
    assert run.sql("SELECT files FROM intents") == [('["a.txt"]',), ('["b.txt"]',)]
    assert run.provider.bill[-1].request.opening.endswith("Goal: Follow the script.")
    [plan] = [entry.request for entry in run.provider.bill if "add_intents" in entry.request.tools]
    assert list(plan.tools) == ["add_intents"] and "priority" not in plan.tools["add_intents"]


def test_if_a_small_model_gives_no_plan_the_goal_is_the_intent(tmp_path):
    run = small_planner(tmp_path, say("I cannot."))
    assert run.sql("SELECT description, status FROM intents") == [("Follow the script.", "done")]


def test_a_small_worker_is_offered_no_limit_and_is_not_told_the_goal(tmp_path):
    model = steps(call("read_file", path="a.txt"), say("Ada."))
    keys = {"planner": "none", "intents": ["Read a.txt. Who is it?"], "settings": {"name": "granite-4.0-350m"}}
    run = VirtualRun(tmp_path, Provider(model), **keys)
    (run.workspace / "a.txt").write_text("It is\nAda.\n")
    assert run.start().intents[0]["result"] == "Ada."
    last = run.provider.bill[-1].request
    assert last.results == ["1|It is\n2|Ada.\n"] and "limit" not in last.tools["read_file"]
    assert "larger task" not in last.system
