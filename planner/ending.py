"""How a task ends: why it stopped, and the phases that it then goes through."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum

from workers.tools.base import ToolError


class StopReason(StrEnum):
    """Why a task stopped. The values are public; orchestrator/text/wording.py puts each into words."""

    FINISHED = "finished"
    ALL_DONE = "all_done"
    STALLED = "stalled"
    TOKEN_BUDGET = "token_budget"
    TURN_BUDGET = "turn_budget"
    USD_BUDGET = "usd_budget"
    POOL = "pool"
    DEADLINE = "deadline"
    STOPPED = "stopped"
    INTERRUPTED = "interrupted"
    PROVIDER_ERROR = "provider_error"
    STORAGE_ERROR = "storage_error"
    REPEATED_FAILURE = "repeated_failure"
    ERROR = "error"


# By the dimensions of an Amount.
CAP_REASONS = (StopReason.TOKEN_BUDGET, StopReason.TURN_BUDGET, StopReason.USD_BUDGET)
# After these the wrap-up answers, and the task is `wrapped_up`.
WRAP_UP_REASONS = (*CAP_REASONS, StopReason.POOL, StopReason.DEADLINE, StopReason.STOPPED)
# After these nothing more is spent, and a resume goes on from where the task was.
ABORT_REASONS = (
    StopReason.INTERRUPTED,
    StopReason.PROVIDER_ERROR,
    StopReason.STORAGE_ERROR,
    StopReason.REPEATED_FAILURE,
    StopReason.ERROR,
)


class TaskStatus(StrEnum):
    """What became of a task. The values are public."""

    RUNNING = "running"  # or its process has died
    COMPLETED = "completed"
    WRAPPED_UP = "wrapped_up"
    INTERRUPTED = "interrupted"
    FAILED = "failed"


# A resume of such a task prints its result, unless it is given a reason to go on.
ENDED = (TaskStatus.COMPLETED, TaskStatus.WRAPPED_UP)


def status_after(reason: StopReason, answered: bool) -> TaskStatus:
    if reason is StopReason.INTERRUPTED:
        return TaskStatus.INTERRUPTED
    if reason in WRAP_UP_REASONS:
        return TaskStatus.WRAPPED_UP
    return TaskStatus.COMPLETED if answered and reason not in ABORT_REASONS else TaskStatus.FAILED


class Phase(StrEnum):
    """How far a task has got toward its answer."""

    WORKING = "working"
    WRITE_BACK = "write_back"
    WRAP_UP = "wrap_up"
    CLOSING = "closing"
    ANSWERED = "answered"


@dataclass(frozen=True, slots=True)
class Stop:
    """The reason for which a task stopped, and what went wrong if anything did."""

    reason: StopReason
    error: str | None = None


class CheckInterrupted(ToolError):
    """A goal's check was cut short because the task was interrupted, so it says nothing about the goal."""
