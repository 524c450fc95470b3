"""An image is a few bytes of a request and thousands of tokens on its bill."""

import json

import pytest
import trio

from budgets import Usage
from tests.support import virtual
from tests.support.provider import Provider, say
from tests.support.virtual import VirtualRun
from tests.support.virtual_agent import AS_AGENT, playing
from workers.gateway.downstream import Downstream
from workers.gateway.request import AgentRequest
from workers.models.messages import Message, Reply, ToolCall

IMAGE = {"type": "image", "source": {"type": "url", "url": "http://127.0.0.1/page.png"}}
IMAGE_TOKENS = 4784  # what Anthropic bills for the largest
CLAUDE = {"provider": "anthropic", "name": "claude-sonnet-5-5", "base_url": "http://127.0.0.1"}


def run_looking_at_images(folder, monkeypatch, images, cap):
    """Each turn shows so many more images. Returns the run, and the tokens billed for each request."""
    bill = []

    class Client(virtual.DirectClient):
        async def count_forwarded(self, body, wire, headers):
            return None

        async def forward(self, body, headers=None, path=None, *, wire=None, relay=None):
            usage = Usage(100 + IMAGE_TOKENS * json.dumps(body).count(json.dumps(IMAGE)), 10)
            bill.append(usage.amount.tokens)
            await trio.sleep(1)
            return Reply(Message("assistant", "", (ToolCall(f"c{len(bill)}", "look", "{}"),)), "done", usage), b"{}"

    async def agent(gateway, prompt):
        messages = [{"role": "user", "content": [{"type": "text", "text": "Look."}, *[IMAGE] * images]}]
        tools = [{"name": "look", "input_schema": {"type": "object"}}]
        while True:
            body = {"model": CLAUDE["name"], "max_tokens": 100, "tools": tools, "messages": messages}
            await gateway._calls.serve(AgentRequest.parse("anthropic", json.dumps(body).encode(), {}), Downstream())
            id = f"c{len(bill)}"
            messages += [
                {"role": "assistant", "content": [{"type": "tool_use", "id": id, "name": "look", "input": {}}]},
                {"role": "user", "content": [{"type": "tool_result", "tool_use_id": id, "content": [IMAGE] * images}]},
            ]

    monkeypatch.setattr(virtual, "DirectClient", Client)
    keys = {"planner": "none", "intents": ["Look."], "budget": {"task": {"tokens": cap}}}
    run = VirtualRun(folder, Provider(lambda request: say("")), settings=CLAUDE, **keys, **AS_AGENT)
    with playing(agent):
        run.start()
    return run, bill


def test_a_request_whose_images_would_pass_the_cap_is_not_sent(tmp_path, monkeypatch):
    run, bill = run_looking_at_images(tmp_path, monkeypatch, images=20, cap=80_000)
    assert bill == [] and run.result.stop_reason == "token_budget"


@pytest.mark.parametrize("cap", [120_000, 200_000])
def test_every_turn_holds_its_images_and_so_does_the_last(tmp_path, monkeypatch, cap):
    run, bill = run_looking_at_images(tmp_path, monkeypatch, images=3, cap=cap)
    assert len(bill) > 1 and sum(bill) <= cap and run.result.stop_reason == "token_budget"
    assert run.sql("select id from llm_usage where input_tokens + output_tokens > held_tokens") == []
