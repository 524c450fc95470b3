"""The planner for a model whose profile says `plans_once`. It plans, then answers, and is spared the bookkeeping."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from budgets.prompt import Contribution, Layer
from planner.board import Intent
from planner.board_text import BoardLine, BoardText, View, entry_of
from planner.fallback_answer import Answer, undone_line
from planner.round_prompt import Kind, RoundPrompt, pinned
from planner.rounds import Planner
from workers.agent.agent import Agent
from workers.models.messages import Json, Reply
from workers.tools.base import ToolError


class ResultsText(BoardText):
    """The board without its bookkeeping, which so small a model would only repeat."""

    UNSTARTED_BYTES = 0

    def _entry(self, intent: Intent) -> BoardLine | None:
        if not intent.result or intent.status == "failed":
            return None
        return replace(entry_of(intent), head="- ", about="")

    def _section(self, name: str, lines: list[str]) -> str:
        return "\n".join(lines)


class GoalLastPrompt(RoundPrompt):
    """A round's message with the goal at its end, since a small model follows best what it read last."""

    board_text_class = ResultsText

    def _frame(self, agent: Agent, kind: Kind, view: View | None = None) -> list[Contribution]:
        if kind == "normal" and agent.specs:
            return super()._frame(agent, kind, view)
        context = agent.context
        status = [context.ledger.state().line(), context.texts["wrap-up-plain"] if kind == "wrap-up" else ""]
        return [
            *self._failed_checks(),
            *pinned("status", status, Layer.TASK),
            *pinned("goal", [f"Goal: {context.goal}"], Layer.VOLATILE),
        ]


class PlanOncePlanner(Planner):
    """Takes what is usable of the model's one plan. If nothing is, the goal itself becomes the intent."""

    prompt_class = GoalLastPrompt

    @property
    def has_more_to_say(self) -> bool:
        """Only the first round plans, since the model could not tell finished work from new."""
        return not self._board.intents

    def final_text(self, answer: Answer) -> str:
        """Code adds what was left undone, since the model was not told."""
        undone = "" if answer.cut_off else undone_line(self._board.intents)
        return f"{super().final_text(answer)}\n\n{undone}".strip()

    async def _add_intents(self, requests: Sequence[Json]) -> str:
        """Each file gets a worker of its own. A faulty intent is left out: told of it, the model would give up."""
        results = []
        for request in requests:
            with suppress(ToolError):
                results.append(await super()._add_intents([request | {"split": 1}]))
        return " ".join(results) or "Added: nothing."

    def _take_plan(self, reply: Reply, tool_failed: bool) -> bool:
        if not self._board.intents:
            self._add([{"description": self._context.goal}])
        return True
