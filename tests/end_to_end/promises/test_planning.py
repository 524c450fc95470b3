"""What runs, in which order, and how a task comes to its end."""

import itertools

import pytest

from tests.support.promises import (
    intent_statuses,
    is_last_round,
    is_wrap_up,
    planner_requests,
    reporting_planner,
    worker_requests,
)
from tests.support.provider import call, say, steps, team


def adding(*intents):
    """A planner that adds these to an empty board, and otherwise waits."""

    def planner(request):
        if "none yet" in request.opening and not request.step and not is_last_round(request):
            return call("add_intents", intents=list(intents))
        return reporting_planner(request)

    return planner


def name_of(request):
    return request.opening.split()[0]


def echo(request):
    return say(f"Outcome of {name_of(request)}")


def test_higher_priorities_run_first_and_equal_ones_in_order(scripted):
    priorities = {"a": 0, "b": 5, "c": -1, "d": 5}
    planner = adding(*({"description": name, "priority": priority} for name, priority in priorities.items()))
    job = scripted(team(planner, echo), workers={"concurrency": 1})
    job.run_here()
    assert [name_of(request) for request in worker_requests(job)] == ["b", "d", "a", "c"]


def test_an_intent_waits_for_its_dependencies_and_is_shown_their_results(scripted):
    planner = adding(
        {"description": "sum", "priority": 9, "depends_on": ["left", "right"]},
        {"description": "left", "name": "left"},
        {"description": "right", "name": "right"},
    )
    job = scripted(team(planner, echo))
    job.run_here()
    last = worker_requests(job)[-1]
    assert name_of(last) == "sum"
    assert "Outcome of left" in last.opening and "Outcome of right" in last.opening


def test_a_failure_blocks_what_depends_on_it_and_the_task_still_ends(scripted):
    planner = adding(
        {"description": "doomed", "name": "first"},
        {"description": "second", "name": "second", "depends_on": ["first"]},
        {"description": "third", "depends_on": ["second"]},
        {"description": "apart"},
    )
    job = scripted(team(planner, echo), provider={"faults": lambda r: 400 if name_of(r) == "doomed" else None})
    result = job.run_here()
    assert intent_statuses(job) == ["failed", "blocked", "blocked", "done"]
    assert (result.status, len(result.undone)) == ("completed", 3)


@pytest.mark.parametrize(
    ("needs", "message"), [(("b", "nobody"), "nobody"), (("b", "a"), "circle"), (("a", "a"), "circle")]
)
def test_an_unknown_or_circular_dependency_is_refused_when_it_is_added(scripted, needs, message):
    intents = [
        {"description": name, "name": name, "depends_on": [need]} for name, need in zip("ab", needs, strict=True)
    ]
    job = scripted(team(adding(*intents), echo))
    job.run_here()
    assert intent_statuses(job) == []
    assert message in planner_requests(job)[1].results[0]


def test_a_planner_that_neither_adds_nor_finishes_gets_a_closing_round(scripted):
    job = scripted(team(reporting_planner, echo), intents=["one"])
    result = job.run_here()
    assert [list(request.tools) == ["finish"] for request in planner_requests(job)] == [False, True]
    assert not any(map(is_wrap_up, job.provider.requests))
    assert result.status == "completed"
    assert "Outcome of one" in result.answer


def test_rounds_that_bring_nothing_new_end_in_a_closing_round(scripted):
    def restless(request):
        again = call("add_intents", intents=[{"description": f"Try {request.number}."}])
        return reporting_planner(request) if is_last_round(request) else again

    job = scripted(team(restless, steps(say("Nothing found."))))
    result = job.run_here()
    assert (result.status, result.stop_reason) == ("completed", "stalled")
    assert 3 <= len(intent_statuses(job)) <= 6


def test_a_planner_that_keeps_learning_is_stopped_only_by_the_budget(scripted):
    def curious(request):
        again = call("add_intents", intents=[{"description": f"question-{request.number}"}])
        return reporting_planner(request) if is_last_round(request) else again

    job = scripted(team(curious, echo), budget={"task": {"turns": 25}})
    assert job.run_here().stop_reason == "turn_budget"
    assert 22 <= len(job.provider.bill) <= 25


def test_finish_drops_the_queue_stops_the_workers_and_lets_their_calls_settle(scripted):
    def planner(request):
        return call("finish", answer="Found.") if "The needle" in request.text else say("Waiting.")

    def worker(request):
        if name_of(request) == "lucky" and request.step == 1:
            return call("report_finding", title="The needle", evidence="It is here.")
        return call("list_files", path=str(request.step))

    job = scripted(team(planner, worker), intents=["lucky", "b", "c", "d"], workers={"concurrency": 2})
    job.provider.latency = lambda request: 0 if request.is_planner else 0.1
    result = job.run_here()
    assert (result.status, result.stop_reason, result.answer) == ("completed", "finished", "Found.")
    assert intent_statuses(job) == ["dropped"] * 4
    assert {name_of(request) for request in worker_requests(job)} == {"lucky", "b"}
    job.reconcile()


def test_a_flood_of_findings_keeps_planning_under_a_tenth(scripted):
    def worker(request):
        finding = call("report_finding", title=f"Seen {request.number}", evidence="Here.")
        return finding + call("read_file", path="a.txt", offset=request.step + 1) if request.step < 8 else say("Done.")

    job = scripted(team(reporting_planner, worker), intents=[f"part-{n}" for n in range(12)])
    (job.workspace / "a.txt").write_text("a line of text\n" * 100)
    job.run_here()
    planning = sum(entry.charge.tokens for entry in job.provider.bill if entry.request.is_planner)
    assert planning < job.provider.tokens / 10


def test_goals_are_judged_by_prove_goal_and_by_finish(scripted):
    replies = itertools.chain(
        [call("prove_goal", goal=1, evidence="Seen.")],
        itertools.repeat(call("finish", answer="Done.", goals=[{"goal": 2, "proven": True, "evidence": "Heard."}])),
    )
    result = scripted(lambda _: next(replies), goals=["Seen", "Heard", "Smelt"]).run_here()
    assert [(goal["status"], goal["evidence"]) for goal in result.goals] == [
        ("proven", "Seen."),
        ("proven", "Heard."),
        ("unproven", None),
    ]
