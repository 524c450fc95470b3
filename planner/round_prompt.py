"""Compiles a planner round's conversation from the board, to fit the window and the money."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from budgets.bounds import PER_MESSAGE, utf8_size
from budgets.prompt import CompiledPrompt, Contribution, Layer, Trust
from planner.board import Board
from planner.board_text import BoardText, View, shorten
from planner.roles import Role
from workers.agent.agent import Agent
from workers.agent.conversation import Conversation, Marks, Preamble
from workers.messages import Message, Request

Kind = Literal["normal", "closing", "wrap-up"]

MOST_BYTES_A_TOKEN = 5  # no use in having a board counted that is larger than this allows
FITTING_TRIES = 8
EVIDENCE_BYTES = 2000
FRAMING_BYTES = 400  # fences, headings and the budget line


@dataclass(frozen=True, slots=True)
class Briefing:
    """A round's opening message, which fits the limit that it was compiled for."""

    preamble: Preamble
    prompt: CompiledPrompt
    view: View
    tokens: int  # a bound on the request's input

    def start(self, agent: Agent) -> Conversation:
        """Store it as the start of a new conversation."""
        journal, view = agent.context.journal, self.view
        conversation = Conversation(journal.new_id(), None, self.preamble, journal)
        conversation.add(Message("user", self.prompt.text), Marks(tokens=self.tokens))
        cuts = {"board": _cuts(view)} if view.shortened or view.omitted else None
        agent.store_receipt(self.prompt, conversation.id, None, cuts)
        return conversation


class RoundPrompt:
    """Compiles each round's opening message: the board, in a frame of the goal, the roles and the task's state."""

    board_text_class = BoardText

    def __init__(self, board: Board, roles: Mapping[str, Role], concurrency: int) -> None:
        self._board, self._roles, self._concurrency = board, roles, concurrency
        self.board_text = self.board_text_class(board)

    def frame_bytes(self, agent: Agent) -> int:
        """The size of the last round's message, less the board."""
        return sum(utf8_size(part.text) for part in self._frame(agent, "wrap-up")) + FRAMING_BYTES + PER_MESSAGE

    async def compile(self, agent: Agent, kind: Kind, input_limit: int, always_count: bool = False) -> Briefing | None:
        """Cut the board until the request is within the limit. Returns None if even the frame is over it."""
        turn = await agent.open_turn(None, None)
        preamble, compile = agent.preamble(turn.system, agent.plan.response_format), await agent.compiler_for(turn)
        size = input_limit * MOST_BYTES_A_TOKEN
        for attempt in range(FITTING_TRIES):
            view = self.board_text.view(size, last_round=kind != "normal")
            prompt = compile([*self._frame(agent, kind, view), *view.parts], None)
            message, whole = Message("user", prompt.text), utf8_size(prompt.text)
            tokens, bytes_a_token = preamble.bound + whole + PER_MESSAGE, 1.0
            if tokens > input_limit or always_count:
                request = Request(
                    preamble.system, preamble.tools, [message], agent.session.output_floor, preamble.schema
                )
                if (counted := await agent.session.client.count(request)) and counted < tokens:
                    tokens, bytes_a_token = counted, max(whole / counted, 1)
            if tokens <= input_limit:
                return Briefing(preamble, prompt, view, tokens)
            if size <= 0:
                break
            excess = round((tokens - input_limit) * bytes_a_token * 1.05) + 32
            size = min(view.size, size) - excess if attempt < FITTING_TRIES - 2 else 0
        return None

    def _frame(self, agent: Agent, kind: Kind, view: View | None = None) -> list[Contribution]:
        board, context = self._board, agent.context
        parts = pinned("goal", [f"Goal: {context.goal}"])
        if board.goals:
            goals = [f"{g.number}. [{g.status}] {g.text}{' (has a check)' if g.check else ''}" for g in board.goals]
            parts += pinned("goals", ["Goals to prove:", *goals])
        if kind == "normal":
            roles = [role.summary(context.ledger) for role in self._roles.values()]
            parts += pinned("roles", [f"Workers, {self._concurrency} at a time:", *roles])
        counts = ", ".join(f"{count} {status}" for status, count in board.counts.items() if count)
        status = [
            f"Intents: {counts or 'none yet'}.",
            f"To fit, {_cuts(view)}." if view and (view.shortened or view.omitted) else "",
            context.ledger.state().line(),
            "" if kind == "normal" else context.texts[kind],
        ]
        return parts + self._failed_checks() + pinned("status", status, Layer.VOLATILE)

    def _failed_checks(self) -> list[Contribution]:
        failed = [goal for goal in self._board.goals if goal.status == "failed"]
        lines = [f"Goal {goal.number}: {shorten(goal.evidence or '', EVIDENCE_BYTES)}" for goal in failed]
        return pinned("failed_checks", lines, Layer.DATA, Trust.TOOL)


def pinned(id: str, lines: Iterable[str], layer: Layer = Layer.TASK, trust: Trust = Trust.USER) -> list[Contribution]:
    """Make one contribution of the lines that are not empty, or none if they all are."""
    text = "\n".join(filter(None, lines))
    return [Contribution(id, text, layer=layer, trust=trust, pinned=True)] if text else []


def _cuts(view: View) -> str:
    return f"{view.shortened} entries of the board were shortened and {view.omitted} left out"
