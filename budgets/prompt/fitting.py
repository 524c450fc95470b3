"""The budget stage: degrade, then drop, until the text fits.

Token counts do not add up across a join, so each choice is made by counting the joined text. Bisection keeps the number
of such counts logarithmic.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Collection, Sequence

from budgets.counting import Estimator
from budgets.errors import ConfigError
from budgets.prompt.compiled import SEPARATOR, Diagnostic
from budgets.prompt.drafts import Draft

_JOIN_SAVING = 1  # the tokens that two texts can lose to rounding or merging when they are joined


class PromptTooLarge(ConfigError):
    """The pinned contributions alone are over the limit."""

    def __init__(self, needed: int, limit: int, largest: Sequence[str]) -> None:
        super().__init__(
            f"The pinned parts of the prompt need {needed:,} tokens, but the limit is {limit:,} "
            f"(largest first: {', '.join(largest)}). Shorten or unpin some, or raise prompt_share or context_window."
        )
        self.needed = needed
        self.limit = limit


def fit(drafts: Sequence[Draft], limit: int, count: Estimator, notes: list[Diagnostic]) -> list[Draft]:
    """The drafts that stay, in their order, some of them degraded."""
    fitter = _Fitter(limit, count, notes)
    if fitter.size(drafts) <= limit:
        return list(drafts)
    room = fitter.room_beside([draft for draft in drafts if draft.part.pinned])
    # One that could never fit goes first: otherwise it would push out all below it, and then go anyway.
    kept = [draft for draft in drafts if draft.part.pinned or fitter.squeeze(draft, room)]
    kept = fitter.drop_fewest(kept)
    fitter.degrade_fewest(kept, fitter.degradable([draft for draft in kept if not draft.part.pinned]))
    return kept


class _Fitter:
    def __init__(self, limit: int, count: Estimator, notes: list[Diagnostic]) -> None:
        self._limit = limit
        self._count = count
        self._notes = notes

    def size(self, drafts: Sequence[Draft], degraded: Collection[Draft] = ()) -> int:
        texts = (draft.fallback if draft in degraded else draft.text for draft in drafts)
        text = SEPARATOR.join(filter(None, texts))
        return self._count(text) if text else 0

    def room_beside(self, pinned: Sequence[Draft]) -> int:
        """The tokens that the pinned drafts leave. They degrade only if they alone are too large."""
        if self.size(pinned) > self._limit:
            order = self.degradable(pinned)
            if (needed := self.size(pinned, set(order))) > self._limit:
                largest = sorted(pinned, key=lambda draft: -self._count(draft.text))[:3]
                raise PromptTooLarge(needed, self._limit, [draft.part.id for draft in largest])
            self.degrade_fewest(pinned, order)
        return self._limit - self.size(pinned)

    def squeeze(self, draft: Draft, room: int) -> bool:
        """Whether the draft could have the room if it were alone, degrading it if it needs that."""
        if self._count(draft.text) <= room + _JOIN_SAVING:
            return True
        if draft.fallback and self._count(draft.fallback) <= room + _JOIN_SAVING:
            self._degrade(draft)
            return True
        self._note(draft, "dropped", f"and the limit of {self._limit:,} has room for {room:,} at most")
        return False

    def drop_fewest(self, drafts: Sequence[Draft]) -> list[Draft]:
        """Drop only what must go even with every fallback in use: the lowest priority first, then the last given."""
        optional = [draft for draft in reversed(drafts) if not draft.part.pinned]
        order = sorted(optional, key=lambda draft: draft.part.priority)
        degraded = set(self.degradable(optional))

        def without(gone: Collection[Draft]) -> list[Draft]:
            return [draft for draft in drafts if draft not in gone]

        dropped = self._fewest(order, lambda gone: self.size(without(gone), degraded))
        for draft in dropped:
            self._note(draft, "dropped", f"to fit the limit of {self._limit:,}")
        return without(set(dropped))

    def degrade_fewest(self, drafts: Sequence[Draft], order: Sequence[Draft]) -> None:
        for draft in self._fewest(order, lambda degraded: self.size(drafts, degraded)):
            self._degrade(draft)

    def degradable(self, drafts: Sequence[Draft]) -> list[Draft]:
        """Those whose fallback is shorter: the lowest priority first, then the longest."""
        shorter = [
            draft for draft in drafts if draft.fallback and self._count(draft.fallback) < self._count(draft.text)
        ]
        return sorted(shorter, key=lambda draft: (draft.part.priority, -self._count(draft.text)))

    def _fewest(self, order: Sequence[Draft], size_after: Callable[[set[Draft]], int]) -> Sequence[Draft]:
        """The shortest start of `order` that brings the size within the limit. The whole of it is known to."""
        return order[: bisect_left(range(len(order)), True, key=lambda n: size_after(set(order[:n])) <= self._limit)]

    def _degrade(self, draft: Draft) -> None:
        assert draft.fallback
        self._note(draft, "degraded to its fallback", f"to fit the limit of {self._limit:,}")
        draft.text, draft.fallback, draft.degraded = draft.fallback, None, True

    def _note(self, draft: Draft, outcome: str, reason: str) -> None:
        detail = f"{outcome}: {self._count(draft.text):,} tokens at priority {draft.part.priority}, {reason}"
        self._notes.append(Diagnostic("budget", draft.part.id, detail))
