"""The output caps of rows that share a call or a batch, and the size of a batch's waves."""

from __future__ import annotations

import math
from collections import deque

from budgets.amounts import Amount
from budgets.ledger import Meter
from budgets.policy import tuning


class RowSizes:
    """The output tokens that one table's replies have taken for each row."""

    def __init__(self) -> None:
        self.rows = 0
        self._recent: deque[int] = deque(maxlen=tuning.RECENT_ROW_REPLIES)
        self._long: int | None = None

    def add(self, output_tokens: int, rows: int) -> None:
        self.rows, self._long = self.rows + rows, None
        self._recent.append(math.ceil(output_tokens / rows))

    @property
    def known(self) -> bool:
        return self.rows >= tuning.REPLIES_TO_JUDGE_BY

    @property
    def long(self) -> int:
        """What a row with a long result takes. One giant does not raise every later hold."""
        if self._long is None:
            sizes = sorted(self._recent)
            self._long = sizes[math.ceil((len(sizes) - 1) * tuning.LONG_ROW)] if sizes else 0
        return self._long

    def snug_cap(self, rows: int) -> int:
        """A little over a long result, for when money is short."""
        return int(self.long * rows * tuning.OVER_USUAL) + tuning.ROW_SLACK

    def cap(self, rows: int, cut_at: int = 0) -> int:
        """An output cap that should do for so many rows. `cut_at` is a cap that has cut one of them."""
        return max(self.long * rows * tuning.OVER_LONGEST + tuning.ROW_SLACK, cut_at * tuning.OVER_CUT_ROW)

    def rows_within(self, most_output: int) -> int:
        """How many rows' results are likely to fit one reply."""
        return max(int(most_output / (max(self.long, 1) * tuning.OVER_USUAL)), 1)


def wave_output_factor(holds: Amount, funds: Amount, capped: bool) -> int | None:
    """By how much to raise the output caps of lines that hold this in all. None is as far as the model goes."""
    if not capped:
        return None
    return tuning.ROOMY_LINE if funds.covers((holds * tuning.ROOMY_LINE).with_turns(holds.turns)) else 1


def is_worth_counting(holds: Amount, funds: Amount) -> bool:
    """Whether lines that are held by their bytes would take so many waves that each should be counted."""
    return not funds.covers((holds // tuning.UNCOUNTED_WAVES).with_turns(0))


def wave_funds(meter: Meter) -> list[Amount]:
    """What a wave may try for, in order: what nobody holds, what they may give back, and what is in hand."""
    share = meter.ledger.share_of(1)
    return list(dict.fromkeys([share - meter.ledger.held, share, meter.room]))


def is_trickle(rows: int, waiting: int, sent_before: int) -> bool:
    """Whether a wave that the money limits to so many of the waiting rows is not worth another day."""
    return rows < waiting and rows <= sent_before * tuning.TRICKLE
