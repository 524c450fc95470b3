"""An intent's own deadline."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio

from budgets.policy.deadline import wind_down_after
from workers.runtime.latency import CallLatency
from workers.runtime.nurseries import background
from workers.runtime.stopping import IntentStop, StopSignal


@asynccontextmanager
async def intent_deadline(seconds: float, stop_signal: StopSignal, latency: CallLatency) -> AsyncIterator[None]:
    """Wind the worker down as its time runs short, and cancel the block when it is up."""

    async def watch_clock() -> None:
        first_deadline = limit.deadline
        while True:
            limit.deadline = first_deadline + stop_signal.waits.seconds  # time stands still while the endpoint is down
            used = seconds - (limit.deadline - trio.current_time())
            if (wait := wind_down_after(seconds, latency.typical) - used) <= 1e-3:
                break
            await trio.sleep(max(min(wait, seconds / 20), seconds / 100))
        stop_signal.wind_down(IntentStop.INTENT_DEADLINE)

    with trio.move_on_after(seconds) as limit:
        async with background() as nursery:
            nursery.start_soon(watch_clock)
            yield
