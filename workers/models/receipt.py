"""What a response has said of itself so far, for the row of a request that ends without a reply."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from budgets.amounts import Usage
from workers.models.messages import Json


class Receipt(NamedTuple):
    """The id and the usage that a response gave, which may be only a running total."""

    request_id: str | None = None
    usage: Usage | None = None
    raw_usage: Json | None = None


# A cancellation can carry nothing from the client up to the metered call, so a receipt goes this way.
_KEPT: ContextVar[list[Receipt]] = ContextVar("receipts")


@contextmanager
def keeping(receipts: list[Receipt]) -> Iterator[None]:
    """Add the receipt of a request that is made inside this to `receipts`, however the request ends."""
    token = _KEPT.set(receipts)
    try:
        yield
    finally:
        _KEPT.reset(token)


def hand_in(receipt: Receipt) -> None:
    _KEPT.get([]).append(receipt)
