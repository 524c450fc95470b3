"""A result is taken at no cost only if buying it again would ask for the same."""

import sqlite3
from contextlib import closing

import pytest

from budgets.errors import ConfigError
from tests.support.provider import call, say, steps, team


def labels(result):
    return [intent["output"] and intent["output"]["label"] for intent in result.intents]


def test_a_trial_is_not_paid_for_again_and_the_saving_is_carried_on(table_job, database_url):
    job = table_job(database=database_url).tickets(4)
    trial, bought = job.bought(limit=2)
    assert bought == [0, 1] and trial.warnings == ["rows.csv: skipped 2 of 4 rows: 2 past --limit."]
    whole, bought = job.bought(reuse=trial.task_id[:6])
    assert bought == [2, 3] and labels(whole) == ["0", "1", "2", "3"] and not whole.warnings
    last, bought = job.bought(reuse=whole.task_id)
    assert (bought, last.status, last.spent.tokens) == ([], "completed", 0)
    assert last.intents[0]["reused_from"] == trial.intents[0]["id"]
    saved = job.rows("SELECT sum(saved_tokens), sum(saved_nanousd) FROM intents WHERE task_id = :t", t=last.task_id)
    assert tuple(saved[0]) == (job.provider.tokens, job.provider.nanousd)
    job.reconcile()


CHANGES = {
    "description": lambda job: job.entry.update(description="Sort: ${item.text}"),
    "schema": lambda job: job.entry.update(output_schema={"type": "object"}),
    "goal": lambda job: job.task.update(goal="Another."),
    "instructions": lambda job: job.task["workers"].update(instructions="Be brief."),
    "context": lambda job: job.task.update(context=["Prices are in euros."]),
    "model": lambda job: job.task["model"].update(name="another"),
    "temperature": lambda job: job.task["model"].update(parameters={"temperature": 1}),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_request_is_bought_again_and_that_is_said(table_job, change):
    job = table_job().tickets(1)
    first = job.run_here()
    CHANGES[change](job)
    second, bought = job.bought(reuse=first.task_id)
    assert bought == [0] and "--keep-finished would keep" in second.warnings[0]


def test_what_cannot_change_an_answer_does_not_spoil_reuse(table_job):
    job = table_job().tickets(2)
    first = job.run_here()
    job.task |= {"budget": {"task": {"usd": 5}}, "context": [{"text": "Plan well.", "to": "planner"}]}
    job.task["workers"]["concurrency"] = 2
    job.task["model"]["patience"] = "1m"
    (job.workspace / "rows.csv").write_text("text;note\nticket 1;new\nticket 7;\nticket 0;\n")
    second, bought = job.bought(reuse=first.task_id)
    assert bought == [7] and labels(second) == ["1", "7", "0"]


def test_finished_rows_can_be_kept_after_an_edit_but_never_pass_for_the_new_prompts(table_job):
    job = table_job().tickets(3, hard=[1])
    first = job.run_here()
    job.tickets(4).entry["description"] = "Try this: ${item.text}"
    second, bought = job.bought(reuse=first.task_id, keep_finished=True)
    assert bought == [1, 3] and labels(second) == ["0", "1", "2", "3"]
    assert job.bought(reuse=second.task_id)[1] == [0, 2]
    job.entry["output_schema"] = {"type": "object", "properties": {"label": {"enum": ["0", "1", "2"]}}}
    assert job.bought(reuse=second.task_id, keep_finished=True)[1] == [3]


def test_two_entries_over_one_table_keep_their_own_results(table_job):
    job = table_job(lambda request: say(request.opening)).tickets(1)
    entries = [{"name": name, "for_each": "rows.csv", "description": name + " ${item.text}"} for name in ("a", "b")]
    job.task["intents"] = entries
    first = job.run_here()
    job.task |= {"intents": entries[::-1], "goal": "Another."}
    second = job.run_here(reuse=first.task_id, keep_finished=True)
    assert [intent["text"] for intent in second.intents] == ["b ticket 0", "a ticket 0"] and not second.spent.turns


def test_rows_that_repeat_each_get_their_own_result_back(table_job):
    job = table_job(lambda request: say(f'{{"label": "{request.number}"}}'))
    (job.workspace / "rows.csv").write_text("text\nsame\nsame\nsame\n")
    first = job.run_here()
    assert labels(job.run_here(reuse=first.task_id)) == labels(first)


def reader(request):
    if request.step == 0:
        return call("read_file", path=request.opening.split()[1])
    return call("record_fact", text="It renews.") if request.step == 1 else say("Read.")


@pytest.mark.parametrize("keep", [False, True])
def test_a_file_that_a_worker_read_is_part_of_its_input(table_job, keep):
    job = table_job(reader, workers={}, intents=[{"for_each": "*.txt", "description": "Read ${item}"}])
    for name in "ab":
        (job.workspace / f"{name}.txt").write_text("Renews in March.")
    first = job.run_here()
    (job.workspace / "b.txt").write_text("Renews in April.")
    second = job.run_here(reuse=first.task_id, keep_finished=keep)
    assert [intent["cost"]["turns"] for intent in second.intents] == [0, 3]
    assert second.intents[0]["facts"] == first.intents[0]["facts"] != []
    assert job.run_here(reuse=second.task_id).spent.turns == 0


def test_an_attached_file_is_part_of_the_input_and_what_depends_on_it_runs_again(table_job):
    intents = [
        {"description": "Sum up.", "depends_on": "read"},
        {"name": "read", "description": "Read.", "files": "*.txt", "split": 1},
    ]
    job = table_job(lambda request: say("Fine."), intents=intents)
    for name in "ab":
        (job.workspace / f"{name}.txt").write_text("March.")
    first = job.run_here()
    assert job.run_here(reuse=first.task_id).spent.turns == 0
    (job.workspace / "b.txt").write_text("April.")
    assert [intent["cost"]["turns"] for intent in job.run_here(reuse=first.task_id).intents] == [1, 0, 1]


@pytest.mark.parametrize("keep", [False, True])
def test_a_file_that_is_edited_in_mid_run_is_keyed_as_it_was_read(table_job, keep):
    def model(request):
        if "a.txt" in request.opening:
            (job.workspace / "b.txt").write_text("April.")
        return say("April." if "April" in request.opening else "March.")

    intents = [{"description": "Read.", "files": "*.txt", "split": 1}]
    job = table_job(model, intents=intents, workers={"tools": "none", "concurrency": 1})
    for name in "ab":
        (job.workspace / f"{name}.txt").write_text("March.")
    first = job.run_here()
    assert first.intents[1]["text"] == "April."
    assert job.run_here(reuse=first.task_id).spent.turns == 0
    (job.workspace / "b.txt").write_text("March.")
    assert job.run_here(reuse=first.task_id, keep_finished=keep).intents[1]["text"] == "March."


def test_a_file_that_changes_under_its_worker_gives_no_result_to_reuse(table_job):
    def model(request):
        (job.workspace / "a.txt").write_text("March.")
        return say("Fine.")

    job = table_job(model, intents=[{"description": "Read.", "files": "a.txt"}])
    (job.workspace / "a.txt").write_text("March.")
    assert job.run_here(reuse=job.run_here().task_id).spent.turns == 1


def test_work_with_a_tool_whose_input_cannot_be_checked_is_kept_only_on_request(table_job):
    def look_up() -> str:
        """Look it up."""
        return "42"

    job = table_job(steps(call("look_up"), say('{"label": "x"}')), workers={"tools": ["look_up"]}).tickets(1)
    first = job.run_here(tools=[look_up])
    second, bought = job.bought(tools=[look_up], reuse=first.task_id)
    assert bought == [0] and "cannot be checked" in second.warnings[0]
    assert job.bought(tools=[look_up], reuse=first.task_id, keep_finished=True)[1] == []


def test_a_planner_answers_from_results_that_were_all_reused(table_job):
    model = team(
        lambda request: call("finish", answer=str("done-0" in request.text)), steps(say('{"label": "done-0"}'))
    )
    job = table_job(model, planner={}).tickets(1)
    second = job.run_here(reuse=job.run_here().task_id)
    assert (second.answer, second.spent.turns) == ("True", 1)


def test_a_task_that_was_stored_without_keys_can_be_reused(table_job):
    job = table_job().tickets(2)
    first = job.run_here()
    with closing(sqlite3.connect(job.folder / "runs.db")) as connection, connection:
        connection.execute("UPDATE intents SET reuse_key = NULL")
    assert job.tickets(3).bought(reuse=first.task_id)[1] == [2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reuse": "t404"}, "--reuse: .*t404"),
        ({"reuse": ""}, "needs a task's id"),
        ({"keep_finished": True}, "needs --reuse"),
        ({"limit": 0}, "1 or more"),
        ({"limit": "5"}, "whole number"),
    ],
)
def test_a_flag_that_cannot_be_honoured_is_refused_before_any_spend(table_job, options, message):
    job = table_job().tickets(1)
    with pytest.raises(ConfigError, match=message):
        job.run_here(**options)
    assert not job.provider.bill
