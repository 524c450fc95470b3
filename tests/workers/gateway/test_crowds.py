"""A script that sends all its questions at once gets as much for its money as one that sends them in turn."""

from contextlib import suppress

import pytest
import trio

from tests.support.provider import call, say
from tests.workers.gateway.test_ending import _clients_forward, last_turns, run_agent  # noqa: F401
from workers.gateway.refusal import Refusal

EXAMPLE = [{"role": "user", "content": "Good."}, {"role": "assistant", "content": "Positive."}]


def question(number):
    return {"role": "user", "content": f"Item {number}. " + "word " * 2000}


async def plain(gateway, number):
    await gateway.chat([question(number)])


async def with_an_example(gateway, number):
    await gateway.chat([*EXAMPLE, question(number)], max_tokens=100)


async def with_a_tool(gateway, number):
    await gateway.chat([question(number)], ["label"], max_tokens=100)


async def typed_in_two_turns(gateway, number):
    tools = ["label", "final_result"]
    reply = await gateway.chat([question(number)], tools, max_tokens=100)
    result = {"role": "tool", "tool_call_id": reply["tool_calls"][0]["id"], "content": "Noted."}
    await gateway.chat([question(number), reply, result], tools, max_tokens=100)


def model(request):
    if request.results:
        return call("final_result", item=request.opening.partition(".")[0])
    return call("label") if request.tools else say("Positive.")


def crowd_of(ask, count):
    async def script(gateway, prompt):
        async def one(number):
            with suppress(Refusal):
                await ask(gateway, number)

        async with trio.open_nursery() as nursery:
            for number in range(count):
                nursery.start_soon(one, number)
        return ""

    return script


@pytest.mark.parametrize("ask", [plain, with_an_example, with_a_tool, typed_in_two_turns])
def test_a_crowd_spends_most_of_the_cap(tmp_path, ask):
    run = run_agent(tmp_path, crowd_of(ask, 100), model, budget={"intent": {"tokens": "120k"}})
    assert 95_000 < run.provider.tokens <= 120_000


def test_a_crowd_that_the_cap_covers_is_done(tmp_path):
    run = run_agent(tmp_path, crowd_of(plain, 100), model, budget={"intent": {"tokens": "230k"}})
    assert run.result.intents[0]["status"] == "done" and len(run.provider.bill) == 100


def test_a_typed_answer_is_kept_and_needs_no_last_turn(tmp_path):
    async def script(gateway, prompt):
        for number in range(100):
            await typed_in_two_turns(gateway, number)

    run = run_agent(tmp_path, script, model, budget={"intent": {"tokens": "60k"}})
    assert len(last_turns(run)) <= 1 and all(f'"Item {number}"' in run.result.answer for number in range(8))


def test_the_refusal_comes_after_the_last_reply_has_been_read(tmp_path):
    times = {}

    async def timed(gateway, number):
        try:
            await gateway.chat([question(number)], max_tokens=100)
            times["reply"] = trio.current_time()
        except Refusal:
            times.setdefault("refusal", trio.current_time())

    run_agent(tmp_path, crowd_of(timed, 2), model, budget={"intent": {"tokens": "3500"}})
    assert times["refusal"] > times["reply"] + 1
