"""A fleet's workers ride out an outage too."""

from tests.support.provider import Provider
from tests.support.survey import Survey


def test_an_outage_is_waited_out_and_its_probes_are_the_tasks(fleet_for):
    survey = Survey(documents=20)
    provider = Provider(survey.model, faults=lambda request: 503 if 8 < request.number <= 16 else None)
    fleet = fleet_for(provider, survey, budget={"task": {"tokens": 400_000}, "intent": {"turns": 7}})
    fleet.add_workers(1)
    outcome = fleet.run()

    assert outcome.codes == survey.codes
    assert fleet.job.value("SELECT count(*) FROM intents WHERE status <> 'done'") == 0
    assert outcome.result["spent"]["turns"] == len(provider.bill)
    assert '"waiting"' in outcome.stderr
    fleet.job.reconcile()
