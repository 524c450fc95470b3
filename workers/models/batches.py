"""What the rest of the product knows of a provider's batch API."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Container, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from fractions import Fraction
from typing import Protocol

from budgets.prices import ScaledPrice
from workers.models.base import Client, Model, ModelError
from workers.models.messages import Reply, Request

TakeLine = Callable[[str, Reply | ModelError], Awaitable[None]]  # given a line's id and its outcome


@dataclass(frozen=True, slots=True)
class RemoteBatch:
    """A batch as its provider reports it."""

    id: str
    has_ended: bool
    succeeded: int | None = None  # the lines that are billed, once it has ended
    results: tuple[str, ...] = ()  # the paths at which they can be read
    failure: ModelError | None = None  # why none of it was run
    is_proved: bool = True  # False if it merely could be the one that was looked for


class BatchClient(Protocol):
    """One model's batches. Each method makes its requests once, and raises ModelError."""

    async def check(self) -> None:
        """Ask for the list of batches, which costs nothing."""

    def line(self, id: str, request: Request) -> bytes: ...

    async def upload(self, lines: Sequence[bytes]) -> str | None:
        """Store the lines, if the provider wants that first. It starts nothing, so it is safe to repeat."""

    async def create(self, nonce: str, file_id: str | None, lines: Sequence[bytes]) -> RemoteBatch:
        """Start a batch. If the error is `billed`, it may have started all the same."""

    async def look_for(self, nonce: str, file_id: str | None, lines: int, sent_at: datetime) -> list[RemoteBatch]:
        """The batches that such a call of `create` could have started."""

    async def has_one_of(self, batch: RemoteBatch, ids: Container[str]) -> bool:
        """Whether a batch that has ended is the one with these lines."""

    async def get(self, id: str) -> RemoteBatch: ...

    async def cancel(self, id: str) -> None: ...

    async def read(self, batch: RemoteBatch, take: TakeLine) -> None: ...

    async def delete_file(self, file_id: str) -> None: ...


class BatchingClient(Client, Protocol):
    @property
    def batches(self) -> BatchClient: ...


def in_batches(model: Model) -> Model:
    """The model at its listed batch price, or else at half of its own."""
    price = model.price and (model.tier_prices.get("batch") or ScaledPrice(model.price, Fraction(1, 2)))
    return replace(model, price=price, tier_prices={})
