"""How a running conversation is told to stop."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from enum import StrEnum

import trio

from workers.runtime.wait_clock import WaitClock


class IntentStop(StrEnum):
    """Why an intent ended without finishing. The values are public."""

    TASK_BUDGET = "task_budget"
    INTENT_BUDGET = "intent_budget"
    DEADLINE = "deadline"
    STOPPED = "stopped"
    INTENT_DEADLINE = "intent_deadline"
    MAX_TURNS = "max_turns"
    CONTEXT_WINDOW = "context_window"
    OUTPUT_CAP = "output_cap"
    OUTPUT_SCHEMA = "output_schema"
    CHECK = "check"
    CONFLICT = "conflict"
    REPETITION = "repetition"
    NO_RESULT = "no_result"
    REFUSAL = "refusal"
    PROVIDER = "provider"
    PROMPT = "prompt"
    UNREAD_PAGES = "unread_pages"  # they are pictures, and the model was not shown them
    DEPENDENCY = "dependency"
    FINISHED = "finished"
    EARLIER_TASK = "earlier_task"  # it was copied, unfinished, from the task that this one follows up
    UNPROVED = "unproved"  # it has a cheaper model's result, and the task ended before that could be kept
    ERROR = "error"


# An intent that these cut short goes on when the task does.
TASK_REASONS = (IntentStop.TASK_BUDGET, IntentStop.DEADLINE, IntentStop.STOPPED, IntentStop.UNPROVED)


class Halt(StrEnum):
    """Why a conversation may make no more requests. A fleet stores the values in `assignments.brake`."""

    FINISHED = "finished"
    INTERRUPTED = "interrupted"
    PROVIDER_ERROR = "provider_error"
    STORAGE_ERROR = "storage_error"
    REPEATED_FAILURE = "repeated_failure"
    ERROR = "error"
    HANDED_BACK = "handed_back"  # by a fleet's worker, and not by the coordinator


class StopSignal:
    """Tells one conversation to stop. A wind-down leaves it its write-back, and a halt allows no request."""

    def __init__(self) -> None:
        self.reason: IntentStop | Halt | None = None
        self.wound_down: IntentStop | None = None  # the reason for the wind-down, even after a halt
        self.halted = False
        self.waits = WaitClock()
        self._scopes: dict[trio.CancelScope, tuple[bool, float]] = {}

    def wind_down(self, reason: IntentStop) -> None:
        self.wound_down = self.wound_down or reason
        self.reason = self.reason or reason
        for scope, (ends_at_wind_down, _) in self._scopes.items():
            if ends_at_wind_down:
                scope.cancel()

    def halt(self, reason: Halt) -> None:
        if not self.halted:
            self.reason, self.halted = reason, True
        for scope, (_, grace) in self._scopes.items():
            scope.deadline = min(scope.deadline, trio.current_time() + grace)

    def until_stopped(self, grace: float = 0) -> AbstractContextManager[trio.CancelScope]:
        """A scope that is cancelled at the wind-down, or `grace` seconds after a halt."""
        return self._scope(True, grace)

    def until_halted(self, grace: float = 0) -> AbstractContextManager[trio.CancelScope]:
        return self._scope(False, grace)

    @contextmanager
    def _scope(self, ends_at_wind_down: bool, grace: float) -> Iterator[trio.CancelScope]:
        with trio.CancelScope() as scope:
            if self.halted or (ends_at_wind_down and self.reason):
                scope.cancel()
            self._scopes[scope] = ends_at_wind_down, grace
            try:
                yield scope
            finally:
                del self._scopes[scope]
