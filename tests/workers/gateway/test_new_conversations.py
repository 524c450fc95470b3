"""Agents whose requests do not extend their earlier ones: those that retry, compact or send worked examples."""

import pytest
import trio

from tests.support import virtual
from tests.support.provider import Provider, call, say
from tests.support.virtual import VirtualRun
from tests.support.virtual_agent import AS_AGENT, Forwarding, playing
from workers.gateway.refusal import Refusal

EXAMPLE = [{"role": "user", "content": "Lovely."}, {"role": "assistant", "content": "positive"}]


@pytest.fixture(autouse=True)
def _clients_forward(monkeypatch):
    monkeypatch.setattr(virtual, "DirectClient", type("Client", (Forwarding, virtual.DirectClient), {}))


def run_agent(folder, agent, model, stop_after=None):
    run = VirtualRun(folder, Provider(model), planner="none", intents=["Work."], **AS_AGENT)
    with playing(agent), pytest.MonkeyPatch.context() as patch:
        if stop_after:
            patch.setattr(
                "orchestrator.lifecycle.run.stop_is_requested", lambda *_: len(run.provider.bill) >= stop_after
            )
        run.start()
    return run


def test_stop_ends_a_script_whose_every_request_opens_with_an_example(tmp_path):
    async def classifier(gateway, prompt):
        for number in range(100):
            try:
                await gateway.chat([*EXAMPLE, {"role": "user", "content": f"Review {number}."}])
            except Refusal:
                await trio.sleep(0.1)
        return ""

    run = run_agent(tmp_path, classifier, lambda request: say("negative"), stop_after=5)
    assert run.result.stop_reason == "stopped" and len(run.provider.bill) <= 7


def test_an_agent_that_keeps_only_its_latest_messages_has_one_last_turn(tmp_path):
    async def forgetful(gateway, prompt):
        latest = []
        for number in range(100):
            reply = await gateway.chat([{"role": "user", "content": prompt}, *latest])
            latest = [reply, {"role": "user", "content": f"Output {number}."}]
        return ""

    run = run_agent(tmp_path, forgetful, lambda request: say(f"Step {request.number}."), stop_after=5)
    assert [entry.request.told("[Budget reached]") for entry in run.provider.bill].count(True) == 1


def looks_then_answers(request):
    return say("The answer.") if "seen" in request.text else say("Let me look.") + call("read_file", path="a")


async def retrying(gateway, prompt):
    """Its client gives up on the first request, and sends it again while that is still in flight."""
    messages = [{"role": "user", "content": prompt}]
    with trio.move_on_after(0.5):
        await gateway.chat(messages, ["read_file"])
    reply = await gateway.chat(messages, ["read_file"])
    result = {"role": "tool", "tool_call_id": reply["tool_calls"][0]["id"], "content": "seen"}
    await gateway.chat([*messages, reply, result], ["read_file"])
    return ""


async def compacting(gateway, prompt):
    await gateway.chat([{"role": "user", "content": prompt}], ["read_file"])
    await gateway.chat([{"role": "user", "content": f"{prompt} So far: seen."}], ["read_file"])
    return ""


@pytest.mark.parametrize("agent", [retrying, compacting])
def test_the_result_comes_from_the_conversation_that_took_over(tmp_path, agent):
    [intent] = run_agent(tmp_path, agent, looks_then_answers).result.intents
    assert (intent["status"], intent["result"]) == ("done", "The answer.")
