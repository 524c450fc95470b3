"""An outside agent on a fleet's workers."""

import sys

from tests.support.agent_scripts import install, with_planner
from tests.support.fleet import once_at
from tests.support.provider import Provider
from tests.support.survey import Survey, codes_paid_for


def test_the_cap_holds_and_nothing_that_was_read_is_lost_though_a_worker_is_killed(fleet_for):
    survey, stall = Survey(60, 60), once_at(3, "stall")
    fleet = fleet_for(
        Provider(with_planner(survey), faults=stall), survey, seeded=True, budget={"task": {"tokens": "110k"}}
    )
    job = fleet.job
    job.task["workers"] = {"agent": {"command": [sys.executable, install("plain.py", job.workspace)]}}
    workers, run = fleet.add_workers(2), fleet.start()
    run.until(lambda: stall.came)
    fleet.serving(workers).process.kill()
    outcome = run.wait()

    assert outcome.result["status"] == "wrapped_up" and outcome.codes == codes_paid_for(job.provider)
    assert 80_000 < outcome.result["spent"]["tokens"] <= 110_000
    assert job.value("SELECT count(*) FROM llm_usage WHERE phase = 'write_back'") >= 1
    job.reconcile(exact=False)
