"""Compiles a planner round's conversation from the board, to fit the window and the money."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from budgets.bounds import utf8_size
from budgets.prompt import CompiledPrompt, Contribution, Layer, Trust
from planner.board import Board, Goal
from planner.board_text import BoardText, View, shorten, some_paths
from planner.roles import Role
from planner.workspace_files import WorkspaceFiles
from workers.agent.agent import MOST_BYTES_A_TOKEN, Agent
from workers.conversation.entries import Conversation, Preamble
from workers.conversation.input_bound import framing
from workers.conversation.stored import Marks
from workers.models.messages import Message

Kind = Literal["normal", "closing", "wrap-up"]

FITTING_TRIES = 8
EVIDENCE_BYTES = 2000
COMMAND_BYTES = 500
EARLIER_ANSWER_BYTES = 4000
FIRST_LISTING_BYTES = 2000
LATER_LISTING_BYTES = 700  # by then the board names the files that matter
LEAST_LISTING_BYTES = 400
CHANGES_BYTES = 400
FRAMING_BYTES = 400  # fences, headings and the budget line


@dataclass(frozen=True, slots=True)
class Briefing:
    """A round's opening message, which fits the limit that it was compiled for."""

    preamble: Preamble
    prompt: CompiledPrompt
    view: View
    tokens: int  # a bound on the request's input
    model: int  # of the planner's chain, for which that holds

    def start(self, agent: Agent) -> Conversation:
        """Store it as the start of a new conversation."""
        journal, view = agent.context.journal, self.view
        conversation = Conversation(journal.new_id(), None, self.preamble, journal)
        conversation.add(Message("user", self.prompt.text), Marks(tokens=self.tokens, model=self.model))
        cuts = {"board": _cuts(view)} if view.shortened or view.omitted else None
        agent.store_receipt(self.prompt, conversation.id, None, cuts)
        return conversation


class RoundPrompt:
    """Compiles each round's opening message: the board, in a frame of the goal, the roles and the task's state."""

    board_text_class: type[BoardText] = BoardText

    def __init__(
        self,
        board: Board,
        roles: Mapping[str, Role],
        concurrency: int,
        files: WorkspaceFiles,
        earlier_answer: str | None,
    ) -> None:
        self._board, self._roles, self._concurrency = board, roles, concurrency
        self._files, self._earlier_answer = files, earlier_answer
        self.board_text = self.board_text_class(board)

    def frame_bytes(self, agent: Agent) -> int:
        """The size of the last round's message, less the board."""
        parts = [*self._frame(agent, "wrap-up"), *self._earlier(EARLIER_ANSWER_BYTES)]
        changes = CHANGES_BYTES if self._files.may_change else 0
        return sum(utf8_size(part.text) for part in parts) + changes + FRAMING_BYTES + framing(1)

    async def compile(self, agent: Agent, kind: Kind, input_limit: int, always_count: bool = False) -> Briefing | None:
        """Cut the board until the request is within the limit. Returns None if even the frame is over it."""
        turn = await agent.open_turn(None, None)
        preamble, compile = agent.preamble(turn.system, agent.plan.response_format), await agent.compiler_for(turn)
        size = input_limit * MOST_BYTES_A_TOKEN
        extras = self._other_changes(agent, await self._files.refresh())
        extras += [*await self._listing(agent, kind, input_limit // 4), *self._earlier(input_limit // 4)]
        for attempt in range(FITTING_TRIES):
            view = self.board_text.view(size, last_round=kind != "normal")
            prompt = compile([*self._frame(agent, kind, view), *extras, *view.parts], None)
            measured = await agent.measure(preamble, prompt.text, count_above=0 if always_count else input_limit)
            if measured.tokens <= input_limit:
                return Briefing(preamble, prompt, view, measured.tokens, measured.model)
            if size <= 0 and not extras:
                break
            size = min(view.size, size) - measured.bytes_over(input_limit) if attempt < FITTING_TRIES - 2 else 0
            if size <= 0 and extras:
                size, extras = size + sum(utf8_size(part.text) for part in extras), []
        return None

    async def _listing(self, agent: Agent, kind: Kind, most_bytes: int) -> list[Contribution]:
        """What the workspace holds. Every round pays for it, so it shrinks once work is planned or tokens are short."""
        if kind != "normal" or not agent.specs or not any(r.takes_files for r in self._roles.values()):
            return []
        affordable = max(agent.context.ledger.spendable.tokens // 50, LEAST_LISTING_BYTES)
        planned = any(intent.seed is None and not intent.reused_from for intent in self._board.intents)
        overview = await self._files.overview(
            min(LATER_LISTING_BYTES if planned else FIRST_LISTING_BYTES, most_bytes, affordable)
        )
        return pinned("workspace", [agent.context.redact(overview)], Layer.DATA, Trust.TOOL)

    def _other_changes(self, agent: Agent, changed: list[str] | None) -> list[Contribution]:
        """In a shared tree nobody can say whose a change is. That there is none is news too, if a worker claims one."""
        if changed is None or not agent.specs or not any(intent.result for intent in self._board.intents):
            return []
        known = {path for intent in self._board.intents if intent.changes for path in intent.changes.files}
        besides = ", besides those named with an intent" if known else ""
        if others := [path for path in changed if path not in known]:
            text = f"Files that have changed since the task began{besides}: {some_paths(others)}"
        else:
            text = f"No file of the workspace has changed since the task began{besides}."
        return pinned("changes", [shorten(agent.context.redact(text), CHANGES_BYTES)], Layer.DATA, Trust.TOOL)

    def _earlier(self, most_bytes: int) -> list[Contribution]:
        if not self._earlier_answer:
            return []
        answer = shorten(self._earlier_answer, min(EARLIER_ANSWER_BYTES, most_bytes))
        lines = ["Your earlier answer, which the user has already:", answer]
        return pinned("earlier_answer", lines, Layer.DATA, Trust.MODEL)

    def _frame(self, agent: Agent, kind: Kind, view: View | None = None) -> list[Contribution]:
        board, context = self._board, agent.context
        parts = pinned("goal", [f"Goal: {context.goal}"])
        if board.goals:
            parts += pinned("goals", ["Goals to prove:", *map(_goal_line, board.goals)])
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


def _goal_line(goal: Goal) -> str:
    check = f" (check: `{shorten(goal.check, COMMAND_BYTES)}`)" if goal.check else ""
    return f"{goal.number}. [{goal.status}] {goal.text}{check}"


def _cuts(view: View) -> str:
    return f"{view.shortened} entries of the board were shortened and {view.omitted} left out"
