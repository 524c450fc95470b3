"""Replies that are cut off, malformed or made by a model that cannot call tools."""

import pytest

from tests.support.promises import (
    assert_nothing_lost,
    intent_statuses,
    is_last_round,
    is_wrap_up,
    reporting_planner,
    worker_requests,
)
from tests.support.provider import PROTOCOLS, Call, Reply, call, say, steps, team
from tests.support.survey import Survey, codes_in, lazy_worker

WRITING = {"tools": ["write_file"]}


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize(
    "bad",
    [
        Reply(calls=(Call("write_file", '{"path": "a.txt", "content": "x"'),)),
        Reply(calls=(Call("write_file", '["a.txt", "x"]'),)),
        call("write_file", path="a.txt"),
        call("write_file", path="a.txt", content="word " * 5000),
        call("write_a_file", path="a.txt", content="x"),
        call("shell", command="touch a.txt"),
    ],
    ids=["malformed", "not-an-object", "incomplete", "cut-off", "unknown", "not-granted"],
)
def test_a_bad_tool_call_gets_an_error_and_never_runs(scripted, protocol, bad):
    worker = steps(bad, call("write_file", path="b.txt", content="x"), say("Done."))
    job = scripted(team(reporting_planner, worker), protocol=protocol, intents=["Write."], workers=WRITING)
    job.run_here()
    assert [path.name for path in job.workspace.iterdir()] == ["b.txt"]
    calls = job.rows("SELECT status FROM tool_calls WHERE intent_id IS NOT NULL ORDER BY started_at")
    assert (calls, intent_statuses(job)) == ([("error",), ("ok",)], ["done"])
    job.reconcile()


def test_a_reply_that_a_lowered_cap_cut_is_tried_again_with_more(scripted):
    long_report = say("word " * 1500 + "THE-END")

    def worker(request):
        return call("list_files", path=f"{request.step}") if request.step < 4 else long_report

    job = scripted(team(reporting_planner, worker), intents=["Report."], budget={"task": {"tokens": 44_000}})
    result = job.run_here()
    cut, whole = [entry for entry in job.provider.bill if entry.request.step == 4]
    assert (cut.reply.cut, whole.reply.cut) == (True, False)
    assert cut.request.max_output < whole.request.max_output <= 4096
    assert result.intents[0]["result"].endswith("THE-END")
    job.reconcile()


def test_a_cap_is_lowered_no_further_than_its_floor(surveying):
    job = surveying(60, 30, seeded=True, budget={"task": {"tokens": 100_000}})
    job.run_here()
    caps = {request.max_output for request in worker_requests(job)}
    assert 512 <= min(caps) < max(caps) == 4096


def test_a_worker_whose_reply_is_cut_before_it_acts_still_writes_back(surveying):
    def rambling(request):
        rambles = request.step == 3 and not request.told("[Budget reached]")
        return say("well " * 5000 * rambles) + lazy_worker(request)

    job = surveying(5, worker=rambling, seeded=True)
    assert_nothing_lost(job, job.run_here().answer)


def test_an_empty_last_reply_does_not_lose_what_was_read(surveying):
    def silent(request):
        reply = lazy_worker(request)
        return reply if reply.calls else say("")

    job = surveying(3, worker=silent, seeded=True)
    assert_nothing_lost(job, job.run_here().answer)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_the_text_of_a_cut_finish_is_salvaged_and_the_board_comes_with_it(scripted, protocol):
    survey = Survey(60)

    def model(request):
        return call("finish", answer="In short: " + "word " * 9000) if is_wrap_up(request) else survey.model(request)

    job = scripted(model, survey, seeded=True, protocol=protocol, budget={"task": {"tokens": 60_000}})
    result = job.run_here()
    assert result.status == "wrapped_up"
    assert result.answer.startswith("In short: word word")
    assert sum(map(is_wrap_up, job.provider.requests)) == 1
    assert_nothing_lost(job, result.answer)


def test_text_in_place_of_finish_is_the_answer(scripted):
    def planner(request):
        return say("Forty-two." if is_last_round(request) else "Waiting.")

    result = scripted(team(planner, steps(say("Done."))), intents=["Think."]).run_here()
    assert (result.status, result.answer) == ("completed", "Forty-two.")


def test_a_closing_round_with_nothing_to_say_fails_with_the_board(scripted):
    result = scripted(team(steps(say("")), steps(say("It is blue."))), intents=["Look."]).run_here()
    assert result.status == "failed"
    assert "It is blue." in result.answer


def test_the_wrap_up_sees_every_fact_though_the_board_outgrows_the_base_reserve(surveying):
    def wordy(request):
        reply = lazy_worker(request)
        return reply if reply.calls else say("so " * 700) + reply + say(" on" * 700)

    job = surveying(100, 1, size=100, worker=wordy, seeded=True, budget={"task": {"tokens": 200_000}})
    result = job.run_here()
    wrap_up = job.provider.bill[-1]
    assert wrap_up.charge.input > 20_000
    assert wrap_up.request.max_output >= 4096
    assert job.provider.tokens <= 200_000
    assert_nothing_lost(job, result.answer)


def test_a_model_without_tools_works_plans_and_answers_in_text(scripted):
    def model(request):
        assert not request.tools
        if "You plan work" in request.system:
            return say("Tasks:\n1. Name the sky's colour\n2. Name the grass's colour")
        if request.opening.startswith("Name the"):
            return say("Blue." if "sky" in request.opening[:20] else "Green.")
        return say(" ".join(colour for colour in ("Blue.", "Green.") if colour in request.text))

    job = scripted(model)
    job.task["model"]["tools"] = False
    result = job.run_here()
    assert (result.status, result.answer) == ("completed", "Blue. Green.")
    assert [intent["result"] for intent in result.intents] == ["Blue.", "Green."]
    job.reconcile()


def test_a_model_without_tools_is_wrapped_up_with_a_count_of_what_is_left(scripted):
    survey = Survey(60, 1, size=1500)
    job = scripted(lambda request: say(" ".join(codes_in(request.text))), survey)
    job.task |= {"workers": {}, "intents": [{"for_each": "*.txt", "description": "${item.text}"}]}
    job.task["model"] |= {"tools": False, "max_output_tokens": 400}
    job.task["budget"] = {"task": {"tokens": 15_000}, "reserve": {"tokens": 2000}}
    result = job.run_here()
    assert result.status == "wrapped_up"
    assert 10_000 < job.provider.tokens <= 15_000
    assert f"Left undone: {len(result.undone)} of 60" in result.answer
    assert len(codes_in(result.answer)) == 60 - len(result.undone)
