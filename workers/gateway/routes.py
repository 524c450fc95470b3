"""Finds the provider for each request of an agent, by its protocol and the model that it names."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import cast

import trio

from budgets.errors import ConfigError
from budgets.ledger import Meter
from workers.gateway.refusal import Refusal
from workers.gateway.request import AgentRequest
from workers.metering.model_session import ModelSession
from workers.models.base import Client, ForwardingClient, Model, Wire

MOST_MODELS = 32
PROTOCOL_NAMES: dict[Wire, str] = {
    "openai-chat": "Chat Completions",
    "openai-responses": "Responses",
    "anthropic": "Messages",
}
_ONE_MODEL_SERVERS = ("local", "llamacpp")  # they answer with the model that they loaded, whatever the name

# Resolves another model of a provider that the role may use, and connects to it. Raises ConfigError.
OpenModel = Callable[[Wire, str], Awaitable[tuple[Model, Client]]]


def speaks(model: Model, wire: Wire) -> bool:
    """OpenAI's two protocols are served at one address, and Anthropic's at another."""
    return (model.wire == "anthropic") == (wire == "anthropic")


def forwarder(session: ModelSession) -> ForwardingClient:
    return cast(ForwardingClient, session.client)


class Routes:
    """The role's own model with its fallbacks, and the other models that its agent has named, each at its own price."""

    def __init__(self, session: ModelSession, open_model: OpenModel) -> None:
        self._session, self._open_model = session, open_model
        self._others: dict[tuple[bool, str], ModelSession] = {}
        self._opening = trio.Lock()

    def is_own(self, request: AgentRequest) -> bool:
        return bool(self._own(request))

    async def find(self, request: AgentRequest, meter: Meter) -> list[ModelSession]:
        """The sessions to try, in order. Raises Refusal."""
        if own := self._own(request):
            return own
        session = await self._other(request.wire, request.model)
        if why := session.model.why_uncappable(meter.cap.at_most(meter.ledger.limit)):
            raise Refusal(f"{why} The agent can use {self._session.model.name}.", "unbounded_request")
        return [session]

    async def any_for(self, wire: Wire, model: str) -> ModelSession:
        """A session with this protocol's provider, for a request that costs nothing. Raises Refusal."""
        own = (session for session in self._session.chain if speaks(session.model, wire))
        return next(own, None) or await self._other(wire, model)

    def _own(self, request: AgentRequest) -> list[ModelSession]:
        chain = [session for session in self._session.chain if speaks(session.model, request.wire)]
        for index, session in enumerate(chain):
            if request.model in (session.model.name, "") or (
                index == 0 and session.model.provider in _ONE_MODEL_SERVERS
            ):
                return chain[index:]
        return []

    async def _other(self, wire: Wire, model: str) -> ModelSession:
        key = wire == "anthropic", model
        async with self._opening:
            if key not in self._others:
                if len(self._others) >= MOST_MODELS:
                    raise Refusal(f"an agent may use at most {MOST_MODELS} models.", "no_route")
                try:
                    self._others[key] = self._session.sibling(*await self._open_model(wire, model))
                except ConfigError as error:
                    raise Refusal(str(error), "no_route") from None
        return self._others[key]
