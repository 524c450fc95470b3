"""The tree of accounts. Only this module changes a balance, and it keeps spent + held <= cap at every level."""

from __future__ import annotations

import itertools
from collections.abc import Collection
from dataclasses import dataclass, field

from budgets.amounts import NOTHING, Amount


@dataclass(eq=False, slots=True)
class Hold:
    """Money that an account has set aside: for a request in flight or, as a prepayment, for a last call to come."""

    is_prepayment: bool = False
    amount: Amount = field(default=NOTHING, init=False)  # set by its account, and never negative
    id: int = field(default_factory=itertools.count(1).__next__, init=False)


class Account:
    """A cap, with what has been spent and is held against it. Its spend and its holds count in every ancestor too."""

    def __init__(self, cap: Amount, parent: Account | None = None, spent: Amount = NOTHING) -> None:
        """`spent` is earlier spend, which the parent has counted already."""
        self.cap = cap
        self._spent, self._held, self._prepaid = spent, NOTHING, NOTHING
        self._in_flight: set[Hold] = set()
        self._prepayments: set[Hold] = set()
        self._ancestors: tuple[Account, ...] = (parent, *parent._ancestors) if parent else ()

    @property
    def spent(self) -> Amount:
        return self._spent

    @property
    def held(self) -> Amount:
        """All that is set aside here and below, the prepayments included."""
        return self._held

    @property
    def prepaid(self) -> Amount:
        """The sum of the prepayments here and below."""
        return self._prepaid

    @property
    def in_flight(self) -> Collection[Hold]:
        return self._in_flight

    @property
    def prepayments(self) -> Collection[Hold]:
        return self._prepayments

    @property
    def left(self) -> Amount:
        """Its own cap, less its spend."""
        return self.cap - self._spent

    @property
    def room(self) -> Amount:
        """The most that every level would accept now as one more hold."""
        return self.room_with(None)

    def room_with(self, prepayment: Hold | None) -> Amount:
        """The room, if this prepayment may be drawn on too."""
        freed = prepayment.amount if prepayment else NOTHING
        room = self._available(freed)
        for account in self._ancestors:
            room = room.at_most(account._available(freed))
        return room

    def place(self, amount: Amount) -> Hold | None:
        """Hold `amount`. Returns None, and changes nothing, if it does not fit."""
        return self.draw_on(Hold(is_prepayment=True), amount, NOTHING)

    def draw_on(self, prepayment: Hold, amount: Amount, keep: Amount) -> Hold | None:
        """Hold `amount` out of the room and this prepayment, which is left with `keep`. All of it happens, or none."""
        _refuse_negative(amount, keep)
        if not self.room_with(prepayment).covers(amount + keep):
            return None
        self._in_flight.add(hold := Hold())
        self._resize({hold: amount, prepayment: keep})
        return hold

    def carve(self, prepayment: Hold, amount: Amount) -> Hold:
        """Hold a part of a prepayment. The money is set aside already, so no level is asked."""
        _refuse_negative(amount, rest := prepayment.amount - amount)
        self._in_flight.add(hold := Hold())
        self._resize({hold: amount, prepayment: rest})
        return hold

    def prepay(self, prepayment: Hold, amount: Amount) -> None:
        """Make a prepayment as near to `amount` as there is room for."""
        _refuse_negative(amount)
        if not prepayment.amount.covers(amount):
            amount = amount.at_most(self.room_with(prepayment)).at_least(NOTHING)
        self._resize({prepayment: amount})

    def settle(
        self, hold: Hold, charge: Amount = NOTHING, *, rest_to: Hold | None = None, blameless: bool = False
    ) -> None:
        """End a hold, and charge its cost in full, even above it. What it did not cost may go to a prepayment.

        A `blameless` charge counts only above this account.
        """
        self._in_flight.remove(hold)
        for account in self._ancestors if blameless else (self, *self._ancestors):
            account._spent += charge
        kept = {rest_to: rest_to.amount + (hold.amount - charge).at_least(NOTHING)} if rest_to else {}
        self._resize({hold: NOTHING, **kept})

    def charge(self, amount: Amount) -> None:
        """Count spend for which nothing was held here."""
        for account in (self, *self._ancestors):
            account._spent += amount

    def hold_again(self, amount: Amount) -> Hold:
        """Take up a request that an earlier process left pending, which the ancestors have counted as spent."""
        _refuse_negative(amount)
        for account in self._ancestors:
            account._spent -= amount
        self._in_flight.add(hold := Hold())
        self._resize({hold: amount})
        return hold

    def release_all(self) -> None:
        """End this account's own holds and prepayments, at no charge."""
        holds, self._in_flight = self._in_flight | self._prepayments, set()
        self._resize(dict.fromkeys(holds, NOTHING))

    def _resize(self, amounts: dict[Hold, Amount]) -> None:
        """Nobody hears of freed money before all of these have changed."""
        held = prepaid = NOTHING
        for hold, amount in amounts.items():
            if amount is hold.amount:
                continue
            change, hold.amount = amount - hold.amount, amount
            held += change
            if hold.is_prepayment:
                prepaid += change
                (self._prepayments.discard if amount == NOTHING else self._prepayments.add)(hold)
        for account in (self, *self._ancestors):
            account._held += held
            if prepaid is not NOTHING:
                account._prepaid += prepaid
        if min(held) < 0:
            account._money_freed()

    def _available(self, freed: Amount) -> Amount:
        """What this level alone would accept."""
        return self.cap - self._spent - self._held + freed

    def _money_freed(self) -> None:
        """Called on the root whenever a hold anywhere below it has ended or shrunk."""


def _refuse_negative(*amounts: Amount) -> None:
    if min(map(min, amounts)) < 0:
        raise ValueError(f"a hold cannot be negative: {amounts}")
