"""Judges goals: by the model's word, or by a command where the goal has one."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any

from planner.board import Board, Goal, Intent
from workers.runtime.records import Note
from workers.tools.base import ToolError

# Runs a goal's check, and gives whether it passed with the evidence.
Checker = Callable[[Goal], Awaitable[tuple[bool, str]]]


class GoalJudge:
    """Decides which goals are proven, and runs their checks."""

    def __init__(self, board: Board, checker: Checker) -> None:
        self._board, self._checker = board, checker
        self._checked_at: dict[int, int] = {}
        board.watch(self._expire_when_work_starts)

    def expire_failures(self, all_of_them: bool = False) -> None:
        """A failed check speaks only for the workspace as it was, so later work makes its goal unproven again."""
        for goal in self._board.goals:
            if goal.status == "failed" and (all_of_them or self._checked_at.get(goal.number) != self._board.news):
                self._checked_at.pop(goal.number, None)
                self._board.judge(
                    goal, "unproven", "Its check failed earlier, and has not been run since the last work."
                )

    def _expire_when_work_starts(self, item: Intent | Note) -> None:
        if isinstance(item, Intent) and item.status == "running":
            self.expire_failures(all_of_them=True)

    async def prove(self, reference: str | int, evidence: str) -> str:
        goal = self._find(reference)
        if goal is None:
            raise ToolError(f"There is no such goal. There are {len(self._board.goals)}; give one's number.")
        if not goal.check:
            self._board.judge(goal, "proven", evidence)
        elif not await self._check(goal):
            raise ToolError(f"Goal {goal.number} is not met. {goal.evidence}")
        return f"Goal {goal.number} is proven."

    def take_verdicts(self, verdicts: Any) -> None:
        """Take the verdicts given with `finish`. They are read leniently, since a slip must not cost the answer."""
        for verdict in verdicts if isinstance(verdicts, list) else ():
            verdict = verdict if isinstance(verdict, dict) else {"goal": verdict}
            goal = self._find(verdict.get("goal", ""))
            if goal and not goal.check:
                proven = verdict.get("proven", verdict.get("status", "proven") == "proven") is True
                evidence = str(verdict.get("evidence") or goal.evidence or "")
                self._board.judge(goal, "proven" if proven else "unproven", evidence)

    async def failing_checks(self) -> list[Goal]:
        self.expire_failures()
        return [goal for goal in self._board.goals if goal.check and not await self._check(goal)]

    async def _check(self, goal: Goal) -> bool:
        """Run the goal's check, unless no worker has done anything since it last ran."""
        news = self._board.news
        if self._checked_at.get(goal.number) != news or self._board.counts["running"]:
            if goal.status == "proven":
                self._board.judge(goal, "unproven", "Its check passed earlier, but did not run to its end again.")
            passed, evidence = await self._checker(goal)
            self._board.judge(goal, "proven" if passed else "failed", evidence)
            self._checked_at[goal.number] = news
        return goal.status == "proven"

    def _find(self, reference: object) -> Goal | None:
        text = str(reference).strip().casefold()
        for goal in self._board.goals:
            number = goal.number
            if text in (str(number), f"g{number}", f"goal {number}", goal.text.strip().casefold()):
                return goal
        return None
