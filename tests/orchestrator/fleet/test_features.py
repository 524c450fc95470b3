"""What a local run offers works on a fleet too."""

import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import trio

import orchestrator
from orchestrator.lifecycle.start import start_task
from orchestrator.lifecycle.stop import request_stop
from orchestrator.options import Options
from orchestrator.store.database import open_database
from orchestrator.store.tasks import find_task
from tests.end_to_end.features.scripts import in_stages, turns
from tests.support.agent_scripts import install, surveyor
from tests.support.promises import assert_nothing_lost, eventually
from tests.support.provider import API_KEY, KEY_VARIABLE, Provider, call, say, team
from tests.support.survey import Survey, codes_in


@pytest.fixture(autouse=True)
def _key(monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, API_KEY)


def coordinate(fleet, **options):
    """Runs the coordinator in this process, which saves the second that a start costs."""
    options = Options(database=fleet.job.database, temporal=fleet.address, **options)
    return trio.run(start_task, fleet.job.write(), options)


def stopped_after(calls, fleet):
    with ThreadPoolExecutor(1) as thread, open_database(fleet.job.database) as db:
        running = thread.submit(coordinate, fleet)
        eventually(lambda: running.done() or len(fleet.job.provider.bill) >= calls, patience=60)
        request_stop(db, find_task(db, None))
        return running.result()


def test_a_stop_reaches_remote_workers_and_the_task_can_be_resumed_and_asked_about(fleet_for):
    survey = Survey(documents=60, per_intent=30, size=100)
    fleet = fleet_for(Provider(survey.model, latency=0.3), survey, seeded=True)
    job = fleet.job
    fleet.add_workers(1)
    result = stopped_after(6, fleet)
    assert (result.status, result.stop_reason) == ("wrapped_up", "stopped")
    assert set(job.rows("SELECT brake FROM assignments")) == {("stopped",)}
    assert_nothing_lost(job, result.answer)

    job.provider.latency = 0
    assert codes_in(job.resume_here().answer) == survey.codes
    job.reconcile()

    job.provider.model = team(in_stages([{"description": "Check.", "depends_on": ["i1"]}]), lambda _: say("Right."))
    asked = orchestrator.ask(result.task_id, "Is it right?", database=job.database)
    assert survey.code(0) in turns(job, "Check.")[0].opening
    assert job.value("SELECT count(*) FROM assignments WHERE task_id = :id", id=asked.task_id) == 1


def test_remote_workers_get_inputs_and_attached_files_and_fall_back(fleet_for):
    fleet = fleet_for(Provider(lambda request: say('{"seen": true}')), planner="none", workers={"tools": "none"})
    job = fleet.job
    (job.workspace / "a.txt").write_text("The file's own text.")
    with Provider(lambda _: say("Unused."), faults=lambda _: 503) as down:
        job.task["model"] = down.settings() | {"fallback": [job.provider.settings()]}
        job.task["workers"]["instructions"] = "Work for ${input.customer}."
        job.task["inputs"] = {"customer": None}
        schema = {"type": "object", "properties": {"seen": {"type": "boolean"}}}
        job.task["intents"] = [{"description": "Read.", "files": ["*.txt"], "output_schema": schema}]
        fleet.add_workers(1)
        result = coordinate(fleet, inputs={"customer": "Acme"}, labels={"team": "ops"})
    [request] = job.provider.requests
    assert "Work for Acme." in request.system and "The file's own text." in request.opening and not request.tools
    assert (result.status, result.intents[0]["output"]) == ("completed", {"seen": True})
    assert result.spent.turns == len(down.bill) + 1 > 1
    assert job.rows("SELECT name, value FROM labels") == [("team", "ops")]


def test_an_outside_agent_runs_on_a_remote_worker_and_has_its_last_turn_at_a_stop(fleet_for):
    survey = Survey(documents=100, per_intent=100, size=100)
    fleet = fleet_for(Provider(surveyor, latency=0.3), survey, seeded=True, planner="none", sandbox="none")
    job = fleet.job
    job.task["workers"] = {"agent": {"command": [sys.executable, str(install("plain.py", job.workspace))]}}
    job.task["budget"] = {"task": {"usd": 20}}
    fleet.add_workers(1)
    result = stopped_after(3, fleet)
    assert (result.stop_reason, result.intents[0]["status"]) == ("stopped", "partial")
    assert_nothing_lost(job, result.answer)
    job.reconcile()


def test_a_coordinators_planner_falls_back_too(fleet_for):
    fleet = fleet_for(Provider(lambda _: call("finish", answer="Nothing to do.")))
    with Provider(lambda _: say("Unused."), faults=lambda _: 503) as down:
        fleet.job.task["model"] = down.settings() | {"fallback": [fleet.job.provider.settings()]}
        assert coordinate(fleet).answer == "Nothing to do."
