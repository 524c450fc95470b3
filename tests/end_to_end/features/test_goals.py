import pytest

from orchestrator import ConfigError
from tests.end_to_end.features.scripts import busy, in_stages, rounds
from tests.support.programs import require
from tests.support.provider import API_KEY, call, say, steps, team

BUILT = {"text": "It is built.", "check": "cat built || { echo nothing was built; exit 7; }"}
BUILDER = steps(call("write_file", path="built", content="all good"), say("Built."))
WRITERS = {"tools": ["write_file"]}


@pytest.fixture(autouse=True)
def _sandbox():
    require("bwrap")


def test_a_failing_check_refuses_the_finish_and_goes_back_to_the_planner(job_for):
    def planner(request):
        if "nothing was built" in "".join(request.results):
            return call("add_intents", intents=[{"description": "Build it."}])
        return say("Waiting.") if busy(request) else call("finish", answer="It is built.")

    job = job_for(team(planner, BUILDER), goals=[BUILT], workers=WRITERS)
    result = job.run_here()
    assert "exited with status 7" in rounds(job)[1].results[0]
    assert (result.status, result.goals[0]["status"], len(result.intents)) == ("completed", "proven", 1)
    assert result.goals[0]["evidence"].endswith("exited with status 0.\nall good")


def test_the_models_word_proves_only_goals_that_have_no_check(job_for):
    verdicts = [{"goal": 1, "proven": True, "evidence": "Trust me."}, {"goal": 3, "proven": False, "evidence": "No."}]
    claims = call("prove_goal", goal=1, evidence="Trust me.") + call("prove_goal", goal=2, evidence="Seen.")

    def planner(request):
        return claims if "prove_goal" in request.tools else call("finish", answer="All done.", goals=verdicts)

    result = job_for(planner, goals=[BUILT, "It was seen.", "It is fast.", "It is small."]).run_here()
    assert [goal["status"] for goal in result.goals] == ["failed", "proven", "unproven", "unproven"]
    assert [goal["evidence"] for goal in result.goals[1:]] == ["Seen.", "No.", None]
    assert "nothing was built" in result.goals[0]["evidence"]


def test_a_proof_does_not_outlive_work_that_undoes_it(job_for):
    def planner(request):
        if "none yet" in request.opening:
            return call("prove_goal", goal=1, evidence="") + call("add_intents", intents=[{"description": "Tidy."}])
        return in_stages()(request)

    worker = steps(call("shell", command="rm built"), say("Tidied."))
    job = job_for(team(planner, worker), goals=[BUILT], workers={"tools": ["shell"]})
    (job.workspace / "built").touch()
    assert job.run_here().goals[0]["status"] == "failed"


def test_checks_run_at_the_wrap_up_and_its_round_sees_them(job_for):
    goals = [BUILT, {"text": "It is shipped.", "check": "echo not shipped; false"}]
    keys = {"intents": [f"Build {n}." for n in range(20)], "budget": {"task": {"turns": 8}}}
    job = job_for(team(in_stages(), BUILDER), goals=goals, workers=WRITERS, **keys)
    result = job.run_here()
    assert result.status == "wrapped_up" and [goal["status"] for goal in result.goals] == ["proven", "failed"]
    last = rounds(job)[-1]
    assert last.told("[Task budget wrap-up]") and last.told("1. [proven]") and last.told("not shipped")


def test_checks_are_sandboxed_and_timed_and_need_no_planner(job_for):
    goals = [
        BUILT,
        {"text": "Keys are in reach.", "check": f"env | grep {API_KEY[:11]} || cat ../task.yaml"},
        {"text": "It ends.", "check": "sleep 60", "timeout": 0.3},
    ]
    result = job_for(BUILDER, planner="none", intents=["Build."], goals=goals, workers=WRITERS).run_here()
    assert [goal["status"] for goal in result.goals] == ["proven", "failed", "failed"]
    assert "timed out after 0.3 s" in result.goals[2]["evidence"]


def test_a_check_without_bubblewrap_is_refused_unless_the_task_opts_out(job_for):
    job = job_for(in_stages(), goals=[{"text": "True.", "check": "exit 0"}])
    job.env["PATH"] = str(job.workspace)
    with pytest.raises(ConfigError, match="sandbox: none"):
        job.run_here()
    assert job.provider.bill == []
    job.task["sandbox"] = "none"
    assert job.run_here().goals[0]["status"] == "proven"


def test_the_result_lists_each_finding_with_its_source(job_for):
    worker = steps(call("report_finding", title="Leak", evidence="Line 3 drips.", source="pipe.txt"), say("Done."))
    result = job_for(team(in_stages(["Look."]), worker)).run_here()
    finding = {"title": "Leak", "evidence": "Line 3 drips.", "source": "pipe.txt"}
    assert result.findings == [finding | {"intent_id": result.intents[0]["id"]}]
