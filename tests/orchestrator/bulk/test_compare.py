import json
import re
from collections import defaultdict

import pytest
import trio

from budgets import Budget
from budgets.errors import ConfigError
from orchestrator.bulk.comparison import matches_cell
from orchestrator.lifecycle.compare import CompareRequest, compare_models
from orchestrator.options import Options
from tests.support.provider import say


def tickets_in(request):
    return [int(number) for number in re.findall(r"ticket (\d+)", request.opening)]


def model(request):
    """A ticket's label is its number. The task's own model slips on a fifth in a pack, and the other on a third."""
    is_pack = "<item" in request.opening
    slips = 3 if request.model != "scripted" else 5 if is_pack else 1000
    results = [{"label": f"{n:04}" if (n + 1) % slips else "none"} for n in tickets_in(request)]
    return say(json.dumps(dict(enumerate(results, 1)) if is_pack else results[0]))


@pytest.fixture
def job(table_job, monkeypatch):
    job = table_job(model).tickets(300)
    for name, value in (job.env | {"ORCHESTRATE_DATABASE_URL": job.database}).items():
        monkeypatch.setenv(name, value)
    return job


def compare(job, *models, truth=None, sample=30, **options):
    return trio.run(compare_models, job.write(), CompareRequest(models, truth), Options(sample=sample, **options))


def asked(job):
    tickets = defaultdict(list)
    for request in job.provider.requests:
        tickets[request.model, "<item" in request.opening] += tickets_in(request)
    return {key: sorted(numbers) for key, numbers in tickets.items()}


def share(tickets, slips):
    return sum((number + 1) % slips > 0 for number in tickets) / len(tickets)


def test_the_command_scores_each_model_and_the_pack_on_one_sample(job):
    job.entry["pack"] = 10
    result = job.run("compare", "task.yaml", "--model", "gpt-4o-mini", "--sample", "40", "--json").result
    sample = asked(job)["scripted", False]
    assert asked(job) == dict.fromkeys([("scripted", False), ("scripted", True), ("gpt-4o-mini", True)], sample)
    alone, packed, other = result["models"]
    assert [(each["model"], each["pack"], each["agreement"]) for each in (alone, packed, other)] == [
        ("openai:scripted", 1, 1),
        ("openai:scripted", 10, share(sample, 5)),
        ("openai:gpt-4o-mini", 10, share(sample, 3)),
    ]
    assert other["low"] < other["agreement"] < other["high"]
    assert other["usd_for_all"] * 10 < packed["usd_for_all"] < alone["usd_for_all"]
    assert sum(each["usd_for_all"] for each in result["models"]) == pytest.approx(result["spent"]["usd"] * 300 / 40)
    assert result["spent"]["turns"] == len(job.provider.bill) == job.value("SELECT count(*) FROM llm_usage")


def test_the_truth_scores_the_tasks_own_model_too(job):
    own, other = compare(job, "llama3:8b", truth="ID").models
    assert (own["agreement"], own["high"]) == (1, 1) and own["low"] < 0.9
    assert (other["agreement"], other["usd_for_all"]) == (share(asked(job)["llama3:8b", False], 3), None)


def test_a_cap_leaves_a_smaller_sample_that_all_share_and_a_top_up_finishes_it(job):
    result = compare(job, "other", caps={"task.turns": "21"})
    common = set.intersection(*map(set, asked(job).values()))
    assert result.status == "wrapped_up" and len(job.provider.bill) <= 21
    assert result.models[1]["rows"] == len(common) >= 8 and max(common) > 150
    assert result.models[1]["agreement"] == share(common, 3) and "of a sample of 30" in result.answer
    assert job.resume_here(add=Budget(turns=100)).models[1]["rows"] == 30 == len(job.provider.bill) / 2
    assert job.resume_here().models[1]["rows"] == 30


def test_the_price_allows_for_repeats_and_batches_and_a_model_is_added_without_paying_again(job):
    first = compare(job, "other")
    with (job.workspace / "rows.csv").open("a") as file:
        file.write("0000,ticket 0\n" * 3)
    job.entry["batch"] = True
    second = compare(job, "other", "third", reuse=first.task_id)
    assert len(job.provider.bill) == 90
    assert second.models[0]["usd_for_all"] == pytest.approx(first.models[0]["usd_for_all"] / 2)


@pytest.mark.parametrize(
    ("change", "arguments", "message"),
    [
        ({}, {}, "nothing to compare"),
        ({}, {"truth": "gold"}, "no column 'gold'"),
        ({"description": "${item}"}, {"truth": "id"}, "shows the model the column 'id'"),
        ({"output_schema": {"properties": {"a": {}, "b": {}}}}, {"truth": "id"}, "no field 'id'"),
        ({"role": "writer"}, {"truth": "id"}, "the tool write_file"),
        ({"for_each": None}, {"truth": "id"}, "a sample of a `for_each`"),
    ],
)
def test_what_cannot_be_scored_is_refused_before_any_spend(job, change, arguments, message):
    job.task["roles"] = {"writer": {"tools": ["write_file"]}}
    job.entry.update(change)
    with pytest.raises(ConfigError, match=message):
        compare(job, **arguments)
    assert not job.provider.bill


def test_a_model_with_no_price_is_refused_under_a_dollar_cap(job):
    with pytest.raises(ConfigError, match="price of other is not known"):
        compare(job, "other", caps={"task.usd": "1"})


@pytest.mark.parametrize(
    ("value", "same", "other"),
    [
        ("Lost card", " lost  CARD", "lost"),
        (4, "4.0", "four"),
        (True, "Yes", "no"),
        (["b", "a"], "a; b", "a"),
        (4, 4, 5),
    ],
)
def test_a_cell_is_read_as_people_type_it(value, same, other):
    assert matches_cell(value, same) and not matches_cell(value, other)
