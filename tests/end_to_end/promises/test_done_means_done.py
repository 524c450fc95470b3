"""Replies that are not results, near misses, and calls that a reply repeats, in whole tasks."""

import json

import pytest

from tests.support.promises import intent_statuses, is_last_round, reporting_planner, worker_requests
from tests.support.provider import Call, Reply, call, say, steps, team

BROKEN_CALL = say('<tool_call>{"name": "read_file", "arguments": {"path": </tool_call>')
UNUSABLE = pytest.mark.parametrize("bad", [say(""), say("<think>Hm.</think>"), BROKEN_CALL], ids=range(3))


def alone(scripted, worker, **keys):
    return scripted(worker, planner="none", **{"intents": ["Work."], **keys})


@UNUSABLE
def test_a_worker_is_asked_again_after_each_unusable_reply(scripted, bad):
    job = alone(scripted, steps(bad, bad, call("list_files"), bad, say("Seven.")))
    [intent] = job.run_here().intents
    assert (intent["status"], intent["result"], len(job.provider.bill)) == ("done", "Seven.", 5)
    job.reconcile()


@UNUSABLE
def test_three_unusable_replies_in_a_row_fail_the_intent(scripted, bad):
    job = alone(scripted, steps(bad))
    [intent] = job.run_here().intents
    assert (intent["status"], intent["stop_reason"], len(job.provider.bill)) == ("failed", "no_result", 3)


def test_the_last_turn_is_not_done_with_an_unusable_reply(scripted):
    job = alone(scripted, steps(BROKEN_CALL), workers={"tools": [], "max_turns": 1})
    assert job.run_here().intents[0]["status"] != "done"


@UNUSABLE
def test_the_planner_is_asked_again_too(scripted, bad):
    def planner(request):
        if request.step == 0:
            return bad
        if "Seven." in request.opening:
            return call("finish", answer="It is seven.")
        return call("add_intents", intents=[{"description": "Count."}])

    job = scripted(team(planner, steps(say("Seven."))))
    result = job.run_here()
    assert (result.answer, result.stop_reason, intent_statuses(job)) == ("It is seven.", "finished", ["done"])


def test_a_broken_call_is_never_the_answer(scripted):
    def planner(request):
        return BROKEN_CALL if is_last_round(request) else say("Nothing to add.")

    result = scripted(team(planner, steps(say("Seven."))), intents=["Count."]).run_here()
    assert result.status == "failed" and "Seven." in result.answer and "tool_call" not in result.answer


def test_a_planner_whose_calls_come_as_text_with_quoted_values_is_understood(scripted):
    def planner(request):
        name, arguments = "add_intents", {"intents": json.dumps([{"description": "Count.", "priority": "2"}])}
        if '{"n": 7}' in request.opening or "Seven." in request.opening:
            name, arguments = "finish", {"answer": {"n": "7"}, "goals": '[{"goal": 1, "proven": "true"}]'}
        return say(f"<tool_call>{json.dumps({'name': name, 'arguments': arguments})}</tool_call>")

    schema = {"type": "object", "properties": {"n": {"type": "integer"}}}
    job = scripted(team(planner, steps(say("Seven."))), output_schema=schema, goals=["It was counted"])
    assert json.loads(job.run_here().answer) == {"n": 7}
    assert job.rows("SELECT DISTINCT status FROM tool_calls") == [("ok",)]
    assert job.value("SELECT status FROM goals") == "proven"


def pay(to):
    return call("pay", to=to)


@pytest.mark.parametrize(
    ("calls", "paid"),
    [
        ([pay("a")] * 9, ["a"]),
        ([pay("a"), call("list_files"), call("record_fact", text="Paying."), pay("a")], ["a"]),
        ([pay("a"), Reply(calls=(Call("pay", '{ "memo": null, "to":"a" }'),))], ["a"]),
        ([pay("a"), pay("b"), pay("a"), pay("a")], ["a", "b", "a"]),
        ([pay("nobody")] * 2, ["nobody"]),
    ],
    ids=["copies", "reads between", "spelled differently", "an effect between", "it failed"],
)
def test_copies_of_a_call_with_an_effect_run_once_and_each_is_answered(scripted, calls, paid):
    payments = []

    def pay(to: str, memo: str = "") -> str:
        payments.append(to)
        if to == "nobody":
            raise ValueError("no such account")
        return f"Paid {to}."

    job = alone(scripted, steps(sum(calls, Reply()), say("Done.")), workers={"tools": ["pay", "list_files"]})
    job.run_here(tools=[pay])
    results = worker_requests(job)[-1].results
    assert (payments, len(results)) == (paid, len(calls))
    assert results[-1].endswith("no such account" if paid == ["nobody"] else "Paid a.")
    assert job.value("SELECT count(*) FROM tool_calls WHERE name = 'pay' AND status <> 'duplicate'") == len(paid)


def test_the_same_call_in_a_later_reply_runs_again_and_a_repeated_note_is_saved_once(scripted):
    note, write = call("record_fact", text="Seven."), call("write_file", path="a.txt", content="x")
    worker = steps(note + note + write, write, say("Done."))
    job = scripted(team(reporting_planner, worker), intents=["Work."], workers={"tools": ["write_file"]})
    job.run_here()
    assert job.value("SELECT count(*) FROM facts") == 1
    assert job.value("SELECT count(*) FROM tool_calls WHERE name = 'write_file' AND status = 'ok'") == 2


def test_a_planner_that_says_nothing_while_workers_run_is_not_asked_again(scripted):
    def planner(request):
        return call("finish", answer="Seven.") if "Seven." in request.opening else say("")

    worker = steps(call("report_finding", title="Early", evidence="Six so far."), say("Seven."))
    slow_worker = {"latency": lambda request: 0.5 * (request.step == 1)}
    job = scripted(team(planner, worker), intents=["Count."], provider=slow_worker)
    assert job.run_here().answer == "Seven."
    assert not any(request.is_planner and request.step for request in job.provider.requests)
