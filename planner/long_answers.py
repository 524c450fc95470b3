"""The output cap of a planner's call, any of which may be the one that writes the answer."""

from __future__ import annotations

from budgets.bounds import largest_fit
from workers.metering.model_session import ModelSession
from workers.metering.placer import HoldPlacer
from workers.models.base import ModelError

SHARE_WHILE_WORKING = 8  # a call that runs beside workers holds at most an eighth of the money for a long answer


class AnswerCap:
    """Raises the cap above the model's usual one where the user set none, and there is money for it."""

    def __init__(self) -> None:
        self._refused: set[ModelSession] = set()
        self._raised_for: ModelSession | None = None  # in the latest request
        self._window_then: int | None = None

    def choose(self, placer: HoldPlacer, *, working: bool, long_board: bool) -> int:
        """Unless the board is long, half of the money and a turn are left for another try."""
        if (raised_for := self._raised_for) and raised_for.window != self._window_then:
            # The request overflowed. Its cap is the likely cause, so that says nothing yet of the window.
            raised_for.window = self._window_then
            self._refused.add(raised_for)
        session, room = placer.session, placer.meter.room
        usual, times = session.output_cap, SHARE_WHILE_WORKING if working else 1 if long_board else 2
        longest = usual if session in self._refused else session.model.long_output_tokens or usual
        if session.window is not None:
            longest = min(longest, session.window // 2)
        cap = largest_fit(usual, longest, lambda cap: room.covers(placer.quote(cap).times(times)._replace(turns=2)))
        self._raised_for = session if cap and cap > usual else None
        self._window_then = session.window
        return cap or usual

    def explains(self, error: ModelError) -> bool:
        """Whether a raised cap may be why the request was refused. If so, it is not raised for that model again."""
        if self._raised_for is None or error.kind != "rejected" or error.billed:
            return False
        self._refused.add(self._raised_for)
        self._raised_for = None
        return True
