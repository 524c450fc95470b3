"""A memory of the latest keys, so that a long run needs no more of it than a short one."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterable
from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")

MOST_KEYS = 20_000


class Recent(OrderedDict[K, V]):
    """A dictionary that forgets whatever was set longest ago."""

    def __setitem__(self, key: K, value: V) -> None:
        super().__setitem__(key, value)
        self.move_to_end(key)
        if len(self) > MOST_KEYS:
            self.popitem(last=False)


class RecentKeys(Recent[K, None]):
    """The same, as a set."""

    def add(self, keys: Iterable[K]) -> None:
        for key in keys:
            self[key] = None
