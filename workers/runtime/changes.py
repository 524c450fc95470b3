"""What an intent changed in its own tree, and the review that its work must pass."""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable
from dataclasses import asdict, dataclass
from enum import StrEnum
from typing import NamedTuple

from workers.runtime.stopping import IntentStop


class ChangeStatus(StrEnum):
    """What became of an intent's changes. The values are public."""

    LANDED = "landed"
    KEPT = "kept"  # as a patch, and not in the workspace
    CONTINUED = "continued"  # they landed as a part of another intent's


@dataclass(frozen=True, slots=True)
class Changes:
    """The files that an intent changed, as code found them."""

    status: ChangeStatus
    files: tuple[str, ...]  # paths in the workspace
    command: str | None = None  # applies changes that were kept

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, stored: str) -> Changes:
        fields = json.loads(stored)
        return cls(ChangeStatus(fields["status"]), tuple(fields["files"]), fields["command"])


class Rejection(NamedTuple):
    """Why work that a worker called finished is not, in words for that worker."""

    reason: IntentStop
    text: str


# Is given a worker's result. If it returns None the intent is done, and its changes are in the workspace.
Review = Callable[[str], Awaitable[Rejection | None]]
