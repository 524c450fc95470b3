"""Workers and coordinators that die, pause or stop."""

import signal

from tests.support.fleet import once_at, said
from tests.support.provider import Provider, call, say, steps
from tests.support.survey import Survey, codes_paid_for


def steps_asked(provider):
    return [request.step for request in provider.requests if not request.is_planner]


def test_a_killed_workers_intent_goes_on_elsewhere_from_its_messages(fleet_for):
    survey, stall = Survey(documents=5), once_at(3, "stall")
    provider = Provider(survey.note_taking_model, faults=stall)
    fleet = fleet_for(provider, survey, seeded=True, budget={"task": {"tokens": "100k"}})
    job, workers, run = fleet.job, fleet.add_workers(2), fleet.start()
    run.until(lambda: stall.came)
    fleet.serving(workers).process.kill()
    outcome = run.wait()

    assert outcome.codes == survey.codes
    assert steps_asked(provider) == [0, 1, 2, 3, 3, 4, 5]
    [lost] = job.rows("SELECT * FROM llm_usage WHERE status <> 'ok'")
    assert (lost.status, lost.input_tokens + lost.output_tokens) == ("unknown", lost.held_tokens)
    assert outcome.result["spent"]["tokens"] == job.value("SELECT sum(input_tokens + output_tokens) FROM llm_usage")
    assert outcome.stderr.count('"kind": "fact"') == job.value("SELECT count(*) FROM facts") == 4
    job.reconcile(exact=False)


def test_a_paused_worker_can_neither_spend_nor_write_when_it_wakes(fleet_for):
    slow = once_at(1, 1.0, otherwise=0)
    script = steps(call("record_fact", text="first"), say("unused"), say("Done."))

    def model(request):
        name = "stale" if not slow.came else "fresh"
        acts = call("write_file", path=name, content=name) + call("record_fact", text=name)
        return acts if request.step == 1 else script(request)

    provider = Provider(model, latency=slow)
    keys = {"planner": "none", "intents": ["Act."], "workers": {"tools": ["write_file"]}}
    fleet = fleet_for(provider, budget={"task": {"tokens": "100k"}}, **keys)
    job, workers, run = fleet.job, fleet.add_workers(2), fleet.start()
    run.until(lambda: slow.came)
    paused = fleet.serving(workers)
    paused.process.send_signal(signal.SIGSTOP)
    assert run.wait().result["status"] == "completed"

    tables = ("llm_usage", "messages", "facts", "tool_calls", "leases", "assignments", "reports")
    before = [set(job.rows(f"SELECT * FROM {table}")) for table in tables]
    paused.process.send_signal(signal.SIGCONT)
    paused.until(lambda: "no longer this worker's" in said(paused))
    assert [set(job.rows(f"SELECT * FROM {table}")) for table in tables] == before
    assert steps_asked(provider) == [0, 1, 1, 2]
    assert [path.name for path in job.workspace.iterdir()] == ["fresh"]
    job.reconcile(exact=False)


def test_a_worker_that_cannot_be_reached_does_not_hold_back_the_answer(fleet_for):
    survey, stall = Survey(documents=5), once_at(3, "stall")
    provider = Provider(survey.note_taking_model, faults=stall)
    fleet = fleet_for(provider, survey, seeded=True, budget={"task": {"seconds": 10}})
    [worker], run = fleet.add_workers(1), fleet.start()
    run.until(lambda: stall.came)
    worker.process.kill()
    outcome = run.wait()
    assert (outcome.result["status"], outcome.result["stop_reason"]) == ("wrapped_up", "deadline")
    assert outcome.codes == {survey.code(0), survey.code(1)}
    fleet.job.reconcile(exact=False)


def test_a_worker_that_is_told_to_stop_loses_nothing(fleet_for):
    survey, slow = Survey(documents=5), once_at(2, 1.0, otherwise=0)
    provider = Provider(survey.model, latency=slow)
    fleet = fleet_for(provider, survey, seeded=True, budget={"task": {"tokens": "100k"}})
    workers, run = fleet.add_workers(2), fleet.start()
    run.until(lambda: slow.came)
    stopped = fleet.serving(workers).signal_when(lambda: True, signal.SIGTERM)
    assert (stopped.code, "handed back" in stopped.stderr) == (0, True)
    assert run.wait().codes == survey.codes
    assert steps_asked(provider) == [0, 1, 2, 3, 4, 5]
    fleet.job.reconcile()


def test_a_killed_coordinator_is_resumed_and_buys_nothing_twice(fleet_for):
    survey = Survey(documents=42, per_intent=40, size=100)  # one intent outlives the coordinator, and one does not
    provider = Provider(survey.model, latency=0.3)
    budget = {"task": {"tokens": "400k"}, "estimate": {"tokens": "50k"}}  # so that both start at once
    fleet = fleet_for(provider, survey, seeded=True, budget=budget)
    fleet.job.task["workers"]["max_turns"] = 50
    job, [worker], run = fleet.job, fleet.add_workers(1), fleet.start()
    run.signal_when(lambda: said(worker).count("started") == 2, signal.SIGKILL)
    worker.until(lambda: "handed back" in said(worker) and "done" in said(worker))
    assert job.value("SELECT count(*) FROM leases WHERE open AND intent_id IS NULL AND firm_tokens >= 20000") == 1

    provider.latency = 0
    resumed = job.run("resume", job.task_id, "--json")
    assert resumed.codes == survey.codes
    assert sorted(steps_asked(provider)) == sorted([*range(41), *range(3)])
    assert resumed.result["spent"]["tokens"] == provider.tokens
    assert job.value("SELECT count(*) FROM leases WHERE open") == 0
    job.reconcile()


def test_an_interrupted_run_halts_its_workers_and_can_go_on_without_them(fleet_for):
    survey = Survey(documents=20, per_intent=10, size=100)
    provider = Provider(survey.model, latency=0.4)
    fleet = fleet_for(provider, survey, seeded=True, budget={"task": {"tokens": "200k"}})
    job, run = fleet.job, fleet.start()
    run.until(lambda: "Waiting for a worker" in said(run))
    fleet.add_workers(1)
    interrupted = run.signal_when(lambda: len(provider.bill) > 3, signal.SIGINT)
    assert (interrupted.code, interrupted.json["spent"]["tokens"]) == (130, provider.tokens)
    assert codes_paid_for(provider) < survey.codes

    provider.latency, claims = 0, job.rows("SELECT * FROM leases")
    assert job.run("resume", job.task_id, "--json", "--temporal", "").codes == survey.codes
    assert job.rows("SELECT * FROM leases") == claims
    job.reconcile()
