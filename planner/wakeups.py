"""When the planner is worth a round."""

from __future__ import annotations

from budgets.ledger import Ledger
from budgets.policy.admission import planning_is_within_share
from planner.board import Board
from planner.rounds import Planner

ALARMS_HEARD_AT_ONCE = 3  # later ones wait, like other news, until planning is within its share
ROUNDS_WITHOUT_PROGRESS = 3


class Wakeups:
    """Tracks what the planner has not yet heard, and rations its rounds."""

    def __init__(self, planner: Planner, board: Board, ledger: Ledger) -> None:
        self._planner, self._board, self._ledger = planner, board, ledger
        self._news, self._alarms, self._progress = -1, board.alarms, -1
        self._alarm_rounds = self._fruitless_rounds = 0

    @property
    def stalled(self) -> bool:
        return self._board.progress == self._progress and self._fruitless_rounds >= ROUNDS_WITHOUT_PROGRESS

    @property
    def has_news(self) -> bool:
        return self._board.news != self._news and self._planner.has_more_to_say and not self.stalled

    def due_while_working(self, workers_idle: bool) -> bool:
        alarmed = self._board.alarms != self._alarms
        if not (self.has_news and self._board.news and (alarmed or workers_idle)):
            return False
        return (alarmed and self._alarm_rounds < ALARMS_HEARD_AT_ONCE) or self._within_share()

    def round_starts(self) -> None:
        board = self._board
        self._alarm_rounds += board.alarms != self._alarms
        self._fruitless_rounds = self._fruitless_rounds + 1 if board.progress == self._progress else 0
        self._news, self._alarms, self._progress = board.news, board.alarms, board.progress

    def round_unheard(self) -> None:
        """The planner never saw the news, so it is owed a round when the work is done."""
        self._news -= 1
        self._fruitless_rounds = max(self._fruitless_rounds - 1, 0)

    def _within_share(self) -> bool:
        return planning_is_within_share(self._ledger, self._planner.meter.spent, self._planner.expected_round())
