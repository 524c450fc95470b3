"""Divides a task's time between its work, its write-backs and its wrap-up."""

from __future__ import annotations

from typing import NamedTuple

from budgets.policy.deadline import time_reserve, wind_down_after
from workers.metering.task_context import TaskContext


class TimePlan(NamedTuple):
    """The times, in seconds from the task's start, at which each phase must end."""

    work_until: float
    write_back_until: float
    reserve: float  # the seconds that are kept for the write-backs and the wrap-up


def plan_time(context: TaskContext, deadline: float, answer_tokens: int | None) -> TimePlan:
    """`answer_tokens` is the wrap-up's likely length, or None where there is no wrap-up."""
    typical, given = context.latency.typical, context.ledger.reserve_seconds
    usual = time_reserve(deadline, typical)
    for_answer = context.latency.extra_for(answer_tokens) if answer_tokens else 0.0
    reserve = given or min(usual + for_answer, deadline / 2)
    for_wrap_up = 0.0 if answer_tokens is None else reserve - min(usual, reserve) / 2
    return TimePlan(wind_down_after(deadline, typical, reserve), deadline - for_wrap_up, reserve)
