"""`ask`, and the labels and pool that a task is given."""

import pytest

import orchestrator
from budgets import Budget
from orchestrator.pools.definitions import set_pool
from orchestrator.store.database import open_database
from orchestrator.store.locks import try_lock
from tests.end_to_end.features.scripts import in_stages, rounds, turns
from tests.support.provider import API_KEY, KEY_VARIABLE, call, say, steps, team


@pytest.fixture(autouse=True)
def _key(monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, API_KEY)


def worker(request):
    subject = request.opening.split()[1]
    noting = call("record_fact", text=f"{subject} renews.") + call("save_artifact", name="list", content=subject)
    return steps(noting, say(f"Read {subject}."))(request)


def ask(job, task_id, question, planner, **options):
    job.provider.model = team(planner, worker)
    job.provider.bill.clear()
    return orchestrator.ask(task_id, question, database=job.database, **options)


def test_a_question_that_the_board_answers_costs_one_call(job_for, database_url):
    job = job_for(team(in_stages(["Read Acme now."], answer="One renews."), worker), database=database_url)
    job.task |= {"goals": ["All were read"], "output_schema": {"type": "string"}}
    first = job.run_here(labels={"team": "ops"})
    second = ask(job, first.task_id[:6], "Which one?", in_stages(answer="Acme."))

    [shown] = [request.opening for request in job.provider.requests]
    for text in ("Goal: Which one?", "Acme renews.", "Read Acme.", "One renews.", job.task["goal"]):
        assert text in shown
    assert (second.status, second.answer, second.spent.turns) == ("completed", "Acme.", 1)
    assert (second.goals, second.undone, second.warnings, second.output) == ([], [], [], None)
    assert job.value("SELECT parent_id FROM tasks WHERE id = :id", id=second.task_id) == first.task_id
    for result in (first, second):
        assert orchestrator.resume(result.task_id, database=job.database).intents == result.intents


def test_workers_are_sent_only_for_what_is_missing_and_a_follow_up_can_be_followed_up(job_for):
    job = job_for(team(in_stages(["Read Acme now."], answer="First answer."), worker))
    more = {"description": "Read Bolt now.", "depends_on": ["i2"]}
    second = ask(job, job.run_here().task_id, "And Bolt?", in_stages([more], answer="Second answer."))
    assert {turn.opening.split()[1] for turn in turns(job)} == {"Bolt"}
    assert "First answer." in turns(job)[0].opening

    ask(job, second.task_id, "Both?", in_stages())
    for text in ("Acme renews.", "Bolt renews.", "First answer.", "Second answer."):
        assert rounds(job)[0].opening.count(text) == 1


def test_work_that_was_left_undone_is_told_of_and_not_started(job_for):
    def endless(request):
        return call("record_fact", text=f"Step {request.step}.") + call("list_files", path=".")

    job = job_for(endless, planner="none", intents=["Read Acme now.", "Read Bolt now."], workers={"concurrency": 1})
    first = job.run_here(budget=Budget(turns=5))
    assert [intent["status"] for intent in first.intents] == ["partial", "queued"]
    second = ask(job, first.task_id, "So?", in_stages())
    [request] = job.provider.requests
    assert request.opening.count("Step 0.") == 1 and "- Read Bolt now." in request.opening
    assert (second.intents[0]["status"], second.intents[0]["stop_reason"]) == ("partial", "earlier_task")
    assert second.undone == []


def test_a_program_that_ran_with_no_planner_is_not_run_again_by_one(job_for):
    agent = {"command": ["sh", "-c", "echo ran | tee -a runs"]}
    job = job_for(worker, planner="none", intents=["Run."], workers={"agent": agent}, sandbox="none")
    second = ask(job, job.run_here().task_id, "And Bolt?", in_stages(["Read Bolt now."]))
    assert [intent["result"] for intent in second.intents[::2]] == ["ran", "Read Bolt."]
    assert (job.workspace / "runs").read_text() == "ran\n"


def test_its_caps_are_its_own_and_as_large_as_the_earlier_ones(job_for, monkeypatch):
    job = job_for(team(in_stages(), worker), budget={"task": {"turns": 500}})
    first = job.run_here(budget=Budget(usd=1.25, turns=50))
    assert ask(job, first.task_id, "So?", in_stages()).budget == Budget(usd=1.25, turns=50)
    monkeypatch.setenv("ORCHESTRATE_TASK_BUDGET_TURNS", "40")
    second = ask(job, first.task_id, "So?", in_stages(), budget=Budget(usd=2))
    assert (second.budget, second.spent.tokens) == (Budget(usd=2, turns=40), job.provider.tokens)


def test_a_follow_up_that_died_before_its_board_was_stored_gets_it_on_resume(job_for):
    job = job_for(team(in_stages(["Read Acme now."]), worker))
    second = ask(job, job.run_here().task_id, "So?", in_stages())
    with open_database(job.database) as db, db.write() as connection:
        for table in ("intents", "facts", "artifacts", "llm_usage", "messages", "events"):
            connection.exec_driver_sql(f"DELETE FROM {table} WHERE task_id = '{second.task_id}'")
        connection.exec_driver_sql("UPDATE tasks SET status = 'running', phase = 'working' WHERE parent_id NOT NULL")
    assert orchestrator.resume(second.task_id, database=job.database).intents == second.intents


def test_what_cannot_be_asked_is_refused_before_any_spend(job_for):
    job = job_for(team(in_stages(), worker))
    task_id = job.run_here().task_id
    for prefix, question, reason in [(task_id, " ", "question is empty"), ("x", "So?", "There is no task")]:
        with pytest.raises(orchestrator.ConfigError, match=reason):
            ask(job, prefix, question, in_stages())
    with open_database(job.database) as db, try_lock(db, task_id), pytest.raises(orchestrator.ConfigError, match="run"):
        ask(job, task_id, "So?", in_stages())
    assert (job.provider.bill, job.task_id) == ([], task_id)


def test_labels_and_the_pool_come_from_the_file_the_flags_and_the_earlier_task(job_for):
    job = job_for(team(in_stages(), worker), labels={"team": "ops", "customer": "none"})
    with open_database(job.database) as db:
        set_pool(db, "shared", tokens=1_000_000)
    first = job.run_here(labels={"customer": "a=b, Ltd"}, pool="shared")
    second = job.run("ask", first.task_id, "So?", "--label", "ticket=0012", "--json").result

    def labels(task_id):
        return dict(job.rows("SELECT name, value FROM labels WHERE task_id = :id", id=task_id))

    assert labels(first.task_id) == {"team": "ops", "customer": "a=b, Ltd"}
    assert labels(second["task_id"]) == labels(first.task_id) | {"ticket": "0012"}
    assert job.rows("SELECT DISTINCT pool FROM llm_usage") == [("shared",)]


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"labels": {"customer": 7}}, "The label 'customer'"),
        ({"labels": ["customer"]}, "must be a mapping"),
        ({"pool": "nowhere"}, "--pool: .*nowhere"),
        ({"pool": ""}, "needs a pool's name"),
    ],
)
def test_a_bad_label_or_pool_is_refused(job_for, options, reason):
    with pytest.raises(orchestrator.ConfigError, match=reason):
        job_for(worker).run_here(**options)
