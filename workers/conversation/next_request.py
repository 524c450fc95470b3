"""The request that a conversation would send next."""

from __future__ import annotations

from itertools import takewhile

from budgets.bounds import InputSize, utf8_size
from budgets.counting import likely_tokens
from budgets.policy.holds import Demand
from budgets.policy.last_call import LastCall
from budgets.policy.output import OutputCaps
from workers.conversation.entries import Conversation
from workers.conversation.input_bound import counted_bound
from workers.metering.model_session import ModelSession
from workers.metering.placer import HoldPlacer, Unsent


class NextRequest(Unsent):
    """A conversation, the model that it is to go to, and the money that it draws on."""

    def __init__(self, conversation: Conversation, session: ModelSession, placer: HoldPlacer) -> None:
        self.conversation, self.placer = conversation, placer
        self.go_to(session)
        self.least_output = 0  # raised when a lowered cap has cut a reply

    @property
    def session(self) -> ModelSession:
        return self._session

    def go_to(self, session: ModelSession) -> None:
        self._session = session
        self.conversation.use_model(session.rank, session.model.picture_tokens or 0)

    def demand(self) -> Demand:
        return self.sized(self._session.caps)

    def sized(self, caps: OutputCaps, last_call: LastCall | None = None) -> Demand:
        session, conversation = self._session, self.conversation
        known, added = conversation.known_and_added()
        text = "".join(entry.view().text for entry in conversation.since_reply()) if last_call and added else ""
        likely = added
        if text:  # which costs less than its bytes, where a picture is expected to cost its bound
            newest_first = reversed(conversation.entries)
            uncounted = takewhile(lambda e: (e.marks.tokens, e.marks.model) != (known, session.rank), newest_first)
            pictures = conversation.pictures_size(conversation.pictures(uncounted))
            likely = pictures + (added - pictures) * likely_tokens(text) // utf8_size(text)
        size = InputSize(known, known + likely, known + added)
        caps = caps.at_least(self.least_output) if self.least_output else caps
        return Demand(session.bounds, size, caps, session.window, last_call, conversation.cached_turn)

    async def tighten(self) -> bool:
        conversation = self.conversation
        before = conversation.input_bound
        if not conversation.counted:
            request = conversation.request(self._session.output_floor)
            conversation.was_counted(await counted_bound(self._session.client, request, conversation.picture_tokens))
        return conversation.input_bound < before
