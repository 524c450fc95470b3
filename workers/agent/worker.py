"""One worker run: ask, act, repeat, and write back before the money is gone."""

from __future__ import annotations

import json
from collections.abc import Callable
from functools import partial

import trio

from budgets.ledger import Meter
from budgets.prompt import PromptTooLarge
from budgets.rules import wind_down_after
from workers.agent.agent import Agent, StageFailed
from workers.agent.conversation import Conversation, Entry
from workers.agent.notes import Note, Notebook
from workers.agent.opening import opening_message
from workers.agent.repetition import Repetition
from workers.agent.tool_runner import ToolRunner
from workers.agent.trimming import Masking, ResultTrimmer, recall_tool
from workers.agent.worker_holds import WorkerHolds
from workers.agent.write_back import NOTICE, unsaved_results, write_back, write_back_text
from workers.assignment import TASK_REASONS, Assignment, Outcome
from workers.messages import Message
from workers.metering.holds import HoldPlacer
from workers.metering.retry import ModelCaller
from workers.models.base import ModelError
from workers.nurseries import background
from workers.schemas import REPAIRS, Invalid, Schema
from workers.stopping import StopSignal

NO_FIRST_CALL = {
    "context_window": "The intent does not fit the model's context window.",
    "intent_deadline": "Its time ran out before the first reply.",
    "intent_budget": "The intent's budget is too small to hold one call.",
}


class Worker:
    """All that it needs to go on is in the stored conversation, so a new one can take over from a dead one."""

    def __init__(
        self,
        agent: Agent,
        assignment: Assignment,
        meter: Meter,
        stop_signal: StopSignal,
        on_note: Callable[[Note], None],
        masking: Masking,
    ) -> None:
        self._agent, self._assignment, self._stop_signal = agent, assignment, stop_signal
        context = self._context = agent.context
        self._max_turns = agent.plan.max_turns
        self._schema = Schema(assignment.output_schema) if assignment.output_schema else None
        conversation = Conversation(
            assignment.conversation, assignment.intent_id, agent.usual_preamble, context.journal
        )
        conversation.restore(assignment.history)
        self._conversation = conversation

        placer = self._placer = HoldPlacer(agent.session, conversation, meter, context.queue)
        self._trimmer = ResultTrimmer(context, placer, masking, self._max_turns)
        self._holds = WorkerHolds(placer, self._trimmer, stop_signal, agent.tools, context.texts["budget-reached"])
        self._caller = ModelCaller(
            context, placer, stop_signal, agent.plan.role, agent.emit, cache_history=self._holds.reads
        )
        self._notebook = Notebook(context.journal, assignment.intent_id, partial(_noted, on_note, self._trimmer))
        tools = [*agent.tools, *self._notebook.tools(), recall_tool(conversation)]
        planned = {tool.name: tool for tool in tools if tool.name in agent.schemas}
        self._tool_runner = ToolRunner(
            context,
            placer,
            stop_signal,
            agent.emit,
            planned,
            agent.schemas,
            agent.needs_approval,
            assignment.lost_calls,
        )
        self._holds.restore_write_back_hold()

    async def run(self) -> Outcome:
        """Raises only what must stop the whole task: a fatal ModelError, or a StorageError."""
        if (seconds := self._assignment.seconds) is None:
            return await self._run()
        outcome = Outcome("partial", "intent_deadline")
        with trio.move_on_after(seconds):
            async with background() as nursery:
                nursery.start_soon(self._watch_clock, seconds)
                outcome = await self._run()
        return outcome

    async def _watch_clock(self, seconds: float) -> None:
        start = trio.current_time()
        while (wait := start + wind_down_after(seconds, self._context.latency.typical) - trio.current_time()) > 1e-3:
            await trio.sleep(min(wait, seconds / 20))
        self._stop_signal.wind_down("intent_deadline")

    async def _run(self) -> Outcome:
        try:
            await self._open()
            ended = await self._work()
            return ended if isinstance(ended, Outcome) else await self._stop_early(ended)
        except trio.Cancelled:
            if self._stop_signal.reason in ("deadline", "intent_deadline"):
                self._hand_in_unsaved_results()
            raise
        except (PromptTooLarge, StageFailed) as error:
            return Outcome("failed", "prompt", str(error))
        except ModelError as error:
            if error.kind == "fatal":
                raise
            if self._conversation.replies:  # the provider may yet serve a write-back
                await self._stop_early("provider")
            return Outcome(
                "failed", "provider", f"{self._context.redact(str(error))}\n{write_back_text(self._conversation)}"
            )

    async def _open(self) -> None:
        assignment, agent = self._assignment, self._agent
        turn = await agent.open_turn(assignment.description, assignment.intent_id)
        self._conversation.preamble = agent.preamble(turn.system, assignment.output_schema)
        if not self._conversation.entries:
            budget_line = self._holds.budget_line(assignment.seconds)
            self._conversation.add(Message("user", await opening_message(agent, assignment, turn, budget_line)))

    async def _work(self) -> Outcome | str:
        """Take ordinary turns until there is an outcome, or a reason to stop early."""
        conversation, tool_runner, repetition = self._conversation, self._tool_runner, Repetition()
        if notices := conversation.notices(NOTICE):
            return str(notices[0].marks["reason"])
        while True:
            if conversation.unanswered_calls():
                await tool_runner.answer()
                self._trimmer.cap_new_results()
                if self._stop_signal.halted:
                    return Outcome("halted")
                if (verdict := repetition.observe(conversation)) == "stop":
                    return "repetition"
                if verdict == "warn":
                    conversation.add_notice("repeating", self._context.texts["repeating"])
            elif conversation.entries[-1] is conversation.last_reply and (ended := self._conclude()):
                return ended
            if self._agent.specs and conversation.replies >= self._max_turns - 1:
                return "max_turns"
            if tool_runner.unpaid_fee or not await self._caller.ask("normal", self._holds.hold_turn):
                return self._holds.why_no_turn(tool_runner.unpaid_fee)

    def _conclude(self) -> Outcome | str | None:
        """Judge a last reply that called no tool. None if the model is asked to repair it."""
        conversation = self._conversation
        reply = conversation.entries[-1]
        text, stop = reply.message.text.strip(), reply.marks.get("stop")
        if not text and not self._schema and stop == "done":
            self._hand_in_unsaved_results()
        if stop == "refused":
            return Outcome("failed", "refusal", text or "The model refused.")
        if stop == "cut" and self._holds.reads and conversation.replies < self._max_turns:
            self._caller.discarded_text = text
            return self._holds.why_cut(reply.marks["output"])
        if stop == "cut" and not self._schema:
            return Outcome("partial" if text else "failed", "output_cap", text or "The output cap left no reply.")
        try:
            return Outcome("done", text=self._result(reply))
        except Invalid as error:
            if len(conversation.notices("repair")) >= REPAIRS or conversation.replies >= self._max_turns:
                return Outcome("failed", "output_schema", f"Invalid output: {error}\n{text}")
            conversation.add_notice("repair", f"{self._context.texts['repair']} {error}")
            return None

    def _result(self, reply: Entry) -> str:
        text = reply.message.text.strip()
        return json.dumps(self._schema.read(text), ensure_ascii=False) if self._schema else text

    async def _stop_early(self, reason: str) -> Outcome:
        conversation, started = self._conversation, self._conversation.replies > 0
        # A write-back can serve as a run's only call, where its own limits leave room for no other.
        only_call = not started and reason in ("max_turns", "intent_budget") and bool(self._agent.specs)
        if only_call or reason == "max_turns" or (started and self._holds.reads):
            await write_back(self._caller, self._tool_runner, self._holds, reason, self._max_turns)
        if self._stop_signal.halted:
            return Outcome("halted")
        if (reply := conversation.last_reply) is None:
            if reason == "max_turns":
                reason = self._holds.why_no_turn(0)
            return (
                Outcome("unstarted", reason)
                if reason in TASK_REASONS
                else Outcome("failed", reason, NO_FIRST_CALL[reason])
            )
        if self._finished_after_all(reply):
            return Outcome("done", text=self._result(reply))
        self._hand_in_unsaved_results()
        text = "\n".join(filter(None, [self._caller.discarded_text, write_back_text(conversation)]))
        return Outcome("partial", reason, text or reply.message.text.strip())

    def _hand_in_unsaved_results(self) -> None:
        """With no result and no write-back, what the worker was paid to read goes on the board as it is."""
        for text, source in unsaved_results(self._tool_runner):
            self._notebook.write("fact", {"text": f"{self._context.texts['unprocessed']} {text}", "source": source})

    def _finished_after_all(self, reply: Entry) -> bool:
        """A write-back's text is the whole result if it is valid output, or if there was nothing to look up."""
        if reply.message.calls or reply.marks.get("stop") != "done" or (self._holds.reads and not self._schema):
            return False
        try:
            return bool(self._result(reply))
        except Invalid:
            return False


def _noted(on_note: Callable[[Note], None], trimmer: ResultTrimmer, note: Note) -> None:
    """Not a method, or each finished worker would be a cycle that keeps its whole conversation in memory."""
    on_note(note)
    if note.source:
        trimmer.cite(note.source)
