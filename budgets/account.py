"""The tree of accounts. Only this module changes a balance, and it keeps spent + held <= cap at every level."""

from __future__ import annotations

from dataclasses import dataclass

from budgets.amounts import NOTHING, Amount


@dataclass(frozen=True, eq=False, slots=True)
class Hold:
    """Money that an account has set aside until it is settled or released, which happens once."""

    amount: Amount


class Account:
    """A cap, with what has been spent and is held against it. Its spend and its holds count in every ancestor too.

    It may have any number of holds in flight. Beside them it keeps one prepaid amount, for its last request.
    """

    def __init__(self, cap: Amount, parent: Account | None = None, spent: Amount = NOTHING) -> None:
        """`spent` is earlier spend, which the parent has counted already."""
        self.cap = cap
        self._spent, self._held, self._prepaid = spent, NOTHING, NOTHING
        self._holds: set[Hold] = set()
        self._ancestors: tuple[Account, ...] = (parent, *parent._ancestors) if parent else ()

    @property
    def spent(self) -> Amount:
        return self._spent

    @property
    def held(self) -> Amount:
        """All that is set aside here and below, the prepaid amounts included."""
        return self._held

    @property
    def prepaid(self) -> Amount:
        return self._prepaid

    @property
    def in_flight(self) -> int:
        return len(self._holds)

    @property
    def room(self) -> Amount:
        """The most that every level would accept now as one more hold and a new prepaid amount together."""
        room = self._available(self._prepaid)
        for account in self._ancestors:
            room = room.at_most(account._available(self._prepaid))
        return room

    def place(self, amount: Amount, prepay: Amount = NOTHING) -> Hold | None:
        """Hold `amount`, and make `prepay` the prepaid amount. Returns None, and changes nothing, if they don't fit."""
        if not self.room.covers(amount + prepay):
            return None
        self._holds.add(hold := Hold(amount))
        self._move(NOTHING, amount, prepay)
        return hold

    def settle(self, hold: Hold, charge: Amount = NOTHING, keep: Amount = NOTHING) -> None:
        """End a hold, and charge its cost in full, even above it. The part of it to `keep` becomes prepaid."""
        self._holds.remove(hold)
        self._move(charge, NOTHING - hold.amount, self._prepaid + keep.at_most(hold.amount))

    def prepay(self, amount: Amount) -> None:
        """Make the prepaid amount as near to this as there is room for."""
        if not self._prepaid.covers(amount):
            amount = amount.at_most(self.room).at_least(NOTHING)
        self._move(NOTHING, NOTHING, amount)

    def charge(self, amount: Amount) -> None:
        """Count spend for which nothing was held here."""
        self._move(amount, NOTHING, self._prepaid)

    def release_all(self) -> None:
        """End this account's own holds at no charge, and give back what is prepaid."""
        holds, self._holds = self._holds, set()
        self._move(NOTHING, NOTHING - sum((hold.amount for hold in holds), NOTHING), NOTHING)

    def _move(self, charge: Amount, held: Amount, prepaid: Amount) -> None:
        held, self._prepaid = held + prepaid - self._prepaid, prepaid
        for account in (self, *self._ancestors):
            if charge is not NOTHING:
                account._spent += charge
            account._held += held
        if min(held) < 0:
            account._money_freed()

    def _available(self, freed: Amount) -> Amount:
        """What this level alone would accept."""
        return self.cap - self._spent - self._held + freed

    def _money_freed(self) -> None:
        """Called on the root whenever a hold anywhere below it has ended or shrunk."""
