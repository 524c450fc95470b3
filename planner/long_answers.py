"""A planner's request, any of which may be the one that writes the answer."""

from __future__ import annotations

from dataclasses import dataclass

from budgets.policy.holds import Demand
from budgets.policy.last_call import long_answer_cap
from workers.conversation.next_request import NextRequest
from workers.metering.model_session import ModelSession
from workers.models.base import ModelError


class PlannerRequest(NextRequest):
    """A request whose output cap is lowered for want of room alone, and may be above the model's usual one."""

    most_output, is_last = 0, False

    def demand(self) -> Demand:
        caps = self.session.answer_caps if self.is_last else self.session.caps
        return self.sized(caps._replace(lean=self.most_output, most=self.most_output))


@dataclass(slots=True)
class AnswerCap:
    """Raises the cap above the model's usual one where the user set none, and there is money for it."""

    _refused: frozenset[ModelSession] = frozenset()
    _raised_for: ModelSession | None = None  # in the latest request
    _window_then: int | None = None

    def choose(self, request: NextRequest, working: bool, last_board_bytes: int) -> int:
        if (raised_for := self._raised_for) and raised_for.window != self._window_then:
            # The request overflowed. Its cap is the likely cause, so that says nothing yet of the window.
            raised_for.window = self._window_then
            self._refused |= {raised_for}
        session, usual = request.session, request.session.output_cap
        longest = usual if session in self._refused else session.model.long_output_tokens or usual
        if session.window is not None:
            longest = min(longest, session.window // 2)
        sizes = request.conversation.input_bound, usual, longest
        cap = long_answer_cap(session.bounds.worst, *sizes, request.placer.room, working, last_board_bytes)
        self._raised_for, self._window_then = session if cap > usual else None, session.window
        return cap

    def explains(self, error: ModelError) -> bool:
        """Whether a raised cap may be why the request was refused. If so, it is not raised for that model again."""
        if self._raised_for is None or error.kind != "rejected" or error.billed:
            return False
        self._refused |= {self._raised_for}
        self._raised_for = None
        return True
