"""Replies whose clients gave up on them. They are paid for, so a client that asks again is given the same one."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import trio

from workers.gateway.downstream import Downstream, Remainder
from workers.gateway.request import AgentRequest

MOST_BYTES = 32 << 20


@dataclass(eq=False, slots=True)
class Delivery:
    """One request's reply, and the client that it is for."""

    request: AgentRequest
    client: Downstream
    remainder: Remainder | None = None
    settled: trio.Event = field(default_factory=trio.Event)


class Unclaimed:
    """Equal requests of clients that are still there are each sent, since an agent may want several samples."""

    def __init__(self) -> None:
        self._under_way: set[Delivery] = set()
        self._kept: deque[Delivery] = deque()

    @contextmanager
    def delivering(self, request: AgentRequest, client: Downstream) -> Iterator[Delivery]:
        self._under_way.add(delivery := Delivery(request, client))
        try:
            yield delivery
        finally:
            self._under_way.remove(delivery)
            if delivery.remainder and client.has_gone:
                body = b"".join([*client.relayed, delivery.remainder.body])
                delivery.remainder = delivery.remainder._replace(body=body)
                self._keep(delivery)
            delivery.settled.set()

    async def claim(self, request: AgentRequest, client: Downstream) -> Remainder | None:
        """The whole reply to the same request, once it has come. None if there is none."""
        while delivery := self._abandoned(request):
            earlier, delivery.client = delivery.client, client
            deadline, client.waiting.deadline = client.waiting.deadline, math.inf
            try:
                await delivery.settled.wait()
            finally:
                delivery.client, client.waiting.deadline = earlier, deadline
            if delivery in self._kept:
                self._kept.remove(delivery)
                return delivery.remainder
        return None

    def _abandoned(self, request: AgentRequest) -> Delivery | None:
        gone = (delivery for delivery in (*self._kept, *self._under_way) if delivery.client.has_gone)
        return next((d for d in gone if d.request.wire == request.wire and d.request.body == request.body), None)

    def _keep(self, delivery: Delivery) -> None:
        self._kept.append(delivery)
        sizes = [kept.request.size + len(kept.remainder.body) for kept in self._kept if kept.remainder]
        while len(sizes) > 1 and sum(sizes) > MOST_BYTES:
            self._kept.popleft()
            del sizes[0]
