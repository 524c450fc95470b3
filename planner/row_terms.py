"""How the rows of one table are bought."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from workers.models.messages import Reply


@dataclass(eq=False, frozen=True, slots=True)
class RowTerms:
    """What rows with no tools have in common. Only those with the same terms share a call or a batch."""

    dedupe: bool = True
    pack: int = 1
    batch: bool = False
    arrives_late: bool = False  # its rows come from an earlier step's results, so they gather while that runs
    # Told of each valid result just before its row ends: the intent's number, the reply, and its item's id in a pack.
    on_result: Callable[[int, Reply, str | None], None] | None = None

    @property
    def grouped(self) -> bool:
        """Whether its rows are asked for directly, and not by a worker each."""
        return self.pack > 1 or self.batch or self.on_result is not None
