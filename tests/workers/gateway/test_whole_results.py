"""An outside agent is done only if it was refused nothing and nothing of its work was cut. On virtual time."""

from contextlib import suppress

import pytest
import trio

from budgets.policy.tuning import AGENT_DEFAULT_OUTPUT, AGENT_OUTPUT_FLOOR
from tests.support.agent_scripts import surveyor
from tests.support.provider import Provider, say
from tests.support.survey import codes_in, codes_paid_for
from tests.support.virtual import VirtualRun
from tests.support.virtual_agent import AS_AGENT, playing, reader
from tests.workers.gateway.test_ending import LONG, _clients_forward, run_agent  # noqa: F401
from workers.gateway.refusal import Refusal
from workers.gateway.worker import STDOUT_BYTES


def ask(gateway, text, *tools, **fields):
    return gateway.chat([{"role": "user", "content": text}], tools, **fields)


def ending(run):
    [intent] = run.result.intents
    return intent["status"], intent["stop_reason"]


def at_once(count, **fields):
    async def script(gateway, prompt):
        async def translate(number):
            with suppress(Refusal):
                await ask(gateway, f"Translate {number}.", **fields)

        async with trio.open_nursery() as nursery:
            for number in range(count):
                nursery.start_soon(translate, number)
        return "Translated."

    return script


def caps(run):
    return [request.max_output for request in run.provider.requests]


def test_plain_calls_after_a_plan_with_tools_are_work_that_a_cap_leaves_undone(tmp_path):
    async def author(gateway, prompt):
        await ask(gateway, "Plan.", "look_up")
        with suppress(Refusal):
            for number in range(100):
                await ask(gateway, f"Chapter {number}.")
        return "Written."

    run = run_agent(tmp_path, author, lambda r: say(r.opening + " word" * 500), budget={"intent": {"tokens": "20k"}})
    assert ending(run) == ("partial", "intent_budget") and 5 < len(run.provider.bill) < 100
    assert all(entry.request.opening in run.result.answer for entry in run.provider.bill)


@pytest.mark.parametrize(("order", "status"), [(("tools", "plain"), "failed"), (("plain", "tools"), "done")])
def test_a_plain_call_that_fails_is_a_side_call_only_before_the_answer(tmp_path, order, status):
    async def script(gateway, prompt):
        for kind in order:
            with suppress(Refusal):
                await (ask(gateway, "Plan.", "look_up") if kind == "tools" else ask(gateway, "Write.", n=2))
        return "Written."

    assert ending(run_agent(tmp_path, script, lambda _: say("Yes.")))[0] == status


@pytest.mark.parametrize(("then", "status"), [("Second.", "partial"), ("First.", "done")])
def test_a_question_that_the_gateway_refused_is_work_undone_until_it_is_answered(tmp_path, then, status):
    async def script(gateway, prompt):
        with suppress(Refusal):
            await ask(gateway, "First.", n=2)
        await ask(gateway, then)
        return "Written."

    assert ending(run_agent(tmp_path, script, lambda _: say("Yes.")))[0] == status


@pytest.mark.parametrize("cap", [16_000, None])
def test_requests_wait_for_room_for_their_whole_output_cap(tmp_path, cap):
    budget = {"task": {"tokens": "75k"}}
    run = run_agent(tmp_path, at_once(8, max_tokens=cap), lambda _: say("word " * 5000), budget=budget)
    assert ending(run) == ("done", None) and caps(run) == [cap or AGENT_DEFAULT_OUTPUT] * 8


def test_after_a_long_wait_the_floor_will_do_once_replies_are_known_to_be_short(tmp_path):
    keys = {"budget": {"task": {"tokens": "40k"}}, "provider": {"latency": 25}}
    run = run_agent(tmp_path, at_once(10), lambda _: say("Short."), **keys)
    assert ending(run) == ("done", None) and len(caps(run)) == 10
    assert caps(run)[:6] == [AGENT_DEFAULT_OUTPUT] * 6 and AGENT_OUTPUT_FLOOR in caps(run)


def test_a_request_that_waited_in_vain_and_was_not_sent_again_is_work_undone(tmp_path):
    keys = {"budget": {"task": {"tokens": "25k"}}, "provider": {"latency": 150}}
    run = run_agent(tmp_path, at_once(2), lambda _: say("Short."), **keys)
    assert ending(run)[0] == "partial" and caps(run) == [AGENT_DEFAULT_OUTPUT]


@pytest.mark.parametrize(
    ("keys", "reason"),
    [({"budget": {"intent": {"tokens": "16k"}}}, "intent_budget"), ({"budget": {"task": {"usd": 9}}}, "output_cap")],
)
def test_a_cut_at_the_gateways_cap_is_not_hidden_by_a_later_reply(tmp_path, keys, reason):
    async def script(gateway, prompt):
        await ask(gateway, "Long.")
        await ask(gateway, "Short.", max_tokens=20)
        return "Both."

    def model(request):
        return say("word " * (30_000 if request.opening == "Long." else 1))

    run = run_agent(tmp_path, script, model, **keys)
    assert ending(run) == ("partial", reason) and "was cut" in run.result.warnings[0]


def test_an_agent_that_goes_on_from_a_cut_reply_is_done(tmp_path):
    async def script(gateway, prompt):
        first = {"role": "user", "content": "Long."}
        await gateway.chat([first, await gateway.chat([first]), {"role": "user", "content": "Go on."}])
        return "Whole."

    run = run_agent(tmp_path, script, lambda request: say("word " * (1 if "Go on." in request.text else 30_000)))
    assert ending(run) == ("done", None)


@pytest.mark.parametrize(("size", "status"), [(600_000, "done"), (2 * STDOUT_BYTES + 1, "partial")])
def test_a_long_result_is_whole_or_partial(tmp_path, size, status):
    async def verbose(gateway, prompt):
        return "x" * size

    run = run_agent(tmp_path, verbose)
    assert ending(run)[0] == status and (run.result.answer == "x" * size) == (status == "done")


@pytest.mark.parametrize("level", ["task", "intent"])
def test_what_was_read_outlives_a_call_that_is_open_at_the_deadline(tmp_path, level):
    provider = Provider(surveyor, latency=lambda request: 1000 if request.number >= 5 else 1)
    run = VirtualRun(tmp_path, provider, LONG, planner="none", budget={level: {"seconds": 100}}, **AS_AGENT)
    with playing(reader):
        assert codes_in(run.start().answer) >= codes_paid_for(provider) > set()
