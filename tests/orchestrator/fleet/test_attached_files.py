"""Attached files reach workers on other machines."""

from PIL import Image

from tests.support.provider import Provider, call, say, steps, team
from tests.support.survey import Survey, codes_in


def test_each_file_is_read_whole_and_once_across_a_top_up(fleet_for):
    survey = Survey(documents=48)
    provider = Provider(team(survey.planner, lambda request: say(" ".join(codes_in(request.text)))))
    intents = [{"description": "List the codes.", "files": "*.txt", "split": 6}]
    budget = {"task": {"tokens": 30_000}, "reserve": {"tokens": 3000}}
    fleet = fleet_for(provider, survey, intents=intents, budget=budget, workers={"tools": "none", "concurrency": 2})
    fleet.add_workers(1)
    outcome = fleet.run()
    assert outcome.result["status"] == "wrapped_up" and 20_000 < provider.tokens <= 30_000

    assert fleet.job.run("resume", fleet.job.task_id, "--json", "--add-tokens", "100k").codes == survey.codes
    assert [len(codes_in(request.text)) for request in provider.requests if not request.is_planner] == [6] * 8
    assert not any("not shown" in request.text for request in provider.requests)
    fleet.job.reconcile()


def test_a_picture_is_sent_and_stored_by_a_worker_and_read_back_for_a_resume(fleet_for):
    provider = Provider(steps(call("read_file", path="a.png"), say("Seen.")))
    provider.faults = lambda request: 401 if request.step else None
    intents = [{"description": "Look.", "files": "a.png"}]
    fleet = fleet_for(provider, None, intents=intents, planner="none", workers={"tools": ["read_file"]})
    fleet.job.task["model"]["name"] = "gpt-5.6"
    Image.new("L", (40, 40)).save(fleet.job.workspace / "a.png")
    fleet.add_workers(1)
    assert fleet.run().code == 1
    provider.faults = {}
    assert fleet.job.run("resume", fleet.job.task_id, "--json").result["intents"][0]["status"] == "done"
    assert [len(request.pictures) for request in provider.requests] == [1, 2, 2]
    assert fleet.job.value("SELECT count(*) FROM pictures") == 1
