"""The smallest request that shows whether an endpoint is back. It is metered, and belongs to no intent."""

from __future__ import annotations

import trio

from budgets.bounds import HIDDEN_PROMPT, PER_MESSAGE
from budgets.ledger import Meter
from workers.metering.call import CallHold, CallOrigin, MeteredCall
from workers.metering.model_session import ModelSession
from workers.metering.task_context import TaskContext
from workers.models.base import ModelError
from workers.models.messages import Message, Reply, Request

QUESTION = "Say OK."
OUTPUT_CAP = 16  # the least that every protocol accepts
INPUT_BOUND = HIDDEN_PROMPT + PER_MESSAGE + len(QUESTION)
LEAST_TIMEOUT = 10.0


async def probe(context: TaskContext, session: ModelSession, role: str, conversation: str) -> bool:
    """Send a probe and tell the throttle. Returns False if the task has no room for one, or the server takes none.

    Its row names the conversation that was waiting.
    """
    throttle, meter = session.throttle, Meter(context.ledger)
    hold = meter.place(session.bounds.worst(INPUT_BOUND, OUTPUT_CAP)) if throttle.takes_probes else None
    if hold is None:
        return False
    permit, throttle.probing = throttle.admit_probe(INPUT_BOUND), True
    try:
        await _send(context, CallHold(session, meter, hold, INPUT_BOUND, OUTPUT_CAP), role, conversation)
        throttle.recovered()
    except ModelError as error:
        if error.cause == "item":  # which a server may say while its model is still down
            throttle.takes_probes = False
            return False
        throttle.failed(permit, error)
        throttle.failed_probes += 1
    finally:
        throttle.probing = False
        throttle.throttles.wake()
    return True


async def _send(context: TaskContext, held: CallHold, role: str, conversation: str) -> None:
    seconds = max(LEAST_TIMEOUT, 3 * context.latency.typical)

    async def send() -> Reply:
        with trio.move_on_after(seconds):
            request = Request((), (), (Message("user", QUESTION),), OUTPUT_CAP, cache_history=False)
            return await held.session.client.send(request)
        raise ModelError(f"a probe got no reply within {seconds:.0f} s", kind="transient", billed=True)

    origin = CallOrigin(role, "normal", None, conversation, None)
    await MeteredCall(context, held, origin).run(send, lambda reply, usage: None)
