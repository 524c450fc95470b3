"""Planner rounds. Each is a fresh conversation, compiled from the board."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from budgets.amounts import NOTHING, UNLIMITED_FROM, Amount
from budgets.counting import CHARS_PER_TOKEN
from budgets.ledger import Meter
from budgets.policy.holds import Economy
from budgets.policy.last_call import answer_input_limit, likely_answer
from budgets.policy.tuning import COUNT_MARGIN, PLAN_TOKENS, QUEUED_INTENT_TOKENS
from planner.board import Board, Intent
from planner.board_text import View
from planner.ending import StopReason
from planner.fallback_answer import Answer, with_caveats
from planner.goals import GoalJudge
from planner.long_answers import AnswerCap, PlannerRequest
from planner.new_intents import new_intents
from planner.records import StopReasonSet, TaskAnswered
from planner.roles import Role
from planner.round_prompt import Kind, RoundPrompt
from planner.tools import ADD_INTENTS_ARGUMENTS, PROVE_GOAL_ARGUMENTS, VERDICTS
from planner.workspace_files import WorkspaceFiles
from workers.agent.agent import Agent
from workers.agent.final_reply import ask_again_if_unusable
from workers.agent.tool_runner import ToolRunner
from workers.conversation.caller import ModelCaller
from workers.conversation.entries import Conversation
from workers.metering.call import CallHold
from workers.metering.placer import HoldPlacer
from workers.models.base import ModelError
from workers.models.messages import Json, Reply
from workers.models.schemas import REPAIRS, Invalid, Schema, salvage
from workers.runtime.records import Note
from workers.runtime.stopping import StopSignal
from workers.tools.base import InternalTool, Tool, ToolError
from workers.tools.check_needs import NeedFinder

CALLS_A_ROUND = 4
RECOMPILES = 6  # after an overflow or a lost call, the round is compiled again to fit what is left
LOST_LAST_ROUNDS = 2
LARGEST_PROMPT = 2_000_000  # tokens, where neither a window nor a budget says
CUT_ANSWER = "The answer was cut off at its output cap. A larger max_output_tokens or budget would leave it more room."
NO_WORK = "The planner answered without any work being done, so the answer rests on its word alone."


class Planner:
    """Runs the planner's rounds, and keeps the answer that one of them gives."""

    prompt_class: type[RoundPrompt] = RoundPrompt

    def __init__(
        self,
        agent: Agent,
        finisher: Agent,
        board: Board,
        judge: GoalJudge,
        roles: Mapping[str, Role],
        concurrency: int,
        schema: Schema | None,
        files: WorkspaceFiles,
        spent: Amount = NOTHING,
        earlier_answer: str | None = None,
    ) -> None:
        """`finisher` is the planner as it is in the last round, with no tool but `finish`."""
        self._agent, self._finisher, self._context = agent, finisher, agent.context
        self._board, self._judge, self._roles, self._schema, self._files = board, judge, roles, schema, files
        self._round_prompt = self.prompt_class(board, roles, concurrency, files, earlier_answer)
        self._arguments = {"add_intents": Schema(ADD_INTENTS_ARGUMENTS), "prove_goal": Schema(PROVE_GOAL_ARGUMENTS)}
        self._board_text = self._round_prompt.board_text
        self._frame_bytes = self._round_prompt.frame_bytes(finisher)
        self._overestimate = self._counted_at = 0
        self._answer_cap = AnswerCap()
        self.meter = Meter(self._context.ledger, spent=spent)
        board.watch(self.board_changed)
        self.answer: Answer | None = None
        self.invalid_output: str | None = None  # what was wrong with the last structured answer

    @property
    def has_more_to_say(self) -> bool:
        return True

    def final_text(self, answer: Answer) -> str:
        return with_caveats(answer, self._board.intents, self._board.notes)

    def board_changed(self, item: Intent | Note | None = None) -> None:
        """Keep the reserve at the hold of the wrap-up call."""
        if item is not None:
            self._board_text.update(item)
        if self._context.ledger.capped:
            session = self._finisher.session
            tokens = min(self._last_round_bound - self._overestimate, self._window_limit(self._finisher))
            self._context.ledger.want_reserve(session.worst_on_any(tokens, self.likely_answer()))

    def likely_answer(self) -> int:
        """The output tokens to keep money and time for."""
        session, board_bytes = self._finisher.session, self._board_text.last_round_bytes
        reasons, limit = bool(session.model.reasoning), self._context.ledger.limit
        return likely_answer(session.worst_on_any, session.answer_caps, reasons, board_bytes, limit)

    async def tighten_reserve(self) -> None:
        """Have the wrap-up's prompt counted, before a mere bound on it stops the work."""
        ledger = self._context.ledger
        if not ledger.base_reserve.covers(ledger.reserve) and self._counted_at != self._last_round_bound:
            self._counted_at = self._last_round_bound
            limit = self._window_limit(self._finisher)
            briefing = await self._round_prompt.compile(self._finisher, "wrap-up", limit, always_count=True)
            if briefing and briefing.tokens < limit * 0.9:  # else the board was cut to fit, and its count says little
                counted = int(briefing.tokens * COUNT_MARGIN)
                self._overestimate = max(self._overestimate, self._last_round_bound - counted)
                self.board_changed()

    @property
    def _last_round_bound(self) -> int:
        return self._finisher.usual_preamble.bound + self._frame_bytes + self._board_text.last_round_bytes

    def expected_round(self) -> Amount:
        unstarted = QUEUED_INTENT_TOKENS * self._board.counts["queued"]
        size = self._frame_bytes + self._board_text.last_round_bytes
        tokens = self._agent.usual_preamble.bound + size // CHARS_PER_TOKEN
        tokens = min(tokens + unstarted, self._window_limit(self._agent))
        price = self._agent.session.model.price
        return Amount(tokens, 1, price.ceiling(tokens, PLAN_TOKENS) if price else 0)

    async def round(self, kind: Kind, stop_signal: StopSignal) -> bool:
        """Run one round. Returns False if no call could be paid for, and raises ModelError if the provider fails."""
        agent, replies, lost = self._agent if kind == "normal" else self._finisher, 0, 0
        self._judge.expire_failures()
        self._context.queue.join()
        try:
            for _ in range(RECOMPILES):
                serving = agent.session.serving
                briefing = await self._round_prompt.compile(agent, kind, self._input_limit(agent, kind))
                if briefing is None:
                    break
                conversation = briefing.start(agent)
                request = PlannerRequest(conversation, agent.session, HoldPlacer(self.meter, self._context.queue))
                caller = ModelCaller(
                    self._context, request, stop_signal, "planner", cache_history=False, last_round=kind != "normal"
                )
                turns = self.meter.spent.turns
                await self._converse(agent, kind, briefing.view, caller, LOST_LAST_ROUNDS - lost)
                replies, lost = conversation.replies, lost + caller.lost
                unchanged = self.meter.spent.turns == turns and request.session is serving
                if replies or unchanged or lost >= LOST_LAST_ROUNDS or stop_signal.reason:
                    break
        finally:
            self.meter.release_all()
            self._context.queue.leave()
        return replies > 0

    def _window_limit(self, agent: Agent) -> int:
        session = agent.session.serving
        return LARGEST_PROMPT if session.window is None else session.window - session.output_cap

    def _input_limit(self, agent: Agent, kind: Kind) -> int:
        """The most input that a round may have. Only the last is cut to the money left."""
        session, room, limit = agent.session.serving, self.meter.spendable_with(None), self._window_limit(agent)
        if kind == "normal" or min(room) >= UNLIMITED_FROM:
            return limit
        return answer_input_limit(session.bounds.worst, session.answer_caps, room, limit)

    async def _place_hold(self, caller: ModelCaller, last: bool) -> CallHold | None:
        request = caller.request
        assert isinstance(request, PlannerRequest)
        with caller.stop_signal.until_stopped():
            if not caller.stop_signal.reason:
                full = request.session.bounds.worst(request.conversation.input_bound, request.session.output_cap)
                if last and not self.meter.room.covers(full):
                    await request.tighten()
                working = not last and self._board.counts["running"] > 0
                board_bytes = self._board_text.last_round_bytes if last else 0
                request.most_output, request.is_last = self._answer_cap.choose(request, working, board_bytes), last
                return await request.placer.hold(request, Economy.LAST_RESORT if last else Economy.NONE)
        return None

    async def _ask(self, caller: ModelCaller, kind: Kind, lost_limit: int) -> Reply | None:
        place_hold = partial(self._place_hold, caller, kind != "normal")
        while True:
            try:
                return await caller.ask("wrap_up" if kind == "wrap-up" else "normal", place_hold, lost_limit)
            except ModelError as error:
                if not self._answer_cap.explains(error):
                    raise

    async def _converse(self, agent: Agent, kind: Kind, view: View, caller: ModelCaller, lost_limit: int) -> None:
        conversation, last = caller.request.conversation, kind != "normal"
        tools = self._tools(agent, kind, view)
        tool_runner = ToolRunner(
            self._context, conversation, caller.request.placer, caller.stop_signal, tools, self._arguments
        )
        for _ in range(1 + REPAIRS if last else CALLS_A_ROUND):
            if (reply := await self._ask(caller, kind, lost_limit)) is None:
                return
            # While workers are busy, saying nothing is a way to wait, and another round will follow anyway.
            may_wait = not last and reply.stop == "done" and self._board.counts["running"]
            if not may_wait and (again := ask_again_if_unusable(conversation, self._context.texts)):
                conversation.add_notice(again.kind, again.notice)
                continue
            statuses = await tool_runner.answer(write_back_only=last)
            if self.answer:
                return
            if last:
                if not self._needs_repair(reply, kind, view, conversation):
                    return
            elif self._take_plan(reply, tool_failed="error" in statuses):
                return

    def _take_plan(self, reply: Reply, tool_failed: bool) -> bool:
        """Act on an ordinary round's reply, whose tool calls have run. Returns True if the round is over."""
        return not tool_failed

    def _needs_repair(self, reply: Reply, kind: Kind, view: View, conversation: Conversation) -> bool:
        """Take the answer from a last reply with no valid `finish`. Returns True if the model should try again."""
        finishes = [call for call in reply.message.calls if call.name == "finish"]
        text = reply.message.text.strip() if reply.stop in ("done", "cut") else ""
        if reply.stop == "cut" and not self._schema:
            text = (salvage(finishes[-1].arguments, "answer") if finishes else "") or text
        elif finishes:
            return True
        if not text:
            return False
        try:
            self._accept(self._answer_text(text), kind, view, cut_off=reply.stop == "cut" and not self._schema)
        except Invalid as error:
            conversation.add_notice("repair", f"{self._context.texts['repair']} {error}")
            return True
        return False

    def _tools(self, agent: Agent, kind: Kind, view: View) -> dict[str, Tool]:
        async def add_intents(arguments: Json) -> str:
            return await self._add_intents(arguments["intents"])

        async def prove_goal(arguments: Json) -> str:
            return await self._judge.prove(arguments["goal"], arguments["evidence"])

        async def finish(arguments: Json) -> str:
            try:
                text = self._answer_text(arguments.get("answer"))
            except Invalid as error:
                raise ToolError(f"Not finished. The answer is invalid: {error}") from None
            if kind == "normal" and (failing := await self._judge.failing_checks()):
                evidence = "\n".join(f"Goal {goal.number}: {goal.evidence}" for goal in failing)
                raise ToolError(f"Not finished, since a check fails. Add intents to mend it.\n{evidence}")
            if not self.answer:
                self._judge.take_verdicts(Schema(VERDICTS).unquoted(arguments.get("goals")))
                self._accept(text, kind, view)
            return "Finished."

        handlers = {"add_intents": add_intents, "prove_goal": prove_goal, "finish": finish}
        return {s.name: InternalTool(s, handlers[s.name], write_back=s.name == "finish") for s in agent.specs}

    async def _add_intents(self, requests: Sequence[Json]) -> str:
        if any("shell" in role.tools for role in self._roles.values()):
            finder = NeedFinder(self._agent.tool_scope)
            for check in filter(None, (each.get("check") for each in requests)):
                if (need := await finder.first_missing(check)) and not need.in_workspace:
                    raise ToolError(f"Nothing was added: a check cannot start, since {need.name} is not found.")
        return self._add([each | {"files": await self._files.match(each.get("files") or ())} for each in requests])

    def _add(self, requests: Sequence[Json]) -> str:
        """Queue intents whose `files` are paths by now. Returns what the model is told."""
        additions = new_intents(self._board, self._roles, requests)
        for intent in additions.new:
            intent.file_bytes = self._files.size_of(intent.files)
        self._board.add(additions.new)
        return additions.summary()

    def _answer_text(self, answer: Any) -> str:
        if self._schema is None:
            if answer is None or not str(answer).strip():
                raise Invalid("`answer` is missing")
            return answer if isinstance(answer, str) else json.dumps(answer, ensure_ascii=False)
        try:
            try:
                answer = self._schema.fit(answer)
            except Invalid:
                if not isinstance(answer, str):
                    raise
                answer = self._schema.read(answer)
        except Invalid as error:
            self.invalid_output = str(error)
            raise
        return json.dumps(answer, ensure_ascii=False)

    def _accept(self, text: str, kind: Kind, view: View, cut_off: bool = False) -> None:
        """Store the answer with the reply that gave it, so that no crash can make the task pay for it twice."""
        self.answer = Answer(text, cut_off, view.shortened, view.omitted)
        if cut_off:
            self._context.emit("warning", message=CUT_ANSWER)
        if kind == "normal" and not self._board.intents:
            self._context.emit("warning", message=NO_WORK)
        journal = self._context.journal
        journal.write(TaskAnswered(text))
        if kind == "normal":
            journal.write(StopReasonSet(StopReason.FINISHED))
