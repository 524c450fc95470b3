"""A fleet keeps the promises of a local run."""

import json

from tests.support.fleet import once_at
from tests.support.provider import API_KEY, KEY_VARIABLE, Provider
from tests.support.survey import Survey, codes_paid_for


def events_of(outcome, kind):
    events = (json.loads(line) for line in outcome.stderr.splitlines() if line.startswith("{"))
    return [event for event in events if event["kind"] == kind]


def test_the_cap_holds_across_processes_and_the_money_is_put_to_use(fleet_for, temporal):
    survey, cap = Survey(documents=150), 200_000
    fleet = fleet_for(Provider(survey.model, latency=0.1), survey, budget={"task": {"tokens": cap}})
    job, provider = fleet.job, fleet.job.provider
    fleet.add_workers(2, "--concurrency", 4)
    outcome = fleet.run()

    assert (outcome.result["status"], outcome.result["stop_reason"]) == ("wrapped_up", "token_budget")
    assert 0.8 * cap < provider.tokens <= cap
    assert outcome.codes >= codes_paid_for(provider)
    job.reconcile()
    spent = outcome.result["spent"]
    assert (spent["tokens"], spent["turns"], spent["usd"]) == (provider.tokens, len(provider.bill), provider.usd)
    assert len(events_of(outcome, "call")) == len(provider.bill)
    assert len(events_of(outcome, "fact")) == job.value("SELECT count(*) FROM facts")
    assert job.value("SELECT count(DISTINCT worker) FROM assignments") == 2
    assert job.value("SELECT (SELECT count(*) FROM leases WHERE open) + (SELECT count(*) FROM reports)") == 0

    ids = job.rows("SELECT a.intent_id || '/' || a.conversation || '/' || t.owner FROM assignments a, tasks t")
    history = b"".join(temporal.histories([id for (id,) in ids]))
    assert job.task_id.encode() + b'"' in history  # so payloads can be read in it
    for secret in (API_KEY, job.database, survey.goal, "Survey documents", "CODE-"):
        assert secret.encode() not in history

    topped_up = job.run("resume", job.task_id, "--json", "--add-tokens", "100k")
    assert cap < provider.tokens <= cap + 100_000
    assert topped_up.codes > outcome.codes
    assert topped_up.result["spent"]["tokens"] == provider.tokens
    job.reconcile()


def test_a_fleet_stays_within_its_pool(fleet_for):
    survey = Survey(documents=100)
    fleet = fleet_for(Provider(survey.model, latency=0.05), survey, budget={"pool": "team"})
    job = fleet.job
    fleet.add_workers(2)
    assert job.run("pool", "set", "team", "--tokens", "100k", "--warn-at", "50").code == 0
    outcome = fleet.run()
    assert (outcome.result["status"], outcome.result["stop_reason"]) == ("wrapped_up", "pool")
    assert 65_000 < job.provider.tokens <= 100_000
    assert [event["pool"] for event in events_of(outcome, "threshold")] == ["team"]
    assert outcome.codes >= codes_paid_for(job.provider)
    assert job.value("SELECT sum(tokens) FROM pool_spend") == job.provider.tokens
    job.reconcile()


def test_the_wrap_up_reaches_remote_workers(fleet_for):
    survey = Survey(documents=200, per_intent=50, size=300)
    provider = Provider(survey.model, latency=0.3, faults=once_at(1, "stall"))  # that one can make no write-back
    fleet = fleet_for(provider, survey, seeded=True, budget={"task": {"seconds": 12}})
    fleet.add_workers(2, "--concurrency", 2)
    outcome = fleet.run()
    assert (outcome.result["status"], outcome.result["stop_reason"]) == ("wrapped_up", "deadline")
    assert outcome.codes >= codes_paid_for(provider) > set()
    phases = [phase for (phase,) in fleet.job.rows("SELECT phase FROM llm_usage ORDER BY started_at")]
    assert "write_back" in phases and phases[-1] == "wrap_up"
    assert set(fleet.job.rows("SELECT brake FROM assignments")) == {("deadline",)}
    fleet.job.reconcile(exact=False)


def test_keys_are_the_workers_own_and_a_bad_one_stops_the_task(fleet_for):
    survey = Survey()
    fleet = fleet_for(Provider(survey.model), survey, seeded=True, planner="none")
    job = fleet.job
    job.env[KEY_VARIABLE] = "sk-a-key-that-was-revoked"
    [worker] = fleet.add_workers(1)
    del job.env[KEY_VARIABLE]
    failed = fleet.run()
    assert (failed.code, failed.json["stop_reason"]) == (1, "provider_error")
    assert "401" in failed.json["error"]

    worker.process.terminate()
    assert worker.wait().code == 0
    job.env[KEY_VARIABLE] = API_KEY
    fleet.add_workers(1)
    del job.env[KEY_VARIABLE]
    assert job.run("resume", job.task_id, "--json").codes == survey.codes
    job.reconcile()
