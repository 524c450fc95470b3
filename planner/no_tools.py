"""The planner for a model that cannot call tools. It plans once, as a list, and answers in plain text."""

from __future__ import annotations

import re
from dataclasses import replace

from budgets.prompt import Contribution, Layer
from planner.board import Intent
from planner.board_text import BoardText, Entry, View, entry_of
from planner.fallback_answer import Answer, undone_line
from planner.new_intents import new_intents
from planner.round_prompt import Kind, RoundPrompt, pinned
from planner.rounds import Planner
from workers.agent.agent import Agent
from workers.messages import Reply

MOST_INTENTS = 20


class ResultsText(BoardText):
    """The board without its bookkeeping, which so small a model would only repeat."""

    UNSTARTED_BYTES = 0

    def _entry(self, intent: Intent) -> Entry | None:
        if not intent.result or intent.status == "failed":
            return None
        return replace(entry_of(intent), head="- ", about="")

    def _section(self, name: str, lines: list[str]) -> str:
        return "\n".join(lines)


class NoToolsPrompt(RoundPrompt):
    """A round's message with the goal at its end, since a small model follows best what it read last."""

    board_text_class = ResultsText
    shows_workspace = False

    def _frame(self, agent: Agent, kind: Kind, view: View | None = None) -> list[Contribution]:
        context = agent.context
        status = [context.ledger.state().line(), context.texts["wrap-up-plain"] if kind == "wrap-up" else ""]
        return [
            *self._failed_checks(),
            *pinned("status", status, Layer.VOLATILE),
            *pinned("goal", [f"Goal: {context.goal}"], Layer.VOLATILE),
        ]


class NoToolsPlanner(Planner):
    prompt_class = NoToolsPrompt

    @property
    def has_more_to_say(self) -> bool:
        """Only the first round plans, since the model could not tell finished work from new."""
        return not self._board.intents

    def final_text(self, answer: Answer) -> str:
        """Code adds what was left undone, since the model was not told."""
        undone = "" if answer.cut_off else undone_line(self._board.intents)
        return f"{super().final_text(answer)}\n\n{undone}".strip()

    def _take_plan(self, reply: Reply, tool_failed: bool) -> bool:
        lines = (re.sub(r"^\s*(?:[-*•]|\d+[.)])\s*", "", line).strip() for line in reply.message.text.splitlines())
        tasks = [line for line in dict.fromkeys(lines) if len(line) > 8 and not line.endswith(":")]
        requests = [{"description": task} for task in tasks[:MOST_INTENTS] or [self._context.goal]]
        self._board.add(new_intents(self._board, self._roles, requests).new)
        return True
