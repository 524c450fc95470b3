"""Windows, large results, masking and loops."""

import itertools
import re

import pytest

from tests.support.promises import intent_statuses, is_write_back, planner_requests, reporting_planner, worker_requests
from tests.support.provider import PROTOCOLS, Reply, call, say, team
from tests.support.survey import codes_in, lazy_worker, note_taking_worker


def overflows(job):
    return sum(entry.fault == "overflow" for entry in job.provider.bill)


def masked(job):
    return any("[Hidden" in request.text for request in worker_requests(job))


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize(("window", "size"), [(16_000, 4000), (8000, 2000)])
def test_no_request_overflows_a_declared_window_and_nothing_is_lost(surveying, protocol, window, size):
    job = surveying(25, 25, size=size, protocol=protocol, provider={"window": window, "signed": True})
    assert codes_in(job.run_here().answer) == job.survey.codes
    assert overflows(job) == 0
    assert masked(job)
    job.reconcile()


def test_of_two_results_that_fit_only_one_at_a_time_the_first_gets_its_turn_for_notes(surveying):
    job = surveying(4, 4, protocol="anthropic", provider={"window": 16_000})
    for path in job.workspace.iterdir():
        path.write_text(path.read_text() + "and so on and so forth\n" * 1050)
    assert codes_in(job.run_here().answer) == job.survey.codes
    assert overflows(job) == 0


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_an_overflow_of_an_undeclared_window_shrinks_the_request(surveying, protocol):
    job = surveying(25, 25, size=4000, protocol=protocol, provider={"window": 16_000, "signed": True})
    del job.task["model"]["context_window"]
    assert codes_in(job.run_here().answer) == job.survey.codes
    assert 1 <= overflows(job) <= 3
    job.reconcile()


def test_ten_results_of_5_mb_in_a_turn_are_clipped_and_recall_reaches_the_end(scripted):
    def dump(number: int) -> str:
        return "0123456789" * 500_000 + f"end of {number}"

    def worker(request):
        if request.step == 0:
            return sum((call("dump", number=number) for number in range(10)), Reply())
        if request.step == 1:
            return call("recall", id=int(re.search(r"recall\(id=(\d+)", request.results[7])[1]), offset=5_000_000)
        return say(request.results[-1])

    job = scripted(team(reporting_planner, worker), intents=["Dump."], workers={"tools": ["dump"]})
    result = job.run_here(tools=[dump])
    assert result.intents[0]["result"] == "end of 7"
    assert max(len(request.text) for request in worker_requests(job)) < 150_000
    job.reconcile()


@pytest.mark.parametrize("protocol", ["openai", "anthropic"])
def test_under_a_token_budget_cited_results_are_masked_unless_told_to_keep(surveying, protocol):
    bills = {}
    for context in ("auto", "keep"):
        job = surveying(20, 20, worker=note_taking_worker, protocol=protocol, provider={"signed": True})
        job.task["budget"] = {"task": {"tokens": "5M"}}
        job.task["workers"]["context"] = context
        assert codes_in(job.run_here().answer) == job.survey.codes
        assert masked(job) == (context == "auto")
        job.reconcile()
        bills[context] = job.provider.tokens
    assert bills["auto"] < bills["keep"] / 2


@pytest.mark.parametrize("protocol", ["openai", "anthropic"])
@pytest.mark.parametrize("documents", [4, 30])
def test_under_a_dollar_budget_masking_costs_no_more_than_keeping(surveying, protocol, documents):
    bills = {}
    for context in ("auto", "keep"):
        job = surveying(documents, documents, worker=note_taking_worker, protocol=protocol, seeded=True)
        job.task["budget"] = {"task": {"usd": 50}}
        job.task["workers"]["context"] = context
        assert codes_in(job.run_here().answer) == job.survey.codes
        bills[context] = job.provider.usd
    assert bills["auto"] <= bills["keep"] * 1.02


@pytest.mark.parametrize(
    ("worker", "tools", "budget"),
    [
        (note_taking_worker, ["read_file"], {}),
        (note_taking_worker, ["read_file", "edit_file"], {"task": {"tokens": "5M"}}),
        (lazy_worker, ["read_file"], {"task": {"tokens": "5M"}}),
    ],
    ids=["no budget", "can edit", "nothing cited"],
)
def test_history_is_otherwise_append_only(surveying, worker, tools, budget):
    job = surveying(8, 8, worker=worker, budget=budget)
    job.task["workers"]["tools"] = tools
    job.run_here()
    requests = worker_requests(job)
    assert len(requests) == 9
    assert all(later.text.startswith(earlier.text) for earlier, later in itertools.pairwise(requests))


@pytest.mark.parametrize("paths", [["a"], ["a", "b"]], ids=["A-A-A", "A-B-A-B"])
def test_a_worker_in_a_loop_is_warned_and_then_made_to_write_back(scripted, paths):
    def worker(request):
        return (
            say("I was stuck.") if is_write_back(request) else call("read_file", path=paths[request.step % len(paths)])
        )

    job = scripted(team(reporting_planner, worker), intents=["Loop."])
    for path in paths:
        (job.workspace / path).write_text(path)
    result = job.run_here()
    *ordinary, last = worker_requests(job)
    assert len(ordinary) <= 6 and ordinary[-1].told("repeating") and is_write_back(last)
    assert result.undone[0]["stop_reason"] == "repetition"
    assert "I was stuck." in result.answer


def test_polling_whose_result_changes_is_left_alone(scripted):
    percent = itertools.count(0, 10)

    def progress() -> int:
        return next(percent)

    def worker(request):
        return say("Built.") if "100" in request.results else call("progress")

    job = scripted(team(reporting_planner, worker), intents=["Poll."], workers={"tools": ["progress"]})
    job.run_here(tools=[progress])
    assert intent_statuses(job) == ["done"]
    assert not worker_requests(job)[-1].told("repeating")


def test_a_board_of_10_000_intents_fits_the_window_and_the_answer_says_what_it_missed(scripted):
    def planner(request):
        return say("Waiting.") if "add_intents" in request.tools else call("finish", answer="A summary.")

    def worker(request):
        finding = call("report_finding", title="Odd", evidence="This row is odd.")
        return finding if request.opening.startswith("Row 0 ") and not request.step else say("word " * 400)

    job = scripted(team(planner, worker), provider={"window": 12_000}, budget={"task": {"turns": 200}})
    (job.workspace / "rows.csv").write_text("n\n" + "\n".join(map(str, range(10_000))))
    job.task["intents"] = [{"for_each": "rows.csv", "description": "Row ${item.n} needs a look."}]
    result = job.run_here()
    assert (len(result.intents), overflows(job)) == (10_000, 0)
    assert len(planner_requests(job)) >= 2
    assert result.answer.startswith("A summary.") and "did not see everything" in result.answer
