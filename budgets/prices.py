"""What a call costs, and the most that it could."""

from __future__ import annotations

from datetime import datetime
from typing import Protocol

from budgets.amounts import Usage


class Price(Protocol):
    def cost(self, usage: Usage, at: datetime) -> int:
        """Nano-dollars for a request that started at `at`."""

    def ceiling(self, input_tokens: int, output_tokens: int) -> int:
        """Nano-dollars that no request within these sizes can exceed, whatever is cached and whenever it is sent."""

    def uncached(self, input_tokens: int) -> int:
        """Nano-dollars for plain input at the base rate."""
