"""Waiting for a slow job is no loop, though every poll gives the same."""

import pytest
import trio

from tests.support.provider import Provider, call, say
from tests.support.virtual import VirtualRun


@pytest.mark.parametrize(
    ("tools", "seconds", "reason"),
    [(["wait"], 3, None), (["wait", "list_files"], 3, None), (["wait"], 0, "repetition"), (["wait"], 99, "repetition")],
    ids=["waits in the poll", "waits between polls", "does not wait", "times out"],
)
def test_only_a_worker_that_waits_may_poll(tmp_path, tools, seconds, reason):
    async def wait() -> str:
        await trio.sleep(seconds)
        return "still running"

    def model(request):
        over = request.step == 12 or request.told("[Budget reached]")
        return say("Over.") if over else call(tools[request.step % len(tools)])

    run = VirtualRun(tmp_path, Provider(model), planner="none", intents=["Wait."], workers={"tools": tools})
    assert run.start(tools=[wait]).intents[0]["stop_reason"] == reason
