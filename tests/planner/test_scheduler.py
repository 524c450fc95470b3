"""How a task goes and ends, on virtual time."""

import pytest

from budgets.prompt import Contribution
from orchestrator import Capability, Stage
from orchestrator.store.database import open_database, utc_now
from orchestrator.store.tasks import set_stop_request
from planner.rounds import Planner
from tests.support.provider import Provider, call, say, team
from tests.support.survey import Survey, codes_in, codes_paid_for
from tests.support.virtual import VirtualRun


def staged(handler):
    return [Capability("extra", [Stage("extra")], {"extra": handler})]


def test_a_deadline_leaves_time_for_write_backs_and_the_wrap_up(tmp_path):
    survey = Survey(80, 40, size=200)
    run = VirtualRun(tmp_path, Provider(survey.model, latency=10), survey, budget={"task": {"seconds": 200}})
    result = run.start()
    assert (result.status, result.stop_reason) == ("wrapped_up", "deadline")
    assert 150 <= result.spent.seconds <= 200
    assert codes_in(result.answer) == codes_paid_for(run.provider)
    assert [event["phase"] for event in run.events if event["kind"] == "phase"] == ["write_back", "wrap_up"]


def test_a_finding_wakes_the_planner_while_workers_run(tmp_path):
    def worker(request):
        return call("report_finding", title="Found", evidence=f"At step {request.step}.")

    def planner(request):
        return call("finish", answer="Enough.") if "Found" in request.text else say("Waiting.")

    run = VirtualRun(tmp_path, Provider(team(planner, worker)), intents=["Look."])
    result = run.start()
    assert (result.stop_reason, result.intents[0]["status"]) == ("finished", "dropped")
    assert result.spent.seconds < 4


def test_a_pinned_source_that_fails_in_mid_run_still_gives_the_board(tmp_path):
    def source(scope):
        if scope.intent is None:
            raise OSError("the feed is down")
        return "News."

    survey = Survey(4, 2)
    run = VirtualRun(tmp_path, Provider(survey.model), survey)
    part = Contribution("feed", source=source, pinned=True)
    result = run.start(capabilities=staged(lambda turn: turn.contributions.append(part)))
    assert (result.status, codes_in(result.answer)) == ("failed", survey.codes)
    assert "the feed is down" in result.error


@pytest.mark.parametrize("method", ["round", "tighten_reserve"])
def test_any_error_on_the_way_into_a_round_still_gives_what_was_paid_for(tmp_path, monkeypatch, method):
    async def broken(*_):
        raise KeyError("unforeseen")

    monkeypatch.setattr(Planner, method, broken)
    survey = Survey(100, 5)
    run = VirtualRun(tmp_path, Provider(survey.model), survey, budget={"task": {"tokens": 80_000}})
    result = run.start()
    assert result.status == "wrapped_up"
    assert codes_in(result.answer) == codes_paid_for(run.provider) != set()
    assert any("unforeseen" in event["message"] for event in run.events if event["kind"] == "warning")


def run_stopped_when(condition, folder, survey, **keys):
    """Runs the survey, and asks it to stop at the first request at which its provider meets the condition."""

    def model(request):
        if not run.result and condition(run.provider):
            with open_database(f"sqlite:///{run.database}") as db:
                set_stop_request(db, run.events[0]["task_id"], utc_now())
        return survey.model(request)

    run = VirtualRun(folder, Provider(model, latency=10), survey, **keys)
    assert (run.start().status, run.result.stop_reason) == ("wrapped_up", "stopped")
    return run


def test_a_stop_gets_write_backs_and_a_wrap_up_and_a_resume_goes_on(tmp_path):
    survey = Survey(60, 20, size=200)
    run = run_stopped_when(lambda provider: len(provider.bill) >= 10, tmp_path, survey, workers={"concurrency": 2})
    assert set() != codes_in(run.result.answer) == codes_paid_for(run.provider) != survey.codes
    left = [(intent["status"], intent["stop_reason"]) for intent in run.result.undone]
    assert left == [("partial", "stopped"), ("partial", "stopped"), ("queued", None)]

    result = run.resume()
    assert (result.status, codes_in(result.answer)) == ("completed", survey.codes)


def test_a_stopped_task_goes_on_with_less_than_its_worker_had_spent(tmp_path):
    survey, budget = Survey(39, 39, size=200), {"task": {"tokens": 120_000}}
    run = run_stopped_when(lambda provider: provider.tokens > 65_000, tmp_path, survey, budget=budget)
    before = codes_in(run.result.answer)
    assert codes_in(run.resume().answer) > before


def test_the_result_has_each_warning_once_and_so_has_the_stored_result(tmp_path, monkeypatch):
    async def broken(*_):
        raise KeyError("unforeseen")

    monkeypatch.setattr(Planner, "round", broken)
    survey = Survey(100, 5)
    run = VirtualRun(tmp_path, Provider(survey.model), survey, budget={"task": {"tokens": 80_000}})
    warnings = run.start().warnings
    assert warnings.count("The planner's round failed: 'unforeseen'") == 1
    assert run.resume().to_dict()["warnings"] == warnings
