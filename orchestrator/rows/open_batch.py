"""A batch whose lines are held, from before it is created until each line's result has been read."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime

from budgets.account import Hold
from budgets.ledger import Meter
from orchestrator.rows.table import Pack


@dataclass(frozen=True, slots=True)
class BatchLine:
    """One request of a batch, with the sizes that it is held for."""

    rows: Pack
    hold: Hold
    input_bound: int
    output_cap: int


@dataclass(eq=False, slots=True)
class OpenBatch:
    id: str
    meter: Meter  # that has its lines' holds
    size: int
    created_at: datetime
    file_id: str | None
    remote_id: str | None = None  # None while it is not known whether the provider has it
    lines: dict[str, BatchLine] = field(default_factory=dict)  # those that are yet to be read, by id
    is_cancelled: bool = False
    misses: int = 0  # looks at the provider's list that did not find it
    short_reads: int = 0  # of its results, which lacked lines that the provider counts as billed
    not_ours: set[str] = field(default_factory=set)

    def leave(self) -> None:
        """This process will not read it. Its rows stay pending at their holds, so the ledger counts them as spent."""
        while self.lines:
            hold = self.lines.popitem()[1].hold
            self.meter.settle(hold, hold.amount)
