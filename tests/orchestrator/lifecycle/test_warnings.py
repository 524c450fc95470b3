"""What a run says when it was less than it looks."""

import pytest

from orchestrator.cli.flags import OutputFlags
from orchestrator.cli.foreground import exit_code
from tests.end_to_end.features.scripts import in_stages
from tests.support.job import Job
from tests.support.provider import Provider, say, team
from tests.support.virtual import VirtualRun


def run_failing(tmp_path, fails, **keys):
    provider = Provider(team(in_stages(), lambda _: say("Done.")))
    provider.faults = lambda request: 400 if not request.is_planner and request.opening.startswith(fails) else None
    return VirtualRun(tmp_path, provider, **keys).start()


def test_a_planner_s_answer_does_not_hide_that_every_intent_failed(tmp_path):
    result = run_failing(tmp_path, "Work", intents=["Work one.", "Work two."])
    assert result.status == "completed"
    assert result.warnings[-1].startswith("No work could be done: 2 of 2 intents failed. i1: ")


def test_it_is_told_on_stderr_even_when_quiet(tmp_path):
    with Provider(team(in_stages(), lambda _: say("Done."))) as provider:
        provider.faults = lambda request: None if request.is_planner else 400
        outcome = Job(tmp_path, provider, intents=["Work."]).run("run", "task.yaml", "--quiet", "--fail-on-error")
    assert outcome.code == 4 and outcome.stderr.startswith("warning: No work could be done: 1 of 1 intent failed.")


def test_a_deadline_that_came_before_any_result_is_told(tmp_path):
    provider = Provider(team(in_stages(), lambda _: say("Done.")), latency=lambda r: 1 if r.is_planner else 100)
    result = VirtualRun(tmp_path, provider, intents=["Work."], budget={"task": {"seconds": 30}}).start()
    assert result.warnings == ["No work could be done: the deadline left no time for more work."]


@pytest.mark.parametrize("intents", [[], ["Work one.", "Rest."]])
def test_there_is_no_warning_if_some_work_was_done_or_none_was_needed(tmp_path, intents):
    assert not any("No work" in warning for warning in run_failing(tmp_path, "Work", intents=intents).warnings)


@pytest.mark.parametrize(
    ("keys", "code"),
    [
        ({"intents": ["Work one.", "Rest."]}, 4),
        ({"intents": ["Rest."], "goals": [{"text": "Passes", "check": "false"}], "planner": "none"}, 4),
        ({"intents": ["Rest."], "goals": [{"text": "Passes", "check": "true"}], "planner": "none"}, 0),
    ],
)
def test_failed_intents_and_goals_change_the_exit_code(tmp_path, keys, code):
    with Provider(team(in_stages(), lambda _: say("Done."))) as provider:
        provider.faults = lambda request: 400 if request.opening.startswith("Work") else None
        result = Job(tmp_path, provider, sandbox="none", **keys).run_here()
    assert exit_code(result, OutputFlags(False, False, False, None, False)) == code
    assert exit_code(result, OutputFlags(False, False, False, None, False, fail_on_error=True)) == code


def test_a_resume_warns_that_the_file_has_changed(tmp_path):
    with Provider(team(in_stages(["Work."]), lambda _: say("Done."))) as provider:
        job = Job(tmp_path, provider)
        job.run_here()
        assert job.resume_here().warnings == []
        job.task["goal"] = "Another."
        job.write()
        [warning] = job.resume_here().warnings
        assert warning.startswith(f"task.yaml has changed since task {job.task_id} began")
        job.write().unlink()
        assert job.resume_here().warnings == []
