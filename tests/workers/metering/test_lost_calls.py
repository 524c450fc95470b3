"""The row of a request whose reply began and did not end."""

import json
from datetime import UTC, datetime
from functools import partial
from unittest.mock import AsyncMock, Mock

import pytest
import trio
import trio.testing

from budgets.bounds import Bounds
from tests.workers.models.canned import (
    HANG_UP,
    PROTOCOLS,
    anthropic,
    ask,
    chunk,
    events,
    model_at,
    responses,
    said,
    talking,
)
from workers.metering.call import CallHold, CallOrigin, MeteredCall
from workers.models.base import ModelError

HEAD = b"HTTP/1.1 200 -\r\n\r\n"
OPENINGS = {
    "openai": [chunk({"content": "a"}, usage={"prompt_tokens": 100, "completion_tokens": 1})],
    "openai-responses": responses(said("a"))[:2],
    "anthropic": anthropic()[:1],
}


async def settled_row(provider, ending, input_bound=1000):
    """`ending` is an event, "cut" or "cancelled"."""
    context = Mock(redact=str, journal=Mock(flush=AsyncMock(), now=partial(datetime.now, UTC)))
    model = model_at("http://127.0.0.1:1", provider)
    held = CallHold(Mock(model=model, bounds=Bounds(model.price)), Mock(), Mock(), input_bound, 500)
    call = MeteredCall(context, held, CallOrigin("worker", "normal", "i1", "c1", 1))

    async def cancel():
        await trio.testing.wait_all_tasks_blocked(0.05)
        scope.cancel()

    last = {"cut": HANG_UP, "cancelled": cancel}[ending] if isinstance(ending, str) else events([ending])
    async with talking(provider, [HEAD + events(OPENINGS[provider]), last]) as (client, _):
        with trio.CancelScope() as scope, pytest.raises(ModelError):
            await call.run(partial(client.send, ask()), Mock())
    return context.journal.write.call_args.args[0]


@pytest.mark.parametrize("provider", PROTOCOLS)
@pytest.mark.parametrize("ending", ["cut", "cancelled", {"type": "error", "error": {"message": "It broke."}}])
async def test_it_keeps_the_id_and_the_usage_that_were_given_and_is_charged_its_hold(provider, ending):
    row = await settled_row(provider, ending)
    assert row.request_id == "r1"
    if provider != "openai-responses":  # which reports usage only at the end
        assert 100 in json.loads(row.raw_usage).values()
    assert (row.status, row.input_tokens, row.output_tokens) == ("unknown", 1000, 500)


async def test_it_is_charged_more_than_its_hold_if_more_was_reported():
    row = await settled_row("anthropic", "cut", input_bound=50)
    assert row.input_tokens >= 100 and row.output_tokens == 500
