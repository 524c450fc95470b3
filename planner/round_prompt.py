"""Compiles a planner round's conversation from the board, to fit the window and the money."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from budgets.bounds import PER_MESSAGE, utf8_size
from budgets.prompt import Contribution, Layer, Trust
from planner.board import Board
from planner.board_text import View, shorten, view_board
from planner.roles import Role
from workers.agent.agent import Agent
from workers.agent.conversation import Conversation
from workers.messages import Message, Request

Kind = Literal["normal", "closing", "wrap-up"]

MOST_BYTES_A_TOKEN = 5  # no use in having a board counted that is larger than this allows
FITTING_TRIES = 8
EVIDENCE_BYTES = 2000
FRAMING_BYTES = 400  # fences, headings and the budget line


@dataclass(frozen=True, slots=True)
class RoundOpening:
    conversation: Conversation
    view: View


class RoundPrompt:
    def __init__(self, board: Board, roles: Mapping[str, Role], concurrency: int) -> None:
        self._board, self._roles, self._concurrency = board, roles, concurrency

    def frame_bytes(self, agent: Agent) -> int:
        """The size of the last round's message, less the board."""
        return sum(utf8_size(part.text) for part in self._frame(agent, "wrap-up")) + FRAMING_BYTES + PER_MESSAGE

    async def compile(
        self, agent: Agent, kind: Kind, input_limit: int, store: bool = True
    ) -> tuple[RoundOpening | None, int]:
        """A conversation whose input is within the limit, and the tokens that it is known to be within."""
        turn = await agent.open_turn(None, None)
        preamble, compile = agent.preamble(turn.system, agent.plan.response_format), await agent.compiler_for(turn)
        size = input_limit * MOST_BYTES_A_TOKEN
        for attempt in range(FITTING_TRIES):
            view = view_board(self._board, size, last_round=kind != "normal", plain=not agent.specs)
            prompt = compile([*self._frame(agent, kind, view), *view.parts], None)
            message, whole = Message("user", prompt.text), utf8_size(prompt.text)
            tokens, bytes_a_token = preamble.bound + whole + PER_MESSAGE, 1.0
            if tokens > input_limit or not store:
                request = Request(
                    preamble.system, preamble.tools, [message], agent.session.output_floor, preamble.schema
                )
                if (counted := await agent.session.client.count(request)) and counted < tokens:
                    tokens, bytes_a_token = counted, max(whole / counted, 1)
            if tokens <= input_limit:
                break
            if size <= 0:
                return None, tokens
            excess = round((tokens - input_limit) * bytes_a_token * 1.05) + 32
            size = min(view.size, size) - excess if attempt < FITTING_TRIES - 2 else 0
        else:
            return None, tokens
        if not store:
            return None, tokens
        conversation = Conversation(agent.context.journal.new_id(), None, preamble, agent.context.journal)
        conversation.add(message, tokens=tokens)
        cuts = {"board": _cuts(view)} if view.shortened or view.omitted else None
        agent.store_receipt(prompt, conversation.id, None, cuts)
        return RoundOpening(conversation, view), tokens

    def _frame(self, agent: Agent, kind: Kind, view: View | None = None) -> list[Contribution]:
        board, context, parts = self._board, agent.context, []

        def add(id: str, text: str, layer: Layer = Layer.TASK, trust: Trust = Trust.USER) -> None:
            if text:
                parts.append(Contribution(id, text, layer=layer, trust=trust, pinned=True))

        plain = not agent.specs
        goals = [f"{g.number}. [{g.status}] {g.text}{' (has a check)' if g.check else ''}" for g in board.goals]
        # A small model follows best what it read last.
        add("goal", f"Goal: {context.goal}", Layer.VOLATILE if plain else Layer.TASK)
        add("goals", "\n".join(["Goals to prove:", *goals]) if goals and not plain else "")
        if kind == "normal" and not plain:
            roles = [role.summary(context.ledger) for role in self._roles.values()]
            add("roles", "\n".join([f"Workers, {self._concurrency} at a time:", *roles]))
        failures = [
            f"Goal {g.number}: {shorten(g.evidence or '', EVIDENCE_BYTES)}" for g in board.goals if g.status == "failed"
        ]
        add("failed_checks", "\n".join(failures), Layer.DATA, Trust.TOOL)
        if plain and agent.plan.response_format:
            add("output_schema", f"{context.texts['output-schema']}\n{json.dumps(agent.plan.response_format)}")

        status = []
        if not plain:
            counts = ", ".join(f"{count} {status}" for status, count in board.counts.items() if count)
            status.append(f"Intents: {counts or 'none yet'}.")
            if view and (view.shortened or view.omitted):
                status.append(f"To fit, {_cuts(view)}.")
        status.append(context.ledger.state().line())
        if kind != "normal":
            status.append(context.texts[f"{kind}-plain" if plain else kind])
        text = "\n".join(filter(None, status))
        parts.insert(0 if plain else len(parts), Contribution("status", text, layer=Layer.VOLATILE, pinned=True))
        return parts


def _cuts(view: View) -> str:
    return f"{view.shortened} entries of the board were shortened and {view.omitted} left out"
